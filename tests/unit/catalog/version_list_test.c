#include "catalog/version_list.h"

#include "../support.h"

static int parse(const char *text)
{
    AUTO(buffer_release) struct buffer entries = {0};
    int result = version_list_parse(slice_of(text), &entries);
    return result < 0 ? result : (int)version_list_count(&entries);
}

START_TEST(survives_an_editor)
{
    ck_assert_int_eq(
        parse("\xef\xbb\xbf"
              "batchfs versions 1\r\n1 9 00000000000000ab\r\n\r\n3 9 00000000000000cd"),
        2);
}

START_TEST(tells_absent_from_newer_from_damaged)
{
    ck_assert_int_eq(parse("<html>"), -ENOENT);
    ck_assert_int_eq(parse("batchfs versions 2\n"), -ENOTSUP);
    ck_assert_int_eq(parse("batchfs versions 1\n1 9 0000"), -EBADMSG);
    ck_assert_int_eq(parse("batchfs versions 1\n2 9 00000000000000ab\n1 9 00000000000000ab\n"),
                     -EBADMSG);
}

TEST_CASE(version_list, survives_an_editor, tells_absent_from_newer_from_damaged)
