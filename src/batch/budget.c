#include "batch/budget.h"

#include <inttypes.h>
#include <search.h>

#include "base/lock.h"
#include "base/number.h"

#define USER_MEMORY (1024 * MIB)

enum {
    MEMORY_SHARES = 4
};

static const struct {
    uint64_t each;
    uint64_t all;
    const char *unit;
} limits[RESOURCE_COUNT] = {
    [RESOURCE_MEMORY] = {0, 0, "bytes of manifests, batches and buffers (user_memory=)"},
    [RESOURCE_REPORTS] = {16 * MIB, 256 * MIB, "bytes of open reports and listings"},
    [RESOURCE_OPENS] = {4096, 32768, "open control files"},
    [RESOURCE_NAMES] = {4096, 32768, "named batches"},
    [RESOURCE_PREFETCHES] = {1024, 4096, "manifests waiting to be prefetched"},
    [RESOURCE_REQUESTS] = {512, 960, "requests under way"},
};

struct account {
    uid_t uid;
    struct budget *budget;
    uint64_t used[RESOURCE_COUNT];
};

struct budget {
    pthread_mutex_t mutex;
    uint64_t user_memory;
    uint64_t used[RESOURCE_COUNT];
    void *accounts;        /* a tsearch tree */
    struct account common; /* for users who come when memory has run out */
};

int budget_create(uint64_t user_memory, struct budget **budget)
{
    struct budget *created = calloc(1, sizeof(*created));
    if (!created)
        return -ENOMEM;
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    created->user_memory = user_memory > 0 ? MIN(user_memory, UINT64_MAX / MEMORY_SHARES)
                                           : MIN(USER_MEMORY, machine / 2 / MEMORY_SHARES);
    created->common.budget = created;
    pthread_mutex_init(&created->mutex, NULL);
    *budget = created;
    return 0;
}

void budget_free(struct budget *budget)
{
    if (budget)
        tdestroy(budget->accounts, free);
    free(budget);
}

static int compare_accounts(const void *left, const void *right)
{
    return COMPARE(((const struct account *)left)->uid, ((const struct account *)right)->uid);
}

struct account *budget_account(struct budget *budget, uid_t uid)
{
    LOCKED(&budget->mutex);
    struct account wanted = {.uid = uid, .budget = budget};
    struct account **found = tfind(&wanted, &budget->accounts, compare_accounts);
    if (found)
        return *found;
    AUTO(free) struct account *account = malloc(sizeof(*account));
    if (!account)
        return &budget->common;
    *account = wanted;
    return tsearch(account, &budget->accounts, compare_accounts) ? TAKE(account) : &budget->common;
}

static uint64_t limit_for_each(const struct budget *budget, enum resource resource)
{
    return resource == RESOURCE_MEMORY ? budget->user_memory : limits[resource].each;
}

static uint64_t limit_for_all(const struct budget *budget, enum resource resource)
{
    return resource == RESOURCE_MEMORY ? MEMORY_SHARES * budget->user_memory : limits[resource].all;
}

int account_take(struct account *account, enum resource resource, uint64_t amount)
{
    if (!account)
        return 0;
    struct budget *budget = account->budget;
    LOCKED(&budget->mutex);
    if (!range_fits(account->used[resource], amount, limit_for_each(budget, resource)) ||
        !range_fits(budget->used[resource], amount, limit_for_all(budget, resource)))
        return -EDQUOT;
    account->used[resource] += amount;
    budget->used[resource] += amount;
    return 0;
}

void account_give(struct account *account, enum resource resource, uint64_t amount)
{
    if (!account)
        return;
    LOCKED(&account->budget->mutex);
    account->used[resource] -= amount;
    account->budget->used[resource] -= amount;
}

int account_refuse(const struct account *account, enum resource resource, int code,
                   struct error *error)
{
    if (code != -EDQUOT)
        return error_no_memory(error);
    return error_set(error, code,
                     "over budget: a user may have %" PRIu64 " %s, and all together %" PRIu64,
                     limit_for_each(account->budget, resource), limits[resource].unit,
                     limit_for_all(account->budget, resource));
}

int charge_change(struct charge *charge, uint64_t bytes)
{
    /* In whole units, so that most small changes need no lock. */
    bytes = round_up(bytes, 4 * KIB);
    if (bytes > charge->bytes)
        TRY(account_take(charge->account, RESOURCE_MEMORY, bytes - charge->bytes));
    else if (bytes < charge->bytes)
        account_give(charge->account, RESOURCE_MEMORY, charge->bytes - bytes);
    charge->bytes = bytes;
    return 0;
}
