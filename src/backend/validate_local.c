#include "backend/validate_local.h"

#include "io/file_signature.h"

struct verdict {
    /* Stamps that were judged, or 0. */
    _Atomic uint64_t accepted;
    _Atomic uint64_t refused;
    _Atomic uint64_t inode_id; /* of the accepted file */
    atomic_bool is_settled;    /* that file has been seen since local_validator_forget */
};

int local_validator_start(struct local_validator *vetting, struct object_catalog catalog)
{
    vetting->catalog = catalog;
    vetting->verdicts = calloc((size_t)catalog.count + 1, sizeof(*vetting->verdicts));
    return vetting->verdicts ? 0 : -ENOMEM;
}

void local_validator_end(struct local_validator *vetting)
{
    free(vetting->verdicts);
}

/* It writes only what it must, so that the table of an unpublished index takes no memory. */
void local_validator_forget(struct local_validator *vetting)
{
    for (uint32_t number = 0; number < vetting->catalog.count; number++) {
        struct verdict *verdict = &vetting->verdicts[number];
        if (verdict->is_settled || verdict->refused != 0) {
            verdict->is_settled = false;
            verdict->refused = 0;
        }
    }
}

/* A write in place may fall between the fingerprint's samples. Only checksums would see it. */
static bool may_input_override(const struct verdict *verdict, const struct object *object,
                               uint64_t inode_id)
{
    bool was_rewritten = signature_was_rewritten(verdict->inode_id, inode_id);
    if (object->is_checked)
        return !verdict->is_settled || !was_rewritten;
    return !verdict->is_settled && !was_rewritten &&
           !signature_was_rewritten(object->inode_id, inode_id);
}

static int judge_copy(const struct verdict *verdict, const struct open_file *file,
                      const struct stat *status, uint64_t inode_id)
{
    const struct object *object = &file->object;
    if ((uint64_t)status->st_size != object->size || !S_ISREG(status->st_mode) ||
        status->st_nlink == 0 || !may_input_override(verdict, object, inode_id))
        return -ESTALE;
    uint64_t fingerprint;
    TRY(signature_fingerprint(file->fd, object->size, &fingerprint));
    return fingerprint == object->fingerprint ? 0 : -ESTALE;
}

static int accept_stamp(struct local_validator *vetting, const struct open_file *file,
                        const struct stat *status, uint64_t stamp)
{
    const struct object_catalog *catalog = &vetting->catalog;
    struct verdict *verdict = &vetting->verdicts[file->number];
    bool is_original = stamp == file->object.stamp;
    uint64_t inode_id = is_original ? file->object.inode_id : signature_inode_id(file->fd);
    int result = is_original ? 0 : judge_copy(verdict, file, status, inode_id);
    if (result == 0 && catalog->admits && !catalog->admits(catalog->context, file->number))
        result = -ESTALE;
    if (result == 0) {
        verdict->inode_id = inode_id;
        verdict->accepted = stamp;
    }
    /* Another thread may have settled on this very stamp meanwhile. */
    if (verdict->accepted == stamp)
        return 0;
    if (result == -ESTALE)
        verdict->refused = stamp;
    return result;
}

static int check_portable(struct local_validator *vetting, const struct open_file *file,
                          const struct stat *status)
{
    struct verdict *verdict = &vetting->verdicts[file->number];
    uint64_t stamp = signature_stamp(status);
    if (stamp != verdict->accepted)
        TRY(stamp == verdict->refused ? -ESTALE : accept_stamp(vetting, file, status, stamp));
    if (!verdict->is_settled)
        verdict->is_settled = true;
    return 0;
}

int local_validator_check(struct local_validator *vetting, const struct open_file *file)
{
    struct stat status;
    if (fstat(file->fd, &status) < 0)
        return -errno;
    int result;
    if (file->object.allows_copy)
        result = check_portable(vetting, file, &status);
    else
        result = signature_stamp(&status) == file->object.stamp ? 0 : -ESTALE;
    return result == -ESTALE && status.st_nlink == 0 ? -ENOENT : result;
}

bool local_validator_accepted_stamp(const struct local_validator *vetting, uint32_t number,
                                    const struct object *object, uint64_t *stamp)
{
    *stamp = object->allows_copy ? vetting->verdicts[number].accepted : object->stamp;
    return *stamp != 0;
}
