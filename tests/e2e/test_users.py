"""One mount for many users, each a real uid. The kernel, judging the source's own files, is the
oracle for what a user may have."""

import errno
import itertools
import os
import pathlib
import random
import shutil
import stat
import tarfile

import pytest

from support import protocol, streams
from support.data import content, member, write_file, write_files, write_tar
from support.machine import TEAM, USERS, new_machine
from support.programs import REPOSITORY
from support.streams import CONTINUE, RAW, fails_with, manifest, raw_entries, tar_entries

ROOT = pathlib.Path("/srv/mnt")
CONTROL = ROOT / ".batchfs"
BATCHES = CONTROL / "batches"
SECRET = b"for the owner alone"


@pytest.fixture
def machine(tmp_path):
    with new_machine(tmp_path) as machine:
        machine.place_build()
        machine.directory(ROOT)
        write_files(machine.path("/srv/data"), {"open": b"for all", "private/secret": SECRET})
        machine.directory("/srv/data/private", "owner").chmod(0o700)
        yield machine


def share(machine, *options, source="/srv/data"):
    machine.output_of("batchfs", "mount", source, ROOT, "-o", ",".join(["allow_other", *options]))


def open_ctl():
    return open(CONTROL / "ctl", "r+b", buffering=0)


def stream_of(request):
    with open_ctl() as ctl:
        return streams.exchange(ctl, request)


def raw(*lines):
    return raw_entries(stream_of(manifest(RAW, CONTINUE, *lines)))


def errors():
    return (CONTROL / "errors").read_text()


def opened(root, names):
    """For each name, its bytes or a negative errno."""
    def read(name):
        try:
            return pathlib.Path(root, name).read_bytes()
        except OSError as error:
            return -error.errno

    return list(map(read, names))


def discovered(root):
    """The files that a walk finds, and can read."""
    paths = (pathlib.Path(parent, name) for parent, _, names in os.walk(root) for name in names)
    return sorted(str(path.relative_to(root)) for path in paths
                  if os.access(path, os.R_OK) and not path.is_symlink())


def write_guarded_tree(root):
    """Every kind of owner and mode, three levels deep, and links that cross them."""
    chance = random.Random(1)
    folders = ["/".join(parts) for depth in (1, 2, 3)
               for parts in itertools.product("abc", repeat=depth)]
    files = [f"{folder}/{number}" for folder in folders for number in range(4)]
    write_files(root, {name: content(name, 100) for name in files})
    for name in folders + files:
        modes = [0o644, 0o640, 0o600, 0o604, 0o044, 0o000] if name in files else [
            0o755, 0o755, 0o755, 0o750, 0o700, 0o711, 0o744, 0o705]
        os.chown(root / name, chance.choice([0, *USERS.values()]), chance.choice([0, TEAM]))
        os.chmod(root / name, 0o755 if name == "a" else chance.choice(modes))
    links = {f"link{number}": chance.choice(files) for number in range(20)}
    links |= {f"to-{number}": folder for number, folder in enumerate(folders)}
    for name, target in links.items():
        (root / name).symlink_to(target)
    through = [f"to-{number}/1" for number in range(len(folders))]
    return [*files, *list(links)[:20], *through, *(f"{folder}/absent" for folder in folders)]


def by_every_route(names):
    (BATCHES / "all").write_bytes(manifest(CONTINUE, *names))
    asked = streams.request(*({"objname": name} for name in names), coer=True, onob=True)
    shards = sorted((CONTROL / "epochs/seed=1,size=50").iterdir())
    return {
        "files": opened(ROOT, names),
        "raw": raw(*names),
        "named": tar_entries((BATCHES / "all.tar").read_bytes()),
        "json": tar_entries(stream_of(asked)),
        "list": (CONTROL / "list").read_text().split(),
        "list0": (CONTROL / "list0").read_text().split("\0")[:-1],
        "epoch": [entry for shard in shards for entry in tar_entries(shard.read_bytes())],
    }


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


def places_of(*names):
    with open(CONTROL / "ctl", "rb", buffering=0) as ctl:
        size, _ = protocol.send(ctl, manifest(RAW, CONTINUE, *names))
        paths = [protocol.path_of(ctl, number) for number in range(len(names) + 2)]
        return [place.size for place in protocol.places(ctl, size)], set(paths) - {""}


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
