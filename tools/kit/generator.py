"""An S3 server that generates its shards: bench-generator, which generator.c describes."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import IO

from kit.bench.synthetic import Layout
from kit.command import Failure
from kit.mount import Mount, mounted
from kit.programs import Programs
from kit.route import loopback_environment
from kit.service import HOST

BUCKET = "generated"
SOURCE = f"s3://{BUCKET}/"


@dataclass(frozen=True)
class Traffic:
    requests: int
    shard_bytes: int  # These two are the bodies that the server sent.
    index_bytes: int
    written_bytes: int

    def __sub__(self, other: "Traffic") -> "Traffic":
        return Traffic(*(own - others for own, others in zip(astuple(self), astuple(other))))


@dataclass(frozen=True)
class Generator:
    programs: Programs
    port: int
    questions: IO[bytes]
    answers: IO[bytes]

    @property
    def endpoint(self) -> str:
        return f"http://{HOST}:{self.port}"

    def traffic(self) -> Traffic:
        return self._ask(b"\n")

    def set_shard_count(self, count: int) -> None:
        self._ask(b"%d\n" % count)

    def publishing(self, index: Path, *arguments: str) -> list[str | Path]:
        """A command line, to be run in a loopback_environment."""
        return [self.programs.batchfs, "index", SOURCE, "--publish", *arguments,
                "-o", f"index={index},{self._options}"]

    def mount(self, folder: Path, launcher: Sequence[str] = ()) -> AbstractContextManager[Mount]:
        """With its index and its cache in the folder."""
        return mounted(self.programs.batchfs, SOURCE, folder / "index", f"cache={folder / 'cache'}",
                       self._options, environment=loopback_environment(), launcher=launcher)

    @property
    def _options(self) -> str:
        return f"endpoint={self.endpoint},anonymous"

    def _ask(self, line: bytes) -> Traffic:
        self.questions.write(line)
        self.questions.flush()
        return Traffic(*map(int, self.answers.readline().split()))


@contextmanager
def generating(programs: Programs, folder: Path, layout: Layout, delay_ms: int = 0,
               port: int = 0) -> Iterator[Generator]:
    """The layout's last shard is filled up. What is published stays in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    arguments = (port, folder, layout.file_count, layout.per_shard, layout.size, delay_ms)
    with subprocess.Popen([programs.helper("generator"), *map(str, arguments)],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          start_new_session=True) as server:
        assert server.stdin and server.stdout
        line = server.stdout.readline()
        if not line:
            raise Failure("bench-generator did not start")
        yield Generator(programs, int(line), server.stdin, server.stdout)
