#include "base/cleanup.h"
#include "client/process.h"
#include "client/request.h"
#include "client/stream_reader.h"

struct batchfs_batch {
    struct stream_reader reader;
    unsigned fork_count;
    uint64_t position; /* in the stream */
    int failure;
    char *cause;

    /* Only a batch of paths has samples. */
    bool has_samples;
    size_t count;
    size_t received;
    uint64_t size;
    int64_t *lengths;
    struct buffer messages; /* of the first samples that failed, each ended by NUL */
    size_t next_message;
};

DEFINE_CLEANUP(struct batchfs_batch, batchfs_release)

static int start_batch(struct batchfs *client, struct slice manifest, unsigned flags,
                       uint32_t syntax, struct batchfs_batch **batch)
{
    TRY(request_check_flags(flags, BATCHFS_CONTINUE));
    AUTO(close) int control = client_take_control(client);
    TRY(control);
    bool is_exact = syntax == BATCHFS_SEND_EXACT;
    uint32_t continues = flags & BATCHFS_CONTINUE ? BATCHFS_SEND_CONTINUE : 0;
    uint32_t places = is_exact && client->expects_direct ? BATCHFS_SEND_PLACES : 0;
    struct batchfs_send sent;
    TRY(client_send(client, control, manifest, syntax | continues | places | BATCHFS_SEND_AHEAD,
                    &sent));

    *batch = calloc(1, sizeof(**batch));
    if (!*batch)
        return error_no_memory(process_error());
    (*batch)->fork_count = process_fork_count();
    (*batch)->count = is_exact ? sent.count : 0;
    stream_reader_start(&(*batch)->reader, client, take_fd(&control), &sent);
    return 0;
}

static int fail(struct batchfs_batch *batch, int code)
{
    batch->failure = code;
    batch->cause = strdup(batchfs_error());
    return code;
}

/* Takes the result of reading `size` bytes that the stream is known to have. */
static int advance(struct batchfs_batch *batch, ssize_t count, size_t size)
{
    if (count >= 0 && (size_t)count < size)
        count = error_set(process_error(), -EPROTO, "the stream ends early");
    batch->position += size;
    return count < 0 ? fail(batch, (int)count) : 0;
}

static int collect_messages(struct batchfs_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->lengths[i] >= 0)
            continue;
        struct batchfs_entry_failure asked = {.entry = (uint32_t)i};
        const char *message = asked.failure.message;
        if (TEMP_FAILURE_RETRY(ioctl(batch->reader.control, BATCHFS_GET_ENTRY_FAILURE, &asked)) <
                0 ||
            !*message)
            break;
        if (buffer_append(&batch->messages, message, strlen(message) + 1) < 0)
            return error_no_memory(process_error());
    }
    return 0;
}

/* Where each sample is one place, the places give the lengths. */
static bool take_lengths_from_places(struct batchfs_batch *batch)
{
    const struct batchfs_places *answer = &batch->reader.extents.answer;
    if (answer->count != batch->count)
        return false;
    for (size_t i = 0; i < batch->count; i++) {
        if (answer->places[i].size != answer->places[i].payload_size)
            return false;
        batch->lengths[i] = answer->places[i].size;
    }
    return true;
}

/* It goes around the stream reader, whose read-ahead would take payloads through the mount. */
static int read_lengths(struct batchfs_batch *batch)
{
    size_t size = batch->count * sizeof(*batch->lengths);
    batch->lengths = malloc(MAX(size, 1));
    if (!batch->lengths)
        return error_no_memory(process_error());
    batch->position = sizeof(struct batchfs_raw_header);
    ssize_t count =
        take_lengths_from_places(batch)
            ? (ssize_t)size
            : request_read(batch->reader.control, batch->lengths, size, batch->position);
    TRY(advance(batch, count, size));
    for (size_t i = 0; i < batch->count; i++)
        batch->size += (uint64_t)MAX(batch->lengths[i], 0);
    batch->has_samples = true;
    return 0;
}

int batchfs_submit(struct batchfs *client, const char *const *paths,
                   const struct batchfs_range *ranges, size_t count, unsigned flags,
                   struct batchfs_batch **batch)
{
    *batch = NULL;
    AUTO(buffer_release) struct buffer manifest = {0};
    TRY(request_encode(&manifest, &client->names, paths, ranges, count));
    AUTO(batchfs_release) struct batchfs_batch *started = NULL;
    TRY(start_batch(client, buffer_slice(&manifest), flags, BATCHFS_SEND_EXACT, &started));
    TRY(read_lengths(started));
    TRY(collect_messages(started));
    stream_reader_prefetch(&started->reader);
    *batch = TAKE(started);
    return 0;
}

int batchfs_submit_manifest(struct batchfs *client, const void *manifest, size_t size,
                            unsigned flags, struct batchfs_batch **batch)
{
    *batch = NULL;
    return start_batch(client, (struct slice){size > 0 ? manifest : "", size}, flags, 0, batch);
}

size_t batchfs_sample_count(const struct batchfs_batch *batch)
{
    return batch->count;
}

int64_t batchfs_sample_size(const struct batchfs_batch *batch, size_t position)
{
    if (position >= batch->count)
        return error_set(process_error(), -EINVAL, "the batch has only %zu samples", batch->count);
    return batch->lengths[position];
}

uint64_t batchfs_batch_size(const struct batchfs_batch *batch)
{
    return batch->size;
}

static int check_usable(const struct batchfs_batch *batch, bool for_samples)
{
    struct error *error = process_error();
    if (batch->fork_count != process_fork_count())
        return error_set(error, -EBADF, "the batch was submitted before a fork");
    if (for_samples != batch->has_samples)
        return error_set(error, -EINVAL, "this batch is for %s",
                         batch->has_samples ? "batchfs_receive" : "batchfs_read");
    if (batch->failure < 0)
        return error_set(error, batch->failure, "%s", batch->cause ? batch->cause : "it failed");
    return 0;
}

static const char *take_message(struct batchfs_batch *batch)
{
    if (batch->next_message == batch->messages.size)
        return "failed, among too many to explain";
    const char *message = batch->messages.data + batch->next_message;
    batch->next_message += strlen(message) + 1;
    return message;
}

ssize_t batchfs_receive(struct batchfs_batch *batch, void *buffer, size_t capacity,
                        struct batchfs_sample *samples, size_t count)
{
    TRY(check_usable(batch, true));
    const int64_t *lengths = batch->lengths + batch->received;
    count = MIN(count, batch->count - batch->received);
    size_t taken = 0;
    size_t size = 0;
    while (taken < count && (uint64_t)MAX(lengths[taken], 0) <= capacity - size) {
        size += (size_t)MAX(lengths[taken], 0);
        taken++;
    }
    if (taken == 0 && count > 0)
        return error_set(process_error(), -ENOBUFS, "entry %zu has %zu bytes, and the buffer %zu",
                         batch->received + 1, (size_t)lengths[0], capacity);
    TRY(advance(batch, stream_reader_read(&batch->reader, buffer, size, batch->position), size));

    char *data = buffer;
    for (size_t i = 0; i < taken; i++) {
        if (lengths[i] < 0) {
            samples[i] =
                (struct batchfs_sample){.status = (int)lengths[i], .message = take_message(batch)};
            continue;
        }
        samples[i] = (struct batchfs_sample){data, (size_t)lengths[i], .message = ""};
        if (lengths[i] > 0)
            data += lengths[i];
    }
    batch->received += taken;
    return (ssize_t)taken;
}

ssize_t batchfs_read(struct batchfs_batch *batch, void *buffer, size_t size)
{
    TRY(check_usable(batch, false));
    ssize_t count = stream_reader_read(&batch->reader, buffer, size, batch->position);
    if (count < 0)
        return fail(batch, (int)count);
    batch->position += (uint64_t)count;
    return count;
}

void batchfs_release(struct batchfs_batch *batch)
{
    if (!batch)
        return;
    stream_reader_end(&batch->reader);
    if (batch->fork_count == process_fork_count())
        client_return_control(batch->reader.client, batch->reader.control);
    else
        close(batch->reader.control);
    buffer_release(&batch->messages);
    free(batch->lengths);
    free(batch->cause);
    free(batch);
}
