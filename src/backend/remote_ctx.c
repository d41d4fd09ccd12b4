#include "backend/remote_ctx.h"

#include "backend/s3.h"
#include "base/number.h"
#include "httpc/url.h"

int remote_ctx_start(struct remote_ctx *network, struct error *error)
{
    return network->http ? 0 : http_client_start(&network->options, &network->http, error);
}

static const char *first_given(const char *const *choices, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (choices[i])
            return choices[i];
    }
    return NULL;
}

static int set_endpoint(struct remote_ctx *network, const char *endpoint, struct error *error)
{
    struct url_parts parts;
    if (!url_split(endpoint, &parts) || parts.login.data || parts.query.data)
        return error_set(
            error, -EINVAL,
            "the S3 endpoint must be an http:// or https:// URL, with no login or query");
    struct slice text = slice_trim(slice_of(endpoint));
    while (text.data[text.size - 1] == '/')
        text.size--;
    network->endpoint = strndup(text.data, text.size);
    return network->endpoint ? 0 : error_no_memory(error);
}

static int find_service(struct remote_ctx *network, struct error *error)
{
    /* A file that cannot be read matters only if the keys are to come from it. */
    AUTO(profile_release) struct profile profile = {0};
    profile_read(&network->profile, &profile, error);
    const char *endpoints[] = {network->options.endpoint, environment("AWS_ENDPOINT_URL_S3"),
                               environment("AWS_ENDPOINT_URL"), profile.settings[SETTING_ENDPOINT]};
    const char *regions[] = {network->options.region, environment("AWS_REGION"),
                             environment("AWS_DEFAULT_REGION"), profile.settings[SETTING_REGION],
                             "us-east-1"};
    const char *region = first_given(regions, COUNT_OF(regions));
    if (!s3_is_region(region))
        return error_set(error, -EINVAL, "region %s: not a region's name", region);
    if (!(network->region = strdup(region)))
        return error_no_memory(error);
    const char *endpoint = first_given(endpoints, COUNT_OF(endpoints));
    return endpoint ? set_endpoint(network, endpoint, error) : 0;
}

int remote_ctx_open_account(struct remote_ctx *network, struct error *error)
{
    if (network->has_account)
        return 0;
    network->has_account = true;
    TRY(remote_ctx_start(network, error));
    if (profile_locate(&network->options, &network->profile) < 0)
        return error_no_memory(error);
    TRY(find_service(network, error));
    if (network->options.anonymous)
        return 0;
    return credentials_open(&network->options, &network->profile,
                            http_client_executor(network->http), &network->credentials, error);
}

void remote_ctx_stop(struct remote_ctx *network)
{
    credentials_stop_renewing(network->credentials);
    http_client_stop(network->http);
    credentials_free(network->credentials);
    profile_place_release(&network->profile);
    free(network->endpoint);
    free(network->region);
    *network = (struct remote_ctx){0};
}
