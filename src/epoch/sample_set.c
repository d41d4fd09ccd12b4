/* In byte order a sample's files are not always neighbours: `a`, `a-b.jpg`, `a.cls`, `a.d/x`,
 * `a.jpg`. But all nodes that start with `a.` are, and `a` itself can be looked up. */
#include "epoch/sample_set.h"

#include "base/number.h"

enum {
    WORD_BITS = 64,
    BLOCK_WORDS = 8,
    BLOCK_BITS = BLOCK_WORDS * WORD_BITS,
};

struct sample_set {
    atomic_uint references;
    struct dataset *dataset;
    uint32_t first; /* the sets count from this node */
    uint32_t end;
    struct bitset members;
    struct bitset leaders;    /* each sample's first file */
    uint64_t *leaders_before; /* by block */
    uint32_t block_count;
    uint32_t sample_count;
};

static struct slice path_of(const struct sample_set *split, uint32_t number)
{
    return index_path(split->dataset->index, index_node(split->dataset->index, number));
}

static bool is_member(const struct sample_set *split, uint32_t number)
{
    return number >= split->first && number < split->end &&
           bitset_has(&split->members, number - split->first) &&
           S_ISREG(index_node(split->dataset->index, number)->mode);
}

/* Whether `path` is `key`, then one byte from `lowest` to a dot, then anything. */
static bool extends(struct slice path, struct slice key, unsigned char lowest)
{
    return path.size > key.size && slice_starts_with(path, key) &&
           (unsigned char)path.data[key.size] >= lowest &&
           (unsigned char)path.data[key.size] <= '.';
}

static bool is_in_sample(const struct sample_set *split, uint32_t number, struct slice key)
{
    struct slice rest = slice_after(path_of(split, number), key.size);
    return rest.data[0] == '.' && !slice_contains(rest, '/') && is_member(split, number);
}

static bool leads(const struct sample_set *split, uint32_t file, struct slice key,
                  bool has_bare_names)
{
    for (uint32_t number = file - 1;
         number > split->first && extends(path_of(split, number), key, '.'); number--) {
        if (is_in_sample(split, number, key))
            return false;
    }
    return !has_bare_names || !is_member(split, index_find(split->dataset->index, key));
}

static void find_leaders(struct sample_set *split)
{
    bool has_bare_names = false;
    for (uint32_t number = split->first; number < split->end; number++) {
        uint32_t position = number - split->first;
        if (position % BLOCK_BITS == 0)
            split->leaders_before[split->block_count++] = split->sample_count;
        if (!is_member(split, number))
            continue;
        struct slice path = path_of(split, number);
        struct slice key = path_sample(path);
        has_bare_names |= key.size == path.size;
        if (key.size == path.size || leads(split, number, key, has_bare_names)) {
            bitset_add(&split->leaders, position);
            split->sample_count++;
        }
    }
}

static void add_planned(struct sample_set *split, const struct plan *plan)
{
    const struct index *index = split->dataset->index;
    for (size_t i = 0; i < plan->count; i++) {
        const struct index_node *file = plan->entries[i].file;
        uint32_t number = file ? index_find(index, index_path(index, file)) : INDEX_NONE;
        if (number >= split->first && number < split->end)
            bitset_add(&split->members, number - split->first);
    }
}

int sample_set_create(struct dataset *dataset, uint32_t directory, const struct plan *from,
                      const struct cred *cred, struct sample_set **split)
{
    AUTO(sample_set_unref) struct sample_set *created = malloc(sizeof(*created));
    if (!created)
        return -ENOMEM;
    uint32_t size = index_node(dataset->index, directory)->end - directory;
    *created = (struct sample_set){
        .references = 1,
        .dataset = dataset_ref(dataset),
        .first = directory,
        .end = directory + size,
        .leaders_before = malloc((size / BLOCK_BITS + 1) * sizeof(uint64_t)),
    };
    if (!created->leaders_before)
        return -ENOMEM;
    TRY(bitset_start(&created->members, size));
    TRY(bitset_start(&created->leaders, size));
    if (from)
        add_planned(created, from);
    else
        perm_walk_all(cred, dataset, directory, &created->members);
    find_leaders(created);
    *split = TAKE(created);
    return 0;
}

struct sample_set *sample_set_ref(struct sample_set *split)
{
    split->references++;
    return split;
}

void sample_set_unref(struct sample_set *split)
{
    if (!split || --split->references > 0)
        return;
    bitset_release(&split->members);
    bitset_release(&split->leaders);
    free(split->leaders_before);
    dataset_unref(split->dataset);
    free(split);
}

struct dataset *sample_set_dataset(const struct sample_set *split)
{
    return split->dataset;
}

uint32_t sample_set_sample_count(const struct sample_set *split)
{
    return split->sample_count;
}

uint32_t sample_set_first_file(const struct sample_set *split, uint32_t sample)
{
    uint32_t block =
        (uint32_t)last_at_most(split->leaders_before, sizeof(uint64_t), split->block_count, sample);
    uint32_t left = sample - (uint32_t)split->leaders_before[block];
    uint32_t word = block * BLOCK_WORDS;
    for (uint32_t count;
         left >= (count = (uint32_t)__builtin_popcountll(split->leaders.words[word])); word++)
        left -= count;
    uint64_t bits = split->leaders.words[word];
    for (; left > 0; left--)
        bits &= bits - 1;
    return split->first + word * WORD_BITS + (uint32_t)__builtin_ctzll(bits);
}

uint32_t sample_set_next_file(const struct sample_set *split, uint32_t file)
{
    struct slice key = path_sample(path_of(split, file));
    for (uint32_t number = file + 1; number < split->end;
         number = index_next_sibling(split->dataset->index, number)) {
        if (index_node(split->dataset->index, number)->mode == 0)
            continue;
        if (!extends(path_of(split, number), key, 0))
            break;
        if (is_in_sample(split, number, key))
            return number;
    }
    return INDEX_NONE;
}
