"""One mount for many users, each a real uid. The kernel, judging the source's own files, is the
oracle for what a user may have."""

import errno
import os
import shutil
import stat
import tarfile

import pytest

from support import streams
from support.data import content, member, write_file, write_files, write_tar
from support.machine import USERS, new_machine
from support.programs import REPOSITORY
from support.streams import fails_with, manifest, tar_entries
from support.users import (
    BATCHES, CONTROL, ROOT, by_every_route, discovered, opened, places_of, raw, share, stream_of,
    write_guarded_tree)

SECRET = b"for the owner alone"


@pytest.fixture
def machine(tmp_path):
    with new_machine(tmp_path) as machine:
        machine.place_build()
        machine.directory(ROOT)
        write_files(machine.path("/srv/data"), {"open": b"for all", "private/secret": SECRET})
        machine.directory("/srv/data/private", "owner").chmod(0o700)
        yield machine


def errors():
    return (CONTROL / "errors").read_text()


@pytest.mark.parametrize("kind", ["loose", "tar"])
def test_every_route_gives_each_user_what_the_kernel_would(machine, kind):
    tree = machine.directory("/srv/tree")
    names = write_guarded_tree(tree)
    with tarfile.open(machine.path("/srv/tree.tar"), "w") as archive:
        archive.add(tree, ".")
    share(machine, source="/srv/tree.tar" if kind == "tar" else "/srv/tree")

    # Root goes first, so that whatever can be cached is.
    for user in "root", *USERS:
        expected = machine.call(user, opened, "/srv/tree", names)
        listed = machine.call(user, discovered, "/srv/tree")
        assert listed and (user == "root") != (-errno.EACCES in expected)
        got = machine.call(user, by_every_route, names)
        assert got["files"] == got["raw"] == expected
        payloads = [data if isinstance(data, bytes) else b"" for data in expected]
        assert [data for _, data in got["named"]] == [data for _, data in got["json"]] == payloads
        assert got["list"] == got["list0"] == listed
        assert sorted(got["epoch"]) == [(name, content(name, 100)) for name in listed]


def test_closed_directory_refuses_every_spelling_alike(machine):
    share(machine)
    lines = ["private/secret", "private/absent", "private/secret\t0\t0", "private/secret\t99\t1",
             "/srv/mnt/private/secret", " private\\secret", "private/../open"]
    assert machine.call("stranger", raw, *lines) == [-errno.EACCES] * len(lines)


def test_closed_directory_is_no_epoch_and_no_prefetch(machine):
    share(machine)
    epoch = CONTROL / "epochs/seed=1,size=9,dir=private"
    assert tar_entries(machine.call("owner", (epoch / "000000.tar").read_bytes)) == [
        ("private/secret", SECRET)]
    with fails_with("EACCES", "ENOENT"):
        machine.call("stranger", (epoch / "000000.tar").read_bytes)
    result = machine.run("batchfs", "prefetch", ROOT, stdin=b"private/secret", user="stranger")
    assert result.returncode == 1 and "ermission denied" in result.stderr


def test_closed_shard_keeps_its_members(machine):
    write_tar(machine.path("/srv/data/closed.tar"), member("x", SECRET)).chmod(0o600)
    share(machine)
    assert machine.call("root", raw, "closed.tar/x") == [SECRET]
    assert machine.call("stranger", raw, "closed.tar/x") == [-errno.EACCES]
    asked = streams.request({"objname": "closed.tar", "archpath": "x"})
    with fails_with("EACCES"):
        machine.call("stranger", stream_of, asked)


def test_links_in_a_manifest_never_leave_the_mount(machine):
    write_file(machine.path("/srv/outside/secret"), SECRET)
    links = {"absolute": "/srv/outside/secret", "relative": "../../outside/secret",
             "folder": "/srv/outside", "inside": "/srv/mnt/private/secret"}
    write_tar(machine.path("/srv/data/a.tar"),
              *(member(name, type=tarfile.SYMTYPE, linkname=to) for name, to in links.items()))
    machine.path("/srv/data/folder").symlink_to("../outside")
    share(machine)
    names = "a.tar/absolute", "a.tar/relative", "a.tar/folder/secret", "folder/secret"
    assert machine.call("root", raw, *names, "../outside/secret") == [-errno.ENOENT] * 5
    assert machine.call("owner", raw, "a.tar/inside") == [SECRET]
    assert machine.call("stranger", raw, "a.tar/inside") == [-errno.EACCES]


def test_direct_reader_learns_of_nothing_refused_and_needs_no_right_to_the_source(machine):
    share(machine)
    assert machine.call("stranger", places_of, "private/secret", "open") == (
        [len(b"for all")], {"/srv/data/open"})
    machine.path("/srv/data").chmod(0o700)
    shutil.copytree(REPOSITORY / "python/batchfs", machine.path("/srv/python/batchfs"))
    script = ("import sys; sys.path.append('/srv/python'); import batchfs\n"
              f"with batchfs.open('{ROOT}') as fs: print(bytes(fs.get([sys.argv[1]])[0]))")
    command = "/usr/bin/python3", "-c", script
    assert SECRET in machine.output_of(*command, "private/secret", user="owner")
    assert "[Errno 13]" in machine.run(*command, "private/secret", user="stranger").stderr


def test_named_batches_and_errors_are_private(machine):
    share(machine)
    mine = BATCHES / "mine"
    machine.call("owner", mine.write_bytes, manifest("private/secret"))
    machine.call("owner", raw, "private/misspelt")
    assert SECRET in machine.call("owner", mine.with_suffix(".tar").read_bytes)

    assert machine.call("stranger", os.listdir, BATCHES) == []
    from_mine = CONTROL / "epochs/seed=1,size=9,from=mine/000000.tar"
    assert SECRET in machine.call("owner", from_mine.read_bytes)
    for attempt in (mine.read_bytes, mine.with_suffix(".tar").read_bytes, mine.stat, mine.unlink,
                    from_mine.read_bytes, lambda: mine.rename(BATCHES / "taken")):
        machine.call("owner", mine.stat)
        with fails_with("ENOENT"):
            machine.call("stranger", attempt)
    assert "misspelt" in machine.call("owner", errors)
    assert "misspelt" not in machine.call("stranger", errors)

    machine.call("stranger", mine.write_bytes, manifest("open"))
    for user, name in ("stranger", "open"), ("owner", "private/secret"):
        stream = machine.call(user, mine.with_suffix(".tar").read_bytes)
        assert [entry for entry, _ in tar_entries(stream)] == [name]
    machine.call("stranger", mine.unlink)
    assert sorted(machine.call("owner", os.listdir, BATCHES)) == ["mine", "mine.tar"]


def test_public_files_name_nothing_private_and_only_root_refreshes(machine):
    machine.path("/srv/data/private/hidden").symlink_to("secret")
    share(machine)
    machine.path("/srv/data/private/secret").write_bytes(b"changed")
    assert machine.call("owner", raw, "private/secret") == [-errno.ESTALE]
    script = f"cd {CONTROL}; cat version stats metrics errors list links0"
    public = machine.shell(script, user="stranger")
    assert b"open" in public and b"secret" not in public and b"hidden" not in public
    assert machine.run("batchfs", "refresh", ROOT, user="owner").returncode == 1
    assert machine.output_of("batchfs", "refresh", ROOT).startswith(b"version 2")
    assert b"Verdict" in machine.output_of("batchfs", "doctor", ROOT, "--seconds", "0.1",
                                           user="stranger")


def test_allow_root_lets_in_root_and_the_user_who_mounts_and_no_other(machine):
    os.chown(machine.path(ROOT), USERS["owner"], -1)
    command = "batchfs", "mount", "/srv/data", ROOT, "-o", "allow_root"
    refusal = machine.run(*command, user="owner")
    assert refusal.returncode == 1 and "user_allow_other" in refusal.stderr
    machine.path("/etc/fuse.conf").write_text("user_allow_other\n")
    machine.output_of(*command, user="owner")

    # These go first, so that whatever the kernel can cache, it has.
    names = ["open", "private/secret"]
    for user in "owner", "root":
        got = machine.call(user, by_every_route, names)
        assert got["files"] == got["raw"] == [b"for all", SECRET]
        assert machine.call(user, os.listdir, ROOT / "private") == ["secret"]
    others = [*names, ".batchfs/ctl", ".batchfs/list", ".batchfs/batches/all.tar"]
    assert machine.call("stranger", opened, ROOT, others) == [-errno.EACCES] * len(others)
    for folder in ROOT, ROOT / "private":
        with fails_with("EACCES"):
            machine.call("stranger", os.listdir, folder)


@pytest.mark.parametrize("user", ["root", "owner"])
def test_index_and_cache_are_private_whatever_the_umask(site, machine, user):
    source, files = site.put_shards(1, 3)
    os.chown(machine.path(ROOT), USERS.get(user, 0), -1)
    machine.directory("/srv/given").chmod(0o777)
    for options in "cache_size=8M", "cache_size=8M,index=/srv/given,cache=/srv/given":
        machine.shell(f"umask 0; batchfs mount '{source}' {ROOT} -o {options};"
                      f" cat {ROOT}/0.tar/* >/dev/null; fusermount3 -u {ROOT}", user=user)
    default = "/var/cache/batchfs" if user == "root" else "/srv/home/owner/.cache/batchfs"
    for folder in default, "/srv/given":
        stored = list(machine.path(folder).rglob("*"))
        assert {".index", ".blocks"} <= {path.suffix for path in stored}
        assert [path for path in stored if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
