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
    struct bitset included;
    struct bitset first_files; /* each sample's first file */
    uint64_t *samples_before;  /* by block */
    uint32_t block_count;
    uint32_t sample_count;
};

static struct slice path_of(const struct sample_set *set, uint32_t number)
{
    return index_path(set->dataset->index, index_node(set->dataset->index, number));
}

static bool is_included(const struct sample_set *set, uint32_t number)
{
    return number >= set->first && number < set->end &&
           bitset_has(&set->included, number - set->first) &&
           S_ISREG(index_node(set->dataset->index, number)->mode);
}

/* Whether `path` is `key`, then one byte from `lowest` to a dot, then anything. */
static bool extends(struct slice path, struct slice key, unsigned char lowest)
{
    return path.size > key.size && slice_starts_with(path, key) &&
           (unsigned char)path.data[key.size] >= lowest &&
           (unsigned char)path.data[key.size] <= '.';
}

static bool is_in_sample(const struct sample_set *set, uint32_t number, struct slice key)
{
    struct slice rest = slice_after(path_of(set, number), key.size);
    return rest.data[0] == '.' && !slice_contains(rest, '/') && is_included(set, number);
}

static bool is_first_file(const struct sample_set *set, uint32_t file, struct slice key,
                          bool has_bare_names)
{
    for (uint32_t number = file - 1; number > set->first && extends(path_of(set, number), key, '.');
         number--) {
        if (is_in_sample(set, number, key))
            return false;
    }
    return !has_bare_names || !is_included(set, index_find(set->dataset->index, key));
}

static void find_first_files(struct sample_set *set)
{
    bool has_bare_names = false;
    for (uint32_t number = set->first; number < set->end; number++) {
        uint32_t position = number - set->first;
        if (position % BLOCK_BITS == 0)
            set->samples_before[set->block_count++] = set->sample_count;
        if (!is_included(set, number))
            continue;
        struct slice path = path_of(set, number);
        struct slice key = path_sample(path);
        has_bare_names |= key.size == path.size;
        if (key.size == path.size || is_first_file(set, number, key, has_bare_names)) {
            bitset_add(&set->first_files, position);
            set->sample_count++;
        }
    }
}

static void add_planned(struct sample_set *set, const struct plan *plan)
{
    const struct index *index = set->dataset->index;
    for (size_t i = 0; i < plan->count; i++) {
        const struct index_node *file = plan->entries[i].file;
        uint32_t number = file ? index_find(index, index_path(index, file)) : INDEX_NONE;
        if (number >= set->first && number < set->end)
            bitset_add(&set->included, number - set->first);
    }
}

int sample_set_create(struct dataset *dataset, uint32_t directory, const struct plan *from,
                      const struct cred *cred, struct sample_set **set)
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
        .samples_before = malloc((size / BLOCK_BITS + 1) * sizeof(uint64_t)),
    };
    if (!created->samples_before)
        return -ENOMEM;
    TRY(bitset_start(&created->included, size));
    TRY(bitset_start(&created->first_files, size));
    if (from)
        add_planned(created, from);
    else
        perm_walk_all(cred, dataset, directory, &created->included);
    find_first_files(created);
    *set = TAKE(created);
    return 0;
}

struct sample_set *sample_set_ref(struct sample_set *set)
{
    set->references++;
    return set;
}

void sample_set_unref(struct sample_set *set)
{
    if (!set || --set->references > 0)
        return;
    bitset_release(&set->included);
    bitset_release(&set->first_files);
    free(set->samples_before);
    dataset_unref(set->dataset);
    free(set);
}

struct dataset *sample_set_dataset(const struct sample_set *set)
{
    return set->dataset;
}

uint32_t sample_set_sample_count(const struct sample_set *set)
{
    return set->sample_count;
}

uint32_t sample_set_first_file(const struct sample_set *set, uint32_t sample)
{
    uint32_t block =
        (uint32_t)last_at_most(set->samples_before, sizeof(uint64_t), set->block_count, sample);
    uint32_t left = sample - (uint32_t)set->samples_before[block];
    uint32_t word = block * BLOCK_WORDS;
    for (uint32_t count;
         left >= (count = (uint32_t)__builtin_popcountll(set->first_files.words[word])); word++)
        left -= count;
    uint64_t bits = set->first_files.words[word];
    for (; left > 0; left--)
        bits &= bits - 1;
    return set->first + word * WORD_BITS + (uint32_t)__builtin_ctzll(bits);
}

uint32_t sample_set_next_file(const struct sample_set *set, uint32_t file)
{
    struct slice key = path_sample(path_of(set, file));
    for (uint32_t number = file + 1; number < set->end;
         number = index_next_sibling(set->dataset->index, number)) {
        if (index_node(set->dataset->index, number)->mode == 0)
            continue;
        if (!extends(path_of(set, number), key, 0))
            break;
        if (is_in_sample(set, number, key))
            return number;
    }
    return INDEX_NONE;
}
