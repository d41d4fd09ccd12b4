"""PrefetchSampler keeps its sampler's order, fetches ahead, and resumes in mid-epoch."""

import io
import itertools
import random

import pytest
import torch
from torch.utils.data import (
    BatchSampler, ConcatDataset, DataLoader, DistributedSampler, RandomSampler, Subset)

from batchfs.torch import PrefetchSampler, SampleGroups

COUNT = 50
SAMPLERS = {
    "distributed": lambda data: DistributedSampler(data, 2, 1, seed=3),
    "own generator": lambda data: RandomSampler(data, generator=torch.Generator().manual_seed(3)),
    "default generator": RandomSampler,
}


@pytest.fixture
def fs(mirrored):
    return mirrored({f"{number:02}.cls": b"%d" % number for number in range(COUNT)})[1]


def numbers(fs):
    return SampleGroups(fs.root, lambda sample: int(sample["cls"]))


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("kind", SAMPLERS)
def test_order_is_the_samplers_own(fs, kind):
    data = numbers(fs)
    for drop_last in False, True:
        torch.manual_seed(1)
        plain = BatchSampler(SAMPLERS[kind](data), 4, drop_last)
        expected = [list(plain) for _ in range(2)]
        torch.manual_seed(1)
        sampler = PrefetchSampler(data, SAMPLERS[kind](data), 4, drop_last, ahead=3)
        assert [list(sampler) for _ in range(2)] == expected and len(sampler) == len(plain)


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("workers", [0, 2])
def test_training_resumes_where_it_was_saved(fs, kind, workers):
    def train(state=None):
        data = numbers(fs)
        sampler = PrefetchSampler(data, SAMPLERS[kind](data), 5, ahead=2)
        loader = DataLoader(data, batch_sampler=sampler, num_workers=workers)
        if state:
            sampler.load_state_dict(through_a_file(state))
        steps = []
        for epoch in range(sampler.epoch or 0, 3):
            sampler.set_epoch(epoch)
            for step, batch in enumerate(loader, 1):
                steps.append((epoch, batch.tolist(), sampler.state_dict(consumed=step)))
        assert data.report().requests == len(steps)
        return steps

    def seen(steps, epoch):
        # Later epochs of this sampler come from torch's generator, which the caller must save.
        return [step[:2] for step in steps if kind != "default generator" or step[0] == epoch]

    whole = train()
    each = len(whole) // 3
    for stop in each + 1, 2 * each - 2, 2 * each - 1:
        resumed = train(whole[stop][2])
        assert seen(resumed, 1) == seen(whole[stop + 1:], 1)
    again = train(train(whole[each][2])[1][2])
    assert seen(again, 1) == seen(whole[each + 3:], 1)


def test_order_that_cannot_be_drawn_again_is_refused(fs):
    data = numbers(fs)
    saved = PrefetchSampler(data, range(COUNT), 5)
    next(iter(saved))
    with pytest.raises(ValueError, match="2 batches cannot be consumed"):
        saved.state_dict(consumed=2)
    other = PrefetchSampler(data, random.Random(0).sample(range(COUNT), COUNT), 5)
    other.load_state_dict(saved.state_dict())
    with pytest.raises(ValueError, match="cannot resume"):
        next(iter(other))


def test_states_of_format_1_resume_and_newer_ones_are_refused(fs):
    sampler = PrefetchSampler(numbers(fs), range(12), 5)
    midway = {"format": 1, "epoch": 4, "done": 1, "generator": None, "order": 235692152,
              "default_generator": torch.get_rng_state()}
    sampler.load_state_dict(midway)
    assert sampler.state_dict().keys() == midway.keys()
    assert list(sampler) == [[5, 6, 7, 8, 9], [10, 11]]
    over = {"format": 1, "epoch": 4, "is_over": True, "generator": None}
    assert sampler.state_dict() == over
    with pytest.raises(ValueError, match="format 2 is newer than this batchfs"):
        sampler.load_state_dict({**midway, "format": 2, "epoch": 5})
    with pytest.raises(ValueError, match="not the state of a PrefetchSampler"):
        sampler.load_state_dict({"epoch": 5})
    assert sampler.state_dict() == over


def test_coming_batches_of_an_endless_sampler_are_prefetched(fs):
    data = numbers(fs)
    prefetch, fetched = data.client.prefetch, []

    def watched(paths):
        prefetch(paths, wait=True)
        fetched.extend(paths)

    data.client.prefetch = watched
    wrapped = ConcatDataset([Subset(data, range(43, 50)), data])
    batches = iter(PrefetchSampler(wrapped, itertools.cycle(range(COUNT)), 5, ahead=3))
    for taken in 1, 2:
        next(batches)
        assert fetched == [f"{(43 + n) % COUNT:02}.cls" for n in range(5 * (taken + 3))]
