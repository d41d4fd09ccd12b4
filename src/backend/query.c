#include "backend/query.h"

#include "base/hash.h"
#include "base/number.h"

/* Names such as `policy` or `sp` could as well choose the data, so they count as part of a
 * signature only beside its marks. A parameter that is wrongly kept costs an indexing; one that is
 * wrongly dropped serves other data. */
static const struct scheme {
    const char *marks; /* all of these are there */
    const char *others;
} schemes[] = {
    /* S3, version 4 */
    {"x-amz-signature",
     "x-amz-algorithm x-amz-credential x-amz-date x-amz-expires x-amz-signedheaders "
     "x-amz-security-token x-amz-s3session-token x-amz-region-set x-amz-content-sha256 "
     "x-amz-checksum-mode x-id"},
    /* Google Cloud Storage, version 4 */
    {"x-goog-signature",
     "x-goog-algorithm x-goog-credential x-goog-date x-goog-expires x-goog-signedheaders"},
    /* Alibaba OSS, version 4 */
    {"x-oss-signature", "x-oss-signature-version x-oss-credential x-oss-date x-oss-expires "
                        "x-oss-additional-headers x-oss-security-token"},
    /* The earlier versions of those three */
    {"signature", "expires awsaccesskeyid x-amz-security-token googleaccessid ossaccesskeyid "
                  "security-token"},
    /* CloudFront, and Google's Cloud CDN */
    {"signature key-pair-id", "policy hash-algorithm"},
    {"signature keyname", "urlprefix"},
    /* An Azure shared access signature */
    {"sig sv", "ss srt sr sp st se sip spr si sdd ses skoid sktid skt ske sks skv skdutid saoid "
               "suoid sduoid scid"},
    /* A Swift temporary URL */
    {"temp_url_sig", "temp_url_expires temp_url_prefix temp_url_ip_range"},
    /* OAuth */
    {"access_token", ""},
};

static struct slice name_of(struct slice parameter)
{
    return slice_split(&parameter, '=');
}

static bool list_has(struct slice list, char separator, struct slice name)
{
    while (list.size > 0) {
        struct slice each = name_of(slice_split(&list, separator));
        if (each.size == name.size && strncasecmp(each.data, name.data, name.size) == 0)
            return true;
    }
    return false;
}

static bool is_signed_by(struct slice query, const struct scheme *scheme)
{
    for (struct slice marks = slice_of(scheme->marks); marks.size > 0;) {
        if (!list_has(query, '&', slice_split(&marks, ' ')))
            return false;
    }
    return true;
}

static bool is_of_signature(struct slice query, struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if ((list_has(slice_of(schemes[i].marks), ' ', name) ||
             list_has(slice_of(schemes[i].others), ' ', name)) &&
            is_signed_by(query, &schemes[i]))
            return true;
    }
    return false;
}

uint64_t query_identity(struct slice query)
{
    uint64_t identity = 0;
    for (struct slice rest = query; rest.size > 0;) {
        struct slice parameter = slice_split(&rest, '&');
        /* Some servers end a parameter at a semicolon too. */
        if (is_of_signature(query, name_of(parameter)))
            slice_split(&parameter, ';');
        if (parameter.size > 0)
            identity = hash_chain(identity, parameter.data, parameter.size);
    }
    return identity;
}
