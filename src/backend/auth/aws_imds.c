/* The keys of a container's or an instance's role, from its metadata service. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>

#include "backend/auth/aws_providers.h"
#include "base/file.h"
#include "base/number.h"
#include "httpc/address.h"
#include "httpc/endpoint.h"
#include "httpc/url.h"

#define CONTAINER_SERVICE "http://169.254.170.2"
#define INSTANCE_SERVICE "http://169.254.169.254"
#define ROLES_PATH "latest/meta-data/iam/security-credentials/"

enum {
    SERVICE_TIMEOUT_MS = 5000,
    SERVICE_TRIES = 3,
};

struct metadata_client {
    struct executor *executor;
    int64_t timeout_ms;
};

/* Gives the answer trimmed and terminated, as a string to free. */
static int ask(const struct metadata_client *client, const struct http_address *address,
               struct request asked, char **answer, struct error *error)
{
    AUTO(endpoint_free) struct endpoint *endpoint = NULL;
    if (http_endpoint_create(address, &endpoint) < 0)
        return error_no_memory(error);
    AUTO(request_release) struct request request = asked;
    endpoint->is_direct = true;
    request.endpoint = endpoint;
    request.timeout_ms = client->timeout_ms;
    request.most_tries = SERVICE_TRIES;
    if (request_run(client->executor, &request) < 0)
        return error_set(error, -EACCES, "%s", request_cause(&request));
    struct slice text = slice_trim(buffer_slice(&request.reply));
    *answer = strndup(text.data, text.size);
    return *answer ? 0 : error_no_memory(error);
}

/* Only an address in its usual spelling counts, so that libcurl cannot read it as another. */
static bool is_local_host(struct slice host)
{
    static const char *const known[] = {"localhost", "169.254.170.2", "169.254.170.23",
                                        "fd00:ec2::23"};
    char name[INET6_ADDRSTRLEN];
    if (host.size >= sizeof(name))
        return false;
    snprintf(name, sizeof(name), "%.*s", SLICE_ARG(host));
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strcasecmp(name, known[i]) == 0)
            return true;
    }
    bool is_v6 = strchr(name, ':');
    union socket_address address = {.any.sa_family = is_v6 ? AF_INET6 : AF_INET};
    void *bytes = is_v6 ? (void *)&address.v6.sin6_addr : &address.v4.sin_addr;
    return inet_pton(address.any.sa_family, name, bytes) == 1 && address_is_loopback(&address);
}

bool keys_container_url_is_safe(const char *url)
{
    struct url_parts parts;
    if (!url_split(url, &parts))
        return false;
    if (slice_ends_with_any_case(parts.scheme, "https://"))
        return true;
    struct slice rest = parts.host;
    bool is_bracketed = slice_skip(&rest, "[");
    struct slice host = slice_split(&rest, is_bracketed ? ']' : ':');
    if (is_bracketed && rest.size > 0 && !slice_skip(&rest, ":"))
        return false;
    int64_t port;
    return !parts.login.data && (rest.size == 0 || slice_to_integer(rest, &port)) &&
           is_local_host(host);
}

static int ask_container(const struct metadata_client *client, char **document, struct error *error)
{
    const char *relative = environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full = environment("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    struct url_parts parts;
    if (relative ? relative[0] != '/' : !full || !url_split(full, &parts))
        return error_set(error, -EINVAL,
                         "needs a path in AWS_CONTAINER_CREDENTIALS_RELATIVE_URI, or a URL in "
                         "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if (!relative && !keys_container_url_is_safe(full))
        return error_set(error, -EINVAL,
                         "AWS_CONTAINER_CREDENTIALS_FULL_URI names %.*s: plain HTTP is only for "
                         "localhost, a loopback address or the agent of ECS or EKS, with no login",
                         SLICE_ARG(parts.host));
    AUTO(free) char *url = NULL;
    if (asprintf(&url, "%s%s", relative ? CONTAINER_SERVICE : full, relative ? relative : "") < 0)
        return error_no_memory(error);

    struct http_address address = {.url = url,
                                   .token = environment("AWS_CONTAINER_AUTHORIZATION_TOKEN")};
    const char *token_path = environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    AUTO(free) char *token = NULL;
    if (token_path) {
        int result = file_read_line(token_path, &token);
        if (result < 0)
            return error_system(error, result, "%s", token_path);
        address.token = token;
    }
    return ask(client, &address, (struct request){0}, document, error);
}

static int ask_instance(const struct metadata_client *client, char **document, struct error *error)
{
    const char *service = environment("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    const char *disabled = environment("AWS_EC2_METADATA_DISABLED");
    if (!service && disabled && strcasecmp(disabled, "true") == 0)
        return error_set(error, -EINVAL, "AWS_EC2_METADATA_DISABLED forbids it");
    struct slice base = slice_of(service ? service : INSTANCE_SERVICE);
    AUTO(free) char *url = strndup(base.data, base.size - slice_ends_with_any_case(base, "/"));
    if (!url)
        return error_no_memory(error);
    struct http_address address = {.url = url};

    AUTO(free) char *session = NULL;
    AUTO(free) char *header = NULL;
    AUTO(free) char *role = NULL;
    AUTO(free) char *path = NULL;
    TRY(ask(client, &address,
            (struct request){.path = "latest/api/token",
                             .method = "PUT",
                             .header = "X-aws-ec2-metadata-token-ttl-seconds: 60"},
            &session, error));
    if (asprintf(&header, "X-aws-ec2-metadata-token: %s", session) < 0)
        return error_no_memory(error);
    TRY(ask(client, &address, (struct request){.path = ROLES_PATH, .header = header}, &role,
            error));
    if (asprintf(&path, ROLES_PATH "%.*s", (int)strcspn(role, "\r\n"), role) < 0)
        return error_no_memory(error);
    return ask(client, &address, (struct request){.path = path, .header = header}, document, error);
}

int keys_from_role(const struct remote_options *options, struct executor *executor,
                   struct keys *keys, struct error *error)
{
    AUTO(free) char *document = NULL;
    struct metadata_client client = {executor, MIN(remote_timeout_ms(options), SERVICE_TIMEOUT_MS)};
    bool is_container = options->role == ROLE_CONTAINER;
    int result = is_container ? ask_container(&client, &document, error)
                              : ask_instance(&client, &document, error);
    if (result == 0)
        result = keys_from_json(slice_of(document), keys, error);
    return result < 0
               ? error_wrap(error, result, "role=%s", is_container ? "container" : "instance")
               : 0;
}
