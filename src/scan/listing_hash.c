#include "base/hash.h"
#include "io/file_signature.h"
#include "scan/detect.h"
#include "scan/scanner.h"

/* A directory's times are left out: what it holds speaks for itself. */
uint64_t scan_item_state(const struct source *source, const struct source_item *item)
{
    const struct stat *status = &item->status;
    uint64_t facts[] = {status->st_mode, status->st_uid, status->st_gid,
                        S_ISDIR(status->st_mode) ? 0 : item->stamp, 0};
    struct stat target;
    if (S_ISLNK(status->st_mode) && detect_name(item->path) != ARCHIVE_NEVER &&
        source_link_leads_out(source, item->path.data, &target))
        facts[4] = signature_stamp(&target);
    return hash_chain(hash_bytes(item->path.data, item->path.size), facts, sizeof(facts));
}

struct tally {
    const struct source *source;
    const atomic_bool *cancelled;
    uint64_t state;
    struct error *error;
};

static int add_to_tally(void *context, const struct source_item *item)
{
    struct tally *tally = context;
    tally->state += scan_item_state(tally->source, item);
    return *tally->cancelled ? error_set(tally->error, -ECANCELED, "cancelled") : 0;
}

int scan_state(const struct source *source, const char *excluded_directory,
               const atomic_bool *cancelled, uint64_t *state, struct error *error)
{
    struct tally tally = {.source = source, .cancelled = cancelled, .error = error};
    struct source_visitor visitor = {add_to_tally, &tally, excluded_directory, NULL};
    TRY(source_list(source, &visitor, error));
    *state = tally.state;
    return 0;
}
