"""A network of a test's own, for programs that would listen on every address."""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct

import pytest

CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1


@contextlib.contextmanager
def private_network():
    """Gives `network`. Inside `with network():` this thread, and what it starts, have a network to
    themselves. It leads nowhere, and has loopback and 192.0.2.1."""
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
