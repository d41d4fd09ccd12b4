/* S3 keys, and the places that they come from. No message ever holds one. */
#pragma once

#include "backend/auth/profile.h"
#include "httpc/request.h"

struct keys {
    char *access;
    char *secret;
    char *token;   /* or NULL */
    time_t expiry; /* or 0 */
};

/* These fill zeroed keys, which must be released even after a failure. */
int keys_from_environment(struct keys *keys, struct error *error);
int keys_from_profile(const struct profile_files *files, int64_t timeout_ms, struct keys *keys,
                      struct error *error);
int keys_from_role(const struct remote_options *options, struct executor *executor,
                   struct keys *keys, struct error *error);

/* Whether a container's token may go there: over TLS, to this machine, or to the agent of ECS or
 * EKS. It is the rule of botocore and the other AWS SDKs. */
bool keys_container_url_is_safe(const char *url);

/* The document that a credential_process or a role gives. */
int keys_from_json(struct slice document, struct keys *keys, struct error *error);

void keys_release(struct keys *keys);
DEFINE_RELEASE(struct keys, keys_release)
