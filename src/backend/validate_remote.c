#include "backend/validate_remote.h"

#include "io/file_signature.h"

enum {
    MOST_REQUESTS = VALIDATE_AT_ONCE * SIGNATURE_MOST_PIECES
};

struct trial {
    struct copy *copies;
    char *samples[VALIDATE_AT_ONCE]; /* of those whose stamp is not the index's */
    size_t count;
    struct executor *executors[MOST_REQUESTS];
    struct request requests[MOST_REQUESTS];
    size_t owners[MOST_REQUESTS];
};

bool validate_may_be_copy(const struct object *object)
{
    const struct source *source = object->source;
    return object->allows_copy &&
           (!source->endpoint ||
            source_inode_id(source, object->path, object->stamp) != object->inode_id);
}

static struct request *add_request(struct trial *trial, size_t owner, enum request_kind kind)
{
    const struct object *object = &trial->copies[owner].object;
    trial->executors[trial->count] = object->source->executor;
    trial->owners[trial->count] = owner;
    trial->requests[trial->count] = source_request(object->source, kind, object->path);
    return &trial->requests[trial->count++];
}

static void run_requests(struct trial *trial, int64_t deadline_ms)
{
    request_run_all(trial->executors, trial->requests, trial->count, deadline_ms);
    for (size_t i = 0; i < trial->count; i++) {
        struct request *request = &trial->requests[i];
        struct copy *copy = &trial->copies[trial->owners[i]];
        if (request->result < 0 && copy->result == 0) {
            copy->result = request->result;
            copy->cause = TAKE(request->cause);
        }
        request_release(request);
    }
}

static int judge_probe(struct copy *copy, const struct request *probe, char **samples)
{
    const struct object *object = &copy->object;
    const struct source *source = object->source;
    copy->found = probe->found;
    if (probe->found.stamp == object->stamp)
        return 0;
    uint64_t inode_id = source->endpoint ? source_inode_id(source, object->path, probe->found.stamp)
                                         : probe->inode_id;
    if (!object->allows_copy || probe->found.size != object->size ||
        (!object->is_checked && signature_was_rewritten(object->inode_id, inode_id)))
        return -ESTALE;
    struct sampling sampling = signature_sampling(object->size);
    *samples = malloc(sampling.count * sampling.piece_size + 1);
    return *samples ? 0 : -ENOMEM;
}

static void ask_for_samples(struct trial *trial, size_t owner)
{
    const struct copy *copy = &trial->copies[owner];
    struct sampling sampling = signature_sampling(copy->object.size);
    for (size_t i = 0; i < sampling.count && sampling.piece_size > 0; i++) {
        struct request *request = add_request(trial, owner, REQUEST_RANGE);
        request->offset = i * sampling.stride;
        request->size = sampling.piece_size;
        request->expected = copy->found;
        request->receive = request_receive_in_place;
        request->target = trial->samples[owner] + i * sampling.piece_size;
    }
}

/* Only the copies whose fingerprints differ keep their samples. */
static void compare_samples(struct trial *trial, size_t count, int64_t deadline_ms)
{
    trial->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (trial->samples[i])
            ask_for_samples(trial, i);
    }
    run_requests(trial, deadline_ms);
    for (size_t i = 0; i < count; i++) {
        const struct object *object = &trial->copies[i].object;
        if (trial->samples[i] &&
            (trial->copies[i].result < 0 ||
             signature_fingerprint_of(object->size, trial->samples[i]) == object->fingerprint))
            free(TAKE(trial->samples[i]));
    }
}

void validate_copies(struct copy *copies, size_t count, int64_t deadline_ms)
{
    AUTO(free) struct trial *trial = calloc(1, sizeof(*trial));
    for (size_t i = 0; i < count; i++)
        copies[i].result = trial ? 0 : -ENOMEM;
    if (!trial)
        return;
    trial->copies = copies;
    for (size_t i = 0; i < count; i++)
        add_request(trial, i, REQUEST_PROBE);
    run_requests(trial, deadline_ms);
    for (size_t i = 0; i < count; i++) {
        if (copies[i].result == 0)
            copies[i].result = judge_probe(&copies[i], &trial->requests[i], &trial->samples[i]);
    }

    /* One bad answer is not taken for a change. */
    compare_samples(trial, count, deadline_ms);
    compare_samples(trial, count, deadline_ms);
    for (size_t i = 0; i < count; i++) {
        if (trial->samples[i])
            copies[i].result = -ESTALE;
        free(trial->samples[i]);
    }
}
