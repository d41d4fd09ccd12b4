"""Makes sources: loose files, and tars built a member at a time so that offsets are known."""

import os
import random
import subprocess
import tarfile

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

BLOCK = 512
END_MARKER = bytes(2 * BLOCK)
MTIME = 1_600_000_000

MANY = [f"{number % 97:02}/{number:06}" for number in range(50_000)]


def content(name, size):
    """Bytes that depend on the name and never repeat, so that any misplaced read shows."""
    return random.Random(os.fsencode(name)).randbytes(size)


def samples(pattern, count, size):
    names = (pattern.format(number) for number in range(count))
    return {name: content(name, size) for name in names}


def under(prefix, files):
    return {f"{prefix}/{name}": data for name, data in files.items()}


def path_of_length(length):
    directories = ("d" * 199 + "/") * ((length - 1) // 200)
    return directories + "f" * (length - len(directories))


def header(name, dialect=tarfile.GNU_FORMAT, **fields):
    info = tarfile.TarInfo(name)
    for field, value in {"mtime": MTIME, **fields}.items():
        setattr(info, field, value)
    return info.tobuf(dialect)


def member(name, data=b"", **fields):
    return header(name, size=len(data), **fields) + data + bytes(-len(data) % BLOCK)


def members(files):
    return [member(name, data) for name, data in files.items()]


def directory(name, **fields):
    return header(name, type=tarfile.DIRTYPE, **{"mode": 0o755, **fields})


def symlink(name, target, **fields):
    return header(name, type=tarfile.SYMTYPE, linkname=target, **fields)


def hard_link(name, target, **fields):
    return header(name, type=tarfile.LNKTYPE, linkname=target, **fields)


def tar_of(*parts):
    return b"".join(parts) + END_MARKER


def write_file(path, data):
    """The time is set far back, so that a later write changes it whatever the clock's grain."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (MTIME, MTIME))
    return path


def write_files(root, files):
    for name, data in files.items():
        write_file(root / name, data)
    return files


def write_tar(path, *parts):
    return write_file(path, tar_of(*parts))


def write_shard(root, name, files):
    """Returns the files by the paths that a mount of `root` gives them."""
    write_tar(root / name, *members(files))
    return under(name, files)


def write_sparse(path, size, pieces):
    with open(path, "wb") as file:
        file.truncate(size)
        for offset, data in pieces.items():
            file.seek(offset)
            file.write(data)
    return path


def flip_bit(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1:]


def damage(path, sample):
    """Changes one bit in the middle of a sample that the file holds."""
    data = path.read_bytes()
    path.write_bytes(flip_bit(data, data.index(sample) + len(sample) // 2))


def evict_file(path, start=0, length=0):
    """Drops the file's pages from the page cache, except those that a process has mapped."""
    with open(path, "rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), start, length, os.POSIX_FADV_DONTNEED)


def cached_bytes(path):
    """How much of the file is in the page cache."""
    return int(subprocess.run(["fincore", "--bytes", "--noheadings", "--output=RES", path],
                              capture_output=True, check=True).stdout)


def evict(root):
    for path in root.rglob("*"):
        if path.is_file():
            evict_file(path)
