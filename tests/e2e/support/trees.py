"""Describes directory trees, so that a mount can be compared with what GNU tar extracts."""

import hashlib
import os
import stat

from support.programs import output_of


def paths_in(root):
    for parent, directories, files in os.walk(root, onerror=_raise):
        for name in directories + files:
            yield os.path.relpath(os.path.join(parent, name), root)


def files_in(root):
    return {
        name: (root / name).read_bytes()
        for name in paths_in(root)
        if stat.S_ISREG((root / name).lstat().st_mode)
    }


def snapshot(root):
    return {name: _describe(root / name) for name in paths_in(root)}


def extract(archive, destination):
    destination.mkdir(parents=True)
    # Restoring directories last keeps their times, though later members go into them.
    flags = "--no-same-owner", "--delay-directory-restore"
    output_of("tar", "-xipf", archive, *flags, "-C", destination)
    return destination


def _describe(path):
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        # Extraction gives an implied directory the present time, so times cannot be compared.
        return "directory"
    if stat.S_ISLNK(status.st_mode):
        return "link", status.st_size, os.readlink(path)
    if not stat.S_ISREG(status.st_mode):
        return stat.filemode(status.st_mode)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    mode = stat.filemode(status.st_mode)
    return mode, status.st_nlink, status.st_size, int(status.st_mtime), digest


def _raise(error):
    raise error
