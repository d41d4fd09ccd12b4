#include "httpc/url.h"

#include <stdio.h>

#include "../support.h"
#include "backend/auth/aws_providers.h"
#include "backend/query.h"
#include "base/hash.h"
#include "base/number.h"

START_TEST(every_byte_survives_encoding)
{
    char text[256];
    for (size_t i = 0; i < sizeof(text); i++)
        text[i] = (char)(i + 1);
    AUTO(buffer_release) struct buffer url = {0};
    ck_assert(url_append_encoded(&url, text, false) == 0 && url_finish(&url, NULL) == 0);
    ck_assert_ptr_null(strpbrk(url.data, "/?#&=+ \r\n"));
    ck_assert(url_decode(url.data, URL_FORM));
    ck_assert_str_eq(url.data, text);
}

START_TEST(only_strict_decoding_refuses_a_bare_percent_sign)
{
    char lenient[] = "a+%2f%2";
    char form[] = "a+%2f%2";
    char strict[] = "a+%2f";
    ck_assert(url_decode(lenient, URL_LENIENT) && url_decode(form, URL_FORM));
    ck_assert(url_decode(strict, URL_STRICT));
    ck_assert_str_eq(lenient, "a+/%2");
    ck_assert_str_eq(form, "a /%2");
    ck_assert_str_eq(strict, "a+/");
    ck_assert(!url_decode((char[]){"a%2"}, URL_STRICT));
    ck_assert(!url_decode((char[]){"a%00"}, URL_LENIENT));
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

START_TEST(container_token_goes_over_tls_or_stays_on_the_machine)
{
    const char *safe[] = {
        "https://agent.invalid/a",
        "http://localhost/a",
        "HTTP://LocalHost:8/a",
        "http://127.9.0.1:8",
        "http://[::1]:8/a",
        "http://169.254.170.2/a",
        "http://169.254.170.23/v1/credentials",
        "http://[fd00:ec2::23]/v1/credentials",
    };
    const char *unsafe[] = {
        "http://agent.invalid/a",
        "http://192.0.2.1/a",
        "http://[2001:db8::1]/a",
        "http://localhost.invalid/a",
        "http://127.0.0.1.invalid/a",
        "http://169.254.170.20/a",
        "http://localhost@agent.invalid/a",
        "http://agent.invalid\\@localhost/a",
        "http://agent.invalid#@localhost/a",
        "http://agent.invalid/localhost",
        "http://localhost:8.invalid/a",
        "http://[::1].invalid/a",
        "http://0127.0.0.1/a",
        "http://:8/a",
        "ftp://localhost/a",
    };
    for (size_t i = 0; i < COUNT_OF(safe); i++)
        ck_assert_msg(keys_container_url_is_safe(safe[i]), "%s", safe[i]);
    for (size_t i = 0; i < COUNT_OF(unsafe); i++)
        ck_assert_msg(!keys_container_url_is_safe(unsafe[i]), "%s", unsafe[i]);
}

START_TEST(signatures_are_no_part_of_an_identity)
{
    const char *signatures[] = {
        "",
        "X-Amz-Algorithm=a&X-Amz-Credential=b&X-Amz-Date=c&X-Amz-Expires=1&X-Amz-SignedHeaders=host"
        "&X-Amz-Security-Token=d&X-Amz-Signature=e&x-id=GetObject",
        "AWSAccessKeyId=a&Signature=b&x-amz-security-token=c&Expires=1",
        "X-Goog-Algorithm=a&X-Goog-Credential=b&X-Goog-Date=c&X-Goog-Expires=1"
        "&X-Goog-SignedHeaders=host&x-goog-signature=d",
        "GoogleAccessId=a&Expires=1&Signature=b",
        "x-oss-signature-version=a&x-oss-credential=b&x-oss-date=c&x-oss-expires=1&x-oss-signature="
        "d",
        "sp=r&st=a&se=b&skoid=c&sktid=d&skt=e&ske=f&sks=b&skv=g&spr=https&sv=h&sr=c&sig=i",
        "sv=a&ss=b&srt=sco&sp=rl&se=b&sip=c&sig=d",
        "Expires=1&Signature=a&Key-Pair-Id=b",
        "Policy=a&Signature=b&Key-Pair-Id=c",
        "URLPrefix=a&Expires=1&KeyName=b&Signature=c",
        "temp_url_sig=a&temp_url_expires=1",
        "access_token=a",
    };
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        AUTO(free) char *query = NULL;
        ck_assert(asprintf(&query, "a=1&%s&b", signatures[i]) > 0);
        ck_assert_msg(query_identity(slice_of(signatures[i])) == 0, "%s", signatures[i]);
        ck_assert(query_identity(slice_of(query)) == query_identity(slice_of("a=1&b")));
    }
}

START_TEST(every_other_parameter_is_part_of_an_identity)
{
    const char *queries[] = {
        "",
        "v=1",
        "v=2",
        "v",
        "v=1&v=2",
        "v=2&v=1",
        "v=1v=2",
        "token=a",
        "sp=a",
        "sp=a&sig=b",
        "sv=1",
        "Expires=1",
        "policy=a&signature=b",
        "X-Amz-Date=a",
        "a=signature",
        "x-oss-process=a&x-oss-signature=b",
        "snapshot=a&sv=b&sig=c",
    };
    for (size_t i = 0; i < COUNT_OF(queries); i++) {
        for (size_t j = 0; j < i; j++)
            ck_assert_msg(query_identity(slice_of(queries[i])) !=
                              query_identity(slice_of(queries[j])),
                          "%s and %s", queries[i], queries[j]);
    }
}

/* Peers of an earlier release hash a root with no seed. */
START_TEST(no_query_leaves_a_hash_as_it_was)
{
    ck_assert(hash_chain(query_identity(slice_of("")), "root", 4) == hash_bytes("root", 4));
}

TEST_CASE(url, every_byte_survives_encoding, only_strict_decoding_refuses_a_bare_percent_sign,
          secrets_are_split_from_the_place, container_token_goes_over_tls_or_stays_on_the_machine,
          signatures_are_no_part_of_an_identity, every_other_parameter_is_part_of_an_identity,
          no_query_leaves_a_hash_as_it_was)
