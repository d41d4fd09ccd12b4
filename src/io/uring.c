#include "io/uring.h"

#include <fcntl.h>
#include <liburing.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/number.h"

enum {
    /* The kernel holds a submission back while it allocates pages for it. In small steps, the disk
     * works meanwhile. */
    SUBMISSION_STEP = 8
};

static pthread_key_t ring_key;
static atomic_bool forbidden;

static void free_ring(void *ring)
{
    io_uring_queue_exit(ring);
    free(ring);
}

static void create_key(void)
{
    pthread_key_create(&ring_key, free_ring);
}

static void note_refusal(int code)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&said))
        log_line("io_uring: %s; reading with pread instead", strerror(-code));
    /* A shortage may pass. */
    if (code != -EMFILE && code != -ENFILE && code != -ENOMEM && code != -EAGAIN && code != -EBUSY)
        forbidden = true;
}

static struct io_uring *thread_ring(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (forbidden)
        return NULL;
    pthread_once(&once, create_key);
    struct io_uring *ring = pthread_getspecific(ring_key);
    if (ring)
        return ring;

    ring = malloc(sizeof(*ring));
    int result = ring ? io_uring_queue_init(URING_DEPTH, ring, 0) : -ENOMEM;
    if (result < 0) {
        free(ring);
        note_refusal(result);
        return NULL;
    }
    pthread_setspecific(ring_key, ring);
    return ring;
}

static void drop_thread_ring(void)
{
    free_ring(pthread_getspecific(ring_key));
    pthread_setspecific(ring_key, NULL);
}

static void queue_read(struct io_uring *ring, struct uring_read *read)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(ring);
    if (read->vector_count > 0)
        io_uring_prep_readv(entry, read->fd, read->vectors, read->vector_count, read->offset);
    else
        io_uring_prep_fadvise(entry, read->fd, read->offset, (off_t)read->size,
                              POSIX_FADV_WILLNEED);
    io_uring_sqe_set_data(entry, read);
}

/* The kernel writes into the callers' buffers, so nothing may return before it has finished. If it
 * refuses to wait, that failure is returned, and the descriptor tells of the completions. */
static int await_completions(struct io_uring *ring, unsigned pending)
{
    int failure = 0;
    while (pending > 0) {
        struct io_uring_cqe *completion;
        bool is_ready = io_uring_cq_ready(ring) > 0;
        if (failure < 0 && !is_ready) {
            poll(&(struct pollfd){.fd = ring->ring_fd, .events = POLLIN}, 1, -1);
            continue;
        }
        int result = io_uring_wait_cqe_nr(ring, &completion, is_ready ? 1 : pending);
        if (result < 0) {
            failure = result == -EINTR ? failure : result;
            continue;
        }
        struct uring_read *read = io_uring_cqe_get_data(completion);
        read->whole = completion->res >= 0 && (uint64_t)completion->res == read->size;
        io_uring_cqe_seen(ring, completion);
        pending--;
    }
    return failure;
}

bool uring_run(struct uring_read *reads, size_t count)
{
    struct io_uring *ring = thread_ring();
    if (!ring)
        return false;
    size_t submitted = 0;
    int result = SUBMISSION_STEP;
    while (submitted < count && result == SUBMISSION_STEP) {
        for (size_t i = submitted; i < MIN(count, submitted + SUBMISSION_STEP); i++)
            queue_read(ring, &reads[i]);
        result = io_uring_submit(ring);
        submitted += (size_t)MAX(result, 0);
    }
    int failure = await_completions(ring, (unsigned)submitted);
    if (submitted == count && failure == 0)
        return true;

    /* What was left in the queue points at buffers that are about to go. */
    drop_thread_ring();
    failure = result < 0 ? result : failure;
    if (failure < 0 && failure != -EINTR)
        note_refusal(failure);
    return submitted > 0;
}

bool uring_is_available(void)
{
    if (!thread_ring())
        return false;
    drop_thread_ring();
    return true;
}
