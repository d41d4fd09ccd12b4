/* On whose behalf something is done. Beyond the journal, zeroes mean a user with no limits. */
#pragma once

#include "access/perm.h"
#include "access/quota.h"
#include "base/process_id.h"

struct journal;

struct asker {
    struct journal *journal; /* where failures go */
    uid_t uid;
    const char *context; /* goes before each message, unless NULL */
    struct rights *rights;
    struct account *account;
    struct process_id process; /* that makes this call, which need not be the opener */
};
