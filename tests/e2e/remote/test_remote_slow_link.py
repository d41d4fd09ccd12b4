"""Requests that wait for their turn on a full link are not stalled, and are not sent again."""

import pytest

from support import faults
from support.data import KIB, MIB
from support.proxy import Link
from support.stores import mount_cold, read_epoch, size_of


@pytest.mark.parametrize("turn", [256 * KIB, 4 * MIB], ids=["shared", "one answer at a time"])
def test_first_epoch_on_a_steady_link_fetches_the_dataset_about_once(mount, site, turn):
    source, files = site.put_shards(4, 3000)
    fs = mount_cold(mount, source, "ram_size=256M", "cache_size=0", "hedge=on")
    link = Link(60e6, turn)
    with site.proxy.fault(faults.throttle(link)):
        read_epoch(fs, files, 0)
        fs.unmount()
    dataset = sum(shard.stat().st_size for shard in site.folder.glob("*.tar"))
    assert size_of(files) <= link.carried <= 1.1 * dataset
