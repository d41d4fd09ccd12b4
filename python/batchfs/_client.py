from __future__ import annotations

import collections
import contextlib
import errno
import functools
import itertools
import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, overload

from batchfs import _control, _listing, _manifest
from batchfs._buffers import Buffers
from batchfs._control import Control
from batchfs._direct import DirectReader, find_library
from batchfs._errors import SampleError, sample_error
from batchfs._manifest import Path, Request

OnError = Literal["fail", "continue"]

_RAW_HEADER_SIZE = 8
_MOST_IDLE_CONTROLS = 16


def open(mountpoint: Path, *, direct: bool = True) -> Client:
    """Connects to a mount. With `direct` and libbatchfs, shards are read without a copy through
    FUSE."""
    return Client(mountpoint, direct)


class Client:
    """Threads may share one, a forked child may go on using it, and it can be pickled."""

    def __init__(self, mountpoint: Path, direct: bool = True) -> None:
        given = os.fsdecode(mountpoint)
        self.mountpoint = os.path.realpath(given)
        names = dict.fromkeys([os.path.abspath(given), self.mountpoint])
        self._prefixes = [os.fsencode(os.path.join(name, "")) for name in names]
        self._wants_direct = direct
        self._is_closed = False
        self._buffers = Buffers()
        self._idle: list[Control] = []
        try:
            self._idle.append(self._take_control())
        except FileNotFoundError:
            os.stat(given)
            raise FileNotFoundError(errno.ENOENT, "not a batchfs mount point", given) from None
        library = find_library() if direct else None
        self._direct = DirectReader(library, self.mountpoint) if library else None

    @overload
    def get(self, paths: Iterable[Request], *,
            on_error: Literal["fail"] = ...) -> list[memoryview]: ...

    @overload
    def get(self, paths: Iterable[Request], *,
            on_error: Literal["continue"]) -> list[memoryview | SampleError]: ...

    def get(self, paths: Iterable[Request], *, on_error: OnError = "fail") -> list[Any]:
        """The samples in order, as views of one buffer. A sample that fails raises SampleError, or
        with on_error="continue" has that in its place."""
        return Batch(self, paths, on_error, 0).result()

    def submit(self, paths: Iterable[Request], *, on_error: OnError = "fail") -> Batch:
        """Starts a batch, whose `result()` gives what `get` would. Any number may be in flight."""
        return Batch(self, paths, on_error, _control.SEND_AHEAD)

    def batches(self, batches: Iterable[Iterable[Request]], *, ahead: int = 2,
                on_error: OnError = "fail") -> Iterator[list[Any]]:
        """`get` for each batch in turn, with `ahead` more in flight. Failures keep their turn."""
        flying: collections.deque[Batch | OSError] = collections.deque()
        for paths in batches:
            try:
                flying.append(self.submit(paths, on_error=on_error))
            except OSError as error:
                flying.append(error)
                break
            if len(flying) > ahead:
                yield _outcome(flying.popleft())
        while flying:
            yield _outcome(flying.popleft())

    def prefetch(self, paths: Iterable[Request], *, wait: bool = False) -> None:
        """Has the mount fetch samples, or whole directories, into its cache in the background."""
        manifest = _manifest.encode(_manifest.listed(paths), self._prefixes)
        with contextlib.closing(Control(self._control_path("prefetch"))) as queue:
            queue.send(manifest, _control.SEND_EXACT)
            if wait:
                queue.wait()

    def paths(self, directory: Path = "") -> Iterator[str]:
        """Every regular file below a directory, from the mount's root, in byte order."""
        return map(os.fsdecode, self._names("list0", directory))

    def links(self, directory: Path = "") -> Iterator[str]:
        """As `paths`, for symbolic links."""
        return map(os.fsdecode, self._names("links0", directory))

    @property
    def direct_bytes(self) -> int:
        """How much this client has read directly, and so not through the mount."""
        direct = self._direct
        return direct.direct_bytes() if direct else 0

    def close(self) -> None:
        self._is_closed = True
        self._direct = None
        self._buffers.clear()
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Client], tuple[str, bool]]:
        return Client, (self.mountpoint, self._wants_direct)

    def __repr__(self) -> str:
        return f"batchfs.open({self.mountpoint!r})"

    def _names(self, list_name: str, directory: Path) -> Iterator[bytes]:
        path = os.path.join(self.mountpoint, os.fsdecode(directory))
        mountpoint, relative = _listing.find_mount(path)
        if mountpoint != self.mountpoint:
            raise OSError(errno.EINVAL, f"not inside {self.mountpoint}", path)
        os.stat(os.path.join(path, ""))
        return _listing.names_under(self._control_path(list_name), os.fsencode(relative))

    def _control_path(self, name: str) -> str:
        if self._is_closed:
            raise ValueError(f"the client of {self.mountpoint} is closed")
        return os.path.join(self.mountpoint, ".batchfs", name)

    def _take_control(self) -> Control:
        """There is no lock for a fork to copy while it is held: pop and append are atomic."""
        while True:
            try:
                control = self._idle.pop()
            except IndexError:
                return Control(self._control_path("ctl"))
            if not control.is_inherited():
                return control

    def _return_control(self, control: Control) -> None:
        if len(self._idle) < _MOST_IDLE_CONTROLS:
            self._idle.append(control)
        else:
            control.close()
        if self._is_closed:
            self.close()


def _outcome(batch: Batch | OSError) -> list[Any]:
    if isinstance(batch, OSError):
        raise batch
    return batch.result()


class Batch:
    """A batch in flight, for one thread at a time. Dropping it drops the request."""

    def __init__(self, client: Client, paths: Iterable[Request], on_error: OnError,
                 flags: int) -> None:
        if on_error not in ("fail", "continue"):
            raise ValueError(f'on_error is "fail" or "continue", not {on_error!r}')
        self._client = client
        self._requests = _manifest.listed(paths)
        self._manifest = _manifest.encode(self._requests, client._prefixes)
        self._flags = flags | _control.SEND_EXACT
        if on_error == "continue":
            self._flags |= _control.SEND_CONTINUE
        self._samples: list[Any] | None = None
        self._control: Control | None = None
        self._control = self._plan()

    def result(self) -> list[Any]:
        if self._samples is None:
            control, self._control = self._control, None
            if control is None or control.is_inherited():
                control = self._plan()
            try:
                self._samples = self._split(control, self._read(control))
            finally:
                self._client._return_control(control)
        return self._samples

    def _plan(self) -> Control:
        control = self._client._take_control()
        try:
            self._send(control)
        except OSError:
            # The traceback would otherwise keep the mount busy.
            control.close()
            raise
        return control

    def _send(self, control: Control) -> None:
        try:
            self._size, self._local_files = control.send(self._manifest, self._flags)
        except OSError as error:
            entry = re.match(r"\w+ (\d+): ", error.strerror or "")
            if not entry or not error.errno:
                raise
            raise self._failure(int(entry[1]) - 1, error.errno, entry.string) from None

    def _read(self, control: Control) -> memoryview:
        """The mount remembers what a read finds changed or damaged, so planning again tells which
        samples are to blame. If none is, the source itself has failed."""
        while True:
            size = self._size
            try:
                return self._read_once(control)
            except OSError as error:
                if error.errno not in (errno.ESTALE, errno.EIO):
                    raise
                failure = error.args
            self._send(control)
            if self._size == size:
                raise OSError(*failure)

    def _read_once(self, control: Control) -> memoryview:
        stream = self._client._buffers.take(self._size)
        direct = self._client._direct
        read_at: Callable[[memoryview, int], int] = control.read_at
        # The mount fetches ahead only what it reads itself.
        local_files = 0 if self._flags & _control.SEND_AHEAD else self._local_files
        if direct and direct.gains(self._size, len(self._requests), local_files):
            read_at = functools.partial(direct.read_at, control.fd)
        done = 0
        while done < self._size:
            count = read_at(stream[done:], done)
            if count == 0:
                raise OSError(errno.EPROTO, "the stream ends early")
            done += count
        return stream

    def _split(self, control: Control, stream: memoryview) -> list[Any]:
        count = len(self._requests)
        sizes = lengths = struct.unpack_from(f"<{count}q", stream, _RAW_HEADER_SIZE)
        has_failures = self._flags & _control.SEND_CONTINUE and min(lengths, default=0) < 0
        if has_failures:
            sizes = tuple(max(length, 0) for length in lengths)
        edges = list(itertools.accumulate(sizes, initial=_RAW_HEADER_SIZE + 8 * count))
        samples: list[Any] = [stream[start:end] for start, end in zip(edges, edges[1:])]
        for entry, length in enumerate(lengths if has_failures else ()):
            if length < 0:
                samples[entry] = self._failure(entry, -length, control.entry_failure(entry))
        return samples

    def _failure(self, entry: int, code: int, message: str) -> SampleError:
        path = os.fspath(_manifest.path_of(self._requests[entry]))
        # The exception prints the path itself.
        cause = message.partition(": ")[2].removeprefix(f"{os.fsdecode(path)}: ")
        return sample_error(code, cause or os.strerror(code), path)
