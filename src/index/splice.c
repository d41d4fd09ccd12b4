#include "index/splice.h"

#include <endian.h>

#include "base/extsort.h"
#include "index/block_checksums.h"
#include "index/builder.h"
#include "index/samples.h"
#include "index/version_id.h"

void splice_release(struct splice *splice)
{
    buffer_release(&splice->sections);
    buffer_release(&splice->shifts);
    tmp_array_close(&splice->dir_headers);
}

static size_t kept_count(const struct section_plan *plan)
{
    return plan->kept.size / sizeof(struct kept_section);
}

static const struct kept_section *kept_at(const struct section_plan *plan, size_t position)
{
    return (const struct kept_section *)plan->kept.data + position;
}

uint64_t splice_node_count(const struct index *whole, const struct section_plan *plan)
{
    uint64_t count = index_node_count(whole);
    for (size_t i = 0; i < kept_count(plan); i++) {
        const struct kept_section *kept = kept_at(plan, i);
        count += kept->section->runs[RUN_NODES].count;
        count -= section_archive_count(kept->from, kept->section);
    }
    return count;
}

/* Folders. */

struct folder {
    struct record_run nodes;
    struct record_run objects;
    struct slice path;
};

static uint32_t folder_of(const struct index *whole, uint32_t archive)
{
    return index_find(whole, slice_of(index_object_path(whole, archive)));
}

static int compare_folders(const void *a, const void *b)
{
    return COMPARE(((const struct folder *)a)->nodes.first,
                   ((const struct folder *)b)->nodes.first);
}

static int list_folders(const struct renumbered_index *from, struct buffer *folders)
{
    const struct index *whole = from->whole;
    for (uint32_t archive = 0, end; archive < index_object_count(whole); archive = end) {
        for (end = archive + 1;
             end < index_object_count(whole) && index_container(whole, end) == archive;)
            end++;
        bool is_archive = index_object(whole, archive)->flags & INDEX_OBJECT_ARCHIVE;
        uint32_t number = is_archive ? folder_of(whole, archive) : INDEX_NONE;
        if (number == INDEX_NONE || !S_ISDIR(index_node(whole, number)->mode))
            continue;
        const struct index_node *node = index_node(whole, number);
        struct folder folder = {{number, node->end - number},
                                {from->new_objects[archive], end - archive},
                                index_path(whole, node)};
        TRY(buffer_append(folders, &folder, sizeof(folder)));
    }
    if (folders->size > 0)
        qsort(folders->data, folders->size / sizeof(struct folder), sizeof(struct folder),
              compare_folders);
    return 0;
}

/* Makes `group` reach over the next folder, if that lies right after it. */
static bool extend(struct folder *group, const struct folder *next)
{
    if (record_run_end(group->nodes) != next->nodes.first ||
        record_run_end(group->objects) != next->objects.first ||
        !slice_equal(path_parent(group->path), path_parent(next->path)))
        return false;
    group->nodes.count += next->nodes.count;
    group->objects.count += next->objects.count;
    return true;
}

/* Directory headers go in the order of their archives' folders. */

static int sort_dir_headers(struct splice *splice, struct renumbered_index *from,
                            const char *scratch_directory)
{
    const struct index *whole = from->whole;
    if (index_dir_header_count(whole) == 0)
        return 0;
    AUTO(extsort_free) struct extsort *by_folder = NULL;
    TRY(extsort_create(scratch_directory, EXTSORT_RUN_BYTES, &by_folder));
    for (uint32_t number = 0; number < index_dir_header_count(whole); number++) {
        uint32_t folder = htobe32(folder_of(whole, index_dir_header(whole, number)->object));
        TRY(extsort_add(by_folder, (struct slice){(const char *)&folder, sizeof(folder)},
                        (struct slice){(const char *)&number, sizeof(number)}));
    }
    TRY(extsort_finish(by_folder));
    TRY(tmp_array_open(&splice->dir_headers, scratch_directory));
    for (struct extsort_record record; extsort_next(by_folder, &record);)
        TRY(tmp_array_append(&splice->dir_headers, record.value.data, record.value.size));
    TRY(tmp_array_map(&splice->dir_headers));
    from->old_dir_headers = (const uint32_t *)splice->dir_headers.data;
    return 0;
}

static uint32_t dir_headers_before(const struct renumbered_index *from, uint32_t node)
{
    uint32_t low = 0;
    for (uint32_t past = index_dir_header_count(from->whole); low < past;) {
        uint32_t middle = low + (past - low) / 2;
        if (folder_of(from->whole, renumbered_dir_header(from, middle)->object) < node)
            low = middle + 1;
        else
            past = middle;
    }
    return low;
}

/* Finding the sections. */

static uint32_t blocks_before(const struct index *whole, uint32_t node)
{
    const struct index_blob *starts = &whole->file.blocks[INDEX_BLOCK_STARTS];
    return starts->size > 0 ? *(const uint32_t *)index_blob_at(starts, node * sizeof(uint32_t)) : 0;
}

static struct record_run run_between(uint32_t first, uint32_t end)
{
    return (struct record_run){first, end - first};
}

/* Returns false if its samples lie among others. */
static bool locate(const struct renumbered_index *from, const struct folder *group,
                   struct record_run *runs)
{
    const struct index *whole = from->whole;
    uint32_t first = group->nodes.first;
    uint32_t end = record_run_end(group->nodes);
    struct sample_span span;
    if (!sample_layout_span(&whole->file.samples[INDEX_SAMPLE_LAYOUT], first, end, &span))
        return false;
    runs[RUN_OBJECTS] = group->objects;
    runs[RUN_NODES] = group->nodes;
    runs[RUN_PACKED_PLACES] = (struct record_run){span.packed_start, span.packed_count};
    runs[RUN_LOOSE_PLACES] = (struct record_run){span.loose_start, span.loose_count};
    runs[RUN_DIR_HEADERS] =
        run_between(dir_headers_before(from, first), dir_headers_before(from, end));
    runs[RUN_BLOCKS] = run_between(blocks_before(whole, first), blocks_before(whole, end));
    return true;
}

/* The folders themselves are left out, since every builder is given them. Returns false if the
 * index has had to go without the checksums of blocks. */
static bool add_up(const struct index *whole, struct record_run nodes, struct section *section)
{
    for (uint32_t number = nodes.first, folder = number; number < record_run_end(nodes); number++) {
        const struct index_node *node = index_node(whole, number);
        if (number == folder) {
            folder = node->end;
            continue;
        }
        if (file_block_count(node) > 0 && index_block_count(whole) == 0)
            return false;
        section->id += version_id_term(whole, node);
        if (!S_ISREG(node->mode))
            continue;
        section->file_count++;
        section->file_bytes += node->size;
        section->checksum_count += index_checksum(whole, node) != 0;
    }
    return true;
}

static int add_new(struct splice *splice, const struct renumbered_index *from,
                   const struct folder *group)
{
    struct spliced_section added = {0};
    if (!locate(from, group, added.built) || !add_up(from->whole, group->nodes, &added.final))
        return 0;
    memcpy(added.final.runs, added.built, sizeof(added.built));
    return buffer_append(&splice->sections, &added, sizeof(added));
}

static bool starts_at(const struct kept_section *kept, const struct folder *folder)
{
    return slice_is(folder->path,
                    index_object_path(kept->from, kept->section->runs[RUN_OBJECTS].first));
}

/* Moves `*next` past its folders. */
static int add_kept(struct splice *splice, const struct renumbered_index *from,
                    const struct kept_section *kept, const struct folder **next,
                    const struct folder *end)
{
    uint32_t count = section_archive_count(kept->from, kept->section);
    struct folder group = *(*next)++;
    while (group.nodes.count < count && *next < end && extend(&group, *next))
        ++*next;
    struct spliced_section added = {.final = *kept->section, .kept = *kept};
    if (group.nodes.count != count || added.final.runs[RUN_NODES].count < count ||
        group.objects.count != added.final.runs[RUN_OBJECTS].count ||
        !locate(from, &group, added.built))
        return -EBADMSG;
    return buffer_append(&splice->sections, &added, sizeof(added));
}

/* Small archives are grouped by their names, as records are, and a large one stands alone. Those
 * that are left over are in no section, until more have come beside them. */
static bool ends_group(const struct folder *group, const struct folder *last, uint64_t least_nodes)
{
    uint64_t hash = hash_bytes(last->path.data, last->path.size);
    return group->nodes.count >= least_nodes &&
           (hash % (least_nodes / 2) < last->nodes.count || group->nodes.count >= 4 * least_nodes);
}

/* Moves `*next` past the group, which ends before `kept` at the latest. That may be NULL. */
static struct folder take_group(const struct folder **next, const struct folder *end,
                                const struct kept_section *kept, uint64_t least_nodes)
{
    struct folder group = *(*next)++;
    while (*next < end && !ends_group(&group, *next - 1, least_nodes) &&
           (*next)->nodes.count < least_nodes && !(kept && starts_at(kept, *next)) &&
           extend(&group, *next))
        ++*next;
    return group;
}

/* A share makes no groups, since they would leave scraps between them in the join. */
static int find_sections(struct splice *splice, const struct renumbered_index *from,
                         struct section_plan *plan, uint64_t least_nodes)
{
    AUTO(buffer_release) struct buffer folders = {0};
    TRY(list_folders(from, &folders));
    const struct folder *next = (const struct folder *)buffer_slice(&folders).data;
    const struct folder *end = next + folders.size / sizeof(*next);
    size_t done = 0;
    int result = 0;
    while (next < end && result == 0) {
        const struct kept_section *kept = done < kept_count(plan) ? kept_at(plan, done) : NULL;
        if (kept && starts_at(kept, next)) {
            result = add_kept(splice, from, kept, &next, end);
            done += result == 0;
            continue;
        }
        struct folder group =
            plan->share_count > 1 ? *next++ : take_group(&next, end, kept, least_nodes);
        if (group.nodes.count >= least_nodes)
            result = add_new(splice, from, &group);
    }
    if (result == -ENOMEM || done == kept_count(plan))
        return result;
    plan->damaged = kept_at(plan, done)->from;
    return -EBADMSG;
}

/* Loose places follow all the packed ones. */
static int number_sections(struct splice *splice, struct renumbered_index *from)
{
    uint64_t shift = 0;
    for (enum section_run run = 0; run < RUN_COUNT; run++) {
        shift = run == RUN_LOOSE_PLACES ? shift : 0;
        for (size_t i = 0; i < splice_count(splice); i++) {
            struct record_run built = splice_at(splice, i)->built[run];
            struct record_run *final = &splice_at(splice, i)->final.runs[run];
            if (built.first + shift + final->count > INDEX_ENTRY_LIMIT)
                return -E2BIG;
            final->first = built.first + (uint32_t)shift;
            shift += final->count - built.count;
            struct node_shift added = {record_run_end(built), shift};
            if (run == RUN_NODES && final->count != built.count)
                TRY(buffer_append(&splice->shifts, &added, sizeof(added)));
        }
    }
    from->shifts = (const struct node_shift *)splice->shifts.data;
    from->shift_count = splice->shifts.size / sizeof(*from->shifts);
    return splice->shifts.size > 0 &&
                   from->shifts[from->shift_count - 1].amount + index_node_count(from->whole) >
                       INDEX_ENTRY_LIMIT
               ? -E2BIG
               : 0;
}

int splice_start(struct splice *splice, struct renumbered_index *from, struct section_plan *plan,
                 uint64_t least_nodes, const char *scratch_directory)
{
    if (!plan->has_sections)
        return 0;
    TRY(sort_dir_headers(splice, from, scratch_directory));
    TRY(find_sections(splice, from, plan, least_nodes));
    return number_sections(splice, from);
}

/* The root. */

/* Where one of a kept section's records is now. */
static uint32_t moved(const struct spliced_section *section, enum section_run run, uint64_t number)
{
    return (uint32_t)(number - section->kept.section->runs[run].first +
                      section->final.runs[run].first);
}

int splice_add_part(const struct spliced_section *section, const struct part *part,
                    struct root *root)
{
    struct part copy = *part;
    if (part->kind == PART_PLACES)
        copy.base = moved(section, RUN_NODES, part->base);
    else if (part->span > 0)
        copy.base = moved(section, RUN_OBJECTS, part->base);
    struct slice keys = buffer_slice(&section->kept.from->root->keys);
    TRY(root_add_key(root, (struct slice){keys.data + part->key_offset, part->key_size}, 0,
                     &copy.key_offset));
    return buffer_append(&root->parts, &copy, sizeof(copy));
}

static int add_kept_directories(const struct spliced_section *section, struct root *root)
{
    const struct root *earlier = section->kept.from->root;
    struct record_run nodes = section->kept.section->runs[RUN_NODES];
    size_t end = root_directory_from(earlier, record_run_end(nodes));
    for (size_t i = root_directory_from(earlier, nodes.first); i < end; i++) {
        struct index_node node = *root_directory(earlier, i);
        TRY(root_add_key(root, root_path(earlier, &node), node.mode, &node.path_offset));
        node.inode = moved(section, RUN_NODES, node.inode);
        node.end = moved(section, RUN_NODES, node.end);
        TRY(buffer_append(&root->directories, &node, sizeof(node)));
    }
    return 0;
}

static int merge_directories(const struct splice *splice, const struct renumbered_index *from,
                             struct root *root)
{
    AUTO(buffer_release) struct buffer built = root->directories;
    root->directories = (struct buffer){0};
    const struct index_node *next = (const struct index_node *)built.data;
    const struct index_node *end = next + built.size / sizeof(*next);
    for (size_t i = 0; i <= splice_count(splice); i++) {
        const struct spliced_section *section =
            i < splice_count(splice) ? splice_at(splice, i) : NULL;
        for (; next < end && (!section || next->inode < section->built[RUN_NODES].first); next++) {
            struct index_node node = *next;
            node.inode = renumbered_node(from, node.inode);
            node.end = renumbered_node(from, node.end);
            TRY(buffer_append(&root->directories, &node, sizeof(node)));
        }
        if (section && section->kept.from)
            TRY(add_kept_directories(section, root));
    }
    return 0;
}

static int add_kept_shards(const struct spliced_section *section, struct root *root)
{
    const struct buffer *earlier = &section->kept.from->root->shards;
    const struct index_sample_shard *shards = (const struct index_sample_shard *)earlier->data;
    struct record_run places = section->kept.section->runs[RUN_PACKED_PLACES];
    size_t count = earlier->size / sizeof(*shards);
    size_t low = 0;
    for (size_t past = count; low < past;) {
        size_t middle = low + (past - low) / 2;
        if (shards[middle].end <= places.first)
            low = middle + 1;
        else
            past = middle;
    }
    for (size_t i = low; i < count && shards[i].end <= record_run_end(places); i++) {
        struct index_sample_shard shard = {
            .first_file = moved(section, RUN_NODES, shards[i].first_file),
            .highest_file = moved(section, RUN_NODES, shards[i].highest_file),
            .end = moved(section, RUN_PACKED_PLACES, shards[i].end),
        };
        TRY(buffer_append(&root->shards, &shard, sizeof(shard)));
    }
    return 0;
}

static int merge_shards(const struct splice *splice, const struct renumbered_index *from,
                        struct root *root)
{
    AUTO(buffer_release) struct buffer built = root->shards;
    root->shards = (struct buffer){0};
    const struct index_sample_shard *next = (const void *)buffer_slice(&built).data;
    const struct index_sample_shard *end = next + built.size / sizeof(*next);
    uint32_t shift = 0;
    for (size_t i = 0; i <= splice_count(splice); i++) {
        const struct spliced_section *section =
            i < splice_count(splice) ? splice_at(splice, i) : NULL;
        for (; next < end && (!section || next->end <= section->built[RUN_PACKED_PLACES].first);
             next++) {
            struct index_sample_shard shard = {renumbered_node(from, next->first_file),
                                               renumbered_node(from, next->highest_file),
                                               next->end + shift, 0};
            TRY(buffer_append(&root->shards, &shard, sizeof(shard)));
        }
        if (section && section->kept.from) {
            TRY(add_kept_shards(section, root));
            shift += section->final.runs[RUN_PACKED_PLACES].count;
        }
    }
    root->fields[FIELD_PACKED_COUNT] += shift;
    return 0;
}

int splice_finish(const struct splice *splice, const struct renumbered_index *from,
                  struct root *root)
{
    for (size_t i = 0; i < splice_count(splice); i++) {
        const struct section *section = &splice_at(splice, i)->final;
        TRY(buffer_append(&root->sections, section, sizeof(*section)));
        if (!splice_at(splice, i)->kept.from)
            continue;
        root->fields[FIELD_ID] += section->id;
        root->fields[FIELD_FILE_COUNT] += section->file_count;
        root->fields[FIELD_FILE_BYTES] += section->file_bytes;
        root->fields[FIELD_CHECKSUM_COUNT] += section->checksum_count;
    }
    TRY(merge_directories(splice, from, root));
    return merge_shards(splice, from, root);
}
