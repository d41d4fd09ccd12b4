"""What an epoch costs at the store when the dataset is far larger than the cache."""

import errno
import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import faults
from support.cap import tries
from support.data import KIB, MIB, members, samples, tar_of
from support.orders import read_order, read_shards
from support.programs import wait_until
from support.proxy import traffic
from support.stores import assert_reads, mount_cold, size_of
from support.streams import fails_with, tar_entries

TIERS = ["ram_size", "cache_size"]
WINDOW = "window=2M,block=256K,size=25"


class Job:
    """A mount of 25 MB with one tier, and what its reads cost."""

    def __init__(self, mount, site, tier="ram_size", size="4M"):
        self.site = site
        source, self.files = site.put_shards(8, 100, 30 * KIB)
        self.names = sorted(self.files)
        self.size = sum(shard.stat().st_size for shard in site.folder.iterdir())
        self.fs = mount_cold(mount, source, "ram_size=0", "cache_size=0", "hedge=off",
                             f"{tier}={size}")
        site.proxy.settle()

    def epoch(self, settings):
        return self.fs.root / ".batchfs/epochs" / settings

    def cost(self, read):
        """The share of the dataset that was fetched, and the mean size of a request."""
        with self.site.proxy.recording() as seen:
            read()
            self.site.proxy.settle()
        return traffic(seen) / self.size, traffic(seen) / max(len(seen), 1)

    def read_shard(self, shard):
        entries = tar_entries(shard.read_bytes())
        assert [name for name, data in entries if data != self.files[name]] == []
        return [name for name, _ in entries]

    def read_shards(self, settings, workers=1):
        with ThreadPoolExecutor(workers) as pool:
            return sum(pool.map(self.read_shard, sorted(self.epoch(settings).iterdir())), [])

    def read_as_a_sampler(self, settings, batches=None):
        """It learns the order some batches ahead, and asks for the samples through ctl."""
        with open(self.epoch(settings) / "order", "rb", buffering=0) as order:
            order.read(16)
            ahead = [order.read(8 * 16) for _ in range(4)]
            while ahead[0] and batches != 0:
                ahead.append(order.read(8 * 16))
                numbers = struct.iter_unpack("<II", ahead.pop(0))
                assert_reads(self.fs, self.files, [self.names[sample] for _, sample in numbers])
                batches = batches and batches - 1


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("route", [Job.read_shards, Job.read_as_a_sampler])
def test_epoch_fetches_each_block_once(mount, site, tier, route):
    job = Job(mount, site, tier, "4M" if tier == "ram_size" else "8M")
    share, request_size = job.cost(lambda: route(job, f"seed=1,{WINDOW}"))
    assert 0.95 < share <= 1.1 and request_size >= 200 * KIB, (share, request_size)


@pytest.mark.concurrent
def test_workers_that_take_shards_in_turn_share_blocks(mount, site):
    job = Job(mount, site, size="10M")
    read = []
    share, _ = job.cost(lambda: read.extend(job.read_shards(f"seed=1,{WINDOW}", workers=3)))
    assert sorted(read) == job.names and share <= 1.1


def test_ranks_fetch_nothing_twice_and_a_resumed_one_nothing_that_it_skips(mount, site):
    job = Job(mount, site, size="3M")
    ranks = [f"seed=1,{WINDOW},lanes=4,rank={rank},world=4" for rank in range(4)]
    assert sum(job.cost(lambda: job.read_shards(rank))[0] for rank in ranks) <= 1.05
    assert job.cost(lambda: job.read_shards(f"seed=2,{WINDOW},skip=600"))[0] <= 0.25 + 0.1


@pytest.mark.parametrize("tier", TIERS)
def test_room_that_the_window_leaves_keeps_data_across_epochs(mount, site, tier):
    job = Job(mount, site, tier, "14M")
    _, *later = (job.cost(lambda: job.read_shards(f"seed={seed},{WINDOW}"))[0] for seed in range(3))
    assert all(share < 0.8 for share in later), later


def test_reader_that_leaves_the_order_gets_right_bytes_at_a_bounded_cost(mount, site):
    job = Job(mount, site)
    shards = sorted(job.epoch("seed=1,window=2M,block=256K,size=4").iterdir())
    random.Random(0).shuffle(shards)
    read = []
    share, _ = job.cost(lambda: [read.extend(job.read_shard(shard)) for shard in shards])
    assert sorted(read) == job.names and share < 4, share


def test_abandoned_epoch_gives_way_to_the_next(mount, site):
    job = Job(mount, site)
    with open(job.epoch(f"seed=1,{WINDOW}") / "000000.tar", "rb") as abandoned:
        abandoned.read(MIB)
        seeds = iter(range(2, 100))
        settings = "seed={}," + WINDOW + ",skip=700"
        wait_until(lambda: job.cost(lambda: job.read_shards(settings.format(next(seeds))))[1]
                   > 100 * KIB, "the next epoch is fetched in blocks")


def test_epoch_that_was_closed_early_gives_way_at_once(mount, site):
    job = Job(mount, site)
    for seed in range(3):
        with open(job.epoch(f"seed={seed},{WINDOW}") / "000000.tar", "rb") as left:
            left.read(MIB)
    assert job.cost(lambda: job.read_shards(f"seed=9,{WINDOW},skip=600"))[1] > 150 * KIB


def test_blocks_that_fail_to_come_are_fetched_again(mount, site):
    job = Job(mount, site)
    with site.proxy.fault(faults.status(403), times=3):
        with open(job.epoch(f"seed=1,{WINDOW}") / "000000.tar", "rb", buffering=0) as shard:
            try:
                shard.read(KIB)
            except OSError as error:
                assert error.errno == errno.EIO
        site.proxy.settle()
    assert sorted(job.read_shards(f"seed=1,{WINDOW}")) == job.names


@tries("`window=`, for one rank")
def test_window_that_the_tiers_cannot_hold_is_refused(mount, site):
    job = Job(mount, site)
    with fails_with("EINVAL"):
        os.listdir(job.epoch("seed=1,size=100,window=8M"))
    assert "lower window=, or raise ram_size= or cache_size=" in job.fs.errors()
    assert os.listdir(job.epoch("seed=1,size=100,window=8M,rank=0,world=2"))


@pytest.mark.parametrize("scattered", [False, True])
@pytest.mark.parametrize("route", ["shards", "order"])
def test_epoch_over_a_small_directory_fetches_little_else(mount, site, scattered, route):
    files = samples("train/{:04}", 950, 10 * KIB) | samples("val/{:04}", 50, 10 * KIB)
    stored = random.Random(0).sample(list(files), len(files)) if scattered else list(files)
    site.put({f"{n}.tar": tar_of(*members({name: files[name] for name in stored[n::2]}))
              for n in range(2)})
    fs = mount_cold(mount, site.url + "{0..1}.tar", "archives=merge", "hedge=off")
    site.proxy.settle()
    wanted = sorted(name for name in files if name.startswith("val"))
    epoch = fs.root / ".batchfs/epochs/seed=1,size=16,dir=val"
    with site.proxy.recording() as seen:
        if route == "shards":
            assert dict(read_shards(epoch)) == {name: files[name] for name in wanted}
        else:
            for _, sample in read_order(epoch)[1]:
                assert_reads(fs, files, [wanted[sample]])
        site.proxy.settle()
    assert 0.9 < traffic(seen) / size_of(files, wanted) <= 1.3
