/* libmicrohttpd calls once with a request's headers, then with each piece of its body, then with
 * none. A refusal can be sent only at the first call or the last. */
#include "backend/auth/token.h"
#include "base/cancel.h"
#include "base/hash.h"
#include "server/routes.h"
#include "server/server_state.h"

enum {
    /* Clients have a budget each, by address, as a mount's users do. */
    CLIENT_ACCOUNTS = 4096
};

struct call {
    const struct route *route;
    bool is_counted;
    struct buffer body;
    uint64_t received;
    int failure; /* in keeping the body */
    struct charge charge;
    struct http_request exchange;
};

static ssize_t read_reply(void *context, uint64_t offset, char *data, size_t size)
{
    const struct reply *reply = context;
    ssize_t count = reply->read(reply->state, data, size, offset);
    if (count > 0)
        return count;
    return count == 0 ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

static enum MHD_Result send_reply(struct MHD_Connection *connection, struct call *call,
                                  unsigned status)
{
    struct reply *reply = &call->exchange.reply;
    uint64_t size = reply->size == REPLY_SIZE_UNKNOWN ? MHD_SIZE_UNKNOWN : (uint64_t)reply->size;
    struct MHD_Response *response =
        reply->read ? MHD_create_response_from_callback(size, MIN(size, (uint64_t)REPLY_BUFFER),
                                                        read_reply, reply, NULL)
                    : MHD_create_response_from_buffer(reply->text.size, reply->text.data,
                                                      MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, reply->type);
    if (status == MHD_HTTP_TOO_MANY_REQUESTS)
        MHD_add_response_header(response, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, call->route->methods);
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, struct call *call, unsigned status,
                              const char *message)
{
    routes_describe_failure(status, message, &call->exchange.reply);
    return send_reply(connection, call, status);
}

static enum MHD_Result refuse_size(struct MHD_Connection *connection, struct call *call)
{
    struct error error;
    error_write(&error, "the request's body is larger than %zu bytes", call->route->body_limit);
    return refuse(connection, call, routes_status_for(-E2BIG), error.message);
}

static struct request_ctx asker_for(const struct server *server, struct MHD_Connection *connection)
{
    const union socket_address *client =
        (const void *)MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
            ->client_addr;
    uint64_t hash = client->any.sa_family == AF_INET
                        ? hash_bytes(&client->v4.sin_addr, sizeof(struct in_addr))
                        : hash_bytes(&client->v6.sin6_addr, sizeof(struct in6_addr));
    return (struct request_ctx){.error_log = server->error_log,
                                .account = quota_account(server->budget, hash % CLIENT_ACCOUNTS)};
}

static const char *header_of(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static enum MHD_Result begin(struct server *server, struct MHD_Connection *connection,
                             const char *path, const char *method, struct call *call)
{
    if (server->token &&
        !token_matches(server->token, header_of(connection, MHD_HTTP_HEADER_AUTHORIZATION)))
        return refuse(connection, call, MHD_HTTP_UNAUTHORIZED,
                      "this needs the header Authorization: Bearer TOKEN");
    call->exchange.rest = slice_of(path);
    const struct route *route = call->route = routes_find(&call->exchange.rest);
    if (!route)
        return refuse(connection, call, MHD_HTTP_NOT_FOUND,
                      "no such route; batches are at /v1/ml/moss/BUCKET");
    if (!routes_allow(route, method))
        return refuse(connection, call, MHD_HTTP_METHOD_NOT_ALLOWED,
                      "the header Allow has this route's methods");

    const char *length = header_of(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (length && strtoull(length, NULL, 10) > route->body_limit)
        return refuse_size(connection, call);
    call->exchange.ctx = asker_for(server, connection);
    call->charge.account = call->exchange.ctx.account;
    return MHD_YES;
}

/* A body that cannot be kept is swallowed, so that its refusal can be read; but not for ever. */
static enum MHD_Result take_body(struct call *call, struct slice data)
{
    call->received += data.size;
    if (call->received > call->route->body_limit)
        call->failure = -E2BIG;
    if (call->failure == 0)
        call->failure = charge_set(&call->charge, call->received);
    if (call->failure == 0)
        call->failure = buffer_append(&call->body, data.data, data.size);
    if (call->failure < 0)
        buffer_release(&call->body);
    return call->received / 2 > call->route->body_limit + MIB ? MHD_NO : MHD_YES;
}

static int answer(struct server *server, struct call *call, struct error *error)
{
    if (call->failure < 0)
        return charge_refuse(&call->charge, call->failure, error);
    call->is_counted = call->route->is_batch;
    if (call->is_counted && ++server->batch_count > server->most_batches)
        return error_set(error, -EDQUOT,
                         "%u batches are under way already (http_batches=); try again",
                         server->most_batches);
    AUTO(dataset_unref) struct dataset *dataset = server->current(server->context);
    call->exchange.dataset = dataset;
    call->exchange.body = buffer_slice(&call->body);
    TRY(call->route->answer(&call->exchange, error));
    buffer_release(&call->body);
    int result = charge_set(&call->charge, call->exchange.reply.text.size);
    return result < 0 ? charge_refuse(&call->charge, result, error) : 0;
}

enum MHD_Result connection_handle(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *data, size_t *size, void **state)
{
    (void)version;
    struct server *server = context;
    struct call *call = *state;
    if (!call) {
        cancel_bind(&server->stopping);
        *state = call = calloc(1, sizeof(*call));
        return call ? begin(server, connection, path, method, call) : MHD_NO;
    }
    if (*size > 0) {
        struct slice piece = {data, *size};
        *size = 0;
        return take_body(call, piece);
    }
    if (call->failure == -E2BIG)
        return refuse_size(connection, call);
    struct error error = {"interrupted"};
    int result = answer(server, call, &error);
    if (result < 0)
        return refuse(connection, call, routes_status_for(result), error.message);
    return send_reply(connection, call, MHD_HTTP_OK);
}

void connection_finish(void *context, struct MHD_Connection *connection, void **state,
                       enum MHD_RequestTerminationCode how)
{
    (void)connection;
    (void)how;
    AUTO(free) struct call *call = TAKE(*state);
    if (!call)
        return;
    struct reply *reply = &call->exchange.reply;
    if (reply->free)
        reply->free(reply->state);
    buffer_release(&reply->text);
    buffer_release(&call->body);
    charge_set(&call->charge, 0);
    ((struct server *)context)->batch_count -= call->is_counted;
}
