/* Entries arrive sorted by key: the path, with a slash after a directory's. The directories around
 * the current entry are kept on a stack, and each learns its `end` when it is popped. */
#include "base/log.h"
#include "base/number.h"
#include "index/build.h"

enum {
    DEEPEST = PATH_LIMIT / 2 + 2,
    PROGRESS_STEP = 65536,
};

struct open_directory {
    struct slice key;
    uint32_t number;
    struct index_node node;
};

struct tree {
    struct index_build *draft;
    size_t depth;
    struct open_directory stack[DEEPEST];
};

static bool key_is_directory(struct slice key)
{
    return key.size == 0 || key.data[key.size - 1] == '/';
}

static int append_node(struct tree *tree, struct slice key, struct draft_entry entry)
{
    struct index_build *draft = tree->draft;
    bool is_directory = key_is_directory(key);
    struct slice path = slice_first(key, key.size - (is_directory && key.size > 0));
    uint32_t number = draft_node_count(draft);
    if (number == INDEX_ENTRY_LIMIT)
        return -EFBIG;
    if (number % PROGRESS_STEP == 0)
        log_progress("sorting: %u entries", number);

    entry.node.path_offset = draft->arrays[INDEX_PATHS].size;
    entry.node.path_size = (uint16_t)path.size;
    entry.node.inode = entry.origin.node = number;
    entry.node.link_count = is_directory ? 2 : 1;
    if (is_directory) {
        if (tree->depth > 0)
            tree->stack[tree->depth - 1].node.link_count++;
        tree->stack[tree->depth++] = (struct open_directory){key, number, entry.node};
    }
    TRY(tmp_array_append(&draft->arrays[INDEX_PATHS], path.data, path.size));
    TRY(tmp_array_append(&draft->origins, &entry.origin, sizeof(entry.origin)));
    return tmp_array_append(&draft->arrays[INDEX_NODES], &entry.node, sizeof(entry.node));
}

static int close_directory(struct tree *tree)
{
    struct open_directory *directory = &tree->stack[--tree->depth];
    directory->node.end = draft_node_count(tree->draft);
    return tmp_array_overwrite(&tree->draft->arrays[INDEX_NODES],
                               directory->number * sizeof(directory->node), &directory->node,
                               sizeof(directory->node));
}

/* It takes its owner and time from its parent, which an archive's root takes from the archive. */
static int imply_directory(struct tree *tree, struct slice key, struct origin origin)
{
    struct draft_entry entry = {.origin = origin};
    if (tree->depth > 0)
        entry.node = tree->stack[tree->depth - 1].node;
    entry.node.mode = S_IFDIR | 0755;
    entry.node.size = DIRECTORY_SIZE;
    return append_node(tree, key, entry);
}

static int enter_parent(struct tree *tree, struct slice key, struct origin origin)
{
    if (key.size == 0)
        return 0;
    if (tree->depth == 0)
        TRY(imply_directory(tree, slice_of(""), origin));
    while (!slice_starts_with(key, tree->stack[tree->depth - 1].key))
        TRY(close_directory(tree));
    for (;;) {
        size_t known = tree->stack[tree->depth - 1].key.size;
        const char *slash = memchr(key.data + known, '/', key.size - known - 1);
        if (!slash)
            return 0;
        TRY(imply_directory(tree, slice_first(key, (size_t)(slash - key.data) + 1), origin));
    }
}

static struct draft_entry entry_of(struct extsort_record record)
{
    struct draft_entry entry;
    memcpy(&entry, record.value.data, sizeof(entry));
    return entry;
}

/* A hard link may still want the loser. */
static int set_aside(struct index_build *draft, struct slice key, struct draft_entry loser,
                     struct draft_entry winner, struct error *error)
{
    if (key_is_directory(key))
        return 0;
    if (loser.origin.object != winner.origin.object)
        return draft_refuse_clash(draft, key, loser.origin.object, winner.origin.object, error);
    loser.node.inode = INDEX_NONE;
    loser.origin.node = draft_node_count(draft);
    return tmp_array_append(&draft->replaced, &loser, sizeof(loser));
}

int draft_write_tree(struct index_build *draft, struct extsort *entries, struct error *error)
{
    AUTO(free) struct tree *tree = malloc(sizeof(*tree));
    if (!tree)
        return -ENOMEM;
    tree->draft = draft;
    tree->depth = 0;

    struct extsort_record record;
    bool more = extsort_next(entries, &record);
    if (!more)
        TRY(imply_directory(tree, slice_of(""), (struct origin){.object = INDEX_NONE}));
    while (more) {
        struct slice key = record.key;
        struct draft_entry entry = entry_of(record);
        TRY(enter_parent(tree, key, entry.origin));
        while ((more = extsort_next(entries, &record)) && slice_equal(record.key, key)) {
            TRY(set_aside(draft, key, entry, entry_of(record), error));
            entry = entry_of(record);
        }
        TRY(append_node(tree, key, entry));
    }
    while (tree->depth > 0)
        TRY(close_directory(tree));
    return 0;
}
