/* The database is opened for each call, under a lock on its file, in place of LMDB's table of
 * readers. That table cannot be shared over NFS or between containers, as a home directory is. */
#include "index/part_store.h"

#include <fcntl.h>
#include <lmdb.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/number.h"

enum {
    LOCK_WAIT_MS = 1000,
    LOCK_POLL_US = 500,
};

struct store {
    int fd;
    MDB_env *environment;
    MDB_txn *transaction;
    MDB_dbi database;
};

static void end_use(struct store *store)
{
    if (store->transaction)
        mdb_txn_abort(TAKE(store->transaction));
    if (store->environment)
        mdb_env_close(TAKE(store->environment));
}

static void store_close(struct store *store)
{
    end_use(store);
    cleanup_close(&store->fd);
}
DEFINE_RELEASE(struct store, store_close)

/* The file is mapped, so it must be one that no other user can write. */
static bool open_locked(const char *path, int flags, int lock, struct store *store)
{
    struct stat status;
    store->fd = open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (store->fd < 0 || fstat(store->fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
        return false;
    for (int64_t until_ms = clock_ms() + LOCK_WAIT_MS; flock(store->fd, lock | LOCK_NB) < 0;) {
        if (errno != EWOULDBLOCK || clock_ms() >= until_ms)
            return false;
        usleep(LOCK_POLL_US);
    }
    return true;
}

static bool is_cut_off(const struct store *store)
{
    MDB_envinfo info;
    MDB_stat pages;
    struct stat status;
    return mdb_env_info(store->environment, &info) != 0 ||
           mdb_env_stat(store->environment, &pages) != 0 || fstat(store->fd, &status) < 0 ||
           (uint64_t)status.st_size / pages.ms_psize <= info.me_last_pgno;
}

/* A crash may lose the last transaction, but leaves a whole database. */
static bool begin_use(struct store *store, unsigned flags, uint64_t capacity)
{
    return mdb_env_create(&store->environment) == 0 &&
           mdb_env_set_mapsize(store->environment, round_up(capacity, MIB)) == 0 &&
           mdb_env_open(store->environment, file_fd_path(store->fd).text,
                        flags | MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOTLS | MDB_NOMETASYNC, 0) == 0 &&
           !is_cut_off(store) &&
           mdb_txn_begin(store->environment, NULL, flags, &store->transaction) == 0 &&
           mdb_dbi_open(store->transaction, NULL, 0, &store->database) == 0;
}

void part_store_get(const char *path, struct part_fetch *fetches, size_t count)
{
    AUTO(store_close) struct store store = {0};
    if (!open_locked(path, O_RDONLY, LOCK_SH, &store) || !begin_use(&store, MDB_RDONLY, 0))
        return;
    for (struct part_fetch *fetch = fetches; fetch < fetches + count; fetch++) {
        MDB_val key = {sizeof(fetch->hash), &fetch->hash};
        MDB_val value;
        if (mdb_get(store.transaction, store.database, &key, &value) == 0 &&
            part_fetch_accept(fetch, (struct slice){value.mv_data, value.mv_size}) == 0)
            fetch->result = 0;
    }
}

/* Returns false if the database is full or damaged, but not if the disk is. */
static bool put_all(struct store *store, uint64_t capacity, const struct stored_part *parts,
                    size_t count)
{
    if (!begin_use(store, 0, capacity))
        return false;
    int code = 0;
    for (size_t i = 0; i < count && code == 0; i++) {
        MDB_val key = {sizeof(parts[i].hash), (void *)&parts[i].hash};
        MDB_val value = {parts[i].stored.size, (void *)parts[i].stored.data};
        code = mdb_put(store->transaction, store->database, &key, &value, 0);
    }
    return (code == 0 ? mdb_txn_commit(TAKE(store->transaction)) : code) >= 0;
}

void part_store_put(const char *path, uint64_t capacity, const struct stored_part *parts,
                    size_t count)
{
    AUTO(store_close) struct store store = {0};
    if (!open_locked(path, O_RDWR | O_CREAT, LOCK_EX, &store) ||
        put_all(&store, capacity, parts, count))
        return;
    end_use(&store);
    if (ftruncate(store.fd, 0) == 0)
        put_all(&store, capacity, parts, count);
}
