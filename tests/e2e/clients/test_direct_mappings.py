"""A direct client copies from mappings, and its host never meets a SIGBUS for that."""

import errno
import json
import os
from pathlib import Path

import pytest

from support.data import KIB, evict, samples, write_files, write_shard
from support.library import NO_MAPPING, connected, in_container, run_python


@pytest.fixture
def files(source):
    return {
        **write_shard(source, "a.tar", samples("a{}", 150, 3 * KIB + 1)),
        **write_shard(source, "b.tar", samples("b{}", 150, 1)),
    }


def is_mapped(client, path):
    return str(path) in Path(f"/proc/{client.process.pid}/maps").read_text()


@pytest.mark.parametrize("flags", [0, NO_MAPPING])
def test_small_samples_in_few_shards_are_read_directly(fs, files, source, flags):
    with connected(fs.root, flags) as client:
        expected = 0
        for names in [list(files), list(files)[::2], list(files)[::-3]]:
            for limits in [{}, {"count": 1}]:
                assert client.get(names, **limits) == [files[name] for name in names]
                expected += sum(len(files[name]) for name in names)
            evict(source)
        # The last few of the first batch are too little to be worth asking for.
        assert expected - 200 <= client.direct_bytes() <= expected
        assert is_mapped(client, source / "a.tar") == (flags != NO_MAPPING)


def test_small_samples_in_more_shards_than_descriptors_come_through_the_mount(mount, source):
    files = {}
    for shard in range(17):
        files |= write_shard(source, f"{shard}.tar", samples("{}", 8, KIB))
    root = mount(source).root
    for descriptors, direct in [(64, 0), (68, len(files) * KIB)]:
        with connected(root, prefix=("prlimit", f"--nofile={descriptors}")) as client:
            assert client.get(list(files)) == list(files.values())
            assert client.direct_bytes() == direct


def test_client_that_cannot_open_the_shards_stops_asking_where_samples_lie(fs, files, source):
    names = list(files)[:100]
    with connected(fs.root, prefix=in_container(f"mount -t tmpfs none {source}")) as client:
        for _ in range(10):
            assert client.get(names) == [files[name] for name in names]
    # A sample counts when it is placed, and again if it is then read from the mount.
    assert json.loads((fs.control / "stats").read_text())["samples"] <= 11 * len(names)


@pytest.mark.parametrize("size, prefix", [
    (3 * KIB, ()), (100 * KIB, ()), (100 * KIB, ("env", "--block-signal=BUS")),
], ids=["alone", "threads", "blocked"])
def test_mapped_shard_that_is_cut_short(mount, source, size, prefix):
    files = write_shard(source, "a.tar", samples("{}", 100, size))
    with connected(mount(source).root, prefix=prefix) as client:
        assert client.get(list(files)) == list(files.values())
        assert is_mapped(client, source / "a.tar")
        batch = client.submit(list(files))
        os.truncate(source / "a.tar", 8 * KIB)
        with pytest.raises(OSError, match="a.tar: .* since it was indexed") as caught:
            client.receive(batch)
        assert caught.value.errno == errno.ESTALE
        client.call("release", batch)
        assert not is_mapped(client, source / "a.tar")


def test_hosts_handler_gets_every_bus_error_but_the_librarys(fs, files, source):
    output = run_python("""
        import signal, threading
        names = [f"a.tar/a{number}" for number in range(150)]
        fs = batchfs.open(sys.argv[1])
        expected = [bytes(sample) for sample in fs.get(names)]
        caught = []
        signal.signal(signal.SIGBUS, lambda *_: caught.append(1))
        wrong, done = [], threading.Event()

        def read():
            while not done.is_set():
                wrong.append(fs.get(names) != expected)

        reader = threading.Thread(target=read)
        reader.start()
        for sent in range(1, 301):
            signal.pthread_kill(reader.ident, signal.SIGBUS)
            while len(caught) < sent:
                signal.pthread_sigmask(signal.SIG_BLOCK, [])  # runs Python's handlers
                done.wait(0.0001)
        done.set()
        reader.join()

        signal.signal(signal.SIGBUS, signal.SIG_DFL)
        fs.get(names)
        [handled] = [line for line in open("/proc/self/status") if line.startswith("SigCgt")]
        print(any(wrong), int(handled.split()[1], 16) >> signal.SIGBUS - 1 & 1,
              sys.argv[2] in open("/proc/self/maps").read())
        """, fs.root, source / "a.tar")
    assert output == b"False 0 True\n"


def test_child_forked_during_a_call_has_the_hosts_handler(mount, source):
    write_shard(source, "a.tar", samples("{}", 200, 100 * KIB))
    output = run_python("""
        import signal, threading, time

        def is_handled(pid="self"):
            [caught] = [line for line in open(f"/proc/{pid}/status") if line.startswith("SigCgt")]
            return int(caught.split()[1], 16) >> signal.SIGBUS - 1 & 1

        def read():
            while not done.is_set():
                fs.get([f"a.tar/{number}" for number in range(200)])

        signal.signal(signal.SIGBUS, signal.SIG_DFL)
        fs, done, children = batchfs.open(sys.argv[1]), threading.Event(), []
        reader = threading.Thread(target=read)
        reader.start()
        # The children are watched from here: AddressSanitizer's locks may hang them.
        while len(children) < 20:
            if is_handled():
                children.append(os.fork() or time.sleep(60) or os._exit(0))
        done.set()
        reader.join()
        deadline = time.monotonic() + 10
        while any(map(is_handled, children)) and time.monotonic() < deadline:
            time.sleep(0.01)
        print({is_handled(child) for child in children})
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        """, mount(source).root)
    assert output == b"{0}\n"


def test_clients_of_one_process_share_a_quarter_of_its_descriptors(mount, source):
    write_files(source, samples("{}", 32, 100 * KIB))
    output = run_python("""
        def count_held():
            links = [os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")]
            return sum(link.startswith(sys.argv[2] + "/") for link in links)

        clients = [batchfs.open(sys.argv[1]) for _ in range(6)]
        for client in clients:
            client.get(map(str, range(32)))
        print({client.direct_bytes for client in clients}, count_held())
        clients.pop().close()
        print(count_held())
        clients[0].get(map(str, range(32)))
        print(count_held())
        """, mount(source).root, source, prefix=("prlimit", "--nofile=128"))
    assert output == b"{%d} 32\n0\n32\n" % (32 * 100 * KIB)
