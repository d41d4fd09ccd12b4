#include "../support.h"

#include "backend/braces.h"
#include "base/buffer.h"

static int collect(void *names, const char *name)
{
    TRY(buffer_append(names, name, strlen(name)));
    return buffer_append(names, " ", 1);
}

static void assert_expands(const char *pattern, const char *expected)
{
    AUTO(buffer_release) struct buffer names = {0};
    assert_ok(braces_expand(pattern, collect, &names, &failure));
    assert_text(buffer_slice(&names), expected);
}

START_TEST(patterns_expand_as_in_a_shell)
{
    assert_expands("t-{008..010}.tar", "t-008.tar t-009.tar t-010.tar ");
    assert_expands("{9..11}", "9 10 11 ");
    assert_expands("{2..0}", "2 1 0 ");
    assert_expands("{a,b}/{0..1}", "a/0 a/1 b/0 b/1 ");
    assert_expands("{x}{{1..2}", "{x}{1 {x}{2 ");
}

START_TEST(an_enormous_pattern_is_refused_before_any_name)
{
    ck_assert_int_eq(braces_expand("{0..9999}{0..9999}", NULL, NULL, &failure), -E2BIG);
    ck_assert_int_eq(braces_expand("{0..9223372036854775807}", NULL, NULL, &failure), -E2BIG);
}

TEST_CASE(braces, patterns_expand_as_in_a_shell, an_enormous_pattern_is_refused_before_any_name)
