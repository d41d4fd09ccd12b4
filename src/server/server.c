#include <signal.h>
#include <sys/resource.h>

#include "backend/auth/token.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "server/server_state.h"

enum {
    USUAL_MOST_BATCHES = 512,
    MOST_CONNECTIONS = 8192,
    IDLE_SECONDS = 60,
    COMPLAINT_EVERY_MS = 60 * 1000,
    /* It holds the headers, and a compressed stream's next chunk. */
    CONNECTION_MEMORY = 128 * 1024,
};

static int read_tls(const struct cluster_options *options, struct server *server,
                    struct error *error)
{
    if (!options->tls_cert != !options->tls_key)
        return error_set(error, -EINVAL, "tls_cert= and tls_key= go together");
    const char *paths[] = {options->tls_cert, options->tls_key};
    char **texts[] = {&server->certificate, &server->key};
    for (size_t i = 0; i < COUNT_OF(paths) && paths[i]; i++) {
        int result = file_read_line(paths[i], texts[i]);
        if (result < 0)
            return error_system(error, result, "%s", paths[i]);
    }
    return 0;
}

static int take_address(const char *spelt, struct server *server, struct error *error)
{
    AUTO(buffer_release) struct buffer addresses = {0};
    TRY(address_resolve(slice_of(spelt), &addresses, error));
    union socket_address *address = (union socket_address *)addresses.data;
    if (!address_is_loopback(address) && !server->token)
        return error_set(error, -EINVAL,
                         "%s: an address other than loopback needs token_file=", spelt);
    socklen_t size = address_size(address);
    server->fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (server->fd < 0 ||
        setsockopt(server->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(server->fd, &address->any, size) < 0 ||
        getsockname(server->fd, &address->any, &size) < 0)
        return error_system(error, -errno, "%s", spelt);
    server->address = address_format(address);
    return 0;
}

int server_open(const struct cluster_options *options, uint64_t client_memory,
                struct server **server, struct error *error)
{
    AUTO(server_free) struct server *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return error_no_memory(error);
    opened->fd = -1;
    opened->most_batches = options->http_batches > 0 ? options->http_batches : USUAL_MOST_BATCHES;
    if (error_log_create(&opened->error_log) < 0 ||
        quota_create(client_memory, &opened->budget) < 0)
        return error_no_memory(error);
    if (options->token_file)
        TRY(token_read(options->token_file, &opened->token, error));
    TRY(read_tls(options, opened, error));
    int result = take_address(options->listen, opened, error);
    if (result < 0)
        return error_wrap(error, result, "listen");
    *server = TAKE(opened);
    return 0;
}

/* Open objects may take half of the descriptors, and a store's connections need some too. */
static unsigned connection_allowance(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) < 0
               ? 2
               : (unsigned)MIN(MAX(limit.rlim_cur / 4, 2), (rlim_t)MOST_CONNECTIONS);
}

/* The library has no other way to tell that it has turned a connection away. */
static void take_message(void *context, const char *format, va_list arguments)
{
    (void)arguments;
    struct server *server = context;
    if (!strstr(format, "connection limit") || clock_ms() < server->quiet_until_ms)
        return;
    server->quiet_until_ms = clock_ms() + COMPLAINT_EVERY_MS;
    unsigned connections = connection_allowance();
    log_line("listen: closing new connections: the most is %u connections, and %u from one address",
             connections, connections / 2);
}

static struct MHD_Daemon *start_daemon(struct server *server)
{
    unsigned connections = connection_allowance();
    struct MHD_OptionItem items[] = {
        {MHD_OPTION_LISTEN_SOCKET, server->fd, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, connections, NULL},
        {MHD_OPTION_PER_IP_CONNECTION_LIMIT, connections / 2, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY, NULL},
        {server->key ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, server->certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, server->key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                     MHD_USE_ERROR_LOG | (server->key ? MHD_USE_TLS : 0);
    return MHD_start_daemon(flags, 0, NULL, NULL, connection_handle, server,
                            MHD_OPTION_EXTERNAL_LOGGER, take_message, server,
                            MHD_OPTION_NOTIFY_COMPLETED, connection_finish, server,
                            MHD_OPTION_ARRAY, items, MHD_OPTION_END);
}

int server_start(struct server *server, struct dataset *(*current)(void *context), void *context,
                 struct error *error)
{
    server->current = current;
    server->context = context;
    if (listen(server->fd, SOMAXCONN) < 0)
        return error_system(error, -errno, "listen: %s", server->address.text);
    sigset_t previous = thread_block_endings();
    server->daemon = start_daemon(server);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    /* The library closes it even when it fails. */
    server->fd = -1;
    if (!server->daemon)
        return error_set(error, -EINVAL, "listen: %s: cannot start%s", server->address.text,
                         server->key ? "; tls_cert= and tls_key= must be a matching pair in PEM"
                                     : "");
    return 0;
}

void server_free(struct server *server)
{
    if (!server)
        return;
    server->stopping = true;
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    cleanup_close(&server->fd);
    error_log_free(server->error_log);
    quota_free(server->budget);
    free(server->token);
    free(server->certificate);
    free(server->key);
    free(server);
}

const char *server_address(const struct server *server)
{
    return server->address.text;
}
