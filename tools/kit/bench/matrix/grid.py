"""What the matrix holds: its cells, and who takes part in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kit.bench.workbench import KIB, MIB

SIZES = {"1K": KIB, "10K": 10 * KIB, "100K": 100 * KIB, "1M": MIB}
CLIENTS = [1, 2, 8]
IMAGE_SIZE = 114_660  # ImageNet's mean, as MLPerf Storage has it.


@dataclass(frozen=True)
class State:
    """One part of a run. It has a cell for each size and number of clients."""

    summary: str
    sizes: Sequence[int]
    clients: Sequence[int] = (1,)
    remote: bool = False


_ALL = list(SIZES.values())
_FROM_10K = _ALL[1:]
STATES = {
    "warm": State("local shards in memory", _ALL, CLIENTS),
    "cold": State("local shards on the disk", _ALL, CLIENTS),
    "remote": State("a first epoch over remote shards", _ALL, [1, 8], remote=True),
    "large": State("remote shards, 15 times the cache", _FROM_10K, [2], remote=True),
    "nodes": State("the same, with a mount for each client", _FROM_10K, [8], remote=True),
    "sequential": State("a window over cold local shards", _FROM_10K, [2]),
    "objects": State("a first epoch over remote loose objects", [10 * KIB], [1, 8], remote=True),
    "second": State("a second epoch, from the cache", [10 * KIB, 100 * KIB], remote=True),
    "spread": State("warm samples in many shards and in few", [KIB], [1, 8]),
    "subset": State("an epoch of 2% of a remote dataset", [10 * KIB], remote=True),
    "open": State("opening an epoch at any position", [16]),
    "accuracy": State("training on class-sorted Fashion-MNIST", [785]),
    "fed-local": State("accelerators fed from the disk", [IMAGE_SIZE]),
    "fed-remote": State("accelerators fed from the server", [IMAGE_SIZE], remote=True),
}
MAIN_STATES = ["warm", "cold", "remote", "large"]  # Those of the summary and the chart.
FED_STATES = ["fed-local", "fed-remote"]


def size_label(size: int) -> str:
    if size % KIB:
        return f"{size:,} B"
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"


def clients_label(clients: int) -> str:
    return f"{clients} client{'s' if clients > 1 else ''}"


@dataclass(frozen=True)
class Cell:
    state: str
    size: int
    clients: int

    @property
    def is_whole_state(self) -> bool:
        return cells_of(self.state) == [self]

    def __str__(self) -> str:
        if self.is_whole_state:
            return self.state
        return f"{self.state} {size_label(self.size)} x{self.clients}"


def cells_of(*states: str, sizes: Sequence[int] = (), clients: int | None = None) -> list[Cell]:
    return [Cell(state, size, count) for state in states for size in STATES[state].sizes
            for count in STATES[state].clients
            if size in (sizes or [size]) and clients in (None, count)]


CELLS = cells_of(*STATES)
LATENCY_CELL = Cell("remote", 10 * KIB, 8)


class Role(Enum):
    BATCH = auto()  # batchfs, as it is meant to be used
    OWN = auto()  # batchfs in another way, or as a baseline for itself
    RIVAL = auto()
    LIMIT = auto()


@dataclass(frozen=True)
class Contender:
    label: str
    role: Role
    cells: Sequence[Cell]


# For one cold client, 32 threads on loose files far outrun every rival that has only one.
_COLD = [cell for cell in cells_of("cold") if cell.clients > 1 or cell.size == 10 * KIB]
CONTENDERS = {
    "stream": Contender("batchfs stream", Role.BATCH,
                        cells_of("warm", "cold", "remote", "objects")),
    "direct": Contender("batchfs direct", Role.BATCH,
                        cells_of("warm", "cold", "objects", "fed-local")
                        + cells_of("remote", sizes=[100 * KIB, MIB])),
    "window": Contender("batchfs stream, window", Role.BATCH,
                        cells_of("large", "nodes", "sequential", "fed-remote")),
    "exact": Contender("batchfs stream, exact shuffle", Role.OWN, cells_of("large")),
    "sampler": Contender("EpochSampler, window", Role.OWN, cells_of("large")),
    "window-webdataset": Contender("WebDataset on batchfs, window", Role.OWN, cells_of("large")),
    "exact-webdataset": Contender("WebDataset on batchfs, exact shuffle", Role.OWN,
                                  cells_of("large", sizes=[10 * KIB])),
    "loose": Contender("loose files", Role.RIVAL,
                       cells_of("warm", clients=2) + _COLD + cells_of("fed-local")),
    "loose-32": Contender("loose files, 32 threads", Role.RIVAL, cells_of("cold", clients=1)),
    "table": Contender("offset table", Role.RIVAL, cells_of("warm") + _COLD),
    "webdataset": Contender("WebDataset", Role.RIVAL, cells_of("warm", clients=2) + _COLD
                            + cells_of("remote", "large", *FED_STATES)),
    "gets": Contender("one GET a sample", Role.RIVAL, cells_of("remote", sizes=[100 * KIB, MIB])
                      + cells_of("objects", "fed-remote")),
    "fuse": Contender("FUSE limit, sleeping", Role.LIMIT, cells_of("warm", sizes=_FROM_10K)),
    "fuse-polling": Contender("FUSE limit, polling", Role.LIMIT, cells_of("warm", sizes=_FROM_10K)),
    "fio-direct": Contender("fio, direct", Role.LIMIT, cells_of("cold", "sequential")),
    "fio-buffered": Contender("fio, buffered", Role.LIMIT, cells_of("cold", "sequential")),
    "download": Contender("bare download", Role.LIMIT, cells_of("remote", "large")),
    "disk-tier": Contender("stream, disk tier", Role.OWN, cells_of("second")),
    "ram-tier": Contender("stream, RAM tier", Role.OWN, cells_of("second", sizes=[10 * KIB])),
    "local-shards": Contender("stream, local shards", Role.OWN, cells_of("second")),
    "many-shards": Contender("stream, 1,000 shards", Role.OWN, cells_of("spread")),
    "few-shards": Contender("stream, 10 shards", Role.OWN, cells_of("spread")),
    "one-class": Contender("one class of 50, in every shard", Role.OWN, cells_of("subset")),
    "one-shard": Contender("one shard of 50", Role.OWN, cells_of("subset")),
    "open-10m": Contender("10 million samples", Role.OWN, cells_of("open")),
    "open-1m": Contender("1 million samples", Role.OWN, cells_of("open")),
    "train-exact": Contender("exact shuffle", Role.OWN, cells_of("accuracy")),
    "train-window": Contender("window", Role.OWN, cells_of("accuracy")),
    "train-ranks": Contender("window, each batch from one rank of 8", Role.OWN,
                             cells_of("accuracy")),
    "train-webdataset": Contender("WebDataset's shuffle", Role.RIVAL, cells_of("accuracy")),
}


def having(role: Role) -> list[str]:
    return [name for name, contender in CONTENDERS.items() if contender.role == role]


BATCH_PATHS = having(Role.BATCH)
RIVALS = having(Role.RIVAL)
