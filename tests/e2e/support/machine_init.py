"""usage: machine_init.py FOLDER

The first process of a Machine, in new mount and process namespaces. It covers all that an admin
changes, prints its process id as seen from outside, and lasts until standard input ends.
"""

import ctypes
import os
import stat
import sys

MNT_DETACH = 2
LIBC = ctypes.CDLL(None, use_errno=True)
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9),
           "tty": (5, 0), "fuse": (10, 229)}


def mount(kind, where, options=""):
    if LIBC.mount(kind.encode(), os.fsencode(where), kind.encode(), 0, os.fsencode(options)):
        raise OSError(ctypes.get_errno(), f"cannot mount {kind}", where)


def drop_inherited_fuse_mounts():
    """These copies would keep the daemons of other tests from ending."""
    with open("/proc/self/mounts", "rb") as table:
        for _, where, kind, *_ in reversed([line.split() for line in table]):
            if kind.startswith(b"fuse."):
                LIBC.umount2(where.decode("unicode_escape").encode("latin-1"), MNT_DETACH)


def cover(folder):
    mount("tmpfs", folder)
    for name in "etc", "usr", "bin", "sbin", "lib", "var":
        if not os.path.islink(f"/{name}"):
            upper, work = f"{folder}/{name}", f"{folder}/{name}.work"
            os.mkdir(upper)
            os.mkdir(work)
            mount("overlay", f"/{name}", f"lowerdir=/{name},upperdir={upper},workdir={work}")
    for where in "/dev", "/run", "/srv":
        mount("tmpfs", where, "mode=755")
    for name, numbers in DEVICES.items():
        os.mknod(f"/dev/{name}", stat.S_IFCHR, os.makedev(*numbers))
        os.chmod(f"/dev/{name}", 0o666)
    os.symlink("/proc/self/fd", "/dev/fd")
    mount("proc", "/proc")


assert os.getpid() == 1, "not in namespaces of its own"
outer_id = os.readlink("/proc/self")
os.umask(0o022)
drop_inherited_fuse_mounts()
cover(sys.argv[1])
print(outer_id, flush=True)
sys.stdin.read()
