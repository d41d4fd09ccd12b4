"""A mount that several users share, and the ways in which each of them can read it."""

import itertools
import os
import pathlib
import random

from support import protocol, streams
from support.data import content, write_files
from support.machine import TEAM, USERS
from support.streams import CONTINUE, RAW, manifest, raw_entries, tar_entries

ROOT = pathlib.Path("/srv/mnt")
CONTROL = ROOT / ".batchfs"
BATCHES = CONTROL / "batches"


def share(machine, *options, source="/srv/data"):
    machine.output_of("batchfs", "mount", source, ROOT, "-o", ",".join(["allow_other", *options]))


def open_ctl():
    return open(CONTROL / "ctl", "r+b", buffering=0)


def stream_of(request):
    with open_ctl() as ctl:
        return streams.exchange(ctl, request)


def raw(*lines):
    return raw_entries(stream_of(manifest(RAW, CONTINUE, *lines)))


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


def places_of(*names):
    with open(CONTROL / "ctl", "rb", buffering=0) as ctl:
        size, _ = protocol.send(ctl, manifest(RAW, CONTINUE, *names))
        paths = [protocol.path_of(ctl, number) for number in range(len(names) + 2)]
        return [place.size for place in protocol.places(ctl, size)], set(paths) - {""}
