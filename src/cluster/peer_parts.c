#include "cluster/peer_parts.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "cluster/peer_format.h"

/* Asking. */

/* One request to a peer. */
struct part_rpc {
    struct peer *peer;
    struct buffer body;
    struct buffer fetches; /* struct part_fetch *, in the body's order */
};

bool peer_parts_is_foreign(struct peers *peers, const struct part_fetch *fetch)
{
    return peers_owner(peers, fetch->hash.low) != NULL;
}

static int add_to_rpc(struct part_rpc *rpc, int64_t timeout_ms, struct part_fetch *fetch)
{
    struct peer_header header = {.wait_ms = (uint32_t)(timeout_ms / 2)};
    memcpy(header.magic, PEER_MAGIC, sizeof(header.magic));
    if (rpc->body.size == 0)
        TRY(buffer_append(&rpc->body, &header, sizeof(header)));
    struct peer_part part = {fetch->hash, fetch->position};
    TRY(buffer_append(&rpc->body, &part, sizeof(part)));
    return buffer_append(&rpc->fetches, &fetch, sizeof(void *));
}

/* Appends those that are worth asking for again to `pending`. Fails with -EBADMSG. */
static int take_parts(struct slice reply, struct part_fetch *const *fetches, size_t count,
                      struct buffer *pending)
{
    for (size_t i = 0; i < count; i++) {
        struct peer_part_answer answer;
        if (reply.size < sizeof(answer))
            return -EBADMSG;
        memcpy(&answer, reply.data, sizeof(answer));
        reply = slice_after(reply, sizeof(answer));
        if (answer.size > reply.size)
            return -EBADMSG;
        if (answer.status == PEER_PENDING)
            TRY(buffer_append(pending, &fetches[i], sizeof(void *)));
        if (answer.status == PEER_GIVEN) {
            TRY(part_fetch_accept(fetches[i], slice_first(reply, answer.size)));
            fetches[i]->result = 0;
        }
        reply = slice_after(reply, answer.size);
    }
    return 0;
}

/* A peer of release 0.1.0 has no such route, and is still good for ranges. */
static void finish_rpc(struct peers *peers, const struct part_rpc *rpc,
                       const struct request *request, struct buffer *pending)
{
    if (request->result == -EINTR || request->result == -ENOENT)
        return;
    const char *fault = request->result < 0 ? request_cause(request) : NULL;
    if (!fault && take_parts(buffer_slice(&request->reply), (struct part_fetch **)rpc->fetches.data,
                             rpc->fetches.size / sizeof(void *), pending) == -EBADMSG)
        fault = "its answer is damaged";
    peers_report(peers, rpc->peer, fault);
}

static void run_round(struct peers *peers, struct part_fetch *const *fetches, size_t count,
                      struct buffer *pending)
{
    AUTO(free) struct part_rpc *rpcs = calloc(count, sizeof(*rpcs));
    AUTO(free) struct request *requests = calloc(count, sizeof(*requests));
    size_t rpc_count = 0;
    int result = rpcs && requests ? 0 : -ENOMEM;
    for (size_t i = 0; i < count && result == 0; i++) {
        struct peer *owner = peers_owner(peers, fetches[i]->hash.low);
        size_t at = 0;
        while (at < rpc_count && (rpcs[at].peer != owner ||
                                  rpcs[at].fetches.size == PEER_MOST_PARTS * sizeof(void *)))
            at++;
        if (!owner)
            continue;
        if (at == rpc_count) {
            rpcs[rpc_count].peer = owner;
            requests[rpc_count++] = peers_request(peers, owner, PEER_PARTS_PATH);
        }
        result = add_to_rpc(&rpcs[at], requests[at].timeout_ms, fetches[i]);
        requests[at].method = "POST";
        requests[at].body = buffer_slice(&rpcs[at].body);
    }
    if (result == 0)
        request_run_all(requests, rpc_count, INT64_MAX);
    for (size_t i = 0; i < rpc_count; i++) {
        if (result == 0)
            finish_rpc(peers, &rpcs[i], &requests[i], pending);
        request_release(&requests[i]);
        buffer_release(&rpcs[i].body);
        buffer_release(&rpcs[i].fetches);
    }
}

void peer_parts_fetch(struct peers *peers, struct part_fetch *const *fetches, size_t count)
{
    AUTO(buffer_release) struct buffer asked = {0};
    for (unsigned round = 0; round < PEER_MOST_ROUNDS && count > 0 && !cancel_is_requested();
         round++) {
        struct buffer pending = {0};
        run_round(peers, fetches, count, &pending);
        buffer_release(&asked);
        asked = pending;
        fetches = (struct part_fetch **)asked.data;
        count = asked.size / sizeof(void *);
    }
}

/* Answering. */

static bool has_name(const struct part *part, struct wide_hash name)
{
    return wide_hash_equal(part->hash, name);
}

/* A sender with another version has the part at another position. */
static const struct part *find_part(const struct root *root, struct peer_part asked)
{
    size_t count = root ? root_part_count(root) : 0;
    if (asked.position < count && has_name(root_part(root, asked.position), asked.name))
        return root_part(root, asked.position);
    for (size_t position = 0; position < count; position++) {
        if (has_name(root_part(root, position), asked.name))
            return root_part(root, position);
    }
    return NULL;
}

struct part_request {
    size_t count;
    enum peer_status statuses[PEER_MOST_PARTS]; /* PEER_GIVEN: as the next fetch turns out */
    size_t fetch_count;
    struct part_fetch fetches[PEER_MOST_PARTS];
};

/* What does not fit one reply is called pending, so that it is asked for again. */
static void choose(const struct index *index, struct slice parts, struct part_request *request)
{
    const struct root *root = index->root && index_part_source(index)->give ? index->root : NULL;
    uint64_t bytes = 0;
    for (size_t i = 0; i < request->count; i++) {
        struct peer_part asked;
        memcpy(&asked, parts.data + i * sizeof(asked), sizeof(asked));
        const struct part *part = find_part(root, asked);
        request->statuses[i] = bytes < PEER_MOST_BYTES ? PEER_GIVEN : PEER_PENDING;
        if (!part)
            request->statuses[i] = PEER_REFUSED;
        if (!part || bytes >= PEER_MOST_BYTES)
            continue;
        bytes += part->size;
        request->fetches[request->fetch_count++] =
            (struct part_fetch){.hash = part->hash, .size = part->size};
    }
}

static int write_reply(const struct part_request *request, struct buffer *reply)
{
    const struct part_fetch *fetch = request->fetches;
    for (size_t i = 0; i < request->count; i++) {
        struct peer_part_answer answer = {.status = request->statuses[i]};
        struct slice stored = slice_of("");
        if (answer.status == PEER_GIVEN) {
            if (fetch->result == 0)
                stored = buffer_slice(&fetch->stored);
            else
                answer.status = fetch->result == -ETIMEDOUT ? PEER_PENDING : PEER_REFUSED;
            fetch++;
        }
        answer.size = (uint32_t)stored.size;
        TRY(buffer_append(reply, &answer, sizeof(answer)));
        TRY(buffer_append(reply, stored.data, stored.size));
    }
    return 0;
}

int peer_parts_answer(const struct index *index, struct slice body, struct buffer *reply,
                      struct error *error)
{
    struct peer_header header;
    if (body.size < sizeof(header) || !slice_starts_with(body, slice_of(PEER_MAGIC)) ||
        (body.size - sizeof(header)) % sizeof(struct peer_part) != 0)
        return error_set(error, -EINVAL, "not a peer's request of format " PEER_MAGIC);
    memcpy(&header, body.data, sizeof(header));
    AUTO(free) struct part_request *request = calloc(1, sizeof(*request));
    if (!request)
        return error_no_memory(error);
    request->count = (body.size - sizeof(header)) / sizeof(struct peer_part);
    if (request->count > PEER_MOST_PARTS)
        return error_set(error, -E2BIG, "more than %d parts", PEER_MOST_PARTS);
    choose(index, slice_after(body, sizeof(header)), request);
    if (request->fetch_count > 0)
        index_part_source(index)->give(index_part_source(index), request->fetches,
                                       request->fetch_count, peer_deadline_ms(header));
    int result = write_reply(request, reply);
    for (size_t i = 0; i < request->fetch_count; i++)
        part_fetch_release(&request->fetches[i]);
    return result < 0 ? error_no_memory(error) : 0;
}
