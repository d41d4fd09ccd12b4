#include "net/url.h"

#include "../support.h"

START_TEST(every_byte_survives_encoding)
{
    char text[256];
    for (size_t i = 0; i < sizeof(text); i++)
        text[i] = (char)(i + 1);
    AUTO(buffer_release) struct buffer url = {0};
    ck_assert(url_append_encoded(&url, text, false) == 0 && url_finish(&url, NULL) == 0);
    ck_assert_ptr_null(strpbrk(url.data, "/?#&=+ \r\n"));
    ck_assert(url_decode(url.data, true));
    ck_assert_str_eq(url.data, text);
}

START_TEST(secrets_are_split_from_the_place)
{
    struct url_parts parts;
    ck_assert(url_split("HTTPS://me:p@ss@host:1/a@b/c?key=/x#frag", &parts));
    assert_text(parts.login, "me:p@ss");
    assert_text(parts.host, "host:1");
    assert_text(parts.path, "a@b/c");
    assert_text(parts.query, "key=/x");
    ck_assert(!url_split("http:///a", &parts) && !url_split("file:///a", &parts));
}

TEST_CASE(url, every_byte_survives_encoding, secrets_are_split_from_the_place)
