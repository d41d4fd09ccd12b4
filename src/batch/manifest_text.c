#include "base/cleanup.h"
#include "base/path.h"
#include "batch/manifest_syntax.h"

/* The limit on a path is applied when it is resolved, after a mount point has come off its front.
 */
#define PREFIX_ALLOWANCE PATH_LIMIT

#define QUOTED(text) TEXT_ARG(text_at_most(text, 200))

static int parse_comment(struct text line, struct manifest *manifest, struct error *error)
{
    struct text value = text_trim(line);
    if (text_skip(&value, "#format=")) {
        value = text_trim(value);
        if (!text_is(value, "tar") && !text_is(value, "raw"))
            return error_set(error, -EINVAL, "%.*s: the format is tar or raw", QUOTED(line));
        manifest->format = text_is(value, "raw") ? STREAM_RAW : STREAM_TAR;
    } else if (text_skip(&value, "#on-error=")) {
        value = text_trim(value);
        if (!text_is(value, "fail") && !text_is(value, "continue"))
            return error_set(error, -EINVAL, "%.*s: on-error is fail or continue", QUOTED(line));
        manifest->continue_on_error = text_is(value, "continue");
    }
    return 0;
}

static int add_path(struct text path, struct manifest_entry entry, struct manifest *manifest,
                    struct error *error)
{
    TRY(manifest_check_name(path, PREFIX_ALLOWANCE, error));
    entry.offset = (uint32_t)(path.data - manifest->names);
    entry.path_size = (uint16_t)path.size;
    return manifest_add(manifest, &entry, error);
}

static int parse_range(struct text path, struct text range, struct manifest_entry *entry,
                       struct error *error)
{
    struct text start = text_trim(text_split(&range, '\t'));
    if (text_to_integer(start, &entry->start) &&
        text_to_integer(text_trim(range), &entry->length) && entry->start >= 0 &&
        entry->length >= MANIFEST_TO_END)
        return 0;
    return error_set(error, -EINVAL,
                     "%.*s: a range is PATH<TAB>START<TAB>LENGTH, in bytes, with -1 for the rest",
                     QUOTED(path));
}

static int parse_line(struct text line, uint32_t number, struct manifest *manifest,
                      struct error *error)
{
    /* Files that were joined end to end keep their marks. */
    text_skip(&line, UTF8_BOM);
    if (text_trim(line).size == 0)
        return 0;
    if (line.data[0] == '#')
        return parse_comment(line, manifest, error);

    struct manifest_entry entry = {.line = number, .length = MANIFEST_TO_END};
    struct text path = text_split(&line, '\t');
    if (line.size > 0 && text_trim(path).size == 0) {
        line = text_trim(line);
        path = text_split(&line, '\t');
    }
    if (text_trim(line).size > 0)
        TRY(parse_range(path, line, &entry, error));
    return add_path(path, entry, manifest, error);
}

/* Takes one line, which ends with LF, CRLF or CR. */
static struct text split_any_line(struct text *rest)
{
    size_t size = 0;
    while (size < rest->size && rest->data[size] != '\n' && rest->data[size] != '\r')
        size++;
    struct text line = text_first(*rest, size);
    *rest = text_after(*rest, size);
    text_skip(rest, "\r");
    text_skip(rest, "\n");
    return line;
}

/* Options may come first on lines of their own: `{ echo '#format=raw'; find -print0; }`. */
static int parse_record(struct text record, bool is_last, uint32_t number,
                        struct manifest *manifest, struct error *error)
{
    while (record.size > 0 && record.data[0] == '#')
        TRY(parse_comment(split_any_line(&record), manifest, error));
    if (record.size == 0 || (is_last && (text_is(record, "\n") || text_is(record, "\r\n"))))
        return 0;
    struct manifest_entry entry = {.line = number, .length = MANIFEST_TO_END};
    return add_path(record, entry, manifest, error);
}

int manifest_parse_text(struct text input, struct manifest *manifest, struct error *error)
{
    manifest->names = input.data;
    manifest->syntax = text_contains(input, '\0') ? MANIFEST_NUL_SEPARATED : MANIFEST_LINES;
    bool has_returns = text_contains(input, '\r');
    for (uint32_t number = 1; input.size > 0; number++) {
        int result;
        if (manifest->syntax == MANIFEST_NUL_SEPARATED) {
            size_t left = input.size;
            struct text record = text_split(&input, '\0');
            result = parse_record(record, record.size == left, number, manifest, error);
        } else {
            struct text line = has_returns ? split_any_line(&input) : text_split(&input, '\n');
            result = parse_line(line, number, manifest, error);
        }
        if (result < 0)
            return error_wrap(error, result, "%s %u", manifest_unit(manifest), number);
    }
    return 0;
}

static int parse_exact_entry(struct text *input, uint32_t number, struct manifest *manifest,
                             struct error *error)
{
    struct manifest_entry entry = {.line = number, .length = MANIFEST_TO_END};
    struct text path = text_split(input, '\0');
    size_t left = input->size;
    struct text range = text_split(input, '\0');
    if (range.size == left)
        return error_set(error, -EINVAL, "%.*s: an entry is PATH, NUL, RANGE, NUL", QUOTED(path));
    if (range.size > 0)
        TRY(parse_range(path, range, &entry, error));
    return add_path(path, entry, manifest, error);
}

int manifest_parse_exact(struct text input, struct manifest *manifest, struct error *error)
{
    manifest->names = input.data;
    manifest->syntax = MANIFEST_NUL_SEPARATED;
    manifest->format = STREAM_RAW;
    for (uint32_t number = 1; input.size > 0; number++) {
        int result = parse_exact_entry(&input, number, manifest, error);
        if (result < 0)
            return error_wrap(error, result, "%s %u", manifest_unit(manifest), number);
    }
    return 0;
}
