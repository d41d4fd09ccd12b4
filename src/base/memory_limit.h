/* How much memory this process may use. Every default and budget that is a share of "the memory"
 * starts from here. */
#pragma once

#include <stdint.h>

/* The machine's memory, or the tightest limit of the cgroups above the process, as it was at the
 * first call. */
uint64_t memory_limit(void);

/* The tightest limit that files like /proc/self/cgroup and /proc/self/mountinfo lead to, under
 * either version of cgroups; or UINT64_MAX. */
uint64_t memory_limit_of_cgroups(const char *membership_path, const char *mounts_path);

/* memory_limit, less the size that was last set aside for the RAM tier. */
uint64_t memory_available(void);
void memory_set_aside(uint64_t size);
