"""`index --part` spreads a scan over several jobs, and `index --publish` joins their shares."""

import os

from support.data import KIB, members, samples, tar_of, under, write_files
from support.programs import failure_of, output_of, run
from support.proxy import traffic

SHARDS = {f"{number}.tar": samples(f"{number}-{{}}.jpg", 5, 3 * KIB) for number in range(8)}
LOOSE = samples("loose/{}", 6, 100)
OBJECTS = LOOSE | {name: tar_of(*members(inside)) for name, inside in SHARDS.items()}


def run_share(mount, source, share, *options):
    return output_of(*mount.index_command(source, "--publish", f"--part {share}", *options))


def test_joining_names_what_is_missing_and_gives_the_version_of_one_scan(mount, source):
    files = LOOSE | {name: data for inside in SHARDS.values() for name, data in inside.items()}
    write_files(source, OBJECTS)
    os.link(source / "loose/0", source / "twin")
    _, wanted = mount.reindex(source, "--checksum", "archives=merge")
    join = mount.index_command(source, "--publish", "archives=merge")

    said = [run_share(mount, source, "1/4", "archives=merge")]
    [finished] = source.glob(".batchfs/*.1-of-4")
    write_files(finished.with_suffix(".2-of-4"), {"unfinished": b"killed", "lock": b""})
    assert "of 4 shares, these are missing: 0,2-3;" in failure_of(*join)
    said += [run_share(mount, source, f"{number}/4", "archives=merge") for number in (0, 2, 3)]
    assert sum(int(line.split()[3]) for line in said) == len(files) + 1

    assert mount.reindex(source, "--publish", "archives=merge") == (1, wanted)
    assert len(os.listdir(source / ".batchfs")) == 1
    mount(source).assert_serves(files | {"twin": files["loose/0"]})


def test_data_is_read_by_one_share_and_not_by_the_join(mount, bucket, tmp_path):
    bucket.put(OBJECTS)
    read = []
    for number in range(2):
        with bucket.proxy.recording() as seen:
            run_share(mount, bucket.url, f"{number}/2", f"index={tmp_path}/job{number}")
        read.append({request.path for request in seen})
    assert all(read) and not read[0] & read[1] and len(read[0] | read[1]) == len(OBJECTS)
    with bucket.proxy.recording() as seen:
        mount.reindex(bucket.url, "--publish")
        run_share(mount, bucket.url, "0/1", f"index={tmp_path}/later")
        assert mount.reindex(bucket.url, "--publish")[0] == 1
    assert traffic(seen) == 0
    assert not [key for key in bucket.objects() if "-of-" in key]
    files = {path: data for name in SHARDS for path, data in under(name, SHARDS[name]).items()}
    mount(bucket.url).assert_serves(files | LOOSE)


def test_a_share_is_always_published(mount, source):
    result = run(*mount.index_command(source, "--part 0/2"))
    assert result.returncode == 2 and "--part needs --publish" in result.stderr
