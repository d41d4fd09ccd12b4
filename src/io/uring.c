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
    SUBMISSION_STEP = 8,
    /* A ring has room for twice as many completions: those of a group, and as many of advice. */
    DEPTH = FILE_READ_GROUP_LIMIT,
};

struct ring {
    struct io_uring queues;
    unsigned advice_count; /* whose completions are yet to be taken */
};

static pthread_key_t ring_key;
static atomic_bool forbidden;

static void free_ring(void *ring)
{
    io_uring_queue_exit(&((struct ring *)ring)->queues);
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

static struct ring *thread_ring(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (forbidden)
        return NULL;
    pthread_once(&once, create_key);
    struct ring *ring = pthread_getspecific(ring_key);
    if (ring)
        return ring;

    ring = calloc(1, sizeof(*ring));
    int result = ring ? io_uring_queue_init(DEPTH, &ring->queues, 0) : -ENOMEM;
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

/* What was left in the queue points at buffers that are about to go. */
static void give_up_ring(int failure)
{
    drop_thread_ring();
    if (failure < 0 && failure != -EINTR)
        note_refusal(failure);
}

/* Returns how many of them were of reads. */
static unsigned take_completions(struct ring *ring)
{
    unsigned read_count = 0;
    for (struct io_uring_cqe *completion;
         io_uring_cq_ready(&ring->queues) > 0 && io_uring_peek_cqe(&ring->queues, &completion) == 0;
         io_uring_cqe_seen(&ring->queues, completion)) {
        struct file_read *read = io_uring_cqe_get_data(completion);
        if (read && completion->res >= 0 && (uint32_t)completion->res == read->size)
            read->result = 0;
        read_count += read != NULL;
        ring->advice_count -= read == NULL;
    }
    return read_count;
}

/* The kernel writes into the callers' buffers, so nothing may return before it has finished. If it
 * refuses to wait, that failure is returned, and the descriptor tells of the completions. */
static int await_reads(struct ring *ring, unsigned pending)
{
    int failure = 0;
    while ((pending -= take_completions(ring)) > 0) {
        struct io_uring_cqe *completion;
        int result = failure < 0 ? 0 : io_uring_wait_cqe_nr(&ring->queues, &completion, pending);
        if (failure < 0)
            poll(&(struct pollfd){.fd = ring->queues.ring_fd, .events = POLLIN}, 1, -1);
        else if (result != -EINTR)
            failure = result;
    }
    return failure;
}

static bool read_through_ring(struct file_read *reads, size_t count)
{
    struct ring *ring = thread_ring();
    if (!ring)
        return false;
    for (size_t i = 0; i < count; i++)
        reads[i].result = -EAGAIN;
    size_t submitted = 0;
    int result = SUBMISSION_STEP;
    while (submitted < count && result == SUBMISSION_STEP) {
        for (size_t i = submitted; i < MIN(count, submitted + SUBMISSION_STEP); i++) {
            struct io_uring_sqe *entry = io_uring_get_sqe(&ring->queues);
            io_uring_prep_read(entry, reads[i].fd, reads[i].destination, reads[i].size,
                               reads[i].offset);
            io_uring_sqe_set_data(entry, &reads[i]);
        }
        result = io_uring_submit(&ring->queues);
        submitted += (size_t)MAX(result, 0);
    }
    int failure = await_reads(ring, (unsigned)submitted);
    if (submitted < count || failure < 0)
        give_up_ring(result < 0 ? result : failure);
    return submitted > 0;
}

/* The kernel may look a descriptor up only later. If it is another file's by then, the advice is
 * wasted, and does no harm. */
static size_t advise_through_ring(const struct file_read *spans, size_t count)
{
    struct ring *ring = thread_ring();
    if (!ring)
        return 0;
    take_completions(ring);
    count = MIN(count, DEPTH - ring->advice_count);
    for (const struct file_read *span = spans; span < spans + count; span++) {
        struct io_uring_sqe *entry = io_uring_get_sqe(&ring->queues);
        io_uring_prep_fadvise(entry, span->fd, span->offset, span->size, POSIX_FADV_WILLNEED);
        io_uring_sqe_set_data(entry, NULL);
    }
    int result = io_uring_submit(&ring->queues);
    if (result != (int)count) {
        give_up_ring(result);
        return 0;
    }
    ring->advice_count += (unsigned)count;
    return count;
}

const struct ring_operations uring_operations = {read_through_ring, advise_through_ring};

bool uring_is_available(void)
{
    if (!thread_ring())
        return false;
    drop_thread_ring();
    return true;
}
