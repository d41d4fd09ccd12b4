/* What a process offers over HTTP, and whom it asks. A zeroed struct turns both off. */
#pragma once

#include <stdint.h>

struct cluster_options {
    const char *listen;
    const char *peers;
    const char *token_file;
    const char *tls_cert;
    const char *tls_key;
    const char *peer_ca;
    int64_t peer_timeout_ms;
    unsigned http_batches;
};
