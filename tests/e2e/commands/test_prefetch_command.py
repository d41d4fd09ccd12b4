"""`batchfs prefetch`."""

import subprocess

import pytest

from support import faults
from support.programs import BATCHFS, TIMEOUT, failure_of, output_of, started, wait_until
from support.stores import assert_reads, mount_cold
from support.streams import manifest


@pytest.fixture
def cold(site, mount):
    source, files = site.put_shards(3, 20)
    return mount_cold(mount, source, "fetch=samples"), files


def test_wait_returns_once_files_and_directories_need_no_store(site, cold):
    fs, files = cold
    wanted = [name for name in files if name.startswith("1.tar/")] + ["2.tar/2-0007"]
    padding = ["# " + "x" * 1000] * 40  # More than one ioctl takes.
    request = manifest("1.tar", *padding, wanted[-1])
    assert output_of(BATCHFS, "prefetch", fs.root, "--wait", stdin=request) == b""
    with site.proxy.recording() as requests:
        assert_reads(fs, files, wanted)
    assert requests == []
    with site.proxy.recording() as requests:
        assert_reads(fs, files, ["0.tar/0-0001"])
    assert requests != []


def test_only_wait_waits_for_the_store(site, cold, tmp_path):
    fs, _ = cold
    (tmp_path / "list").write_bytes(manifest("."))
    with site.proxy.fault(faults.hold) as held:
        output_of(BATCHFS, "prefetch", fs.root, tmp_path / "list")
        wait_until(lambda: held, "the fetching starts")
        waiter = subprocess.Popen([BATCHFS, "prefetch", fs.root, tmp_path / "list", "--wait"])
        with started(BATCHFS, "prefetch", fs.root, tmp_path / "list", "--wait") as cancelled:
            with pytest.raises(subprocess.TimeoutExpired):
                waiter.wait(0.3)
            cancelled.terminate()
            assert cancelled.wait(TIMEOUT) < 0
    assert waiter.wait(TIMEOUT) == 0


def test_wait_fails_with_the_cause(site, cold):
    fs, _ = cold
    site.delete("1.tar")
    assert "1.tar" in failure_of(BATCHFS, "prefetch", fs.root, "--wait", stdin=manifest("."))


def test_mistakes_are_named(fs, tmp_path):
    assert "line 2: absent" in failure_of(BATCHFS, "prefetch", fs.root,
                                          stdin=manifest("cat", "absent"))
    assert "no-list: No such file" in failure_of(BATCHFS, "prefetch", fs.root, tmp_path / "no-list")
    assert "not a batchfs mount point" in failure_of(BATCHFS, "prefetch", tmp_path)
    assert output_of(BATCHFS, "prefetch", fs.root, "--wait", stdin=b"") == b""
