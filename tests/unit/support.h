#pragma once

#include <check.h>

#include "index/builder.h"
#include "index/index.h"

/* Gathers a file's tests into a case, which CK_RUN_CASE can pick by name. */
#define TEST_CASE(name, ...)                                                                       \
    TCase *name##_tests(void);                                                                     \
    TCase *name##_tests(void)                                                                      \
    {                                                                                              \
        return make_case(#name, (const TTest *[]){__VA_ARGS__, NULL});                             \
    }

TCase *make_case(const char *name, const TTest *const *tests);

#define assert_ok(call) ck_assert_msg((call) >= 0, "%s: %s", #call, failure.message)
#define assert_text(actual, expected)                                                              \
    ck_assert_msg(slice_is(actual, expected), "\"%.*s\" is not \"%s\"", SLICE_ARG(actual), expected)
#define assert_mentions(words)                                                                     \
    ck_assert_msg(strstr(failure.message, words), "\"%s\" lacks \"%s\"", failure.message, words)

/* Each test runs in its own process, inside its own empty directory. */
extern struct error failure;

void write_file(const char *path, const void *data, size_t size);

/* A seeded generator: the same numbers on every run. */
uint32_t random_below(uint32_t bound);
void fill_randomly(char *data, size_t size);
