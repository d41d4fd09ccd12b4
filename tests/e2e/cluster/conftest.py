import contextlib
import ctypes
import fcntl
import itertools
import os
import socket
import struct

import pytest

from support.cluster import ANY_PORT, Node, reserved
from support.data import KIB
from support.stores import UNCACHED

CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1


@pytest.fixture
def serve(mount, tmp_path):
    """serve(source, "option", ...) listens until the test ends, and must then exit cleanly."""
    logs = (tmp_path / f"serve{number}.log" for number in itertools.count())
    with contextlib.ExitStack() as nodes:
        def start(source, *options):
            node = Node(mount.command("serve", source, ANY_PORT, *options), next(logs))
            nodes.callback(node.stop)
            return node.wait_for_start()

        yield start


@pytest.fixture
def node(serve, source, files):
    """Serves `files`."""
    return serve(source)


@pytest.fixture
def reserve():
    """reserve() holds an address until the test ends."""
    with contextlib.ExitStack() as held:
        yield lambda *where: held.enter_context(reserved(*where))


@pytest.fixture
def shards(mount):
    """shards(store) gives a SOURCE and its samples. It is indexed, so every cache starts empty."""

    def put(store, count=4, each=50, size=10 * KIB):
        source, files = store.put_shards(count, each, size)
        mount.reindex(source, *UNCACHED)
        return source, files

    return put


@pytest.fixture
def network():
    """Inside `with network():` this thread, and what it starts, have a network to themselves. It
    leads nowhere, and has loopback and 192.0.2.1."""
    if os.geteuid() != 0:
        pytest.skip("private namespaces need root")
    libc = ctypes.CDLL(None)

    @contextlib.contextmanager
    def inside(space):
        with open("/proc/thread-self/ns/net") as outer:
            assert (libc.setns(space.fileno(), 0) if space else libc.unshare(CLONE_NEWNET)) == 0
            try:
                yield
            finally:
                assert libc.setns(outer.fileno(), 0) == 0

    with inside(None):
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            address = socket.AF_INET, socket.inet_aton("192.0.2.1")
            fcntl.ioctl(any_socket, SIOCSIFADDR, struct.pack("16sH2x4s16x", b"lo:1", *address))
        private = open("/proc/thread-self/ns/net")
    with private:
        yield lambda: inside(private)
