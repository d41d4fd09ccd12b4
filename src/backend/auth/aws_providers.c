#include "backend/auth/aws_providers.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/number.h"
#include "base/subprocess.h"

static int copy_keys(const char *access, const char *secret, const char *token, struct keys *keys,
                     struct error *error)
{
    const char *given[] = {access, secret, token};
    char **kept[] = {&keys->access, &keys->secret, &keys->token};
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        struct slice value = slice_trim(slice_of(given[i] ? given[i] : ""));
        if (slice_contains(value, '\n') || slice_contains(value, '\r'))
            return error_set(error, -EINVAL, "a key holds a line break");
        if (value.size > 0 && !(*kept[i] = strndup(value.data, value.size)))
            return error_no_memory(error);
    }
    if (!keys->access || !keys->secret)
        return error_set(error, -EINVAL, "the %s is missing",
                         keys->access ? "secret access key" : "access key id");
    return 0;
}

void keys_release(struct keys *keys)
{
    free(TAKE(keys->access));
    free(TAKE(keys->secret));
    free(TAKE(keys->token));
}

int keys_from_environment(struct keys *keys, struct error *error)
{
    int result = copy_keys(environment("AWS_ACCESS_KEY_ID"), environment("AWS_SECRET_ACCESS_KEY"),
                           environment("AWS_SESSION_TOKEN"), keys, error);
    return result < 0 ? error_wrap(error, result, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
                      : 0;
}

static const char *string_in(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

int keys_from_json(struct slice document, struct keys *keys, struct error *error)
{
    /* jansson's own message would quote the document. */
    AUTO(json_decref) json_t *object = json_loadb(document.data, document.size, 0, NULL);
    if (!json_is_object(object))
        return error_set(error, -EINVAL, "its answer is not a JSON object");
    const char *expiry = string_in(object, "Expiration");
    if (expiry && !clock_parse(expiry, &keys->expiry))
        return error_set(error, -EINVAL, "its Expiration is not an ISO 8601 time");
    const char *token = string_in(object, "SessionToken");
    return copy_keys(string_in(object, "AccessKeyId"), string_in(object, "SecretAccessKey"),
                     token ? token : string_in(object, "Token"), keys, error);
}

static int keys_from_process(const char *command, int64_t timeout_ms, struct keys *keys,
                             struct error *error)
{
    AUTO(buffer_release) struct buffer output = {0};
    int result = subprocess_run(command, timeout_ms, MIB, &output, error);
    if (result == 0)
        result = keys_from_json(buffer_slice(&output), keys, error);
    return result < 0 ? error_wrap(error, result, "credential_process") : 0;
}

static int use_profile(const struct profile *profile, int64_t timeout_ms, struct keys *keys,
                       struct error *error)
{
    char *const *settings = profile->settings;
    if (settings[SETTING_ROLE] || (settings[SETTING_SSO] && !settings[SETTING_PROCESS]))
        return error_set(error, -ENOTSUP,
                         "assumed roles and SSO need a profile with `credential_process = aws "
                         "configure export-credentials --profile NAME`");
    if (settings[SETTING_PROCESS] && !settings[SETTING_ACCESS_KEY])
        return keys_from_process(settings[SETTING_PROCESS], timeout_ms, keys, error);
    return copy_keys(settings[SETTING_ACCESS_KEY], settings[SETTING_SECRET_KEY],
                     settings[SETTING_TOKEN], keys, error);
}

int keys_from_profile(const struct profile_files *files, int64_t timeout_ms, struct keys *keys,
                      struct error *error)
{
    AUTO(profile_release) struct profile profile = {0};
    TRY(profile_read(files, &profile, error));
    if (!profile.exists && files->was_asked_for)
        return error_set(error, -ENOENT, "profile %s: not in %s or %s", files->name,
                         files->credentials_path ? files->credentials_path : "~/.aws/credentials",
                         files->config_path ? files->config_path : "~/.aws/config");
    int result = use_profile(&profile, timeout_ms, keys, error);
    if (result == -EINVAL && !files->was_asked_for && !profile.settings[SETTING_ACCESS_KEY] &&
        !profile.settings[SETTING_PROCESS])
        return error_set(
            error, -EACCES,
            "no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give "
            "-o profile=NAME, role=container, role=instance or anonymous");
    return result < 0 ? error_wrap(error, result, "profile %s", files->name) : 0;
}
