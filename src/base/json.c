#include "base/json.h"

#include <errno.h>

json_t *json_of_bytes(struct slice text)
{
    if (slice_is_utf8(text))
        return json_stringn(text.size > 0 ? text.data : "", text.size);
    AUTO(free) char *plain = malloc(text.size);
    for (size_t i = 0; plain && i < text.size; i++)
        plain[i] = (char)((unsigned char)text.data[i] < 0x80 ? text.data[i] : '?');
    return plain ? json_stringn(plain, text.size) : NULL;
}

static int append_piece(const char *data, size_t size, void *buffer)
{
    return buffer_append(buffer, data, size) < 0 ? -1 : 0;
}

int json_append(const json_t *value, struct buffer *text)
{
    return json_dump_callback(value, append_piece, text, JSON_COMPACT) < 0 ? -ENOMEM : 0;
}
