"""umount(8) with our helper returns only when the daemon has let go of its source."""

import contextlib
import os
import subprocess

import pytest

from support.data import samples, write_files
from support.machine import new_machine
from support.programs import TIMEOUT, wait_until
from support.trees import files_in

FILES = samples("cat/{}.jpg", 5, 700)


@pytest.fixture
def machine(tmp_path):
    with new_machine(tmp_path) as machine:
        machine.place_build()
        machine.directory("/srv/disk")
        machine.directory("/srv/mnt", "owner")
        machine.shell("mount -t tmpfs disk /srv/disk")
        write_files(machine.path("/srv/disk"), FILES)
        yield machine


def helper_is_waiting(machine):
    """It sleeps, and the umount that it ran has ended."""
    for process in machine.path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if "(umount.fuse.bat) S" in (process / "stat").read_text():
                return not (process / "task" / process.name / "children").read_text()
    return False


@pytest.mark.parametrize("mounter, unmounter", [(None, None), ("owner", None), ("owner", "owner")])
def test_disk_of_the_source_is_free_when_umount_returns(machine, mounter, unmounter):
    machine.shell("batchfs mount /srv/disk /srv/mnt; cat /srv/mnt/cat/1.jpg", user=mounter)
    (daemon,) = machine.daemons()
    machine.shell(f"kill -STOP {daemon}")
    try:
        # With --lazy, umount itself asks the stopped daemon nothing.
        umount = subprocess.Popen(machine.command("umount", "--lazy", "/srv/mnt", user=unmounter))
        wait_until(lambda: umount.poll() is not None
                   or (not machine.mounts() and helper_is_waiting(machine)), "it is unmounted")
        assert umount.poll() is None
    finally:
        machine.shell(f"kill -CONT {daemon}")
    assert umount.wait(TIMEOUT) == 0
    assert machine.daemons() == []
    machine.output_of("umount", "/srv/disk")


@pytest.mark.parametrize("mount, user", [("batchfs mount", None), ("mount -t batchfs", None),
                                         ("batchfs mount", "owner")])
def test_plain_umount_frees_the_disk_and_the_cache_for_the_next_command(machine, mount, user):
    machine.directory("/srv/cache", user)
    machine.shell(f"{mount} /srv/disk /srv/mnt -o cache=/srv/cache; cat /srv/mnt/cat/1.jpg",
                  user=user)
    machine.shell("umount /srv/mnt; flock --nonblock 0 </srv/cache/batchfs.blocks;"
                  " umount /srv/disk")


def test_mounts_that_end_without_umount_leave_one_entry_in_its_table(machine):
    for _ in range(2):
        machine.shell("batchfs mount /srv/disk /srv/mnt")
        machine.signal_daemon("TERM")
    assert machine.path("/run/mount/utab").read_text().count("TARGET=/srv/mnt ") == 1
    machine.shell("batchfs mount /srv/disk /srv/mnt; umount /srv/mnt; umount /srv/disk")
    assert "/srv/mnt" not in machine.path("/run/mount/utab").read_text()


@pytest.mark.parametrize("keeper", ["bind mount", "open file"])
def test_umount_does_not_wait_for_a_daemon_that_still_serves(machine, keeper):
    machine.shell("batchfs mount /srv/disk /srv/mnt")
    if keeper == "bind mount":
        machine.shell("mkdir /srv/bound; mount --bind /srv/mnt /srv/bound")
        result = machine.run("umount", "/srv/mnt")
        assert files_in(machine.path("/srv/bound")) == FILES
    else:
        with open(machine.path("/srv/mnt/cat/1.jpg"), "rb") as file:
            result = machine.run("umount", "--lazy", "/srv/mnt")
            assert file.read() == FILES["cat/1.jpg"]
    assert (result.returncode, result.stderr) == (0, "")
    assert os.listdir(machine.path("/srv/mnt")) == []


def test_refusals_are_still_those_of_umount(machine):
    machine.shell("batchfs mount /srv/disk /srv/mnt", user="owner")
    assert machine.run("umount", "/srv/mnt", user="stranger").returncode != 0
    busy = machine.run("sh", "-c", "cd /srv/mnt && umount /srv/mnt", user="owner")
    assert busy.returncode == 32 and "busy" in busy.stderr
    assert len(machine.mounts()) == 1


def test_mount_whose_daemon_has_died_is_unmounted(machine):
    machine.shell("batchfs mount /srv/disk /srv/mnt")
    machine.signal_daemon("KILL")
    machine.output_of("umount", "/srv/mnt")
    assert machine.mounts() == []
