"""Any manifest, split into any writes and read in any sizes, gives the source's bytes in order.

BATCHFS_SEEDS=FIRST:COUNT tries other seeds; a failing test's name holds its seed.
"""

import errno
import json
import os
import random
import tarfile
from typing import NamedTuple

import pytest

from support.data import KIB, MIB, evict, member, under, write_files, write_tar
from support.streams import CONTINUE, RAW, placeholder, raw_entries, send, tar_entries

FIRST_SEED, SEED_COUNT = map(int, os.environ.get("BATCHFS_SEEDS", "0:4").split(":"))
BATCHES_PER_SEED = 25
EDGE_SIZES = [0, 1, 511, 512, 513, 4095, 4096, 4097]


class Wanted(NamedTuple):
    name: str
    start: int = 0
    length: int = -1


def spread(choose, largest):
    """As likely to have few digits as many."""
    return int(largest ** choose.random())


def random_files(choose, count):
    files = {}
    for number in range(count):
        parts = ["".join(choose.choices("ab-é猫", k=spread(choose, 60))) for _ in range(3)]
        name = "/".join(parts[:choose.randint(1, 3)]) + f".{number}"
        size = choose.choice(EDGE_SIZES) if choose.random() < 0.3 else spread(choose, 300 * KIB)
        files[name] = choose.randbytes(size)
    return files


def write_random_source(choose, source):
    files = write_files(source, random_files(choose, 15))
    for number in range(3):
        dialect = choose.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
        inside = random_files(choose, 40)
        parts = (member(name, data, dialect=dialect) for name, data in inside.items())
        write_tar(source / f"{number}.tar", *parts)
        files |= under(f"{number}.tar", inside)
    return files


def random_wanted(choose, files, with_failures):
    names, position, wanted = list(files), 0, []
    for _ in range(spread(choose, 200)):
        # Runs of neighbours and repeats exercise the merging of reads.
        position = choose.choice([position, position + 1, choose.randrange(len(names))])
        name = names[position % len(names)]
        size = len(files[name])
        start = choose.randint(0, size)
        choices = [Wanted(name)] * 4 + [Wanted(name, start)]
        choices.append(Wanted(name, start, choose.randint(0, size - start)))
        if with_failures:
            choices.append(choose.choice([Wanted(f"{name}.lost"), Wanted(name, start, size + 1)]))
        wanted.append(choose.choice(choices))
    return wanted


def outcome(files, wanted):
    """The payload, or a negative errno."""
    if wanted.name not in files:
        return -errno.ENOENT
    rest = files[wanted.name][wanted.start:]
    if wanted.length > len(rest):
        return -errno.ERANGE
    return rest if wanted.length == -1 else rest[:wanted.length]


def as_text(choose, wanted, options):
    lines = list(options)
    for name, start, length in wanted:
        path = choose.choice(["", "", "./", "/"]) + name
        lines.append(path if (start, length) == (0, -1) else f"{path}\t{start}\t{length}")
        lines += choose.choice([[]] * 8 + [[""], ["# comment"]])
    end = choose.choice(["\n", "\r\n", "\r"])
    return end.join(lines) + choose.choice([end, ""])


def as_json(choose, wanted, options):
    fields = [{"objname": name, "start": start, "length": length} for name, start, length in wanted]
    request = {"in": fields, "onob": True, "coer": CONTINUE in options}
    return json.dumps(request, indent=choose.choice([None, 1]), ensure_ascii=choose.random() < 0.5)


def random_manifest(choose, wanted, options):
    # JSON has no raw format, and there a length of 0 does not mean "no bytes".
    fits_json = RAW not in options and all(entry.length != 0 for entry in wanted)
    write = as_json if fits_json and choose.random() < 0.5 else as_text
    encoding = choose.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
    return write(choose, wanted, options).encode(encoding)


def exchange_in_pieces(choose, ctl, request):
    done = 0
    while done < len(request):
        size = spread(choose, len(request))
        send(ctl, request[done:done + size])
        done += size
    largest = choose.choice([16 * KIB, 256 * KIB, 4 * MIB])
    return b"".join(iter(lambda: ctl.read(spread(choose, largest)), b""))


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEED_COUNT), ids="seed{}".format)
@pytest.mark.parametrize("cold", [False, True], ids=["warm", "cold"])
def test_stream_is_the_sources_bytes_in_order(mount, source, engine, cold, seed):
    choose = random.Random(f"{seed} {engine} {cold}")
    files = write_random_source(choose, source)
    with mount(source, engine).ctl() as ctl:
        for _ in range(BATCHES_PER_SEED):
            options = [option for option in (RAW, CONTINUE) if choose.random() < 0.4]
            wanted = random_wanted(choose, files, CONTINUE in options)
            expected = [outcome(files, entry) for entry in wanted]
            if cold:
                evict(source)

            stream = exchange_in_pieces(choose, ctl, random_manifest(choose, wanted, options))
            if RAW in options:
                assert raw_entries(stream) == expected
            else:
                assert tar_entries(stream) == [
                    placeholder(entry.name) if isinstance(data, int) else (entry.name, data)
                    for entry, data in zip(wanted, expected)
                ]
