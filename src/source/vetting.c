#include "source/vetting.h"

#include "source/identity.h"

int vetting_start(struct vetting *vetting, uint32_t object_count)
{
    vetting->accepted = calloc((size_t)object_count + 1, sizeof(*vetting->accepted));
    vetting->refused = calloc((size_t)object_count + 1, sizeof(*vetting->refused));
    return vetting->accepted && vetting->refused ? 0 : -ENOMEM;
}

void vetting_end(struct vetting *vetting)
{
    free((void *)vetting->accepted);
    free((void *)vetting->refused);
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
    uint64_t accepted = vetting->accepted[file->number];
    if (accepted != 0 || vetting->refused[file->number] == stamp)
        return accepted == stamp ? 0 : -ESTALE;
    int result = stamp == file->object.stamp ? 0 : judge_copy(file, status);
    if (result == 0)
        vetting->accepted[file->number] = stamp;
    if (result == -ESTALE)
        vetting->refused[file->number] = stamp;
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

bool vetting_accepted_stamp(const struct vetting *vetting, uint32_t number,
                            const struct object *object, uint64_t *stamp)
{
    *stamp = object->is_portable ? vetting->accepted[number] : object->stamp;
    return *stamp != 0;
}
