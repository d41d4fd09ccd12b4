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

int profile_locate(const struct remote_options *options, struct profile_files *files)
{
    const char *name = options->profile ? options->profile : environment("AWS_PROFILE");
    *files = (struct profile_files){
        .name = strdup(name ? name : "default"),
        .config_path = find_file("AWS_CONFIG_FILE", ".aws/config"),
        .credentials_path = find_file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
        .was_asked_for = name != NULL,
    };
    return files->name ? 0 : -ENOMEM;
}

void profile_files_release(struct profile_files *files)
{
    free(files->name);
    free(files->config_path);
    free(files->credentials_path);
}

static bool opens_profile(struct slice line, const char *name)
{
    struct slice section = slice_trim(slice_split(&line, ']'));
    if (slice_skip(&section, "profile ") || slice_skip(&section, "profile\t"))
        section = slice_trim(section);
    if (section.size >= 2 && section.data[0] == '"' && section.data[section.size - 1] == '"')
        section = (struct slice){section.data + 1, section.size - 2};
    return slice_is(section, name);
}

static int apply_line(struct slice line, struct profile *profile)
{
    struct slice name = slice_trim(slice_split(&line, '='));
    struct slice value = slice_trim(line);
    for (enum profile_setting setting = 0; setting < SETTING_COUNT && value.size > 0; setting++) {
        if (name.size != strlen(setting_names[setting]) ||
            !slice_ends_with_any_case(name, setting_names[setting]))
            continue;
        /* Only a command has spaces; after anything else they start a comment. */
        if (setting != SETTING_PROCESS)
            value = slice_trim(slice_split(&(struct slice){value.data, value.size}, ' '));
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
    struct slice rest = buffer_slice(&content);
    TRY(buffer_decode_marked(&rest, &decoded));

    bool is_inside = false;
    size_t group_indent = SIZE_MAX; /* of a name with no value, under which others are nested */
    while (rest.size > 0) {
        struct slice lines = slice_split(&rest, '\n');
        while (lines.size > 0) {
            struct slice whole = slice_split(&lines, '\r');
            struct slice line = slice_trim(whole);
            size_t indent = (size_t)(line.data - whole.data);
            if (line.size == 0 || line.data[0] == '#' || line.data[0] == ';' ||
                indent > group_indent)
                continue;
            group_indent = slice_ends_with_any_case(line, "=") ? indent : SIZE_MAX;
            if (slice_skip(&line, "["))
                profile->exists |= is_inside = opens_profile(line, name);
            else if (is_inside)
                TRY(apply_line(line, profile));
        }
    }
    return 0;
}

int profile_read(const struct profile_files *files, struct profile *profile, struct error *error)
{
    const char *paths[] = {files->config_path, files->credentials_path};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        int result = apply_file(paths[i], files->name, profile);
        if (result == -E2BIG)
            return error_set(error, result, "%s: larger than 16 MiB", paths[i]);
        if (result < 0)
            return error_system(error, result, "%s", paths[i]);
    }
    return 0;
}

void profile_release(struct profile *profile)
{
    for (enum profile_setting setting = 0; setting < SETTING_COUNT; setting++)
        free(TAKE(profile->settings[setting]));
}
