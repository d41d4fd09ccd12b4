/* The thread that writes entries to the disk tier, and brings records that are in use into RAM. */
#pragma once

#include "cache/disk.h"
#include "cache/ram_tier.h"

struct writeback;

int writeback_start(struct ram_tier *ram, struct disk *disk, struct writeback **writeback);

/* Writes what is queued, unless that takes very long, and frees the writeback. */
void writeback_stop(struct writeback *writeback);

/* These need the RAM tier's mutex, and leave the work to the thread. */
bool writeback_is_behind(const struct writeback *writeback);
void writeback_queue(struct writeback *writeback, struct cache_entry *entry);
void writeback_promote(struct writeback *writeback, struct cache_key key, uint32_t size);
