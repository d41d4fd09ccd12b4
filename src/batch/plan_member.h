/* What plan.c and the writers of its streams must agree on. */
#pragma once

#include "batch/plan.h"
#include "format/tar_writer.h"

static inline uint64_t plan_payload_size(const struct plan_entry *entry)
{
    return entry->file ? (uint64_t)entry->length : 0;
}

/* The last entry that starts at or before `offset`, or the first. */
size_t plan_entry_at(const struct plan *plan, uint64_t offset);

/* Past the last entry, it is where the body ends. */
static inline uint64_t plan_entry_start(const struct plan *plan, size_t position)
{
    return position < plan->count ? plan->entries[position].stream_offset : plan->body_end;
}

static inline struct tar_member plan_member_of(struct slice name, const struct index_node *file,
                                               uint64_t size)
{
    return (struct tar_member){
        .name = name,
        .size = size,
        .mtime = file ? file->mtime_seconds : 0,
        .mode = S_IFREG | 0644,
    };
}

static inline struct tar_member plan_member(const struct plan *plan, const struct plan_entry *entry)
{
    struct slice name = {plan->names.data + entry->name_offset, entry->name_size};
    return plan_member_of(name, entry->file, plan_payload_size(entry));
}
