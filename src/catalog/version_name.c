#include "catalog/version_name.h"

#include <stdio.h>

#include "dataset/dataset.h"

enum {
    ID_DIGITS = 16
};

static bool parse_id(struct slice text, struct version_name *name)
{
    char digits[ID_DIGITS + 1] = {0};
    if (text.size != ID_DIGITS)
        return false;
    memcpy(digits, text.data, ID_DIGITS);
    name->id = strtoull(digits, NULL, 16);
    name->has_id = true;
    return strspn(digits, "0123456789abcdefABCDEF") == ID_DIGITS;
}

static bool parse_number(struct slice text, struct version_name *name)
{
    int64_t number;
    if (!slice_to_integer(text, &number) || number < 1 || number >= UINT32_MAX)
        return false;
    name->number = (uint32_t)number;
    return true;
}

int version_name_parse(struct slice text, struct version_name *name, struct error *error)
{
    *name = (struct version_name){0};
    struct slice rest = slice_trim(text);
    struct slice first = slice_split(&rest, ' ');
    bool is_valid = first.size == ID_DIGITS
                        ? parse_id(first, name) && rest.size == 0
                        : parse_number(first, name) && (rest.size == 0 || parse_id(rest, name));
    if (is_valid)
        return 0;
    return error_set(error, -EINVAL,
                     "\"%.*s\" names no version: give its number, its id of 16 digits, or both",
                     SLICE_ARG(slice_at_most(text, 80)));
}

struct version_text version_name_format(const struct version_name *name)
{
    struct version_text out = {""};
    int size = 0;
    if (name->number > 0)
        size = snprintf(out.text, sizeof(out.text), "%" PRIu32 "%s", name->number,
                        name->has_id ? " " : "");
    if (name->has_id)
        snprintf(out.text + size, sizeof(out.text) - (size_t)size, VERSION_ID_FORMAT, name->id);
    return out;
}

bool version_name_matches(const struct version_name *name, const struct version *version)
{
    return name->has_id ? name->id == index_header(version->index)->id
                        : name->number == version->number;
}
