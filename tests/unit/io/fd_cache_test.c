#include "io/fd_cache.h"

#include <fcntl.h>

#include "../support.h"

static struct fd_pool pool;
static struct fd_cache first = {.pool = &pool, .capacity = 2};
static struct fd_cache second = {.pool = &pool, .capacity = 2};
static unsigned opens;

static int open_path(const void *path, struct open_file *file)
{
    opens++;
    file->fd = open(path, O_RDONLY);
    return file->fd < 0 ? -errno : 0;
}

static struct open_file *hold(struct fd_cache *cache, uint64_t key)
{
    struct open_file *file;
    assert_ok(fd_cache_acquire(cache, key, false, open_path, ".", &file));
    return file;
}

static void use(struct fd_cache *cache, uint64_t key)
{
    fd_cache_release(hold(cache, key), false);
}

static bool is_open(int fd)
{
    return fcntl(fd, F_GETFD) >= 0;
}

START_TEST(the_file_used_longest_ago_makes_room_whichever_cache_has_it)
{
    fd_pool_init(&pool, 0);
    use(&first, 0);
    use(&second, 0);
    use(&first, 0);
    ck_assert_uint_eq(opens, 2);
    use(&first, 1);
    use(&first, 0);
    ck_assert_uint_eq(opens, 3);
    ck_assert_ptr_null(fd_cache_find(&second, 0));
}

START_TEST(held_files_stay_and_a_failed_open_takes_no_room)
{
    struct open_file *file;
    fd_pool_init(&pool, 0);
    ck_assert_int_eq(fd_cache_acquire(&first, 0, false, open_path, "missing", &file), -ENOENT);
    hold(&first, 0);
    struct open_file *newer = hold(&first, 1);
    ck_assert_int_eq(fd_cache_acquire(&first, 2, false, open_path, ".", &file), -EAGAIN);
    fd_cache_release(newer, false);
    use(&first, 2);
    ck_assert_ptr_nonnull(fd_cache_find(&first, 0));
    ck_assert_ptr_null(fd_cache_find(&first, 1));
}

START_TEST(a_stale_file_serves_its_other_users_and_is_then_closed)
{
    fd_pool_init(&pool, 0);
    struct open_file *stale = hold(&first, 0);
    int fd = stale->fd;
    fd_cache_release(hold(&first, 0), true);
    struct open_file *fresh = hold(&first, 0);
    ck_assert_ptr_ne(fresh, stale);
    ck_assert(is_open(fd));
    fd_cache_release(stale, true);
    ck_assert(!is_open(fd));
    ck_assert_ptr_eq(fd_cache_find(&first, 0), fresh);
}

START_TEST(ending_a_cache_closes_its_held_files_and_no_others)
{
    fd_pool_init(&pool, 0);
    int own = hold(&first, 0)->fd;
    int other = hold(&second, 0)->fd;
    fd_cache_end(&first);
    ck_assert(!is_open(own));
    ck_assert(is_open(other));
    use(&second, 1);
}

TEST_CASE(fd_cache, the_file_used_longest_ago_makes_room_whichever_cache_has_it,
          held_files_stay_and_a_failed_open_takes_no_room,
          a_stale_file_serves_its_other_users_and_is_then_closed,
          ending_a_cache_closes_its_held_files_and_no_others)
