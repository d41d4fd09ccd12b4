"""PrefetchSampler keeps its sampler's order, fetches ahead, and resumes in mid-epoch."""

import io
import itertools
import random
import shutil

import pytest
import torch
from torch.utils.data import (
    BatchSampler, ConcatDataset, DataLoader, DistributedSampler, RandomSampler, Subset)

from batchfs.torch import BatchedDataset, ImageFolder, PrefetchSampler, SampleGroups
from support.data import members, write_tar
from support.programs import REPOSITORY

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
    assert sampler.state_dict().keys() == {*midway, "versions", "items"}
    assert list(sampler) == [[5, 6, 7, 8, 9], [10, 11]]
    over = sampler.state_dict()
    assert (over["format"], over["epoch"], over["is_over"]) == (2, 4, True)
    with pytest.raises(ValueError, match="format 3 is newer than this batchfs"):
        sampler.load_state_dict({**midway, "format": 3, "epoch": 5})
    with pytest.raises(ValueError, match="not the state of a PrefetchSampler"):
        sampler.load_state_dict({"epoch": 5})
    assert sampler.state_dict() == over


@pytest.mark.parametrize("kind", SAMPLERS)
def test_states_that_release_0_1_0_wrote_resume(fs, kind):
    stored = torch.load(REPOSITORY / "tests/formats/sampler-states-1.pt", weights_only=True)[kind]
    data = numbers(fs)
    for moment, rest in ("midway", stored["rest"]), ("over", []):
        assert stored[moment]["format"] == 1
        sampler = PrefetchSampler(data, SAMPLERS[kind](data), 5)
        sampler.load_state_dict(stored[moment])
        converted = PrefetchSampler(data, SAMPLERS[kind](data), 5)
        converted.load_state_dict(through_a_file(sampler.state_dict()))
        assert list(sampler) == list(converted) == rest and sampler.epoch == 1


def sampler_of(data):
    return PrefetchSampler(data, range(len(data)), 2, ahead=0)


def state_after_one_batch(data):
    sampler = sampler_of(data)
    next(iter(sampler))
    return through_a_file(sampler.state_dict())


def resumed(data, state):
    sampler = sampler_of(data)
    sampler.load_state_dict(state)
    return list(sampler)


def test_state_is_bound_to_the_version_wherever_that_is_mounted(mount, tmp_path):
    def write(first):
        files = {f"{number}.cls": b"%d" % (first + number) for number in range(4)}
        write_tar(tmp_path / "data/a.tar", *members(files))

    write(0)
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    fs = mount(tmp_path / "data")
    data, (_, saved_on) = numbers(fs), fs.version()
    state = state_after_one_batch(data)
    finished = sampler_of(data)
    list(finished)

    write(5)
    fs.refresh()
    for changed in numbers(fs), Subset(numbers(fs), range(4)):
        with pytest.raises(ValueError, match=f"cannot resume: .* on version {saved_on}"):
            resumed(changed, state)
    with pytest.warns(RuntimeWarning, match=f"on version {saved_on}"):
        assert resumed(numbers(fs), finished.state_dict()) == [[0, 1], [2, 3]]
    assert resumed(data, state) == [[2, 3]]
    assert resumed(numbers(mount(tmp_path / "copy")), state) == [[2, 3]]


class Listed(BatchedDataset):
    def __init__(self, root, names):
        super().__init__(root)
        self.names = names

    def __len__(self):
        return len(self.names)

    def paths_of(self, index):
        return [self.names[index]]


class Wrapper:
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)


def with_samples(root, side):
    data = ImageFolder(root / "a")
    data.samples = sorted(data.samples, reverse=side == "b")
    return data


@pytest.mark.parametrize("make", [
    lambda root, side: SampleGroups(root / side),
    lambda root, side: SampleGroups(root, fields=[side]),
    lambda root, side: ImageFolder(root / side),
    lambda root, side: ImageFolder(root / "a", is_valid_file=lambda path: path.endswith(side)),
    with_samples,
    lambda root, side: Subset(SampleGroups(root), [0, 1, 2, "...ab".index(side)]),
    lambda root, side: ConcatDataset(
        [SampleGroups(root / name) for name in sorted("ab", reverse=side == "b")]),
    lambda root, side: Listed(root, ["a/x/0.a"] * 3 + [f"a/x/0.{side}"]),
    lambda root, side: Wrapper(SampleGroups(root / side)),
], ids=["directory", "fields", "image directory", "valid files", "samples", "subset", "order",
        "subclass", "wrapper"])
def test_state_is_bound_to_what_each_index_means(mirrored, mount, tmp_path, make):
    _, fs = mirrored({f"{side}/x/{number}.{ending}": b"" for side in "ab" for number in range(4)
                      for ending in ("a", "b", "png")})
    saved, other = make(fs.root, "a"), make(fs.root, "b")
    state = state_after_one_batch(saved)
    assert len(saved) == len(other)
    with pytest.raises(ValueError, match="cannot resume: .* other items"):
        resumed(other, state)
    elsewhere = mount(tmp_path / "shards", "archives=merge")
    assert resumed(make(elsewhere.root, "a"), state) == list(sampler_of(saved))[1:]


def test_digest_of_format_2_never_changes(fs):
    state = state_after_one_batch(Subset(numbers(fs), [3, 1, 2]))
    assert state["items"] == "933a05c52f4fdb4f716afec9015d4dca"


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


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loop_that_sets_no_epoch_finds_nothing_left_after_its_last_batch(fs, workers):
    data = numbers(fs)
    saved, resumed = (PrefetchSampler(data, SAMPLERS["own generator"](data), 10) for _ in range(2))
    for step, _ in enumerate(DataLoader(data, batch_sampler=saved, num_workers=workers), 1):
        state = saved.state_dict(consumed=step)
    resumed.load_state_dict(through_a_file(state))
    assert list(DataLoader(data, batch_sampler=resumed, num_workers=workers)) == []
    assert list(resumed) == list(saved)
