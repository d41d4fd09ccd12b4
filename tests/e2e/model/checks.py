"""Holds the mount, and `batchfs verify`, to the model."""

import errno
import os

from model.routes import ROUTES, Wanted, in_version
from support.programs import run


class Disagreement(AssertionError):
    """batchfs did what the model does not allow."""


def require(condition, message):
    if not condition:
        raise Disagreement(message)


def check_reads(world, choose, tally):
    """The routes go in a random order, since the first to meet damage may hide it from the rest."""
    model = world.model
    paths = sorted(model.mounted.samples)
    require(world.mount.version()[0] == model.mounted.number, "the mount shows another version")

    may_fail = model.may_fail()
    sound = [path for path in paths if path not in may_fail]
    suspects = sorted(model.harmed_in(model.mounted) & may_fail or may_fail)
    thorough = choose.choice(ROUTES)
    for route in choose.sample(ROUTES, len(ROUTES)):
        batches = [some_of(sound, 2, choose)]
        if suspects:
            batches.append(list(dict.fromkeys(
                some_of(paths, choose.randint(0, 1), choose) + some_of(suspects, 2, choose))))
        batches = [[random_range(route, path, model, choose) for path in batch]
                   for batch in batches]
        if route is thorough:
            batches.append([Wanted(path) for path in some_of(sound, len(sound), choose)])
            batches += [[Wanted(path)] for path in some_of(suspects, 5, choose)]
        for wanted in filter(None, batches):
            check_batch(world, route, wanted, choose, tally)
    # This comes last, since it loads all of the index.
    require(world.mount.names() == paths, f"the mount lists {world.mount.names()}, not {paths}")
    check_another_version(world, choose, tally)


def check_another_version(world, choose, tally):
    model = world.model
    for number in some_of(sorted(set(model.versions) - {model.mounted.number}), 1, choose):
        other = model.versions[number]
        listed = (world.mount.control / f"list@{number}").read_text().split()
        require(listed == sorted(other.samples), f"version {number} lists {listed}")
        for path in some_of(listed, 4, choose):
            check_batch(world, in_version(number), [Wanted(path)], choose, tally, other)


def some_of(paths, count, choose):
    return choose.sample(paths, min(count, len(paths)))


def random_range(route, path, model, choose):
    size = len(model.mounted.samples[path])
    if not route.takes_ranges or size == 0 or choose.random() < 0.4:
        return Wanted(path)
    start = choose.randrange(size)
    return Wanted(path, start, choose.randint(1, size - start))


def check_batch(world, route, wanted, choose, tally, other=None):
    given, ending = [], None
    try:
        for item in route.read(world.client, wanted, choose):
            given.append(item)
    except OSError as error:
        ending = error

    samples, may_fail = (other or world.model.mounted).samples, world.model.may_fail(other)
    where = f"through {route.name}"
    batch = "\nThe batch, with starts and lengths: " + " ".join(str(tuple(each)) for each in wanted)

    def check_error(error, entries):
        require(error.errno in (errno.EIO, errno.ESTALE), f"a wrong error {where}: {error}{batch}")
        require(any(entry.path in may_fail for entry in entries),
                f"a sound sample failed {where}: {error}{batch}")
        tally["errors"] += 1

    for position, (entry, payload) in enumerate(given, 1):
        if isinstance(payload, OSError):
            check_error(payload, [entry])
            continue
        expected = entry.part_of(samples[entry.path])
        if ending and position == len(given):
            expected = expected[:len(payload)]
        if payload != expected:
            same = len(os.path.commonprefix([payload, expected]))
            raise Disagreement(f"wrong bytes of {entry.path} {where}: {len(payload)} were given "
                               f"for {len(expected)}, and the first {same} are right{batch}")
        tally["samples"] += 1
        tally["bytes"] += len(payload)
    if ending:
        check_error(ending, wanted)
    else:
        came = sorted(entry for entry, _ in given)
        require(came == sorted(wanted), f"only {came} came {where}{batch}")


def check_verify(world):
    """It judges the newest version by the store as it is now, whatever any mount has seen."""
    model, version = world.model, world.model.newest
    result = run(*world.mounter.command("verify", world.layout.source()))
    named = {line.partition(": ")[0] for line in result.stdout.decode().splitlines()}
    refused, harmed = model.refused_by(version), model.harmed_in(version)

    must_name, may_name = set(), set()
    for name in refused:
        indexed = version.objects[name].meant
        paths = set(indexed.samples) - version.removed
        if model.source[name].data is None:
            must_name |= paths
        elif indexed.format.is_verbatim:
            must_name |= paths & harmed
        if model.has_checksums and indexed.format.is_verbatim and indexed.format.is_archive:
            # A checksum clears the shard's other samples, unless they have no bytes to check.
            paths = {path for path in paths if path in harmed or not indexed.samples[path]}
        may_name |= paths

    said = f"it exited with {result.returncode} and said:\n{result.stdout.decode()}{result.stderr}"
    allowed = {1} if harmed or named else {0, 1} if refused else {0}
    require(result.returncode in allowed, f"verify should exit with one of {allowed}, but {said}")
    require(must_name <= named, f"verify should name {sorted(must_name - named)}, but {said}")
    require(named <= may_name, f"verify should not name {sorted(named - may_name)}, but {said}")
