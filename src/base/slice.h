/* Byte strings that carry their length. They borrow their bytes and need no terminator. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct text {
    const char *data;
    size_t size;
};

#define UTF8_BOM "\xef\xbb\xbf"
#define UTF16LE_BOM "\xff\xfe"
#define UTF16BE_BOM "\xfe\xff"

/* The arguments for a "%.*s" conversion. */
#define TEXT_ARG(text) (int)(text).size, (text).data

static inline struct text text_of(const char *string)
{
    return (struct text){string, strlen(string)};
}

static inline struct text text_after(struct text text, size_t count)
{
    return (struct text){text.data + count, text.size - count};
}

static inline struct text text_first(struct text text, size_t count)
{
    return (struct text){text.data, count};
}

static inline struct text text_at_most(struct text text, size_t limit)
{
    return text.size > limit ? text_first(text, limit) : text;
}

static inline bool text_starts_with(struct text text, struct text prefix)
{
    return text.size >= prefix.size &&
           (prefix.size == 0 || memcmp(text.data, prefix.data, prefix.size) == 0);
}

static inline bool text_equal(struct text a, struct text b)
{
    return a.size == b.size && text_starts_with(a, b);
}

static inline bool text_is(struct text text, const char *string)
{
    return text_equal(text, text_of(string));
}

static inline bool text_contains(struct text text, char byte)
{
    return text.size > 0 && memchr(text.data, byte, text.size) != NULL;
}

/* Orders by unsigned bytes, a prefix first. */
int text_compare(struct text a, struct text b);

bool text_ends_with_any_case(struct text text, const char *suffix);

bool text_is_utf8(struct text text);

/* Takes `prefix` off `*text` if it is there. */
bool text_skip(struct text *text, const char *prefix);

/* Returns what comes before the first `separator`, and leaves what follows it in `*rest`. */
struct text text_split(struct text *rest, char separator);

/* Takes spaces, tabs and line ends off both ends. */
struct text text_trim(struct text text);

/* Parses a whole decimal number with an optional minus sign. */
bool text_to_integer(struct text text, int64_t *value);

/* Copies `string` with its control characters written as \xNN, so that it stays on one line and
 * cannot drive a terminal. Cuts it to fit. */
void text_escape(const char *string, char *escaped, size_t capacity);
