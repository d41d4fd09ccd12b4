/* One profile of the AWS configuration files. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"
#include "httpc/options.h"

/* Which profile, and where. The paths are absolute, or NULL. */
struct profile_files {
    char *name;
    char *config_path;
    char *credentials_path;
    bool was_asked_for;
};

int profile_locate(const struct remote_options *options, struct profile_files *files);
void profile_files_release(struct profile_files *files);

enum profile_setting {
    SETTING_ACCESS_KEY,
    SETTING_SECRET_KEY,
    SETTING_TOKEN,
    SETTING_PROCESS,
    SETTING_REGION,
    SETTING_ENDPOINT,
    SETTING_ROLE,
    SETTING_SSO,
    SETTING_COUNT,
};

struct profile {
    bool exists;
    char *settings[SETTING_COUNT]; /* NULL where there is none */
};

/* `profile` must be zeroed, and released even after a failure. A missing file is an empty one. */
int profile_read(const struct profile_files *files, struct profile *profile, struct error *error);
void profile_release(struct profile *profile);
DEFINE_RELEASE(struct profile, profile_release)

/* NULL when the variable is unset or empty. */
const char *environment(const char *name);
