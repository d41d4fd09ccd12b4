#include "pack/layout.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/extsort.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/number.h"

enum {
    FEWEST_DIGITS = 6
};

struct tar_member layout_member(const struct index *index, uint32_t number, struct path *name)
{
    const struct index_node *node = index_node(index, number);
    struct tar_member member = {
        .name = index_path(index, node),
        .mtime = node->mtime_seconds,
        .mode = node->mode,
        .uid = node->uid,
        .gid = node->gid,
    };
    if (S_ISREG(node->mode))
        member.size = node->size;
    if (S_ISLNK(node->mode))
        member.link = slice_of(index_link_target(index, node));
    if (S_ISDIR(node->mode)) {
        *(char *)mempcpy(name->data, member.name.data, member.name.size) = '/';
        member.name = (struct slice){name->data, member.name.size + 1};
    }
    return member;
}

bool layout_takes(const struct index_node *node)
{
    return S_ISDIR(node->mode) || S_ISREG(node->mode) || S_ISLNK(node->mode) ||
           S_ISFIFO(node->mode);
}

/* Ordinary directories are implied by their files. */
static bool is_packed(const struct index *index, uint32_t number)
{
    const struct index_node *node = index_node(index, number);
    if (S_ISDIR(node->mode))
        return node->end == number + 1 || (node->mode & 07777) != 0755;
    if (layout_takes(node))
        return true;
    if (node->mode != 0)
        log_line("%.*s: a device or socket is left out", SLICE_ARG(index_path(index, node)));
    return false;
}

/* Directories go last, so that tar fills a read-only one before it closes it. */
static int add_to_sort(struct extsort *extsort, const struct index *index, uint32_t number,
                       const struct pack_options *options)
{
    const struct index_node *node = index_node(index, number);
    struct slice path = index_path(index, node);
    struct slice sample = S_ISDIR(node->mode) ? path : path_sample(path);
    uint64_t rank =
        options->shuffles ? hash_chain(options->seed, sample.data, sample.size) >> 1 : 0;
    rank = htobe64(S_ISDIR(node->mode) ? UINT64_MAX : rank);

    char key[sizeof(rank) + PATH_LIMIT];
    memcpy(mempcpy(key, &rank, sizeof(rank)), sample.data, sample.size);
    return extsort_add(extsort, (struct slice){key, sizeof(rank) + sample.size},
                       (struct slice){(const char *)&number, sizeof(number)});
}

static uint64_t member_size(const struct index *index, uint32_t number)
{
    struct path name;
    struct tar_member member = layout_member(index, number, &name);
    return tar_header_size(&member) + round_up(member.size, TAR_BLOCK);
}

static struct shard *last_shard(const struct layout *layout)
{
    return (struct shard *)layout->shards.data + layout_shard_count(layout) - 1;
}

static int start_shard(struct layout *layout)
{
    struct shard shard = {.size = TAR_END_SIZE,
                          .first_member = layout->members.size / sizeof(uint32_t),
                          .mode = 0666};
    return buffer_append(&layout->shards, &shard, sizeof(shard));
}

static int place_member(struct layout *layout, uint32_t number, uint64_t size)
{
    struct shard *shard = last_shard(layout);
    if (shard->chunk_count == 0 ||
        ((struct chunk *)(layout->chunks.data + layout->chunks.size))[-1].size + size >
            LAYOUT_CHUNK_BYTES) {
        struct chunk fresh = {
            .shard = layout_shard_count(layout) - 1,
            .offset = shard->size - TAR_END_SIZE,
            .first = layout->members.size / sizeof(number),
        };
        TRY(buffer_append(&layout->chunks, &fresh, sizeof(fresh)));
        shard->chunk_count++;
    }
    struct chunk *chunk = (struct chunk *)(layout->chunks.data + layout->chunks.size) - 1;
    chunk->size += size;
    chunk->count++;
    shard->size += size;
    return tmp_array_append(&layout->members, &number, sizeof(number));
}

static int place_sample(struct layout *layout, const struct index *index,
                        const struct buffer *sample, uint64_t shard_size)
{
    const uint32_t *numbers = (const uint32_t *)sample->data;
    size_t count = sample->size / sizeof(*numbers);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += member_size(index, numbers[i]);
    if (last_shard(layout)->chunk_count > 0 && last_shard(layout)->size + total > shard_size)
        TRY(start_shard(layout));
    for (size_t i = 0; i < count; i++)
        TRY(place_member(layout, numbers[i], member_size(index, numbers[i])));
    return 0;
}

static int place_all(const struct index *index, const struct removals *left_out,
                     const struct pack_options *options, const char *scratch_directory,
                     struct layout *layout)
{
    AUTO(extsort_free) struct extsort *extsort = NULL;
    TRY(extsort_create(scratch_directory, EXTSORT_RUN_BYTES, &extsort));
    for (uint32_t number = INDEX_ROOT + 1; number < index_node_count(index); number++) {
        const struct index_node *node = index_node(index, number);
        if (removals_cover(left_out, index_path(index, node)))
            continue;
        if (S_ISREG(node->mode))
            layout->latest_mtime = MAX(layout->latest_mtime, node->mtime_seconds);
        if (is_packed(index, number))
            TRY(add_to_sort(extsort, index, number, options));
    }
    TRY(extsort_finish(extsort));
    TRY(tmp_array_open(&layout->members, scratch_directory));
    TRY(start_shard(layout));

    AUTO(buffer_release) struct buffer sample = {0};
    struct extsort_record record;
    for (bool more = extsort_next(extsort, &record); more; sample.size = 0) {
        for (struct slice key = record.key; more && slice_equal(record.key, key);
             more = extsort_next(extsort, &record))
            TRY(buffer_append(&sample, record.value.data, record.value.size));
        TRY(place_sample(layout, index, &sample, options->shard_size));
    }
    return tmp_array_map(&layout->members);
}

int layout_build(const struct index *index, const struct removals *left_out,
                 const struct pack_options *options, const char *scratch_directory,
                 struct layout *layout, struct error *error)
{
    int result = place_all(index, left_out, options, scratch_directory, layout);
    return result < 0 ? error_system(error, result, "%s", scratch_directory) : 0;
}

void layout_release(struct layout *layout)
{
    tmp_array_close(&layout->members);
    buffer_release(&layout->chunks);
    buffer_release(&layout->shards);
}

int layout_digits(const struct layout *layout)
{
    return MAX(FEWEST_DIGITS, snprintf(NULL, 0, "%" PRIu64,
                                       layout->first_number + layout_shard_count(layout) - 1));
}

struct shard_name shard_name(const struct layout *layout, uint64_t shard)
{
    struct shard_name name;
    snprintf(name.text, sizeof(name.text), SHARD_PREFIX "%0*" PRIu64 SHARD_SUFFIX,
             layout_digits(layout), layout->first_number + shard);
    return name;
}

int64_t shard_number(struct slice name)
{
    int64_t number;
    bool is_shard = slice_skip(&name, SHARD_PREFIX) &&
                    slice_to_integer(slice_split(&name, '.'), &number) &&
                    slice_is(name, &SHARD_SUFFIX[1]);
    return is_shard && number >= 0 ? number : -1;
}
