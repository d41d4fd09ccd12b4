#include "cli/doctor/wrap.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/slice.h"

enum {
    WIDTH = 79,
    INDENT = 3,
};

static size_t word_size(const char *word)
{
    const char *quote_end = word[0] == '`' ? strchr(word + 1, '`') : NULL;
    const char *from = quote_end ? quote_end : word;
    return (size_t)(from - word) + strcspn(from, " ");
}

void wrap_print(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    printf("%*s", INDENT, "-");
    size_t column = INDENT;
    for (const char *word = text; *word; word += strspn(word, " ")) {
        size_t size = word_size(word);
        if (column > INDENT && column + 1 + size > WIDTH) {
            printf("\n%*s", INDENT, "");
            column = INDENT;
        }
        printf(" %.*s", (int)size, word);
        column += 1 + size;
        word += size;
    }
    putchar('\n');
}
