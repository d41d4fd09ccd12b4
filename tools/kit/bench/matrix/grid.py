"""What the matrix holds: its cells, and who takes part in them."""

from dataclasses import dataclass
from enum import Enum, auto

from kit.bench.workbench import KIB, MIB

SIZES = {"1K": KIB, "10K": 10 * KIB, "100K": 100 * KIB, "1M": MIB}
STATES = ["warm", "cold", "remote"]
CLIENTS = [1, 2, 8]


def size_label(size: int) -> str:
    if size < KIB:
        return f"{size} B"
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"


def clients_label(clients: int) -> str:
    return f"{clients} client{'s' if clients > 1 else ''}"


@dataclass(frozen=True)
class Cell:
    state: str
    size: int
    clients: int

    def __str__(self) -> str:
        return f"{self.state} {size_label(self.size)} x{self.clients}"


CELLS = [Cell(state, size, clients)
         for state in STATES for size in SIZES.values() for clients in CLIENTS]
# Beside the grid: the stream from a large index and from a small one.
GROWTH = Cell("growth", 16, 1)


class Role(Enum):
    BATCH = auto()  # batchfs, as it is meant to be used
    OWN = auto()  # batchfs, as a baseline for itself
    RIVAL = auto()
    FILE_SYSTEM = auto()  # a rival too
    LIMIT = auto()


@dataclass(frozen=True)
class Contender:
    label: str
    role: Role
    states: tuple[str, ...]
    slow: bool = False  # It gets fewer rounds.


_LOCAL = ("warm", "cold")
CONTENDERS = {
    "stream": Contender("batchfs stream", Role.BATCH, (*_LOCAL, "remote")),
    "direct": Contender("batchfs direct", Role.BATCH, (*_LOCAL, "remote")),
    "first": Contender("batchfs, first per-file reads", Role.OWN, ("warm",)),
    "loose": Contender("loose files", Role.FILE_SYSTEM, _LOCAL),
    "table": Contender("offset table", Role.RIVAL, _LOCAL),
    "squashfuse": Contender("squashfuse_ll", Role.FILE_SYSTEM, _LOCAL),
    "ratarmount": Contender("ratarmount", Role.FILE_SYSTEM, _LOCAL, slow=True),
    "webdataset": Contender("WebDataset", Role.RIVAL, (*_LOCAL, "remote"), slow=True),
    "gets": Contender("one GET a sample", Role.RIVAL, ("remote",), slow=True),
    "rclone-files": Contender("rclone by file", Role.FILE_SYSTEM, ("remote",), slow=True),
    "rclone-ranges": Contender("rclone by range", Role.FILE_SYSTEM, ("remote",), slow=True),
    "s3fs-files": Contender("s3fs by file", Role.FILE_SYSTEM, ("remote",), slow=True),
    "s3fs-ranges": Contender("s3fs by range", Role.FILE_SYSTEM, ("remote",), slow=True),
    "fuse": Contender("FUSE limit, sleeping", Role.LIMIT, ("warm",)),
    "fuse-polling": Contender("FUSE limit, polling", Role.LIMIT, ("warm",)),
    "fio-direct": Contender("fio, direct", Role.LIMIT, ("cold",)),
    "fio-buffered": Contender("fio, buffered", Role.LIMIT, ("cold",)),
    "large-index": Contender("stream, 10 million indexed", Role.OWN, (GROWTH.state,)),
    "small-index": Contender("stream, 100,000 indexed", Role.OWN, (GROWTH.state,)),
    "spread-index": Contender("stream, 100,000 in 1,000 shards", Role.OWN, (GROWTH.state,)),
}


def having(*roles: Role) -> list[str]:
    return [name for name, contender in CONTENDERS.items() if contender.role in roles]


BATCH_PATHS = having(Role.BATCH)
RIVALS = having(Role.RIVAL, Role.FILE_SYSTEM)
LIMITS = having(Role.LIMIT)
