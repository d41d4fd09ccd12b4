/* What plan.c and plan_read.c must agree on. */
#pragma once

#include "batch/plan.h"
#include "batch/tar_frame.h"

static inline uint64_t plan_payload_size(const struct plan_entry *entry)
{
    return entry->file ? (uint64_t)entry->length : 0;
}

static inline struct tar_member plan_member(const struct plan *plan, const struct plan_entry *entry)
{
    return (struct tar_member){
        .name = {plan->names.data + entry->name_offset, entry->name_size},
        .size = plan_payload_size(entry),
        .mtime = entry->file ? entry->file->mtime_seconds : 0,
    };
}
