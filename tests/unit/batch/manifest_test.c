#include "../support.h"

#include "batch/manifest.h"

#define BYTES(literal) ((struct slice){literal, sizeof(literal) - 1})

static void assert_names_a_and_b(struct slice input)
{
    AUTO(manifest_release) struct manifest manifest = {0};
    assert_ok(manifest_parse(input, &manifest, &failure));
    ck_assert_uint_eq(manifest_count(&manifest), 2);
    assert_text(manifest_path(&manifest, manifest_entry(&manifest, 0)), "a");
    assert_text(manifest_path(&manifest, manifest_entry(&manifest, 1)), "b");
}

static void assert_malformed(const char *input, const char *words)
{
    AUTO(manifest_release) struct manifest manifest = {0};
    ck_assert_int_eq(manifest_parse(slice_of(input), &manifest, &failure), -EINVAL);
    assert_mentions(words);
}

START_TEST(every_way_of_saving_gives_the_same_entries)
{
    assert_names_a_and_b(BYTES("a\nb"));
    assert_names_a_and_b(BYTES(UTF8_BOM "a\r\n\r\n  \r\n# note\r\nb\t\t\r\n"));
    assert_names_a_and_b(BYTES("a\rb\r"));
    assert_names_a_and_b(BYTES("#format=raw\na\0b\0\n"));
    assert_names_a_and_b(BYTES("\xff\xfe"
                               "a\0\n\0b\0"));
    assert_names_a_and_b(BYTES("\xfe\xff\0a\0\n\0b"));
    assert_names_a_and_b(BYTES("\n {\"in\": [{\"objname\": \"a\"}, {\"objname\": \"b\"}]}\r\n"));
    assert_names_a_and_b(
        BYTES("{\"action\": \"getbatch\", \"value\": {\"strm\": true, \"coloc\": 1,"
              "\"in\": [{\"objname\": \"a\"}, {\"objname\": \"b\"}]}}"));
}

START_TEST(a_malformed_manifest_says_where)
{
    assert_malformed("a\r\n\r\nb\t1\r\n", "line 3: b: a range is");
    assert_malformed("a\t-1\t1", "line 1");
    assert_malformed("#format=zip", "tar or raw");
    assert_malformed("{\"in\": [\n{\"objname\": \"a\"},\n]}", "line 3: malformed JSON");
    assert_malformed("{\"in\": [{\"objname\": \"a\"}, {}]}", "entry 2");
    assert_malformed("{\"in\": [{\"objname\": \"a\", \"start\": 1}]}", "needs a \"length\"");
    assert_malformed("{\"in\": []} x", "follows");
    assert_malformed("{}", "no \"in\"");
}

START_TEST(a_zero_length_is_nothing_in_text_and_everything_in_json)
{
    AUTO(manifest_release) struct manifest text = {0};
    AUTO(manifest_release) struct manifest json = {0};
    assert_ok(manifest_parse(slice_of("a\t0\t0"), &text, &failure));
    assert_ok(
        manifest_parse(slice_of("{\"in\":[{\"objname\":\"a\",\"length\":0}]}"), &json, &failure));
    ck_assert_int_eq(manifest_entry(&text, 0)->length, 0);
    ck_assert_int_eq(manifest_entry(&json, 0)->length, MANIFEST_TO_END);
}

TEST_CASE(manifest, every_way_of_saving_gives_the_same_entries, a_malformed_manifest_says_where,
          a_zero_length_is_nothing_in_text_and_everything_in_json)
