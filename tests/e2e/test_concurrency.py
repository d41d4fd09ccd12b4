"""Many readers at once, readers that are killed or signalled, and sources that stall."""

import concurrent.futures
import contextlib
import mmap
import os
import random
import signal

import pytest

from support.data import KIB, evict_file, samples, write_shard
from support.programs import FORK, PATIENCE, exit_code, forked, wait_until
from support.streams import RAW, entries, exchange, manifest, receive, send, tar_entries


@pytest.mark.concurrent
def test_64_processes_each_get_only_their_own_bytes(fs, files):
    names = [name for name in files if name != "big"]
    together = FORK.Barrier(64)

    def client(seed):
        choose = random.Random(seed)
        with fs.ctl() as ctl:
            for _ in range(5):
                wanted = choose.choices(names, k=30)
                send(ctl, manifest(*wanted[:15]))
                together.wait(PATIENCE)
                assert tar_entries(exchange(ctl, manifest(*wanted[15:]))) == entries(files, wanted)

    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(forked(client, seed)) for seed in range(64)]
        assert [exit_code(process) for process in clients] == [0] * 64


@pytest.mark.concurrent
def test_threads_share_one_stream_by_offset(fs, files):
    request = manifest(*files, *files)
    expected = fs.stream(request)
    with fs.ctl() as ctl, concurrent.futures.ThreadPoolExecutor(8) as pool:
        send(ctl, request)
        os.pread(ctl.fileno(), 1, 0)
        offsets = range(0, len(expected), 10_000)
        pieces = pool.map(lambda offset: os.pread(ctl.fileno(), 10_000, offset), offsets)
        assert b"".join(pieces) == expected


def test_killed_readers_batch_is_freed(fs):
    request = manifest(RAW) + manifest("train/a.tar/a1.jpg") * 300_000

    def hold_batch(holding):
        with fs.ctl() as ctl:
            send(ctl, request)
            ctl.read(KIB)
            holding.set()
            signal.pause()

    idle, held = fs.memory(), []
    for _ in range(10):
        holding = FORK.Event()
        with forked(hold_batch, holding) as reader:
            assert holding.wait(PATIENCE)
            held.append(fs.memory() - idle)
            reader.kill()
            assert exit_code(reader) == -signal.SIGKILL
    wait_until(lambda: fs.memory() - idle < 3 * held[0], "the batches are freed")


@pytest.mark.concurrent
def test_storm_of_handled_signals_loses_and_repeats_nothing(fs, files):
    names = list(files) * 10

    def client():
        signal.signal(signal.SIGALRM, lambda *_: None)
        with fs.ctl() as ctl:
            signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
            for name in names:
                send(ctl, manifest(name))
            stream = receive(ctl)
            signal.setitimer(signal.ITIMER_REAL, 0)
        assert tar_entries(stream) == entries(files, names)

    with forked(client) as reader:
        assert exit_code(reader) == 0


class SlowDisk:
    """A mount whose shard lies on another mount, which can be stopped."""

    def __init__(self, mount, source, engine):
        # Smaller files would be read when they are opened.
        self.files = write_shard(source, "a.tar", samples("{}", 40, 130 * KIB))
        self._disk = mount(source, "archives=files")
        self.fs = mount(self._disk.root, engine)

    def stalled(self):
        evict_file(self._disk.root / "a.tar")
        return self._disk.paused()

    def read_batch(self):
        assert self.fs.tar(*self.files) == list(self.files.items())

    def read_file(self):
        assert (self.fs.root / "a.tar/20").read_bytes() == self.files["a.tar/20"]


@pytest.fixture
def slow(mount, source, engine):
    return SlowDisk(mount, source, engine)


def assert_blocked(process, seconds=0.2):
    process.join(seconds)
    assert process.exitcode is None


@pytest.mark.parametrize("read", [SlowDisk.read_batch, SlowDisk.read_file])
@pytest.mark.concurrent
def test_reader_blocked_on_a_stalled_source_dies_when_killed(slow, read):
    with slow.stalled(), forked(read, slow) as reader:
        assert_blocked(reader)
        reader.kill()
        assert exit_code(reader) == -signal.SIGKILL
    read(slow)


@pytest.mark.concurrent
def test_reader_blocked_in_mid_stream_dies_when_killed(slow):
    started, stalled = FORK.Event(), FORK.Event()

    def client():
        with slow.fs.ctl() as ctl:
            send(ctl, manifest(*slow.files))
            ctl.read(1)
            started.set()
            stalled.wait(PATIENCE)
            receive(ctl)

    with forked(client) as reader:
        assert started.wait(PATIENCE)
        with slow.stalled():
            stalled.set()
            assert_blocked(reader)
            reader.kill()
            assert exit_code(reader) == -signal.SIGKILL
    slow.read_batch()


@pytest.mark.concurrent
def test_signals_handled_while_a_source_stalls_lose_and_repeat_nothing(slow):
    def client():
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        slow.read_batch()

    with contextlib.ExitStack() as stack:
        with slow.stalled():
            reader = stack.enter_context(forked(client))
            assert_blocked(reader, 0.6)
        assert exit_code(reader) == 0


@pytest.mark.parametrize("is_batch", [True, False], ids=["batch", "file"])
@pytest.mark.concurrent
def test_ctrl_c_reaches_a_reader_of_a_stalled_source_and_is_no_error(slow, is_batch):
    def client():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            file.read(KIB)

    with slow.fs.ctl() if is_batch else open(slow.fs.root / "a.tar/20", "rb", 0) as file:
        if is_batch:
            send(file, manifest(RAW, "a.tar/20"))
        with slow.stalled(), forked(client) as reader:
            assert_blocked(reader)
            os.kill(reader.pid, signal.SIGINT)
            assert exit_code(reader) == 0
        assert receive(file)[16 if is_batch else 0:] == slow.files["a.tar/20"]
    assert slow.fs.errors() == ""


@pytest.mark.concurrent
def test_signal_does_not_end_a_page_fault(slow):
    def client():
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        assert mapping[:] == slow.files["a.tar/20"]

    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open(slow.fs.root / "a.tar/20", "rb"))
        mapping = stack.enter_context(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        with slow.stalled():
            reader = stack.enter_context(forked(client))
            assert_blocked(reader, 0.7)
        assert exit_code(reader) == 0


@pytest.mark.parametrize("read", [SlowDisk.read_batch, SlowDisk.read_file])
@pytest.mark.concurrent
def test_stalled_source_does_not_block_the_rest_of_the_mount(slow, read):
    def browse():
        assert len(os.listdir(slow.fs.root / "a.tar")) == len(slow.fs.names()) == len(slow.files)

    with contextlib.ExitStack() as stack:
        with slow.stalled():
            readers = [stack.enter_context(forked(read, slow)) for _ in range(48)]
            assert_blocked(readers[-1])
            assert exit_code(stack.enter_context(forked(browse))) == 0
        assert [exit_code(reader) for reader in readers] == [0] * 48


@pytest.mark.concurrent
def test_threads_that_a_stall_called_for_end_afterwards(mount, source):
    def threads():
        return len(os.listdir(f"/proc/{slow.fs.daemon.pid}/task"))

    slow = SlowDisk(mount, source, "io=pread")
    idle = threads() + os.cpu_count() + 1
    with contextlib.ExitStack() as stack, slow.stalled():
        for _ in range(40):
            stack.enter_context(forked(slow.read_batch))
        wait_until(lambda: threads() > 40, "each reader has a thread")
    wait_until(lambda: threads() <= idle, "they end")
