#include "backend/protection.h"

#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "base/number.h"

enum {
    OWNER_SHIFT = 6,
    GROUP_SHIFT = 3,
    ALL = 07,
    MOST_ACL_ENTRIES = 1024,
    MOST_LINKS = 40,
};

/* Root is never in doubt, since it needs no permission. */
mode_t protection_bits_for(struct protection protection, uid_t uid, gid_t gid)
{
    mode_t owner = protection.mode >> OWNER_SHIFT & ALL;
    mode_t group = protection.mode >> GROUP_SHIFT & ALL;
    mode_t other = protection.mode & ALL;
    mode_t either = group & other;
    mode_t as_owner = protection.uid == uid || protection.uid == 0 ? ALL : owner;
    return (protection.uid == uid ? owner : either) << OWNER_SHIFT |
           ((protection.gid == gid ? group : either) & as_owner) << GROUP_SHIFT |
           ((protection.gid == gid ? other : either) & as_owner);
}

/* Others count for more than a group, and a group for more than one user. Nobody can write. */
static unsigned openness_of(mode_t mode, uid_t uid)
{
    mode &= 0555;
    return (mode & ALL) << OWNER_SHIFT | (mode & S_IRWXG) |
           (uid == 0 ? 0 : mode >> OWNER_SHIFT & ALL);
}

struct protection protection_intersect(struct protection own, struct protection limit)
{
    if ((limit.mode & ACCESSPERMS) == ACCESSPERMS)
        return own;
    struct protection best = {0};
    for (unsigned choice = 0; choice < 4; choice++) {
        uid_t uid = choice & 1 ? own.uid : limit.uid;
        gid_t gid = choice & 2 ? own.gid : limit.gid;
        mode_t bits = protection_bits_for(own, uid, gid) & protection_bits_for(limit, uid, gid);
        if (choice == 0 || openness_of(bits, uid) > openness_of(best.mode, best.uid))
            best = (struct protection){uid, gid, (own.mode & ~(mode_t)ACCESSPERMS) | bits};
    }
    return best;
}

/* With an ACL, the mode's group bits are only a mask. A named user may be in the group or not, and
 * a named group's users may be among the others. Returns whether anyone loses a right to read. */
static bool apply_acl(const struct posix_acl_xattr_entry *entries, size_t count, mode_t *mode)
{
    mode_t mask = *mode >> GROUP_SHIFT & ALL;
    mode_t group = mask;
    mode_t other = *mode & ALL;
    mode_t most_for_group = 0;
    mode_t most_for_others = other;
    for (const struct posix_acl_xattr_entry *entry = entries; entry < entries + count; entry++) {
        unsigned tag = le16toh(entry->e_tag);
        mode_t granted = le16toh(entry->e_perm) & mask;
        if (tag == ACL_GROUP_OBJ || tag == ACL_USER)
            group &= granted;
        if (tag == ACL_GROUP_OBJ)
            most_for_group = granted;
        if (tag == ACL_USER || tag == ACL_GROUP) {
            other &= granted;
            most_for_others |= granted;
        }
    }
    *mode = (*mode & ~(mode_t)(S_IRWXG | S_IRWXO)) | group << GROUP_SHIFT | other;
    mode_t lost = (most_for_group & ~group) | (most_for_others & ~other);
    return (lost & (S_ISDIR(*mode) ? R_OK | X_OK : R_OK)) != 0;
}

static int describe(int fd, struct protection *protection)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    *protection = (struct protection){status.st_uid, status.st_gid, status.st_mode};
    /* The kernel too passes over an ACL whose mask is empty. */
    if (S_ISLNK(status.st_mode) || !(status.st_mode & S_IRWXG))
        return 0;
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[MOST_ACL_ENTRIES];
    } acl;
    /* An O_PATH descriptor has extended attributes only by this name. */
    ssize_t size = getxattr(file_fd_path(fd).text, "system.posix_acl_access", &acl, sizeof(acl));
    if (size < 0 && (errno == ENODATA || errno == ENOTSUP))
        return 0;
    if (size < (ssize_t)sizeof(acl.header) ||
        le32toh(acl.header.a_version) != POSIX_ACL_XATTR_VERSION) {
        protection->mode &= ~(mode_t)(S_IRWXG | S_IRWXO);
        return 1;
    }
    return apply_acl(acl.entries, ((size_t)size - sizeof(acl.header)) / sizeof(*acl.entries),
                     &protection->mode);
}

/* The directories that a path passes through, and what they require together. */
struct route {
    const struct source *source;
    char start[PATH_MAX]; /* a directory that the tree already guards, with all that is above it */
    int fd;               /* where the route has got to */
    int links_left;
    struct protection *protection;
    int is_narrowed;
};

static int read_link(int fd, const char *name, char target[PATH_MAX])
{
    ssize_t size = readlinkat(fd, name, target, PATH_MAX - 1);
    target[MAX(size, 0)] = '\0';
    return size < 0 ? -errno : 0;
}

static bool is_at_or_above(const char *directory, const char *path)
{
    struct slice rest = slice_of(path);
    return strcmp(directory, "/") == 0 || path_skip_directory(&rest, slice_of(directory));
}

static int require_search(struct route *route)
{
    char directory[PATH_MAX];
    TRY(read_link(AT_FDCWD, file_fd_path(route->fd).text, directory));
    if (is_at_or_above(directory, route->start) || is_at_or_above(directory, route->source->root))
        return 0;
    struct protection own;
    int is_narrowed = describe(route->fd, &own);
    TRY(is_narrowed);
    route->is_narrowed |= is_narrowed;
    *route->protection = protection_intersect(*route->protection, protection_requiring(own, X_OK));
    return 0;
}

static int move_to(struct route *route, const char *name)
{
    int fd = openat(route->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    close(route->fd);
    route->fd = fd;
    return 0;
}

/* Resolves `path` one name at a time, as the kernel does. It overwrites the path's slashes. */
static int follow(struct route *route, char *path)
{
    AUTO(free) char *target = malloc(PATH_MAX);
    if (!target)
        return -ENOMEM;
    if (*path == '/')
        TRY(move_to(route, "/"));
    for (const char *name; (name = strsep(&path, "/"));) {
        if (!*name)
            continue;
        TRY(require_search(route));
        if (read_link(route->fd, name, target) < 0)
            TRY(move_to(route, name));
        else
            TRY(route->links_left-- > 0 ? follow(route, target) : -ELOOP);
    }
    return 0;
}

/* Describes the file at `path` for a user who can reach the directory that holds `known`. */
static int describe_with_route(const struct source *source, const char *known, const char *path,
                               struct protection *protection)
{
    struct route route = {.source = source, .links_left = MOST_LINKS, .protection = protection};
    AUTO(close) int fd = source_open_path(source, path, O_PATH);
    TRY(fd);
    route.is_narrowed = describe(fd, protection);
    TRY(route.is_narrowed);

    struct path copy;
    TRY(path_set(&copy, path_parent(slice_of(known))));
    AUTO(close) int start_fd = source_open_path(source, copy.size > 0 ? copy.data : ".", O_PATH);
    TRY(start_fd);
    TRY(read_link(AT_FDCWD, file_fd_path(start_fd).text, route.start));
    struct slice rest = slice_of(path);
    bool is_below = path_skip_directory(&rest, path_slice(&copy));
    TRY(path_set(&copy, rest));
    route.fd = is_below ? take_fd(&start_fd) : source_open_path(source, ".", O_PATH);
    TRY(route.fd);
    int result = follow(&route, copy.data);
    close(route.fd);
    return result < 0 ? result : route.is_narrowed;
}

int protection_read(const struct source *source, const char *path, struct protection *protection)
{
    /* Looking there would ask this very mount. */
    if (source->covered && strcmp(path, source->covered) == 0)
        return -ELOOP;
    AUTO(close) int fd = source_open_path(source, *path ? path : ".", O_PATH | O_NOFOLLOW);
    TRY(fd);
    int result = describe(fd, protection);
    return result == 0 && S_ISLNK(protection->mode)
               ? describe_with_route(source, path, path, protection)
               : result;
}

static bool is_same_file(const struct source *source, const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return fstatat(source->root_fd, a, &first, AT_SYMLINK_NOFOLLOW) == 0 &&
           fstatat(source->root_fd, b, &second, AT_SYMLINK_NOFOLLOW) == 0 &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

int protection_read_hard_link(const struct source *source, const char *path, const char *original,
                              struct protection *protection)
{
    int is_narrowed = protection_read(source, path, protection);
    if (is_same_file(source, path, original))
        return is_narrowed;
    if (is_narrowed < 0 || !S_ISREG(protection->mode))
        return describe_with_route(source, path, original, protection);
    struct protection limit;
    int result = describe_with_route(source, path, original, &limit);
    TRY(result);
    *protection = protection_intersect(*protection, protection_requiring(limit, R_OK));
    return is_narrowed | result;
}
