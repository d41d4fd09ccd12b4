#pragma once

#include "base/buffer.h"

/* Encodes all but the unreserved characters, as signatures need. */
int url_append_encoded(struct buffer *url, const char *text, bool keeps_slashes);

/* Adds the query, unless it is NULL, and a terminator. */
int url_finish(struct buffer *url, const char *query);

/* Decodes in place. Returns false for an encoded NUL. */
bool url_decode(char *text, bool plus_is_space);

/* An http(s) URL, cut up. Nothing is decoded, and what is absent has no data. */
struct url_parts {
    struct text scheme; /* with its "://" */
    struct text login;
    struct text host; /* with its port */
    struct text path; /* after the first slash */
    struct text query;
};

bool url_split(const char *url, struct url_parts *parts);
