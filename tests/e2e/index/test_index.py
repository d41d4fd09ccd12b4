"""The index is built once, atomically and in bounded memory, and checked before use."""

import os
import re
import subprocess
import time

import pytest

from support.data import (
    END_MARKER, MANY, MIB, flip_bit, header, member, path_of_length, write_file, write_shard,
)
from support.programs import (
    BATCHFS, ENVIRONMENT, LAST_STEPS, TIMEOUT, anonymous_memory, failure_of, killed_at, kills_of,
    output_of, run,
)
from support.streams import entries, manifest
from support.trees import identities, published_indexes


def test_second_mount_reuses_the_index(mount, source, fs, files):
    fs.unmount()
    before = identities(mount.index_files())
    write_file(source / "unseen", b"added after indexing")

    second = mount(source)
    assert len(before) == 1
    assert identities(mount.index_files()) == before
    assert second.names() == sorted(files)
    assert second.tar(*files) == entries(files, files)


def test_reused_index_knows_a_file_that_changed_between_mounts(mount, source, fs):
    fs.unmount()
    (source / "cat/1.jpg").write_bytes(b"changed")
    assert mount(source).refusal(manifest("cat/1.jpg")) == "ESTALE"


def test_index_command_picks_up_changes_and_spares_a_live_mount(mount, source, fs, files):
    write_file(source / "added", b"new")
    (source / "cat/1.jpg").unlink()
    mount.reindex(source)

    assert set(mount(source).names()) == set(files) - {"cat/1.jpg"} | {"added"}
    assert fs.names() == sorted(files)
    assert fs.raw("dog/7.jpg") == [files["dog/7.jpg"]]


def test_sources_and_archive_modes_do_not_share_an_index(mount, tmp_path):
    write_shard(tmp_path / "one/data", "a.tar", {"x": b"1"})
    write_shard(tmp_path / "two/data", "a.tar", {"y": b"2"})
    assert mount(tmp_path / "one/data").names() == ["a.tar/x"]
    assert mount(tmp_path / "two/data").names() == ["a.tar/y"]
    assert mount(tmp_path / "two/data", "archives=merge").names() == ["y"]


def test_mounts_that_start_together_all_get_a_whole_index(mount, large_shard):
    for fs in [mount.start(large_shard) for _ in range(3)]:
        assert fs.wait_for_start(), fs.log()
        assert fs.names() == sorted(MANY)


def test_failed_indexing_keeps_the_old_index(mount, source, files):
    mount.reindex(source)
    write_file(source / "cut.tar", member("x", bytes(2000))[:1000])
    assert run(*mount.index_command(source)).returncode == 1
    assert mount(source).names() == sorted(files)


@pytest.mark.parametrize("had_index", [False, True], ids=["first index", "later index"])
def test_kill_at_any_moment_leaves_the_old_index_or_none(mount, source, large_shard, had_index):
    write_file(source / "old", b"1")
    if had_index:
        mount.reindex(source)
    old = mount.index_files()
    os.link(large_shard, source / "large.tar")
    whole = sorted(f"large.tar/{name}" for name in MANY) + ["old"]

    for _ in kills_of(*mount.index_command(source)):
        if mount.index_files() != old:
            break
    assert mount(source).names() == whole


@pytest.mark.parametrize("calls", LAST_STEPS.values(), ids=LAST_STEPS)
def test_kill_at_the_last_step_leaves_the_old_index(mount, source, files, calls):
    mount.reindex(source)
    write_file(source / "added", b"new")
    killed_at(calls, *mount.index_command(source))
    assert mount(source).names() == sorted(files)


def with_name_changed(index):
    """A root is compressed, so no name shows in it."""
    if b"a13.jpg" not in index:
        return flip_bit(index, len(index) // 2)
    return index.replace(b"a13.jpg", b"a13.jpX")


DAMAGES = {
    "emptied": lambda index: b"",
    "cut in half": lambda index: index[:len(index) // 2],
    "zeroed": lambda index: bytes(len(index)),
    "start overwritten": lambda index: b"\xa5" * 8192 + index[8192:],
    "all but the start overwritten": lambda index: (
        index[:min(8192, len(index) // 2)].ljust(len(index), b"\xa5")),
    "one name changed": with_name_changed,
}


@pytest.fixture(params=[(), ("--publish",)], ids=["local", "published"])
def where(request):
    return request.param


@pytest.fixture
def alter_index(mount, source, files, where):
    def write(alter):
        mount.reindex(source, *where)
        [index] = published_indexes(source) if where else mount.index_files()
        altered = alter(index.read_bytes())
        index.unlink()
        index.write_bytes(altered)

    return write


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_damaged_index_is_refused_until_it_is_rebuilt(
    mount, source, files, where, alter_index, damage
):
    alter_index(damage)
    assert "damaged" in mount.failure(source)
    assert "damaged" in failure_of(*mount.command("verify", source))
    mount.reindex(source, *where)
    assert mount(source).tar(*files) == entries(files, files)


def test_index_of_a_later_format_is_refused(mount, source, alter_index):
    # The format version is the trailer's third field; see src/index/format.h.
    later = (999).to_bytes(4, "little")
    alter_index(lambda index: index[:-16] + later + index[-12:])
    assert re.search(r"format.*\b999\b", mount.failure(source))


def test_indexing_holds_less_in_memory_than_the_names_it_sorts(mount, source):
    count, folder = 50_000, path_of_length(3500)
    shard = source / "names.tar"
    template = header(f"{folder}/######")
    with open(shard, "wb") as file:
        for number in range(count):
            file.write(template.replace(b"######", b"%06d" % (number * 7919 % count)))
        file.write(END_MARKER)

    peak, deadline = 0, time.monotonic() + 3 * TIMEOUT
    with subprocess.Popen(mount.index_command(shard), env=ENVIRONMENT) as indexer:
        while indexer.poll() is None and time.monotonic() < deadline:
            peak = max(peak, anonymous_memory(indexer.pid))
            time.sleep(0.005)
        indexer.kill()

    assert indexer.returncode == 0
    assert 0 < peak < 128 * MIB < count * len(folder)
    assert mount(shard).raw(f"{folder}/000000", f"{folder}/{count - 1:06}") == [b"", b""]


@pytest.mark.parametrize(
    "user, variables, expected",
    [
        (0, ["XDG_CACHE_HOME={}/xdg"], "system/batchfs"),
        (1000, ["XDG_CACHE_HOME={}/xdg"], "xdg/batchfs"),
        (1000, ["XDG_CACHE_HOME=relative"], "home/.cache/batchfs"),
        (1000, [], "home/.cache/batchfs"),
    ],
    ids=["root", "XDG_CACHE_HOME", "relative XDG_CACHE_HOME", "HOME"],
)
def test_index_goes_to_the_users_cache_by_default(tmp_path, source, user, variables, expected):
    # In a namespace of its own, /var/cache is a folder of this test's.
    private = "unshare", "--map-root-user", "--mount"
    if run(*private, "true").returncode != 0:
        pytest.skip("needs user namespaces")
    (tmp_path / "system").mkdir()
    output_of(
        *private, "sh", "-c", 'mount --bind system /var/cache && exec "$@"', "sh",
        "unshare", f"--map-user={user}",
        "env", "--unset=XDG_CACHE_HOME", f"HOME={tmp_path}/home",
        *(variable.format(tmp_path) for variable in variables),
        BATCHFS, "index", source, cwd=tmp_path,
    )
    assert [path.parents[1] for path in tmp_path.rglob("1.index")] == [tmp_path / expected]
