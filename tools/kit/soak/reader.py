"""One reader's process. It compares every byte, and exits with a message at the first flaw."""

import errno
import io
import os
import random
import signal
import sys
import tarfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kit.reader import nul_ended
from kit.soak import dataset
from kit.soak.shared import MOUNTS, SharedState

LARGEST_BATCH = 64
READ_SIZES = (3000, 64 << 10, 1 << 20)

# Whether what was read is right for a version.
Judge = Callable[[int], bool]


def read_until_the_end(shared: SharedState, number: int, root: Path, seed: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(10)  # Or the readers' checking would starve the daemons.
    parent = os.getppid()
    reader = _Reader(shared, number, root, seed)
    while not shared.is_ending and os.getppid() == parent:
        reader.read_once()


class _Reader:
    def __init__(self, shared: SharedState, number: int, root: Path, seed: int) -> None:
        self.shared = shared
        self.stats = shared.readers[number]
        self.versions = shared.mounts[number % MOUNTS]
        self.root = root
        self.random = random.Random(seed)
        self.ctl = io.FileIO(root / ".batchfs/ctl", "r+")
        self.doing = ""

    def read_once(self) -> None:
        ways: list[Callable[[], Judge]] = [partial(self._batch, "raw"), partial(self._batch, "tar"),
                                           self._file, self._file_range]
        oldest = self.versions.oldest
        self.stats.busy_since = time.monotonic()
        try:
            is_right_for = self.random.choice(ways)()
        except OSError as error:
            # The one failure that is allowed: a shard has changed, and no refresh had ended since.
            if error.errno != errno.ESTALE or oldest == self.shared.store_version:
                sys.exit(f"failed read: {self.doing}: {error.strerror}\n{self._latest_causes()}")
            self.stats.stale += 1
            time.sleep(0.05)
            return
        finally:
            self.stats.longest = max(self.stats.longest, time.monotonic() - self.stats.busy_since)
            self.stats.busy_since = 0
        newest = self.versions.newest
        if not any(map(is_right_for, range(oldest, newest + 1))):
            sys.exit(f"wrong bytes: {self.doing} fits no version from {oldest} to {newest}")

    def _latest_causes(self) -> str:
        try:
            return "\n".join((self.root / ".batchfs/errors").read_text().splitlines()[-3:])
        except OSError:
            return "the mount gives no cause"

    def _batch(self, form: str) -> Judge:
        samples = self.random.choices(range(dataset.SAMPLES),
                                      k=self.random.randint(1, LARGEST_BATCH))
        paths = list(map(dataset.path_of, samples))
        self.doing = f"a {form} batch of samples {samples} in {self.root}"
        self.ctl.write(nul_ended(map(str.encode, [f"#format={form}", *paths])))
        stream = self._drain(self.ctl)
        self.stats.batches += 1

        def is_right_for(version: int) -> bool:
            payloads = [dataset.content_of(sample, version) for sample in samples]
            if form == "raw":
                return stream == dataset.raw_stream(payloads)
            return _members(stream) == list(zip(paths, payloads))

        return is_right_for

    def _file(self) -> Judge:
        sample = self.random.randrange(dataset.SAMPLES)
        with self._open(sample) as file:
            data = self._drain(file)
        self.stats.files += 1
        return lambda version: data == dataset.content_of(sample, version)

    def _file_range(self) -> Judge:
        sample = self.random.randrange(dataset.SAMPLES)
        start, size = (self.random.randint(0, dataset.size_of(sample)) for _ in range(2))
        with self._open(sample) as file:
            file.seek(start)
            data = io.BufferedReader(file).read(size)
        self.stats.files += 1
        self.stats.size += len(data)
        return lambda version: data == dataset.content_of(sample, version)[start:start + size]

    def _open(self, sample: int) -> io.FileIO:
        path = self.root / dataset.path_of(sample)
        self.doing = str(path)
        file = io.FileIO(path)
        # So that the next read of it reaches the daemon.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return file

    def _drain(self, file: io.FileIO) -> bytes:
        data = b"".join(iter(partial(file.read, self.random.choice(READ_SIZES)), b""))
        self.stats.size += len(data)
        return data


def _members(stream: bytes) -> list[tuple[str, bytes]] | None:
    try:
        with tarfile.open(fileobj=io.BytesIO(stream), mode="r:") as archive:
            return [(member.name, stream[member.offset_data:member.offset_data + member.size])
                    for member in archive]
    except tarfile.TarError:
        return None
