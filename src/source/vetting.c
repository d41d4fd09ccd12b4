#include "source/vetting.h"

#include "source/identity.h"

enum {
    ACCEPTED = 1
};

int vetting_start(struct vetting *vetting, uint32_t object_count)
{
    vetting->verdicts = calloc((size_t)object_count + 1, sizeof(*vetting->verdicts));
    return vetting->verdicts ? 0 : -ENOMEM;
}

void vetting_end(struct vetting *vetting)
{
    free((void *)vetting->verdicts);
}

static int judge_copy(const struct open_file *file, const struct stat *status)
{
    const struct object *object = &file->object;
    if ((uint64_t)status->st_size != object->size || !S_ISREG(status->st_mode) ||
        identity_was_rewritten(object->lineage, identity_lineage(file->fd)))
        return -ESTALE;
    uint64_t fingerprint;
    TRY(identity_fingerprint(file->fd, object->size, &fingerprint));
    return fingerprint == object->fingerprint ? 0 : -ESTALE;
}

static int check_portable(struct vetting *vetting, const struct open_file *file,
                          const struct stat *status)
{
    uint64_t stamp = identity_stamp(status);
    uint64_t verdict = vetting->verdicts[file->number];
    if (verdict & ACCEPTED || (verdict | ACCEPTED) == (stamp | ACCEPTED))
        return verdict == (stamp | ACCEPTED) ? 0 : -ESTALE;
    int result = stamp == file->object.stamp ? 0 : judge_copy(file, status);
    if (result == 0 || result == -ESTALE)
        vetting->verdicts[file->number] = (stamp & ~(uint64_t)ACCEPTED) | (result == 0);
    return result;
}

int vetting_check(struct vetting *vetting, const struct open_file *file)
{
    struct stat status;
    if (fstat(file->fd, &status) < 0)
        return -errno;
    int result;
    if (file->object.is_portable)
        result = check_portable(vetting, file, &status);
    else
        result = identity_stamp(&status) == file->object.stamp ? 0 : -ESTALE;
    return result == -ESTALE && status.st_nlink == 0 ? -ENOENT : result;
}
