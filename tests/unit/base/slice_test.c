#include "../support.h"

START_TEST(integers_are_whole_and_in_range)
{
    int64_t value = 0;
    ck_assert(slice_to_integer(slice_of("9223372036854775807"), &value) && value == INT64_MAX);
    ck_assert(slice_to_integer(slice_of("-1"), &value) && value == -1);
    const char *refused[] = {"", "-", "1x", " 1", "1.0", "9223372036854775808"};
    for (size_t i = 0; i < sizeof(refused) / sizeof(*refused); i++)
        ck_assert_msg(!slice_to_integer(slice_of(refused[i]), &value), "%s", refused[i]);
}

START_TEST(control_characters_are_escaped_within_the_capacity)
{
    char escaped[16];
    slice_escape("a\nb\033", escaped, sizeof(escaped));
    ck_assert_str_eq(escaped, "a\\x0ab\\x1b");
    slice_escape("\n\n\n\n\n\n", escaped, sizeof(escaped));
    ck_assert_str_eq(escaped, "\\x0a\\x0a\\x0a");
}

START_TEST(utf8_has_no_overlong_forms_surrogates_or_excess)
{
    const char *taken[] = {
        "", "a\xc2\x80", "\xe0\xa0\x80", "\xed\x9f\xbf", "\xf0\x90\x80\x80", "\xf4\x8f\xbf\xbf"};
    const char *refused[] = {"\x80",
                             "\xc1\xbf",
                             "\xc2",
                             "\xc2z",
                             "\xe0\x9f\xbf",
                             "\xed\xa0\x80",
                             "\xf0\x8f\xbf\xbf",
                             "\xf4\x90\x80\x80"};
    for (size_t i = 0; i < sizeof(taken) / sizeof(*taken); i++)
        ck_assert_msg(slice_is_utf8(slice_of(taken[i])), "taken[%zu]", i);
    for (size_t i = 0; i < sizeof(refused) / sizeof(*refused); i++)
        ck_assert_msg(!slice_is_utf8(slice_of(refused[i])), "refused[%zu]", i);
}

TEST_CASE(text, utf8_has_no_overlong_forms_surrogates_or_excess, integers_are_whole_and_in_range,
          control_characters_are_escaped_within_the_capacity)
