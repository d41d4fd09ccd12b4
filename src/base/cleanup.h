/* Scope-bound ownership: `AUTO(free) char *text = ...` frees `text` on every way out. */
#pragma once

#include <stdlib.h>
#include <unistd.h>

#define AUTO(name) __attribute__((cleanup(cleanup_##name)))

/* Makes AUTO(function) available for pointers to `type`. */
#define DEFINE_CLEANUP(type, function)                                                             \
    static inline void cleanup_##function(__typeof__(type) **pointer)                              \
    {                                                                                              \
        if (*pointer)                                                                              \
            function(*pointer);                                                                    \
    }

/* The same for a struct that lies on the stack, and that `function` releases. */
#define DEFINE_RELEASE(type, function)                                                             \
    static inline void cleanup_##function(__typeof__(type) *value)                                 \
    {                                                                                              \
        function(value);                                                                           \
    }

/* Moves a pointer out of an AUTO variable. */
#define TAKE(pointer)                                                                              \
    __extension__({                                                                                \
        __typeof__(pointer) taken = (pointer);                                                     \
        (pointer) = NULL;                                                                          \
        taken;                                                                                     \
    })

/* Returns from the calling function when `call` gives a negative errno. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int tried = (call);                                                                        \
        if (tried < 0)                                                                             \
            return tried;                                                                          \
    } while (0)

static inline void cleanup_free(void *pointer)
{
    free(*(void **)pointer);
}

static inline void cleanup_close(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}
