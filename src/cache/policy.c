#include "cache/policy.h"

#include <errno.h>
#include <stdlib.h>

enum {
    REMEMBERED_MISSES = 1 << 18
};

struct recent_miss {
    uint64_t key;
    uint64_t latest;
    uint64_t before;
};

int policy_start(struct policy *policy)
{
    policy->now = POLICY_START;
    policy->misses = calloc(REMEMBERED_MISSES, sizeof(*policy->misses));
    return policy->misses ? 0 : -ENOMEM;
}

void policy_end(struct policy *policy)
{
    free(policy->misses);
}

uint64_t policy_note_miss(struct policy *policy, uint64_t key)
{
    struct recent_miss *miss = &policy->misses[key % REMEMBERED_MISSES];
    struct recent_miss known = miss->key == key ? *miss : (struct recent_miss){0};
    *miss = (struct recent_miss){key, policy->now, known.latest};
    return known.before;
}
