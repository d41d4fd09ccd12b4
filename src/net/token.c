#include "net/token.h"

#include <openssl/crypto.h>
#include <stdio.h>

#include "base/file.h"

#define SCHEME "Bearer "

enum {
    LONGEST_TOKEN = 4096
};

int token_read(const char *path, char **header, struct error *error)
{
    AUTO(free) char *token = NULL;
    int result = file_read_line(path, &token);
    if (result < 0)
        return error_system(error, result, "token_file=%s", path);
    size_t size = 0;
    while (token[size] > ' ' && token[size] <= '~')
        size++;
    if (size == 0 || size > LONGEST_TOKEN || token[size])
        return error_set(error, -EINVAL,
                         "token_file=%s: must hold one word of 1 to %d ASCII characters", path,
                         LONGEST_TOKEN);
    return asprintf(header, SCHEME "%s", token) < 0 ? error_no_memory(error) : 0;
}

bool token_matches(const char *header, const char *given)
{
    size_t start = strlen(SCHEME);
    return given && strlen(given) == strlen(header) && strncasecmp(given, SCHEME, start) == 0 &&
           CRYPTO_memcmp(given + start, header + start, strlen(header) - start) == 0;
}
