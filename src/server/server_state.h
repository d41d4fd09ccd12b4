/* Between server.c, which sets the service up, and connection.c, which answers its requests. */
#pragma once

#include <microhttpd.h>

#include "access/error_log.h"
#include "httpc/address.h"
#include "server/server.h"

struct server {
    int fd; /* until the daemon takes it */
    struct address_text address;
    char *token; /* or NULL */
    char *certificate;
    char *key;
    unsigned most_batches;

    struct dataset *(*current)(void *context);
    void *context;
    struct error_log *error_log;
    struct quota *budget;
    atomic_uint batch_count;
    _Atomic int64_t quiet_until_ms; /* about connections that are turned away */
    atomic_bool stopping;
    struct MHD_Daemon *daemon;
};

enum MHD_Result connection_handle(void *server, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *data,
                                  size_t *size, void **state);
void connection_finish(void *server, struct MHD_Connection *connection, void **state,
                       enum MHD_RequestTerminationCode how);
