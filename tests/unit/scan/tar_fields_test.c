#include "../support.h"

#include "scan/tar_fields.h"

START_TEST(numbers_are_octal_or_base_256)
{
    int64_t value = 0;
    ck_assert(tar_parse_number("  0644 \0", 8, &value) && value == 0644);
    ck_assert(tar_parse_number("777777777777", 12, &value) && value == 0777777777777);
    ck_assert(tar_parse_number("\x80\0\0\x02\0\0\0\x01", 8, &value) && value == 0x200000001);
    ck_assert(tar_parse_number("\xff\xff\xff\xff\xff\xff\xff\xfe", 8, &value) && value == -2);
    ck_assert(!tar_parse_number("0000098", 8, &value));
    ck_assert(!tar_parse_number("\x80\x7f\0\0\0\0\0\0\0\0\0\0", 12, &value));
}

START_TEST(pax_values_may_hold_newlines_and_equals_signs)
{
    struct tar_overrides overrides = {0};
    assert_ok(tar_apply_pax(&overrides, slice_of("14 path=a\nb=c\n15 mtime=-1.25\n")));
    assert_text(buffer_slice(&overrides.path), "a\nb=c");
    ck_assert_int_eq(overrides.mtime.value, -2);
    ck_assert_int_eq(overrides.mtime_nanoseconds, 750000000);
    tar_overrides_release(&overrides);
}

START_TEST(malformed_pax_records_are_refused)
{
    const char *records[] = {"99 path=a\n", "0 path=a\n",   "9 path=ab",
                             "path=a\n",    "11 size=-1\n", "25 GNU.sparse.numbytes=1\n"};
    for (size_t i = 0; i < sizeof(records) / sizeof(*records); i++) {
        struct tar_overrides overrides = {0};
        ck_assert_msg(tar_apply_pax(&overrides, slice_of(records[i])) == -EBADMSG, "%s",
                      records[i]);
        tar_overrides_release(&overrides);
    }
}

TEST_CASE(tar_fields, numbers_are_octal_or_base_256, pax_values_may_hold_newlines_and_equals_signs,
          malformed_pax_records_are_refused)
