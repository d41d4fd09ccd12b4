"""Describes directory trees, so that a mount can be compared with what tar or unzip extracts."""

import hashlib
import os
import stat

from support.programs import output_of, run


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


def identities(paths):
    """What changes when a file is written again, even with the same bytes."""
    return [(path, path.stat().st_ino, path.stat().st_mtime_ns) for path in paths]


def published_indexes(root):
    return sorted(root.glob(".batchfs/*/*.index"))


def copy_of(root, name):
    """As on another machine: the same bytes, with other inodes and times."""
    output_of("cp", "-r", root, root.with_name(name))
    return root.with_name(name)


def extract(archive, destination):
    destination.mkdir(parents=True, exist_ok=True)
    if archive.suffix == ".zip":
        script = 'umask 022; LC_ALL=C.UTF-8 exec unzip -qo "$0" -d "$1"'
        result = run("sh", "-c", script, archive, destination)
        # 1 stands for a warning, such as that of a prefix.
        assert result.returncode in (0, 1), result.stderr
        return destination
    # Restoring directories last keeps their times, though later members go into them.
    flags = ["--no-same-owner", "--delay-directory-restore"]
    flags += {".lz4": ["-Ilz4"], ".pzstd": ["-Izstd"]}.get(archive.suffix, [])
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
