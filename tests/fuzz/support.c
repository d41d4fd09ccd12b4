#include "support.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/file.h"
#include "catalog/versions.h"

struct error failure;

void report_broken(const char *condition, const char *file, int line)
{
    /* Standard error is closed, to keep the product's warnings out of the log. */
    printf("%s:%d: broken: %s (last failure: %s)\n", file, line, condition, failure.message);
    fflush(stdout);
    abort();
}

bool accepted(int result)
{
    REQUIRE(result >= 0 || failure.message[0] != '\0');
    return result >= 0;
}

void seed(struct slice input)
{
    static unsigned count;
    char path[32];
    snprintf(path, sizeof(path), "seeds/%u", count++);
    write_file(path, input);
}

void touch(struct slice text)
{
    const volatile char *bytes = text.data;
    for (size_t i = 0; i < text.size; i++)
        (void)bytes[i];
}

void take(struct slice *input, void *data, size_t size)
{
    struct slice taken = slice_at_most(*input, size);
    memset(data, 0, size);
    memcpy(data, taken.data, taken.size);
    *input = slice_after(*input, taken.size);
}

char *terminated(struct slice text)
{
    char *copy = strndup(text.data, text.size);
    REQUIRE(copy);
    return copy;
}

void write_file(const char *path, struct slice content)
{
    AUTO(close) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    MUST(fd);
    MUST(file_write_all(fd, content.data, content.size));
}

struct buffer read_file(const char *path)
{
    struct buffer content = {0};
    AUTO(close) int fd = open(path, O_RDONLY);
    MUST(fd);
    MUST(file_read_all(fd, &content, SIZE_MAX));
    return content;
}

struct dataset *open_sample(const char *cache_directory)
{
    static struct source_set_options options = {
        .index_directory = "index", .cache_size = 16 * MIB, .cache_size_given = true};
    static struct source_set *source_set;
    static struct dataset *dataset;
    struct version version;
    options.cache_directory = cache_directory;
    MUST(source_set_open(SAMPLE, &options, &source_set, &failure));
    MUST(source_set_expect_serving(source_set, &failure));
    MUST(versions_open(source_set, false, &version, &failure));
    MUST(dataset_create(source_set, 0, version, DATASET_SERVE, &dataset, &failure));
    return dataset;
}
