"""Windows, mixes, filters and resuming, against the code in docs/reference/epochs.md."""

import collections
import hashlib
import itertools
import os
import random
import shutil

import pytest

from support.archives import archive_of
from support.data import KIB, MIB, content, member, write_file, write_files, write_tar
from support.orders import DOCUMENTED, documented, read_order, read_shards, samples_of
from support.programs import REPOSITORY
from support.streams import entries, fails_with, manifest
from support.trees import extract

SMALL = {"window": 256 * KIB, "block": 8 * KIB}


class Layout:
    """Writes a source for `archives=merge`, and keeps where each file is."""

    def __init__(self, root):
        self.root, self.files, self.stored = root, {}, {}

    def add(self, shard, sizes):
        files = {name: content(name, size) for name, size in sizes.items()}
        if shard:
            write_file(self.root / shard, archive_of(shard.rpartition(".")[2], files))
        else:
            write_files(self.root, files)
        self.files |= files
        self.stored |= {name: (shard, place, sizes[name]) for place, name in enumerate(sizes)}

    def samples(self, prefix=""):
        return samples_of(name for name in self.files if name.startswith(prefix))


def few_large_shards(layout, rng):
    for shard in range(2):
        layout.add(f"{shard}.tar", {f"a/{shard}{n:03}.jpg": 700 for n in range(301)})


def many_small_shards(layout, rng):
    for shard in range(150):
        layout.add(f"{rng.random()}.tar", {f"a/{shard}-{n}": 90 for n in range(rng.randrange(5))})


def shuffled_shards(layout, rng):
    keys = rng.sample([f"{'ab'[n % 2]}/{n}" for n in range(400)], 400)
    for shard, kind in enumerate(["tar", "tar.gz", "zip", "tar.zst"]):
        layout.add(f"{shard}.{kind}", {f"{key}.{suffix}": size for key in keys[shard::4]
                                       for suffix, size in (("jpg", 900), ("cls", 1))})


def samples_in_several_places(layout, rng):
    layout.add("labels.tar", {f"a/{n}.cls": n % 3 for n in range(350)})
    layout.add(None, {f"a/{n}.txt": rng.choice([0, 5, 2000]) for n in range(0, 400, 7)})
    for shard in range(3):
        layout.add(f"{shard}.tar", {f"a/{n}.jpg": 1000 for n in range(300)[shard::3]})


def very_unequal_samples(layout, rng):
    layout.add("0.tar", {f"a/{n}": rng.choice([0, 10, 10, 600, 3000]) for n in range(400)})
    layout.add("1.tar", {f"b/{n}": rng.choice([100, 20 * KIB, 300 * KIB]) for n in range(12)})


def loose_files(layout, rng):
    layout.add(None, {f"{'ab'[n % 2]}/{n}.jpg": 10 for n in range(150)})


def name_of(**settings):
    return ",".join(f"{name}={value}" for name, value in {"size": 100, **settings}.items())


def order_in(fs, sources, **settings):
    sizes, order = read_order(fs.control / "epochs" / name_of(**settings))
    assert sizes == list(map(len, sources))
    return [sources[source][sample] for source, sample in order]


@pytest.fixture
def layout(source):
    return Layout(source)


@pytest.mark.parametrize("fill", [
    few_large_shards, many_small_shards, shuffled_shards, samples_in_several_places,
    very_unequal_samples, loose_files])
def test_a_window_gives_every_sample_once_in_the_documented_order(mount, layout, fill):
    fill(layout, random.Random(1))
    fs = mount(layout.root, "archives=merge")
    samples = layout.samples()
    for settings in {"window": MIB}, {**SMALL, "lanes": 5}, SMALL:
        order = order_in(fs, [samples], seed=2**64 - 1, **settings)
        assert order == documented([samples], layout.stored, 2**64 - 1, **settings)
        assert sorted(order) == sorted(samples)
    epoch = fs.control / "epochs" / name_of(seed=2**64 - 1, **SMALL)
    assert read_shards(epoch) == entries(layout.files, itertools.chain(*order))

    inside = layout.samples("a/")
    assert order_in(fs, [inside], seed=3, dir="a", **SMALL) == documented(
        [inside], layout.stored, 3, **SMALL)
    chosen = random.Random(2).sample(sorted(layout.files), len(layout.files) // 9)
    (fs.batches / "few").write_bytes(manifest(*chosen))
    assert order_in(fs, [samples_of(chosen)], seed=3, **SMALL, **{"from": "few"}) == documented(
        [samples_of(chosen)], layout.stored, 3, **SMALL)


def test_a_very_large_window_has_several_tracks_in_a_stripe(mount, source):
    names = [f"{number:05}" for number in range(4703)]
    fs = mount(write_tar(source / "a.tar", *(member(name, b"x") for name in names)))
    stored = {name: ("a", name, 1) for name in names}
    settings = {"window": 6 * MIB, "block": KIB, "lanes": 512}
    assert order_in(fs, [samples_of(names)], seed=1, **settings) == documented(
        [samples_of(names)], stored, 1, **settings)


def test_the_orders_never_change():
    sizes = [512 * (2 + number * number % 31) for number in range(900)]
    orders = [DOCUMENTED["windowed"](7, sizes, 1000, MIB, 64 * KIB, 4),
              DOCUMENTED["windowed"](7, [1024] * 4608, 4608, 8 * MIB, 1024, 512),
              [DOCUMENTED["mixed"](7, [5, 2, 1], 1000, 4, p) for p in range(1000)]]
    assert hashlib.sha256(repr(orders).encode()).hexdigest()[:16] == "810efe84d774b302"
    windows = [2**power for power in (18, 23, 24, 28, 32, 33, 34, 40)]
    assert [DOCUMENTED["default_lanes"](each, DOCUMENTED["default_block"](each))
            for each in windows] == [1, 24, 24, 192, 192, 384, 768, 3072]


def test_the_names_of_merged_shards_do_not_count(mount, layout, tmp_path):
    shuffled_shards(layout, random.Random(1))
    renamed = shutil.copytree(layout.root, tmp_path / "renamed")
    (renamed / "0.tar").rename(renamed / "9.tar")
    mounts = [mount(root, "archives=merge") for root in (layout.root, renamed)]
    assert mounts[0].version() == mounts[1].version()
    first, second = (order_in(fs, [layout.samples()], seed=1, **SMALL) for fs in mounts)
    assert first == second


def test_an_index_without_tables_of_samples_gives_the_same_orders(mount, tmp_path):
    packed = extract(REPOSITORY / "tests/formats/format-1.tar.xz", tmp_path / "sample") / "packed"
    fresh = shutil.copytree(packed, tmp_path / "fresh", ignore=shutil.ignore_patterns(".batchfs"))
    old, new = mount(packed), mount(fresh, "archives=merge")
    for name in name_of(seed=1), name_of(seed=1, window="16K", block="4K"):
        order = read_shards(old.control / "epochs" / name)
        assert order == read_shards(new.control / "epochs" / name)
        assert sorted(name for name, _ in order) == sorted(old.names())


def test_sorted_classes_are_mixed_in_every_batch(mount, source):
    fs = mount(write_tar(source / "a.tar", *(member(f"{n:05}", b"x") for n in range(20_000))))
    name = name_of(seed=1, window="1M", block="8K")
    classes = [sample // 2000 for _, sample in read_order(fs.control / "epochs" / name)[1]]
    for start in range(0, len(classes), 200):
        counts = collections.Counter(classes[start:start + 200])
        assert len(counts) == 10 and max(counts.values()) < 30


@pytest.mark.parametrize("settings", [{}, SMALL], ids=["exact", "windowed"])
def test_ranks_share_out_what_skip_leaves(mount, layout, settings):
    few_large_shards(layout, None)
    fs, samples = mount(layout.root, "archives=merge"), layout.samples()
    order = documented([samples], layout.stored, 4, **settings)
    for skip, world in (0, 2), (100, 3), (301, 7), (600, 5):
        rest = order[skip:]
        padded = (rest * world)[:len(rest) + -len(rest) % world]
        for even, wanted in (({}, rest), ({"even": "pad"}, padded),
                             ({"even": "drop"}, rest[:len(rest) // world * world])):
            for rank in range(world):
                assert wanted[rank::world] == order_in(
                    fs, [samples], seed=4, skip=skip, rank=rank, world=world, **even, **settings)


@pytest.mark.parametrize("settings", [{}, SMALL], ids=["exact", "windowed"])
def test_a_mix_is_in_the_documented_order(mount, layout, settings):
    shuffled_shards(layout, random.Random(1))
    layout.add(None, {f"c+:d/{n}": 1 for n in range(3)})
    fs = mount(layout.root, "archives=merge")
    sources = [layout.samples(prefix) for prefix in ("b/", "a/", "c+:d/")]
    mix = {"seed": 5, "count": 1001, **settings}
    order = documented(sources, layout.stored, weights=["3", "1.5", ".5"], **mix)
    mix["mix"] = "b:3+a:1.5+c%2B:d:.5"
    assert order_in(fs, sources, **mix) == order
    times = collections.Counter(sample[0] for sample in order)
    assert [{times[sample[0]] for sample in each} for each in sources] == [{3}, {1, 2}, {33, 34}]
    epoch = fs.control / "epochs" / name_of(skip=500, rank=1, world=3, **mix)
    assert read_shards(epoch) == entries(layout.files, itertools.chain(*order[501::3]))


@pytest.mark.parametrize("settings", [{}, {"window": "64M"}], ids=["exact", "windowed"])
def test_weights_hold_on_every_rank_and_over_any_stretch(mount, layout, settings):
    layout.add("0.tar", {f"{folder}/{n}": 1 for folder in "abc" for n in range(100)})
    epoch = name_of(seed=1, mix="a:5+b:4+c:1", count=24_000, **settings)
    _, order = read_order(mount(layout.root, "archives=merge").control / "epochs" / epoch)
    drawn = [source for source, _ in order]
    stretches = [(drawn[start:start + 2000], 0.01) for start in range(0, 22_000, 500)]
    ranks = [(drawn[rank::world], 0.03) for world in (2, 3, 5, 8, 10) for rank in range(world)]
    for part, tolerance in stretches + ranks:
        shares = [part.count(source) / len(part) for source in range(3)]
        assert shares == pytest.approx([0.5, 0.4, 0.1], abs=tolerance)


def test_items_are_ordered_as_samples_are_and_make_no_shards(mount, source):
    epochs = mount(source).control / "epochs"
    sources = [[(0, n) for n in range(70)], [(1, n) for n in range(9)]]
    assert read_order(epochs / "seed=1,size=1,items=70") == ([70], documented(sources, {}, 1))
    assert read_order(epochs / "seed=1,size=1,items=70:2+9:1,count=99") == (
        [70, 9], documented(sources, {}, 1, weights=[2, 1], count=99))
    assert os.listdir(epochs / "seed=1,size=1,items=70") == []


def test_has_keeps_whole_samples_and_unit_parts_them(mount, layout):
    names = "a.JPG a.cls a.txt b.png b.cls c.jpg d.cls e.1.jpg e.2.jpg e.cls jpg".split()
    layout.add("0.tar", dict.fromkeys(names, 1))
    fs = mount(layout.root, "archives=merge")
    for settings, wanted in [
        ({"has": "jpg|png+cls"}, [["a.JPG", "a.cls", "a.txt"], ["b.cls", "b.png"]]),
        ({"has": ".1.JPG"}, [["e.1.jpg", "e.2.jpg", "e.cls"]]),
        ({"has": "jpg", "unit": "file"}, [["a.JPG"], ["c.jpg"], ["e.1.jpg"], ["e.2.jpg"]]),
    ]:
        for window in {}, SMALL:
            order = documented([wanted], layout.stored, 1, **window)
            epoch = fs.control / "epochs" / name_of(seed=1, **settings, **window)
            assert read_shards(epoch) == entries(layout.files, itertools.chain(*order))


def test_a_named_version_outlasts_a_refresh(mount, layout):
    loose_files(layout, None)
    fs = mount(layout.root)
    before, (number, version_id) = layout.samples(), fs.version()
    (fs.batches / "old").write_bytes(manifest("a/0.jpg"))
    layout.add(None, {"a/new": 1})
    fs.refresh()
    for version in number, version_id:
        epoch = fs.control / "epochs" / name_of(seed=1, version=version)
        assert read_shards(epoch) == entries(
            layout.files, itertools.chain(*documented([before], {}, 1)))
    assert len(order_in(fs, [layout.samples()], seed=1)) == len(before) + 1
    for settings, code, cause in [("version=9", "ENOENT", "no version 9"),
                                  ("version=2,from=old", "EINVAL", "written against version 1")]:
        with fails_with(code):
            os.listdir(fs.control / "epochs" / f"seed=1,size=1,{settings}")
        assert cause in fs.errors().splitlines()[-1]


def test_bad_settings_and_empty_epochs_are_explained(mount, layout):
    layout.add(None, {"a/1.jpg": 1, "b/1.txt": 1})
    (layout.root / "none").mkdir()
    fs = mount(layout.root)
    (fs.batches / "text").write_bytes(manifest("b/1.txt"))
    for settings, cause in [
        ("window=8X", "window=8X: not a size"),
        ("window=0", "window=0: not a size"),
        ("window=10000", "smaller than a block of 262144; window= counts bytes"),
        ("window=1M,block=2M", "smaller than a block"),
        ("window=1M,lanes=5", "each lane needs a block, and the window holds 4"),
        ("block=1M", "block= and lanes= need window="),
        ("lanes=2", "block= and lanes= need window="),
        ("skip=-1", "skip=-1: not a whole number"),
        ("version=new", "version=new: "),
        ("has=jpg+", "has=jpg+: it takes extensions"),
        ("has=jpg||png", "it takes extensions"),
        ("unit=row", "unit is sample or file"),
        ("mix=a:1+b:1", "and count=N go together"),
        ("count=5", "and count=N go together"),
        ("mix=a+b:1,count=5", "each source needs a weight"),
        ("mix=a:1+,count=5", "each source needs a weight"),
        *((f"mix=a:{weight},count=5", "a weight is a") for weight in ("0", "-1", "1e3", "nan", "")),
        ("mix=a:1,count=5,dir=a", "takes no dir="),
        ("mix=a:1+a%2F:1,count=5", "twice"),
        ("mix=a:1+b:1,count=5,has=jpg", "empty source: b has no sample with all the files"),
        ("items=5,window=1G", "items= orders numbers"),
    ]:
        with fails_with("EINVAL"):
            os.listdir(fs.control / "epochs" / f"seed=1,size=1,{settings}")
        assert cause in fs.errors().splitlines()[-1]
    for settings, cause in [
        ("has=png,window=1M", "the dataset has no sample with all the files that has= asks for"),
        ("dir=none", "none has no regular files"),
        ("dir=a,from=text", "a has none of the files of the batch that from= names"),
        ("skip=2", "skip= leaves none of its 2 samples"),
        ("rank=0,world=3,even=drop", "2 samples are too few for 3 ranks"),
    ]:
        assert os.listdir(fs.control / "epochs" / f"seed=1,size=1,{settings}") == []
        assert f"{settings}: the epoch is empty: {cause}" in fs.errors().splitlines()[-1]
