#include "dataset/verify.h"

#include "base/file.h"
#include "base/log.h"
#include "dataset/scrub.h"

struct verifier {
    struct dataset *dataset;
    struct verification *verification;
    uint32_t container; /* files arrive grouped by it */
    int container_result;
    struct error container_error;
};

static void check_container(struct verifier *verifier, const struct index_node *file)
{
    const struct index *index = verifier->dataset->index;
    uint32_t container = index_container(index, file->object);
    if (container == verifier->container)
        return;
    verifier->container = container;
    verifier->container_result =
        dataset_check(verifier->dataset, container, &verifier->container_error);
    if (verifier->container_result < 0) {
        verifier->verification->changed_objects++;
        log_line("%s", verifier->container_error.message);
    }
}

static int judge_file(void *context, uint32_t number, int result, uint64_t hash,
                      struct error *error)
{
    struct verifier *verifier = context;
    const struct index *index = verifier->dataset->index;
    const struct index_node *file = index_node(index, number);
    /* A store that is down says nothing about its samples, and each would take the whole timeout.
     */
    bool is_remote = source_is_remote(
        verifier->dataset->submounts[index_object(index, file->object)->root].source);
    if (result == -ENOMEM || (result == -EIO && is_remote))
        return result;
    check_container(verifier, file);

    /* A checksum cannot vouch for a loose file that has grown, or an empty one that has gone. */
    uint64_t expected = index_checksum(index, file);
    bool is_member = index_object(index, verifier->container)->flags & INDEX_OBJECT_ARCHIVE;
    bool is_vouched_for = expected != 0 && is_member && file->size > 0;
    const char *why = NULL;
    if (result < 0)
        why = error->message;
    else if (expected != 0 && hash != expected)
        why = "does not match its checksum";
    else if (verifier->container_result < 0 && !is_vouched_for)
        why = verifier->container_error.message;
    if (why) {
        verifier->verification->bad_files++;
        verifier->verification->report(index_path(index, file), why);
    }
    return 0;
}

int verify_dataset(struct dataset *dataset, struct verification *verification, struct error *error)
{
    struct verifier verifier = {
        .dataset = dataset, .verification = verification, .container = INDEX_NONE};
    struct scrubber scrubber = {.activity = "verifying", .visit = judge_file, .context = &verifier};
    return scrub_files(dataset, file_temporary_directory(), &scrubber, error);
}
