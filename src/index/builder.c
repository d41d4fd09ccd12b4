#include "index/builder.h"

#include "base/number.h"
#include "index/build.h"
#include "index/index_file.h"

struct builder {
    const char *directory;
    struct index_build draft;
    struct extsort *entries;
    uint64_t entry_count;
    struct index_header header;
};

static int scratch_failure(const struct builder *builder, int code, struct error *error)
{
    return code < 0 ? error_system(error, code, "%s", builder->directory) : 0;
}

static int open_scratch_files(struct builder *builder)
{
    struct index_build *draft = &builder->draft;
    for (int array = 0; array < INDEX_ARRAY_COUNT; array++)
        TRY(tmp_array_open(&draft->arrays[array], builder->directory));
    TRY(tmp_array_open(&draft->origins, builder->directory));
    TRY(tmp_array_open(&draft->replaced, builder->directory));
    TRY(tmp_array_open(&draft->links, builder->directory));
    return extsort_create(builder->directory, EXTSORT_RUN_BYTES, &builder->entries);
}

int builder_create(const char *directory, struct builder **builder, struct error *error)
{
    AUTO(builder_free) struct builder *created = calloc(1, sizeof(*created));
    if (!created)
        return error_no_memory(error);
    created->directory = directory;
    TRY(scratch_failure(created, open_scratch_files(created), error));
    *builder = TAKE(created);
    return 0;
}

void builder_free(struct builder *builder)
{
    if (!builder)
        return;
    for (int array = 0; array < INDEX_ARRAY_COUNT; array++)
        tmp_array_close(&builder->draft.arrays[array]);
    tmp_array_close(&builder->draft.origins);
    tmp_array_close(&builder->draft.replaced);
    tmp_array_close(&builder->draft.links);
    extsort_free(builder->entries);
    free(builder);
}

static int add_string(struct index_build *draft, struct slice string, uint64_t *offset)
{
    if (string.size > PATH_LIMIT)
        return -ENAMETOOLONG;
    *offset = draft->arrays[INDEX_STRINGS].size;
    TRY(tmp_array_append(&draft->arrays[INDEX_STRINGS], string.data, string.size));
    return tmp_array_append(&draft->arrays[INDEX_STRINGS], "", 1);
}

uint32_t builder_object_count(const struct builder *builder)
{
    return (uint32_t)(builder->draft.arrays[INDEX_OBJECTS].size / sizeof(struct index_object));
}

int builder_add_object(struct builder *builder, struct slice path, const char *tag,
                       struct index_object object, uint32_t *number, struct error *error)
{
    struct index_build *draft = &builder->draft;
    *number = builder_object_count(builder);
    if (object.codec == CODEC_NONE)
        TRY(scratch_failure(builder, add_string(draft, path, &object.file.path_offset), error));
    if (tag) {
        object.flags |= INDEX_OBJECT_REMOTE;
        TRY(scratch_failure(builder, add_string(draft, slice_of(tag), &(uint64_t){0}), error));
    }
    return scratch_failure(
        builder, tmp_array_append(&draft->arrays[INDEX_OBJECTS], &object, sizeof(object)), error);
}

int builder_replace_object(struct builder *builder, uint32_t number,
                           const struct index_object *compressed, struct error *error)
{
    struct tmp_array *objects = &builder->draft.arrays[INDEX_OBJECTS];
    return scratch_failure(
        builder,
        tmp_array_overwrite(objects, number * sizeof(*compressed), compressed, sizeof(*compressed)),
        error);
}

int builder_set_fingerprint(struct builder *builder, uint32_t number, uint64_t fingerprint,
                            struct error *error)
{
    uint64_t offset =
        number * sizeof(struct index_object) + offsetof(struct index_object, file.fingerprint);
    struct tmp_array *objects = &builder->draft.arrays[INDEX_OBJECTS];
    return scratch_failure(
        builder, tmp_array_overwrite(objects, offset, &fingerprint, sizeof(fingerprint)), error);
}

/* Several archives may declare one directory, and its node keeps only the last one's word. */
static int add_dir_header(struct index_build *draft, struct slice path, struct index_node directory)
{
    TRY(add_string(draft, path, &directory.offset));
    return tmp_array_append(&draft->arrays[INDEX_DIR_HEADERS], &directory, sizeof(directory));
}

static int add_extents(struct index_build *draft, const struct index_entry *entry, uint64_t *first)
{
    struct tmp_array *extents = &draft->arrays[INDEX_EXTENTS];
    struct index_extent count = {.size = entry->extent_count};
    *first = extents->size / sizeof(count);
    TRY(tmp_array_append(extents, &count, sizeof(count)));
    return tmp_array_append(extents, entry->extents, entry->extent_count * sizeof(count));
}

static int add_hard_link(struct index_build *draft, const struct index_entry *entry, uint64_t order)
{
    struct draft_link link = {order, (uint32_t)entry->path.size, (uint32_t)entry->link.size};
    TRY(tmp_array_append(&draft->links, &link, sizeof(link)));
    TRY(tmp_array_append(&draft->links, entry->path.data, entry->path.size));
    return tmp_array_append(&draft->links, entry->link.data, entry->link.size);
}

static int add_entry(struct builder *builder, const struct index_entry *entry)
{
    struct draft_entry record = {
        .node.size = S_ISLNK(entry->mode) ? entry->link.size : entry->size,
        .node.offset = entry->offset,
        .node.mtime_seconds = entry->mtime.tv_sec,
        .node.mtime_nanoseconds = (uint32_t)entry->mtime.tv_nsec,
        .node.object = entry->object,
        .node.uid = entry->uid,
        .node.gid = entry->gid,
        .node.mode = (uint16_t)entry->mode,
        .node.layout = (uint8_t)entry->layout,
        .origin = {.order = builder->entry_count++, .object = entry->origin},
    };
    if (entry->mode == 0)
        TRY(add_hard_link(&builder->draft, entry, record.origin.order));
    else if (S_ISLNK(entry->mode))
        TRY(add_string(&builder->draft, entry->link, &record.node.offset));
    else if (S_ISDIR(entry->mode) && entry->origin != INDEX_NONE)
        TRY(add_dir_header(&builder->draft, entry->path, record.node));
    else if (entry->layout != INDEX_CONTIGUOUS)
        TRY(add_extents(&builder->draft, entry, &record.node.offset));

    char directory_key[PATH_LIMIT + 1];
    struct slice key = entry->path;
    if (S_ISDIR(entry->mode) && key.size > 0) {
        memcpy(directory_key, key.data, key.size);
        directory_key[key.size] = '/';
        key = (struct slice){directory_key, key.size + 1};
    }
    return extsort_add(builder->entries, key, (struct slice){(char *)&record, sizeof(record)});
}

/* Only a forged index has one. The tree's stack and its keys rely on there being none. */
static bool has_empty_name(struct slice path)
{
    return path.size > 0 && (path.data[0] == '/' || path.data[path.size - 1] == '/' ||
                             memmem(path.data, path.size, "//", 2));
}

int builder_add(struct builder *builder, const struct index_entry *entry, struct error *error)
{
    if (entry->path.size > PATH_LIMIT || entry->link.size > PATH_LIMIT)
        return error_set(error, -ENAMETOOLONG, "%.*s: path or link is longer than %d bytes",
                         SLICE_ARG(entry->path), PATH_LIMIT);
    if (entry->path.size == 0 && !S_ISDIR(entry->mode))
        return error_set(error, -EINVAL, "the root must be a directory");
    if (has_empty_name(entry->path))
        return error_set(error, -EBADMSG, "%.*s: the path has an empty name in it",
                         SLICE_ARG(entry->path));
    if (builder->entry_count == INDEX_ENTRY_LIMIT)
        return error_set(error, -E2BIG, "more than %d entries", INDEX_ENTRY_LIMIT);
    return scratch_failure(builder, add_entry(builder, entry), error);
}

const char *draft_object_path(const struct index_build *draft, uint32_t object)
{
    if (object == INDEX_NONE)
        return "the source directory";
    return draft->arrays[INDEX_STRINGS].data + draft_object(draft, object)->file.path_offset;
}

int draft_refuse_clash(const struct index_build *draft, struct slice path, uint32_t first_object,
                       uint32_t second_object, struct error *error)
{
    return error_set(error, -EEXIST, "%.*s: in both %s and %s; archives=dirs keeps them apart",
                     SLICE_ARG(path), draft_object_path(draft, first_object),
                     draft_object_path(draft, second_object));
}

static int run_stages(struct builder *builder, struct error *error)
{
    struct index_build *draft = &builder->draft;
    TRY(tmp_array_map(&draft->arrays[INDEX_OBJECTS]));
    TRY(tmp_array_map(&draft->arrays[INDEX_STRINGS]));
    TRY(tmp_array_map(&draft->arrays[INDEX_EXTENTS]));
    TRY(tmp_array_map(&draft->arrays[INDEX_DIR_HEADERS]));
    TRY(extsort_finish(builder->entries));
    TRY(draft_write_tree(draft, builder->entries, error));
    extsort_free(TAKE(builder->entries));

    TRY(tmp_array_map(&draft->arrays[INDEX_NODES]));
    TRY(tmp_array_map(&draft->arrays[INDEX_PATHS]));
    TRY(tmp_array_map(&draft->origins));
    TRY(draft_write_table(draft, error));

    TRY(tmp_array_map(&draft->replaced));
    TRY(tmp_array_map(&draft->links));
    draft_resolve_links(draft);
    return 0;
}

int builder_seal(struct builder *builder, uint64_t state, struct error *error)
{
    int result = run_stages(builder, error);
    if (result < 0)
        return result == -EEXIST ? result : scratch_failure(builder, result, error);
    builder->header.state = state;
    draft_summarise(&builder->draft, &builder->header);
    return 0;
}

int builder_add_checksums(struct builder *builder, uint64_t **checksums, struct error *error)
{
    struct tmp_array *array = &builder->draft.arrays[INDEX_CHECKSUMS];
    uint64_t size = draft_node_count(&builder->draft) * sizeof(**checksums);
    TRY(scratch_failure(builder, tmp_array_map_zeroes(array, size), error));
    *checksums = (uint64_t *)array->data;
    return 0;
}

int builder_write(struct builder *builder, int fd, const char *path, struct error *error)
{
    const struct index_build *draft = &builder->draft;
    struct index_header header = builder->header;
    const char *arrays[INDEX_ARRAY_COUNT];
    for (int array = 0; array < INDEX_ARRAY_COUNT; array++) {
        arrays[array] = draft->arrays[array].data;
        header.array_sizes[array] = draft->arrays[array].size;
    }
    const uint64_t *checksums = (const uint64_t *)arrays[INDEX_CHECKSUMS];
    for (uint32_t number = 0; checksums && number < draft_node_count(draft); number++) {
        const struct index_node *node = draft_node(draft, number);
        header.checksum_count += S_ISREG(node->mode) && checksums[node->inode] != 0;
    }
    return index_file_write(fd, path, &header, arrays, error);
}
