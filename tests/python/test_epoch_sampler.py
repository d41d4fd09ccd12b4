"""EpochSampler and Mix give the epoch directory's order, and resume anywhere."""

import collections
import gc
import itertools
import json
import os

import numpy
import pytest
import webdataset
from torch.utils.data import DataLoader, DistributedSampler, Subset
from torchdata.stateful_dataloader import StatefulDataLoader

import batchfs.torch
from batchfs.torch import (
    EpochSampler, Files, ImageFolder, Mix, PrefetchSampler, SampleGroups, TokenWindows)
from pictures import picture
from support.data import members, write_files, write_tar
from support.manual import example
from support.orders import read_shards
from support.programs import REPOSITORY

COUNT = 203
WINDOW = {"window": "128K", "block": "8K"}
BOTH_ORDERS = pytest.mark.parametrize("order", [{}, WINDOW], ids=["exact", "windowed"])

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")


@pytest.fixture
def fs(mirrored):
    keys = [f"a/{n:03}" for n in range(COUNT)] + [f"b,+/{n}" for n in range(30)]
    files = {f"{key}.{ending}": key.encode() for key in keys for ending in ("cls", "txt")}
    return mirrored(files | {"b,+/lone.txt": b""})[1]


def keys(fs, directory="a", **options):
    return SampleGroups(fs.root / directory, lambda sample: sample["__key__"], **options)


def names_in(fs, **settings):
    name = ",".join(f"{name}={value}" for name, value in {"size": 50, **settings}.items())
    return [name for name, _ in read_shards(fs.control / "epochs" / name)]


def keys_in(fs, **settings):
    return [name[:-4] for name in names_in(fs, **settings) if name.endswith(".cls")]


def flat(batches):
    return list(itertools.chain(*batches))


def through_json(state):
    return json.loads(json.dumps(state))


@BOTH_ORDERS
def test_order_is_the_epoch_directorys(fs, order):
    data = keys(fs)
    for even, rank in itertools.product(["pad", "drop", None], range(3)):
        sampler = EpochSampler(data, 17, seed=7, rank=rank, world=3, even=even, **order)
        sampler.set_epoch(2)
        batches = list(DataLoader(data, batch_sampler=sampler))
        assert flat(batches) == keys_in(fs, seed=9, dir="a", rank=rank, world=3, **order,
                                        **{"even": even} if even else {})
        assert len(batches) == len(sampler) and {len(batch) for batch in batches[:-1]} == {17}
    whole = EpochSampler(data, 17, rank=1, world=3, drop_last=True, **order)
    assert list(map(len, whole)) == [17] * 3 and whole.state_dict()["position"] == COUNT

    labelled = keys(fs, "b,+", fields=["cls"])
    assert flat(DataLoader(labelled, batch_sampler=EpochSampler(labelled, 7, **order))) == keys_in(
        fs, seed=0, dir="b%2C%2B", has="cls", **order)


@BOTH_ORDERS
def test_each_image_is_an_item_even_where_two_are_one_sample(mirrored, order):
    plain = [f"plain/{kind}/{n}.png" for kind in ("cat", "cat-2") for n in range(40)]
    dotted = [f"dotted/cat/{n}.{view}.png" for n in range(20) for view in (1, 2)]
    image = picture("any")
    _, fs = mirrored(dict.fromkeys([*plain, *dotted, "dotted/cat/0.txt"], image))
    for directory, settings in ("plain", {}), ("dotted", {"has": "png", "unit": "file"}):
        data = ImageFolder(fs.root / directory)
        paths = [data.paths_of(index)[0] for index in flat(EpochSampler(data, 9, **order))]
        assert paths == names_in(fs, seed=0, dir=directory, **settings, **order)
        assert len(set(paths)) == len(data)


class Wrapper:
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]


@pytest.mark.parametrize("make", [
    lambda fs, chosen: keys(fs, keys=chosen),
    lambda fs, chosen: Subset(keys(fs), [int(key[2:]) for key in chosen]),
    lambda fs, chosen: Wrapper(keys(fs, keys=chosen[:9]) + keys(fs, keys=chosen[9:])),
    lambda fs, chosen: Files(fs.root, [f"{key}.cls" for key in chosen], transform=bytes.decode),
], ids=["keys", "subset", "wrapped", "files"])
def test_part_of_a_directory_has_the_window_of_a_named_batch(fs, make):
    chosen = [f"a/{number * 11 % COUNT:03}" for number in range(90)]
    data = make(fs, chosen)
    assert sorted(flat(EpochSampler(data, 8))) == list(range(90))
    samplers = [EpochSampler(data, 8, **WINDOW) for _ in range(2)]
    (name,) = [name for name in os.listdir(fs.batches) if not name.endswith(".tar")]
    wanted = keys_in(fs, seed=0, **WINDOW, **{"from": name})
    assert sorted(wanted) == sorted(chosen)
    while samplers:
        assert [data[index] for index in flat(samplers.pop(0))] == wanted
        gc.collect()
    assert os.listdir(fs.batches) == []


def test_token_windows_are_shuffled_and_mixed_one_by_one(mirrored):
    _, fs = mirrored({f"{side}.bin": numpy.full(400, side, "uint16").tobytes() for side in (0, 1)})
    parts = [TokenWindows(fs.root / f"{side}.bin", 4, dtype="uint16") for side in (0, 1)]
    order = flat(EpochSampler(parts[0], 8))
    assert order != sorted(order) == list(range(100))
    mix = Mix(parts, [3e12, 1e12], count=80)
    assert sum(int(batch[:, 0].sum()) for batch in DataLoader(
        mix, batch_sampler=EpochSampler(mix, 8))) == 20
    with pytest.raises(ValueError, match="a window is over whole files"):
        EpochSampler(parts[0], 8, **WINDOW)


@BOTH_ORDERS
@pytest.mark.parametrize("fields", [["cls"], ["cls", "txt"]], ids=["one filter", "two filters"])
def test_a_mix_is_the_directorys_and_takes_one_request_a_batch(fs, order, fields):
    parts = [keys(fs, fields=["cls"]), keys(fs, "b,+", fields=fields)]
    mix = Mix(parts, [0.7, 0.3], count=300)
    with pytest.warns(RuntimeWarning, match="only an EpochSampler"):
        assert next(iter(DataLoader(mix, 2))) == ["a/000", "a/001"]
    mix.report(reset=True)
    drawn = flat(DataLoader(mix, batch_sampler=EpochSampler(mix, 20, **order), num_workers=1))
    assert [each.report().requests for each in (mix, *parts)] == [15, 0, 0]
    times = collections.Counter(drawn)
    assert {count for key, count in times.items() if key.startswith("b")} == {3}
    assert len(times) == COUNT + 30
    if fields == ["cls"] or not order:
        assert drawn == keys_in(fs, seed=0, mix="a:7+b%2C%2B:3", count=300, has="cls", **order)


@BOTH_ORDERS
def test_one_state_resumes_any_world_batch_size_and_workers(fs, order):
    data, seen, state = keys(fs), [], None
    for world, size, workers, steps in (2, 5, 2, 4), (3, 7, 0, 3), (1, 11, 1, 2), (4, 6, 0, None):
        data.report(reset=True)
        ranks, states = [], []
        for rank in range(world):
            sampler = EpochSampler(data, size, seed=1, rank=rank, world=world, even=None, **order)
            if state:
                sampler.load_state_dict(through_json(state))
            sampler.set_epoch(3)
            loader = DataLoader(data, batch_sampler=sampler, num_workers=workers)
            batches = list(itertools.islice(loader, steps))
            ranks.append(flat(batches))
            states.append(sampler.state_dict(consumed=len(batches)))
        state = states[0]
        assert states == [state] * world and len(json.dumps(state)) < 400
        seen += filter(None, flat(itertools.zip_longest(*ranks)))
        assert workers or data.report().samples == len(flat(ranks))
    assert seen == keys_in(fs, seed=4, dir="a", **order)

    sampler.load_state_dict(state)
    assert (sampler.epoch, list(sampler), sampler.state_dict()) == (3, [], state)
    sampler.set_epoch(4)
    assert len(list(sampler)) == len(sampler)


SAMPLERS = {
    "epoch": lambda data: EpochSampler(data, 50, **WINDOW),
    "prefetch": lambda data: PrefetchSampler(data, DistributedSampler(data, 1, 0), 50),
}


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("sets_epochs", [True, False])
def test_a_stateful_loader_resumes_midway_at_the_last_batch_and_after_it(
        fs, kind, workers, sets_epochs):
    data = keys(fs)

    def train(first_epoch=0, state=None):
        sampler = SAMPLERS[kind](data)
        loader = StatefulDataLoader(data, batch_sampler=sampler, num_workers=workers)
        if state:
            loader.load_state_dict(state)
        seen, checkpoints = [], []
        for epoch in range(first_epoch, 2):
            if sets_epochs:
                sampler.set_epoch(epoch)
            for batch in loader:
                seen.append(batch)
                checkpoints.append((len(seen), epoch, loader.state_dict()))
            checkpoints.append((len(seen), epoch + 1, loader.state_dict()))
        return seen, checkpoints

    whole, checkpoints = train()
    assert len(whole) == 10
    for done, epoch, state in (checkpoints[number] for number in (1, 4, 5, 10)):
        assert train(epoch, state)[0] == whole[done:]
    if sets_epochs and kind == "epoch":
        assert train(0, checkpoints[5][2])[0] == whole[5:]


def test_a_look_at_one_batch_keeps_the_resumed_position(fs):
    sampler = EpochSampler(keys(fs), 50)
    whole = list(sampler)
    sampler.load_state_dict(sampler.state_dict(consumed=2))
    assert next(iter(sampler)) == whole[2]
    assert [list(sampler), list(sampler)] == [whole[2:], whole]


def test_a_list_that_another_rank_removes_is_replaced_by_one_of_its_own(fs):
    part = Subset(keys(fs), range(0, COUNT, 2))
    first, second = (EpochSampler(part, 50, **WINDOW) for _ in range(2))
    wanted, shared = list(first), set(os.listdir(fs.control / "batches"))
    del first
    assert list(second) == wanted
    assert not shared & set(os.listdir(fs.control / "batches"))


def test_a_subset_that_has_grown_is_refused(fs):
    part = Subset(keys(fs), [1, 2])
    sampler = EpochSampler(part, 50)
    part.indices = [1, 2, 3]
    with pytest.raises(ValueError, match="length has changed"):
        list(sampler)


def test_a_mix_of_many_long_names(mirrored):
    names = [f"длинное имя каталога {number}" for number in range(30)]
    fs = mirrored({f"{name}/0.cls": b"" for name in names})[1]
    mix = Mix([keys(fs, name) for name in names], [1] * 30)
    assert sorted(flat(EpochSampler(mix, 8))) == list(range(30))
    with pytest.raises(ValueError, match="shorter names"):
        EpochSampler(mix, 8, window="1M")


def test_webdataset_takes_a_sample_that_follows_itself(fs):
    shards = (fs.control / "epochs/seed=1,size=1000,mix=b%2C%2B:1,has=txt,count=3000").iterdir()
    seen = [sample["__key__"] for sample in webdataset.WebDataset(
        sorted(map(str, shards)), shardshuffle=False)]
    assert len(seen) == 3000 and any(key.startswith("./") for key in seen)


def test_a_refresh_changes_nothing_and_other_data_is_refused(fs, tmp_path):
    data = keys(fs)
    sampler = EpochSampler(data, 50, **WINDOW)
    wanted, batches = list(sampler), iter(sampler)
    first = next(batches)
    state = sampler.state_dict()
    write_tar(tmp_path / "shards/new.tar", *members({"a/0000.cls": b""}))
    fs.refresh()
    assert [first, *batches] == wanted == list(sampler)

    for other, cause in [
        (EpochSampler(keys(fs), 50, **WINDOW), f"on version {data.version}"),
        (EpochSampler(keys(fs, "b,+", version=data.version), 50, **WINDOW), "other items"),
        (EpochSampler(data, 50, seed=1, **WINDOW), "seed=0, not 1"),
        (EpochSampler(data, 50), "window=131072, not None"),
    ]:
        with pytest.raises(ValueError, match=f"cannot resume: .*{cause}"):
            other.load_state_dict(state)
        with pytest.warns(RuntimeWarning, match=cause):
            other.load_state_dict(sampler.state_dict())
        assert list(other) == []
    resumed = EpochSampler(keys(fs, version=state["versions"][0]), 50, window=2**17, block="8KiB")
    resumed.load_state_dict(state)
    assert list(resumed) == wanted[1:]


def test_a_stored_state_of_format_1_resumes(fs):
    stored = json.loads((REPOSITORY / "tests/formats/epoch-sampler-state-1.json").read_text())
    sampler = EpochSampler(keys(fs), 10, seed=5, **WINDOW)
    sampler.load_state_dict(stored["state"])
    assert flat(sampler) == stored["rest"]


def test_mistakes_are_explained(fs, mount, tmp_path, monkeypatch):
    data = keys(fs)
    sampler = EpochSampler(data, 50)
    state = sampler.state_dict()
    write_files(tmp_path / "other", {"a/1.cls": b""})
    elsewhere = keys(mount(tmp_path / "other"))
    for call, kind, cause in [
        (lambda: EpochSampler(data, 8, window=1000), OSError, "smaller than a block"),
        (lambda: EpochSampler(data, 8, block="1M"), OSError, "need window="),
        (lambda: EpochSampler(data, 8, even="yes"), OSError, "even is pad or drop"),
        (lambda: EpochSampler(data, 8, window="8 GB"), ValueError, "not a size"),
        (lambda: EpochSampler(data, 0), ValueError, "at least 1"),
        (lambda: EpochSampler(data, 8, world=2), ValueError, "needs a rank"),
        (lambda: EpochSampler(data, 8, rank=2, world=2), ValueError, "not one of"),
        (lambda: EpochSampler([1, 2], 8), TypeError, "not one of batchfs's"),
        (lambda: EpochSampler(Subset(data, [1, 1]), 8, **WINDOW), ValueError, "of its own"),
        (lambda: EpochSampler(Mix([data, data], [1, 1]), 8, **WINDOW), ValueError, "separate"),
        (lambda: sampler.state_dict(consumed=1), ValueError, "cannot be consumed"),
        (lambda: sampler.load_state_dict({**state, "format": 2}), ValueError, "newer"),
        (lambda: sampler.load_state_dict({**state, "position": -1}), ValueError, "outside"),
        (lambda: sampler.load_state_dict({"format": 1}), ValueError, "not the state"),
        (lambda: Mix([data], [1, 2]), ValueError, "a weight for each"),
        (lambda: Mix([data, data], [1, 0]), ValueError, "above 0"),
        (lambda: Mix([data, elsewhere], [1, 1]), ValueError, "one mount"),
    ]:
        with pytest.raises(kind, match=cause):
            call()
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert list(EpochSampler(data, 8)) == list(EpochSampler(data, 8, rank=2, world=3))


def test_coming_batches_of_the_exact_shuffle_are_prefetched(fs):
    data, fetched = keys(fs, fields=["cls"]), []
    wanted = [f"{key}.cls" for key in keys_in(fs, seed=0, dir="a")]
    data.client.prefetch = fetched.extend
    batches = iter(EpochSampler(data, 5, ahead=3))
    for taken in 1, 2:
        next(batches)
        assert fetched == wanted[:5 * (taken + 3)]


def test_the_manuals_examples(fs):
    seen = []

    def train(batch):
        if seen and not scope["may_finish"]:
            raise InterruptedError
        seen.extend(batch)

    scope = {"batchfs": batchfs, "json": json, "DataLoader": DataLoader, "data": keys(fs),
             "train": train, "epochs": 1, "checkpoint": None, "may_finish": False}
    code = example("docs/reference/python.md", "json.loads")
    with pytest.raises(InterruptedError):
        exec(code, scope)
    exec(code, scope := {**scope, "may_finish": True})
    assert seen == keys_in(fs, seed=7, dir="a", window="1G")

    scope.update(photos=keys(fs), scans=keys(fs, "b,+"))
    exec(example("docs/reference/python.md", "Mix("), scope)
    assert collections.Counter(key[0] for key in flat(scope["loader"])) == {"a": 750, "b": 250}
    scope.clear()
