#include "base/clock.h"
#include "base/lock.h"
#include "cache/fetch_state.h"
#include "cluster/peer_format.h"

#define USUAL_BYTES (2 * MIB)

enum {
    /* A peer whose own source takes longer is passed over. A round is half of its timeout. */
    MOST_ROUNDS = 10
};

struct peer_rpc {
    struct request request;
    struct cache *cache;
    struct peer *peer;
    struct fetch *fetches;
    unsigned round;
    struct buffer body;
};

static void send_rpc(struct cache *cache, struct fetch *fetches, unsigned round);

static struct peer_range range_of(const struct fetch *fetch, size_t share)
{
    return (struct peer_range){fetch->name, fetch->request.expected.stamp,
                               fetch->request.offset + fetch->shares[share].start,
                               fetch->shares[share].entry->size, fetch->object};
}

/* Returns the worst of the statuses on its entries, or -EBADMSG. */
static int take_answers(const struct fetch *fetch, struct slice *reply)
{
    int worst = PEER_GIVEN;
    for (size_t i = 0; i < fetch->count; i++) {
        struct peer_range range = range_of(fetch, i);
        struct peer_answer answer;
        if (reply->size < sizeof(answer))
            return -EBADMSG;
        memcpy(&answer, reply->data, sizeof(answer));
        *reply = slice_after(*reply, sizeof(answer));
        worst = MAX(worst, (int)MIN(answer.status, (uint32_t)PEER_REFUSED));
        if (answer.status != PEER_GIVEN)
            continue;
        if (reply->size < range.size || peer_check(&range, reply->data) != answer.check)
            return -EBADMSG;
        memcpy(fetch->shares[i].entry->data, reply->data, range.size);
        *reply = slice_after(*reply, range.size);
    }
    return worst;
}

static void for_each(struct fetch *list, void (*act)(struct fetch *fetch))
{
    for (struct fetch *next; list; list = next) {
        next = list->next;
        act(list);
    }
}

static void end_well(struct fetch *fetch)
{
    fetch_end(fetch, 0, NULL);
}

static void finish_rpc(struct request *request)
{
    AUTO(free) struct peer_rpc *rpc = request->context;
    struct cache *cache = rpc->cache;
    struct fetch *sorted[PEER_REFUSED + 1] = {0};
    struct slice reply = buffer_slice(&request->reply);
    const char *fault = request->result < 0 ? request_cause(request) : NULL;
    for (struct fetch *fetch = rpc->fetches, *next; fetch; fetch = next) {
        next = fetch->next;
        int status = fault ? PEER_REFUSED : take_answers(fetch, &reply);
        if (status < 0)
            fault = "its answer is damaged";
        if (status < 0 || (status == PEER_PENDING && rpc->round == MOST_ROUNDS))
            status = PEER_REFUSED;
        fetch->next = sorted[status];
        sorted[status] = fetch;
    }
    peers_report(cache->peers, rpc->peer, fault);
    {
        LOCKED(&cache->mutex);
        for_each(sorted[PEER_GIVEN], end_well);
        for_each(sorted[PEER_REFUSED], fetch_from_source);
        if (sorted[PEER_PENDING])
            send_rpc(cache, sorted[PEER_PENDING], rpc->round + 1);
    }

    request_release(request);
    buffer_release(&rpc->body);
}

static int write_body(struct peer_rpc *rpc)
{
    struct peer_header header = {.wait_ms = (uint32_t)(rpc->request.timeout_ms / 2)};
    memcpy(header.magic, PEER_MAGIC, sizeof(header.magic));
    TRY(buffer_append(&rpc->body, &header, sizeof(header)));
    for (const struct fetch *fetch = rpc->fetches; fetch; fetch = fetch->next) {
        for (size_t i = 0; i < fetch->count; i++) {
            struct peer_range range = range_of(fetch, i);
            TRY(buffer_append(&rpc->body, &range, sizeof(range)));
        }
    }
    return 0;
}

static void send_rpc(struct cache *cache, struct fetch *fetches, unsigned round)
{
    struct peer_rpc *rpc = malloc(sizeof(*rpc));
    if (rpc)
        *rpc = (struct peer_rpc){peers_request(cache->peers, fetches->peer, PEER_RANGES_PATH),
                                 cache,
                                 fetches->peer,
                                 fetches,
                                 round,
                                 {0}};
    if (!rpc || write_body(rpc) < 0) {
        if (rpc)
            buffer_release(&rpc->body);
        free(rpc);
        for_each(fetches, fetch_from_source);
        return;
    }
    rpc->request.method = "POST";
    rpc->request.body = buffer_slice(&rpc->body);
    rpc->request.done = finish_rpc;
    rpc->request.context = rpc;
    peers_send(cache->peers, &rpc->request);
}

/* Takes the first fetch off the list, with those that can go along. What is only background does
 * not hold up what is not. */
static struct fetch *take_batch(struct fetch **list)
{
    const struct fetch *first = *list;
    bool is_background = first->request.priority == PRIORITY_BACKGROUND;
    struct fetch *batch = NULL;
    struct fetch **end = &batch;
    size_t range_count = 0;
    uint64_t bytes = 0;
    for (struct fetch **link = list; *link && bytes < USUAL_BYTES;) {
        struct fetch *fetch = *link;
        if (fetch->peer != first->peer ||
            (fetch->request.priority == PRIORITY_BACKGROUND) != is_background ||
            range_count + fetch->count > PEER_MOST_RANGES) {
            link = &fetch->next;
            continue;
        }
        range_count += fetch->count;
        for (size_t i = 0; i < fetch->count; i++)
            bytes += fetch->shares[i].entry->size;
        *link = TAKE(fetch->next);
        *end = fetch;
        end = &fetch->next;
    }
    return batch;
}

void fetch_from_peers(struct cache *cache, struct fetch *list)
{
    while (list)
        send_rpc(cache, take_batch(&list), 1);
}
