from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any, Literal

import torch.distributed
from torch.utils.data import Sampler

from batchfs.torch._identity import data_difference, digest_of, versions_of
from batchfs.torch._mix import Mix
from batchfs.torch._sampler import prefetch
from batchfs.torch._selection import Selection, unwrap

_STATE_KIND = "EpochSampler"
_STATE_FORMAT = 1


class EpochSampler(Sampler):
    """A DataLoader's `batch_sampler`, which gives this rank's batches in the order of the epoch
    directory `seed={seed + epoch}`. `window`, `block`, `lanes` and `even` are that directory's
    settings. `rank` and `world` come from torch.distributed. Without a window, the mount fetches
    the next `ahead` batches meanwhile. Its state is the same on every rank, and resumes with any
    world size, batch size and number of workers."""

    def __init__(self, dataset: Any, batch_size: int, *, seed: int = 0,
                 window: int | str | None = None, block: int | str | None = None,
                 lanes: int | None = None, rank: int | None = None, world: int | None = None,
                 even: Literal["pad", "drop"] | None = "pad", drop_last: bool = False,
                 ahead: int = 8) -> None:
        if operator.index(batch_size) < 1 or ahead < 0:
            raise ValueError("batch_size must be at least 1, and ahead at least 0")
        self.dataset = dataset
        self.batch_size = operator.index(batch_size)
        self.seed = operator.index(seed)
        self.rank, self.world = _place_in_job(rank, world)
        self.even = "drop" if drop_last else even
        self.drop_last = drop_last
        self.ahead = ahead
        self.epoch = 0
        self._window = {"window": _bytes(window), "block": _bytes(block),
                        "lanes": None if lanes is None else operator.index(lanes)}
        self._inner = unwrap(dataset)
        self._selection = Selection(self._inner, has_window=window is not None)
        if isinstance(self._inner, Mix):
            self._inner.has_sampler = True
        self._start = 0  # the job's position when this iteration began
        self._given = 0  # batches, since then
        self._is_resuming = False
        self._has_unused_iterator = False
        self._has_set_epoch = False
        self._is_spent = False
        # A bad setting fails here, and not in the training loop.
        self._selection.open(self._settings()).close()

    def __len__(self) -> int:
        """Of a whole epoch, resumed or not."""
        return self._batch_count(0, self.rank)

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch. A state that was loaded holds only for its own epoch."""
        self._has_set_epoch = True
        self._is_spent = False
        if epoch != self.epoch:
            self._move_to(operator.index(epoch), 0)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """`consumed` is how many batches the training loop has taken from its current iterator. It
        is needed with workers, since a DataLoader then draws batches before the loop sees them."""
        steps = self._given if consumed is None else operator.index(consumed)
        if not 0 <= steps <= self._given:
            raise ValueError(f"{consumed} batches cannot be consumed: {self._given} were given")
        position = self._start + steps * self.batch_size * self.world
        if steps > 0 and steps == self._batch_count(self._start, 0):
            position = self._selection.count
        return {"kind": _STATE_KIND, "format": _STATE_FORMAT, "epoch": self.epoch,
                "position": position, "order": self._describe_order(),
                "versions": list(self._versions), "items": self._items}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next iteration goes on from there, and reads nothing that it skips."""
        if state.get("kind") != _STATE_KIND:
            raise ValueError("not the state of an EpochSampler")
        if state["format"] > _STATE_FORMAT:
            raise ValueError(f"sampler state format {state['format']} is newer than this batchfs, "
                             f"which reads up to {_STATE_FORMAT}")
        position = operator.index(state["position"])
        if not 0 <= position <= state["order"]["count"]:
            raise ValueError(f"the state's position, {position}, is outside its epoch")
        is_over = position == state["order"]["count"]
        self._check(state, is_midway=position > 0 and not is_over)
        # A StatefulDataLoader loads its state between two calls of __iter__, and so after the loop
        # has set the epoch. If its last iterator had ended, it then asks for yet another, which
        # is the next epoch's only in a loop that does not number them.
        is_for_a_loader = is_over and self._has_unused_iterator
        if not (is_for_a_loader and self.epoch > state["epoch"]):
            self._move_to(state["epoch"], self._selection.count if is_over else position)
            self._is_spent = is_for_a_loader

    def __iter__(self) -> Iterator[list[int]]:
        self._selection.check_sizes()
        if self._is_spent:
            self._is_spent = self._has_set_epoch
            self._is_resuming = self._has_unused_iterator = False
            return iter(())
        # A loaded state holds until an iterator ends, since a DataLoader with workers makes two,
        # and a program may look at one batch before its loop.
        self._move_to(self.epoch, self._start if self._is_resuming else 0)
        self._has_unused_iterator = True
        return self._batches()

    def _batches(self) -> Iterator[list[int]]:
        self._has_unused_iterator = False
        left = self._batch_count(self._start, self.rank)
        if left == 0:
            self._is_resuming = False
            return
        # Reading the order of a window tells the mount where this rank is, and it fetches ahead.
        ahead = 0 if self._window["window"] else self.ahead
        coming: collections.deque[list[int]] = collections.deque()
        with contextlib.closing(self._selection.open(self._settings())) as order:
            while left > 0 or coming:
                fresh = [self._selection.read(order, self.batch_size)
                         for _ in range(min(left, ahead + 1 - len(coming)))]
                left -= len(fresh)
                if ahead > 0:
                    prefetch(self._inner, itertools.chain.from_iterable(fresh))
                coming.extend(fresh)
                self._given += 1
                self._is_resuming &= left > 0 or len(coming) > 1
                yield coming.popleft()

    def _move_to(self, epoch: int, position: int) -> None:
        self.epoch, self._start, self._given = epoch, position, 0
        self._is_resuming = position > 0
        self._is_spent = False

    def _settings(self) -> dict[str, object]:
        return {"seed": (self.seed + self.epoch) % 2**64, "size": self.batch_size, **self._window,
                "skip": self._start, "rank": self.rank, "world": self.world, "even": self.even}

    def _batch_count(self, start: int, rank: int) -> int:
        samples, left_over = divmod(self._selection.count - start, self.world)
        samples += left_over > 0 if self.even == "pad" else not self.even and rank < left_over
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)

    @functools.cached_property
    def _versions(self) -> list[str]:
        return versions_of(self.dataset)

    @functools.cached_property
    def _items(self) -> str:
        return digest_of(self.dataset)

    def _describe_order(self) -> dict[str, Any]:
        weights = list(self._inner.weights) if isinstance(self._inner, Mix) else None
        return {"seed": self.seed, **self._window, "weights": weights,
                "count": self._selection.count}

    def _check(self, state: dict[str, Any], is_midway: bool) -> None:
        found = data_difference(state, self._versions, self._items)
        for name, value in self._describe_order().items():
            if not found and state["order"][name] != value:
                found = (f"the state was saved with {name}={state['order'][name]}, not {value}",
                         "give the sampler the same")
        if found and is_midway:
            raise ValueError(f"cannot resume: {found[0]}; {found[1]}")
        if found:
            # Between epochs no sample can be skipped or repeated.
            warnings.warn(f"{found[0]}; the next epoch has the new order", RuntimeWarning,
                          stacklevel=3)


def _place_in_job(rank: int | None, world: int | None) -> tuple[int, int]:
    """Before the process group has started, torchrun's variables say what it will be."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        job = torch.distributed.get_rank(), torch.distributed.get_world_size()
    elif "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        job = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    else:
        job = 0, 1
    world = job[1] if world is None else operator.index(world)
    if rank is None and world not in (1, job[1]):
        raise ValueError(f"world={world} needs a rank too")
    rank = job[0] % world if rank is None else operator.index(rank)
    if not 0 <= rank < world:
        raise ValueError(f"rank {rank} is not one of a world of {world}")
    return rank, world


def _bytes(size: int | str | None) -> int | None:
    if not isinstance(size, str):
        return None if size is None else operator.index(size)
    match = re.fullmatch(r"([0-9]+)(?:([KMGT])(?:i?B)?|B)?", size, re.IGNORECASE)
    if not match:
        raise ValueError(f'{size!r} is not a size, such as "512K" or "8G"')
    return int(match[1]) << 10 * " KMGT".index((match[2] or " ").upper())
