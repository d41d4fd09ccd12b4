#include "backend/auth/profile.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/number.h"

static const char *const setting_names[SETTING_COUNT] = {
    [SETTING_ACCESS_KEY] = "aws_access_key_id",
    [SETTING_SECRET_KEY] = "aws_secret_access_key",
    [SETTING_TOKEN] = "aws_session_token",
    [SETTING_PROCESS] = "credential_process",
    [SETTING_REGION] = "region",
    [SETTING_ENDPOINT] = "endpoint_url",
    [SETTING_ROLE] = "role_arn",
    [SETTING_SSO] = "sso_account_id",
};

const char *environment(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static char *find_file(const char *variable, const char *usual)
{
    if (environment(variable))
        return file_absolute(environment(variable));
    return file_home() ? file_join(file_home(), usual) : NULL;
}

int profile_locate(const struct remote_options *options, struct profile_place *place)
{
    const char *name = options->profile ? options->profile : environment("AWS_PROFILE");
    *place = (struct profile_place){
        .name = strdup(name ? name : "default"),
        .config_path = find_file("AWS_CONFIG_FILE", ".aws/config"),
        .credentials_path = find_file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
        .was_asked_for = name != NULL,
    };
    return place->name ? 0 : -ENOMEM;
}

void profile_place_release(struct profile_place *place)
{
    free(place->name);
    free(place->config_path);
    free(place->credentials_path);
}

static bool opens_profile(struct text line, const char *name)
{
    struct text section = text_trim(text_split(&line, ']'));
    if (text_skip(&section, "profile ") || text_skip(&section, "profile\t"))
        section = text_trim(section);
    if (section.size >= 2 && section.data[0] == '"' && section.data[section.size - 1] == '"')
        section = (struct text){section.data + 1, section.size - 2};
    return text_is(section, name);
}

static int apply_line(struct text line, struct profile *profile)
{
    struct text name = text_trim(text_split(&line, '='));
    struct text value = text_trim(line);
    for (enum setting setting = 0; setting < SETTING_COUNT && value.size > 0; setting++) {
        if (name.size != strlen(setting_names[setting]) ||
            !text_ends_with_any_case(name, setting_names[setting]))
            continue;
        /* Only a command has spaces; after anything else they start a comment. */
        if (setting != SETTING_PROCESS)
            value = text_trim(text_split(&(struct text){value.data, value.size}, ' '));
        free(profile->settings[setting]);
        if (!(profile->settings[setting] = strndup(value.data, value.size)))
            return -ENOMEM;
    }
    return 0;
}

static int apply_file(const char *path, const char *name, struct profile *profile)
{
    AUTO(close) int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return !path || errno == ENOENT || errno == ENOTDIR ? 0 : -errno;
    AUTO(buffer_release) struct buffer content = {0};
    AUTO(buffer_release) struct buffer decoded = {0};
    TRY(file_read_all(fd, &content, 16 * MIB));
    struct text rest = buffer_text(&content);
    TRY(buffer_decode_marked(&rest, &decoded));

    bool is_inside = false;
    size_t group_indent = SIZE_MAX; /* of a name with no value, under which others are nested */
    while (rest.size > 0) {
        struct text lines = text_split(&rest, '\n');
        while (lines.size > 0) {
            struct text whole = text_split(&lines, '\r');
            struct text line = text_trim(whole);
            size_t indent = (size_t)(line.data - whole.data);
            if (line.size == 0 || line.data[0] == '#' || line.data[0] == ';' ||
                indent > group_indent)
                continue;
            group_indent = text_ends_with_any_case(line, "=") ? indent : SIZE_MAX;
            if (text_skip(&line, "["))
                profile->exists |= is_inside = opens_profile(line, name);
            else if (is_inside)
                TRY(apply_line(line, profile));
        }
    }
    return 0;
}

int profile_read(const struct profile_place *place, struct profile *profile, struct error *error)
{
    const char *paths[] = {place->config_path, place->credentials_path};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        int result = apply_file(paths[i], place->name, profile);
        if (result == -E2BIG)
            return error_set(error, result, "%s: larger than 16 MiB", paths[i]);
        if (result < 0)
            return error_system(error, result, "%s", paths[i]);
    }
    return 0;
}

void profile_release(struct profile *profile)
{
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
        free(TAKE(profile->settings[setting]));
}
