/* Whole-buffer file operations. They retry after signals and short transfers. */
#pragma once

#include <dirent.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/cleanup.h"
#include "base/error.h"

DEFINE_CLEANUP(DIR, closedir)

int file_write_all(int fd, const void *data, size_t size);
int file_write_at(int fd, const void *data, size_t size, uint64_t offset);

/* Returns the count read, which is less than `size` only at the end of the file. */
ssize_t file_read_at(int fd, void *data, size_t size, uint64_t offset);

/* Appends the rest of the file. Fails with -E2BIG once the buffer is larger than `limit`. */
int file_read_all(int fd, struct buffer *buffer, size_t limit);

/* Gives a small file's text as a string to free, with no byte order mark or space around it. */
int file_read_line(const char *path, char **line);

/* For large files: $TMPDIR, or else /var/tmp, which is more often a disk than /tmp is. */
const char *file_temporary_directory(void);

/* The user's home directory, even with no HOME; or NULL. */
const char *file_home(void);

/* Returns the descriptor of a file in `directory` that has no name, so a kill leaves nothing. */
int file_open_scratch(const char *directory);

struct fd_path {
    char text[32];
};

/* A path to the very file that is open, whatever has become of its name. */
struct fd_path file_fd_path(int fd);

/* The next three return descriptors, in a directory where others may have put links. */

/* Replaces whatever has the name by a new, empty file. */
int file_create(int directory_fd, const char *name, mode_t mode);

/* Opens or creates a file. Fails with -ELOOP unless it is regular, and this is its only name. */
int file_open_plain(int directory_fd, const char *name, int flags, mode_t mode);

/* Opens or makes a directory. Fails with -ELOOP for a symbolic link. */
int file_open_subdirectory(int directory_fd, const char *name, mode_t mode);

/* Like error_system, and explains the -ELOOP of those. */
int file_report(struct error *error, int code, const char *path);

/* These two return a string to free, or NULL. */
char *file_join(const char *directory, const char *name);
char *file_absolute(const char *path);

/* Like `rm -rf`. */
int file_remove_tree(const char *path);

/* Like `mkdir -p`. */
int file_make_directories(const char *path, mode_t mode);

/* Renames a finished file, durably: a crash leaves the old file or the whole new one. */
int file_commit(int fd, int temporary_directory_fd, const char *temporary_name, int directory_fd,
                const char *name);

/* Gives the file this content in one step, unless it has it already. */
int file_replace_at(int directory_fd, const char *path, struct slice content, mode_t mode);
int file_replace(const char *path, struct slice content, mode_t mode);
