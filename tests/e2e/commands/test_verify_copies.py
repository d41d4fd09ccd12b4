"""`verify` names no sample that is intact, and passes what a mount would serve."""

from support.data import KIB, members, samples, tar_of, write_shard
from support.programs import output_of, run


def test_published_shard_that_was_restored_in_place_passes(mount, source):
    files = write_shard(source, "a.tar", {"empty": b"", **samples("{}", 4, 100 * KIB)})
    mount.reindex(source, "--publish")
    (source / "a.tar").write_bytes((source / "a.tar").read_bytes())

    mount(source).assert_serves(files)
    assert output_of(*mount.command("verify", source)) == b""


def test_only_the_samples_past_the_cut_of_a_remote_shard_are_named(mount, store):
    shard = tar_of(*members(samples("{}", 5, 10 * KIB)))
    store.put({"a.tar": shard})
    mount.reindex(store.url + "a.tar", "--checksum")
    store.put({"a.tar": shard[:35 * KIB]})

    result = run(*mount.command("verify", store.url + "a.tar"))
    assert [line.partition(b": ")[0] for line in result.stdout.splitlines()] == [b"3", b"4"]
    assert result.returncode == 1
