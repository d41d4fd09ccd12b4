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

static void send_ask(struct cache *cache, struct fetch *fetches, unsigned round);

static struct peer_range range_of(const struct fetch *fetch, size_t share)
{
    return (struct peer_range){fetch->name, fetch->request.expected.stamp,
                               fetch->request.offset + fetch->shares[share].start,
                               fetch->shares[share].piece->size, fetch->object};
}

/* Returns the worst of the verdicts on its pieces, or -EBADMSG. */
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
        worst = MAX(worst, (int)MIN(answer.verdict, (uint32_t)PEER_REFUSED));
        if (answer.verdict != PEER_GIVEN)
            continue;
        if (reply->size < range.size || peer_check(&range, reply->data) != answer.check)
            return -EBADMSG;
        memcpy(fetch->shares[i].piece->data, reply->data, range.size);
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

static void finish_ask(struct request *request)
{
    AUTO(free) struct peer_rpc *ask = request->context;
    struct cache *cache = ask->cache;
    struct fetch *sorted[PEER_REFUSED + 1] = {0};
    struct slice reply = buffer_slice(&request->reply);
    const char *fault = request->result < 0 ? request_cause(request) : NULL;
    for (struct fetch *fetch = ask->fetches, *next; fetch; fetch = next) {
        next = fetch->next;
        int verdict = fault ? PEER_REFUSED : take_answers(fetch, &reply);
        if (verdict < 0)
            fault = "its answer is damaged";
        if (verdict < 0 || (verdict == PEER_PENDING && ask->round == MOST_ROUNDS))
            verdict = PEER_REFUSED;
        fetch->next = sorted[verdict];
        sorted[verdict] = fetch;
    }
    peers_report(cache->peers, ask->peer, fault);
    {
        LOCKED(&cache->mutex);
        for_each(sorted[PEER_GIVEN], end_well);
        for_each(sorted[PEER_REFUSED], fetch_from_source);
        if (sorted[PEER_PENDING])
            send_ask(cache, sorted[PEER_PENDING], ask->round + 1);
    }

    request_release(request);
    buffer_release(&ask->body);
}

static int write_body(struct peer_rpc *ask)
{
    struct peer_header header = {.wait_ms = (uint32_t)(ask->request.timeout_ms / 2)};
    memcpy(header.magic, PEER_MAGIC, sizeof(header.magic));
    TRY(buffer_append(&ask->body, &header, sizeof(header)));
    for (const struct fetch *fetch = ask->fetches; fetch; fetch = fetch->next) {
        for (size_t i = 0; i < fetch->count; i++) {
            struct peer_range range = range_of(fetch, i);
            TRY(buffer_append(&ask->body, &range, sizeof(range)));
        }
    }
    return 0;
}

static void send_ask(struct cache *cache, struct fetch *fetches, unsigned round)
{
    struct peer_rpc *ask = malloc(sizeof(*ask));
    if (ask)
        *ask = (struct peer_rpc){peers_request(cache->peers, fetches->peer, PEER_RANGES_PATH),
                                 cache,
                                 fetches->peer,
                                 fetches,
                                 round,
                                 {0}};
    if (!ask || write_body(ask) < 0) {
        if (ask)
            buffer_release(&ask->body);
        free(ask);
        for_each(fetches, fetch_from_source);
        return;
    }
    ask->request.method = "POST";
    ask->request.body = buffer_slice(&ask->body);
    ask->request.done = finish_ask;
    ask->request.context = ask;
    peers_send(cache->peers, &ask->request);
}

/* Takes the first fetch off the list, with those that can go along. What is only background does
 * not hold up what is not. */
static struct fetch *take_batch(struct fetch **list)
{
    const struct fetch *first = *list;
    bool is_background = first->request.priority == PRIORITY_BACKGROUND;
    struct fetch *company = NULL;
    struct fetch **end = &company;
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
            bytes += fetch->shares[i].piece->size;
        *link = TAKE(fetch->next);
        *end = fetch;
        end = &fetch->next;
    }
    return company;
}

void fetch_from_peers(struct cache *cache, struct fetch *list)
{
    while (list)
        send_ask(cache, take_batch(&list), 1);
}
