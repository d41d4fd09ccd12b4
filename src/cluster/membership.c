/* From the names in `peers=` to the table of peers. */
#include <stdio.h>

#include "base/hash.h"
#include "base/lock.h"
#include "base/log.h"
#include "cluster/peers_state.h"

static void peer_free(struct peer *peer)
{
    if (peer)
        endpoint_free(peer->endpoint);
    free(peer);
}
DEFINE_CLEANUP(struct peer, peer_free)

static uint64_t seed_of(const union socket_address *address)
{
    struct address_text spelt = address_format(address);
    return hash_bytes(spelt.text, strlen(spelt.text));
}

static int make_peer(struct peers *peers, struct slice name, const union socket_address *address,
                     struct peer **made)
{
    AUTO(free) char *url = NULL;
    AUTO(peer_free) struct peer *peer = calloc(1, sizeof(*peer));
    if (!peer ||
        asprintf(&url, "%s://%.*s", peers->uses_tls ? "https" : "http", SLICE_ARG(name)) < 0)
        return -ENOMEM;
    peer->address = address_format(address);
    peer->seed = seed_of(address);
    peer->is_self = peers->listening.size > 0 &&
                    address_reaches(address, (const union socket_address *)peers->listening.data);
    TRY(http_endpoint_create(
        &(struct http_address){.url = url, .token = peers->token, .host = peer->address.text},
        &peer->endpoint));
    peer->endpoint->is_direct = true;
    peer->older = peers->newest;
    peers->newest = *made = TAKE(peer);
    return 0;
}

/* Once the table is full, a new address takes the place of one that no name has any more. */
static int find_peer(struct peers *peers, struct slice name, const union socket_address *address,
                     struct peer **peer)
{
    uint64_t seed = seed_of(address);
    size_t place = peers->count;
    for (size_t i = 0; i < peers->count; i++) {
        *peer = peers->known[i];
        if ((*peer)->seed == seed)
            return 0;
        if (peers->count == MOST_PEERS && !(*peer)->is_listed)
            place = i;
    }
    TRY(place == MOST_PEERS ? -E2BIG : make_peer(peers, name, address, peer));
    peers->known[place] = *peer;
    peers->count += place == peers->count;
    return 0;
}

/* The name's earlier addresses are no longer listed, unless they are among these. */
static int enlist(struct peers *peers, size_t entry, struct slice name,
                  const struct buffer *addresses)
{
    LOCKED(&peers->mutex);
    for (size_t i = 0; i < peers->count; i++)
        peers->known[i]->is_listed &= peers->known[i]->entry != entry;
    for (size_t at = 0; at < addresses->size; at += sizeof(union socket_address)) {
        struct peer *peer;
        TRY(find_peer(peers, name, (const union socket_address *)(addresses->data + at), &peer));
        peer->is_listed = true;
        peer->entry = entry;
    }
    return 0;
}

int peers_resolve(struct peers *peers, bool is_first, struct error *error)
{
    struct slice rest = slice_of(peers->list);
    for (size_t entry = 0; rest.size > 0 && !peers->stopping; entry++) {
        struct slice name = slice_trim(slice_split(&rest, '+'));
        AUTO(buffer_release) struct buffer addresses = {0};
        int result = address_resolve(name, &addresses, error);
        if (result == -EHOSTUNREACH && is_first)
            log_line("peers: %s; it is tried again later", error->message);
        if (result == -EHOSTUNREACH)
            continue;
        if (result < 0)
            return error_wrap(error, result, "peers");
        if (address_port((const union socket_address *)addresses.data) == 0)
            return error_set(error, -EINVAL, "peers: %.*s: the port cannot be 0", SLICE_ARG(name));

        result = enlist(peers, entry, name, &addresses);
        if (result < 0)
            return result == -E2BIG
                       ? error_set(error, result, "peers: more than %d addresses", MOST_PEERS)
                       : error_no_memory(error);
    }
    return 0;
}

void peers_forget_all(struct peers *peers)
{
    for (struct peer *peer = peers->newest, *older; peer; peer = older) {
        older = peer->older;
        peer_free(peer);
    }
}
