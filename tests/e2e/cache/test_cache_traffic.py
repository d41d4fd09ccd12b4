"""What reading costs at the store, counted in requests and bytes."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import faults
from support.archives import archive_of
from support.data import KIB, MIB, samples, write_sparse
from support.programs import wait_until
from support.proxy import traffic
from support.stores import UNCACHED, assert_reads, mount_cold, read_epoch, size_of

TIERS = ["ram_size", "cache_size"]


def only(tier, size):
    return "ram_size=0", "cache_size=0", "hedge=off", f"{tier}={size}"


def epoch_traffic(fs, store, files, seed, batch=128):
    with store.proxy.recording() as seen:
        read_epoch(fs, files, seed, batch)
        store.proxy.settle()
    return traffic(seen)


@pytest.mark.parametrize("tier", TIERS)
def test_half_the_dataset_gives_nearly_half_the_hits(mount, site, tier):
    source, files = site.put_shards(4, 200)
    dataset = sum(path.stat().st_size for path in site.folder.iterdir())
    fs = mount_cold(mount, source, *only(tier, dataset // 2))
    first, *later = (epoch_traffic(fs, site, files, seed, 32) / size_of(files) for seed in range(3))
    assert 1 <= first <= 2
    assert all(0.45 < missed <= 0.55 for missed in later), later


@pytest.mark.parametrize("tier", TIERS)
def test_dataset_that_fits_is_fetched_once_in_large_pieces(mount, site, tier):
    source, files = site.put_shards(4, 400)
    fs = mount_cold(mount, source, *only(tier, "64M"))
    with site.proxy.recording() as seen:
        assert epoch_traffic(fs, site, files, 0) <= 1.2 * size_of(files)
    assert len(seen) < len(files) / 4
    assert epoch_traffic(fs, site, files, 1) == 0


def test_tiny_samples_soon_come_in_blocks(mount, site):
    source, files = site.put_shards(4, 4000, 16)
    fs = mount_cold(mount, source, "hedge=off")
    with site.proxy.recording() as seen:
        read_epoch(fs, files, 0)
    assert len(seen) < 700


def test_miss_ahead_of_the_reader_takes_its_run_in_one_request(mount, site):
    source, files = site.put_shards(4, 8, MIB - KIB)
    fs = mount_cold(mount, source, "fetch=blocks", "hedge=off")
    site.proxy.settle()
    with site.proxy.recording() as seen:
        assert_reads(fs, files, ["0.tar/0-0000", "0.tar/0-0001", "3.tar/3-0001"])
    spans = [request.span for request in seen if request.path.endswith("/3.tar")]
    assert spans == [range(4 * MIB)]


@pytest.mark.parametrize("size", [KIB, 10 * KIB])
def test_dataset_that_does_not_fit_costs_at_most_twice_what_is_asked(mount, site, size):
    source, files = site.put_shards(2, 200, size)
    fs = mount_cold(mount, source, *only("ram_size", size_of(files) // 4))
    assert epoch_traffic(fs, site, files, 0) <= 2 * size_of(files)


def test_first_batch_fetches_only_itself(mount, site):
    source, files = site.put_shards(4, 400)
    fs = mount_cold(mount, source, "hedge=off")
    batch = {name: files[name] for name in random.Random(0).sample(list(files), 32)}
    assert epoch_traffic(fs, site, batch, 0) <= 2 * size_of(batch)


def test_neighbours_share_a_request_in_any_order(mount, site):
    source, files = site.put_shards(2, 100)
    fs = mount_cold(mount, source, *UNCACHED)
    names = list(files)[10:50] + list(files)[150:190]
    with site.proxy.recording() as seen:
        assert_reads(fs, files, random.Random(0).sample(names, len(names)))
    assert len(seen) <= 4 and traffic(seen) < 1.1 * size_of(files, names)


@pytest.mark.parametrize("fetch", ["samples", "blocks"])
@pytest.mark.concurrent
def test_readers_that_miss_together_make_one_request(mount, site, fetch):
    source, files = site.put_shards(2, 10)
    fs = mount_cold(mount, source, f"fetch={fetch}", "hedge=off")
    site.proxy.settle()
    # They want one sample, or different samples of one block.
    names = list(files)[:8] if fetch == "blocks" else list(files)[:1] * 8
    with site.proxy.fault(faults.delay(0.3)) as seen, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: assert_reads(fs, files, [name]), names))
    assert len(seen) == 1


def test_name_that_repeats_is_fetched_once(mount, site):
    source, files = site.put_shards(2, 10)
    fs = mount_cold(mount, source, *UNCACHED)
    with site.proxy.recording() as seen:
        assert_reads(fs, files, ["0.tar/0-0003", "1.tar/1-0003"] * 5)
    assert len(seen) == 2


def test_loose_object_costs_one_request(mount, bucket):
    files = bucket.put(samples("{}", 40, 10 * KIB))
    fs = mount(bucket.url, "hedge=off")
    with bucket.proxy.recording(lambda request: not request.is_listing) as seen:
        for seed in range(2):
            read_epoch(fs, files, seed, 8)
    assert len([request for request in seen if ".batchfs" not in request.path]) == len(files)


@pytest.mark.parametrize("tier", TIERS)
def test_full_cache_follows_a_reader_that_moves_on(mount, site, tier):
    source, files = site.put_shards(8, 100)
    fs = mount_cold(mount, source, *only(tier, "4M"))
    # Requests end in any order, so the favourites must not be among those that fill it.
    assert_reads(fs, files, list(files)[:-100])
    favourites = dict(list(files.items())[-100:])
    costs = [epoch_traffic(fs, site, favourites, seed) for seed in range(6)]
    assert costs[0] > size_of(favourites) / 2 and costs[-1] < size_of(favourites) / 10, costs


def test_new_dataset_displaces_an_old_one(mount, site, tmp_path):
    options = *only("cache_size", "4M"), f"cache={tmp_path}/cache"
    source, old = site.put_shards(4, 100)
    fs = mount_cold(mount, source, *options)
    assert_reads(fs, old)
    fs.unmount()

    new = samples("{}", 200, 10 * KIB)
    site.put({"new.tar": archive_of("tar", new)})
    fs = mount_cold(mount, site.url + "new.tar", *options)
    assert epoch_traffic(fs, site, new, 0) >= size_of(new)
    assert epoch_traffic(fs, site, new, 1) < size_of(new) / 10


def test_ram_tier_keeps_to_its_size(mount, site, web):
    for number in range(2):
        write_sparse(site.folder / f"{number}.bin", 150 * MIB, {})
    fs = mount(f"{web.url}/{site.name}/{{0..1}}.bin", "archives=files", *only("ram_size", "16M"))
    before = fs.memory()
    for name in fs.names():
        for start in range(0, 150 * MIB, 10 * MIB):
            assert fs.raw(f"{name}\t{start}\t{10 * MIB}") == [bytes(10 * MIB)]
    wait_until(lambda: fs.memory() - before < (16 + 48) * MIB, "only the tier is left")
