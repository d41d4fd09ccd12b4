/* S3's own operations. Paths are under the site's prefix. They fail as requests do. */
#pragma once

#include "backend/remote_ctx.h"

enum {
    S3_PAGE_KEYS = 1000 /* the most that a server lists at once */
};

bool s3_is_region(const char *name);

/* `prefix` is empty, or ends with a slash. */
int s3_endpoint_create(struct remote_ctx *network, struct slice bucket, struct slice prefix,
                       struct endpoint **endpoint, struct error *error);
const char *s3_endpoint_prefix(const struct endpoint *endpoint);

struct s3_object {
    const char *path;
    struct validator validator;
    time_t mtime;
};

/* Visits the objects whose paths start with `prefix`, in order, and stops at the first result that
 * is not 0, which it returns. */
int s3_list(struct executor *executor, struct endpoint *endpoint, const char *prefix,
            unsigned page_size, int (*visit)(void *context, const struct s3_object *object),
            void *context, struct error *error);

int s3_delete(struct executor *executor, struct endpoint *endpoint, const char *path,
              struct error *error);

/* Writes an object of a known size from front to back, in parts if it is large. It appears only
 * when it is whole. */
struct s3_upload;

int s3_upload_create(struct executor *executor, struct endpoint *endpoint, const char *path,
                     uint64_t size, struct s3_upload **upload, struct error *error);

/* Abandons it, unless it was finished. */
void s3_upload_free(struct s3_upload *upload);
DEFINE_CLEANUP(struct s3_upload, s3_upload_free)

/* What is passed over is zeroes. */
int s3_upload_write(struct s3_upload *upload, struct slice data, uint64_t offset,
                    struct error *error);

/* `condition` is a header such as If-None-Match, or NULL. A server that has no conditions goes
 * without. */
int s3_upload_finish(struct s3_upload *upload, const char *condition, struct error *error);

int s3_put(struct executor *executor, struct endpoint *endpoint, const char *path,
           struct slice content, const char *condition, struct error *error);
