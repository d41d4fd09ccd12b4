"""The half of the gpu section that needs PyTorch. It answers each line of JSON with one line.

The first describes the dataset. Each later one names a way to read it, and gets samples a second.
"""

import importlib
import json
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from kit.reader import BATCH_SAMPLES

torch: Any = importlib.import_module("torch")
ours: Any = importlib.import_module("batchfs.torch")

Batches = list[list[int]]


class Reader:
    """Each way yields a tensor on the device for each batch, with a row for each sample."""

    def __init__(self, root: str, folder: str, size: int, device: str, paths: list[str],
                 places: list[str]) -> None:
        self.size, self.device, self.has_gpu = size, device, device != "cpu"
        self.paths = paths
        self.places = [(os.path.join(folder, shard), int(offset))
                       for shard, offset, _ in (place.split("/") for place in places)]
        self.data = ours.Files(root, paths)
        self.loader = ours.PinnedLoader(self.data, [], pin_memory=self.has_gpu)
        self.blank = torch.zeros(BATCH_SAMPLES, size, dtype=torch.uint8, pin_memory=self.has_gpu)
        self.shards: dict[str, Any] = {}
        self.shuffler = random.Random(0)

    def batches(self, batches: Batches) -> Iterator[Any]:
        self.loader.batch_sampler = batches
        for batch in self.loader:
            yield self._send(batch.data).view(-1, self.size)

    def bare(self, batches: Batches) -> Iterator[Any]:
        for ids in batches:
            yield self._send(self.blank[:len(ids)])

    def samples(self, batches: Batches) -> Iterator[Any]:
        for ids in batches:
            rows = self._empty(len(ids), self.size)
            for row, sample in zip(rows, self.data.client.get([self.paths[n] for n in ids])):
                row.copy_(torch.frombuffer(sample, dtype=torch.uint8))
            yield rows

    def cufile(self, batches: Batches) -> Iterator[Any]:
        """Only the ends are joined, since a sample needs a storage of its own."""
        for ids in batches:
            yield torch.stack([_ends(self._load(*self.places[number])) for number in ids])

    def try_cufile(self) -> str:
        """Why it does not work here, if it does not."""
        try:
            self._load(*self.places[0])
        except (AttributeError, OSError, RuntimeError) as error:
            return " ".join(repr(error).split())
        return ""

    def rate(self, way: str) -> float:
        ids = self.shuffler.sample(range(len(self.paths)), len(self.paths))
        batches = [ids[at:at + BATCH_SAMPLES] for at in range(0, len(ids), BATCH_SAMPLES)]
        read: Callable[[Batches], Iterator[Any]] = getattr(self, way)
        start = time.perf_counter()
        # Bringing the ends back waits for every transfer.
        ends = torch.cat([_ends(rows) for rows in read(batches)]).cpu()
        seconds = time.perf_counter() - start
        if ends.view(torch.int64).tolist() != [[0, 0] if way == "bare" else [n, ~n] for n in ids]:
            sys.exit(f"{way}: wrong bytes")
        return len(ids) / seconds

    def _empty(self, *shape: int) -> Any:
        return torch.empty(shape, dtype=torch.uint8, device=self.device)

    def _send(self, data: Any) -> Any:
        return data.to(self.device, non_blocking=True, copy=True)

    def _load(self, shard: str, offset: int) -> Any:
        if shard not in self.shards:
            opener = torch.cuda.gds.GdsFile if self.has_gpu else os.open
            self.shards[shard] = opener(shard, os.O_RDONLY)
        sample = self._empty(self.size)
        if self.has_gpu:
            # cuFile is on no stream, and this block's last user may still be running.
            torch.cuda.synchronize()
            self.shards[shard].load_storage(sample.untyped_storage(), offset)
        else:
            os.preadv(self.shards[shard], [sample.numpy()], offset)
        return sample


def _ends(rows: Any) -> Any:
    return torch.cat([rows[..., :8], rows[..., -8:]], dim=-1)


def main() -> None:
    reader = Reader(**json.loads(input()))
    print(flush=True)
    for way in map(json.loads, sys.stdin):
        print(reader.try_cufile() if way == "try_cufile" else reader.rate(way), flush=True)


if __name__ == "__main__":
    main()
