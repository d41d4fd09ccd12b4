"""Limits that take gigabytes or a long wait. Run these by name: tools/test tests/e2e/slow/*.py"""

import contextlib
import os
import time

from support import faults, protocol
from support.cap import tries
from support.cluster import ANY_PORT, client_of
from support.data import KIB, MIB, member, write_tar
from support.limits import ENTRY_LIMIT
from support.programs import TIMEOUT, wait_until
from support.stores import UNCACHED, assert_reads, mount_cold
from support.streams import fails_with, manifest


@tries("entries in the prefetch queue", mebibytes=2048)
def test_prefetch_queue_of_over_16_million_entries(mount, bucket):
    files = bucket.put({"a": b"1"})
    fs = mount(bucket.url, "cache_size=0", "hedge=off")
    with bucket.proxy.fault(faults.hold), open(fs.control / "prefetch", "rb") as queue:
        for _ in range(16):
            protocol.send(queue, b"a\n" * (ENTRY_LIMIT // 16))
        with fails_with("EAGAIN"):
            protocol.send(queue, b"a\n")
        assert "16000000 entries" in protocol.failure(queue)
    assert_reads(fs, files)


@tries("wait of a prefetch for room", "time that a connection is idle", mebibytes=384)
def test_prefetch_without_room_and_idle_connection_are_dropped(mount, site):
    source, files = site.put_shards(1, 480, 256 * KIB)
    fs = mount_cold(mount, source, *UNCACHED, f"ram_size={MIB}", ANY_PORT)
    with contextlib.closing(client_of(fs).connect()) as idle:
        start = time.monotonic()
        idle.connect()
        (fs.control / "prefetch").write_bytes(manifest("."))
        time.sleep(29)
        assert fs.errors() == ""
        wait_until(lambda: "dropped the rest" in fs.errors(), "the prefetch is dropped")
        idle.sock.settimeout(30 + TIMEOUT)
        assert idle.sock.recv(1) == b"" and time.monotonic() - start > 59
    assert client_of(fs).raw(*list(files)[:2]) == list(files.values())[:2]


@tries("files in an epoch's shard", mebibytes=4096)
def test_shard_of_over_16_million_files(mount, source, monkeypatch):
    """One archive under a thousand names spares writing 8 GB."""
    monkeypatch.setattr("support.programs.TIMEOUT", 30 * TIMEOUT)
    monkeypatch.setattr("support.daemon.TIMEOUT", 30 * TIMEOUT)
    part = write_tar(source / "part.tar", *(member(str(n)) for n in range(ENTRY_LIMIT // 1000)))
    fs = mount(write_tar(source / "one.tar", member("a", b"1")),
               *(f"mount={number}={part}" for number in range(1000)))
    with fails_with("E2BIG"):
        os.open(fs.control / f"epochs/seed=1,size={ENTRY_LIMIT + 1}/000000.tar", os.O_RDONLY)
    assert "more than 16000000 files" in fs.errors() and fs.raw("a") == [b"1"]
