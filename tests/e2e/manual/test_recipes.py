"""The recipes that need no PyTorch, as they are written but for their paths. The others are in
tests/python."""

from support.data import content, write_files
from support.manual import example, replay


def test_named_batch(mounted):
    replay(example("docs/guides/ways-to-read.md", "batches/cats", under="/srv"), mounted.shell)


def test_byte_range_from_the_shell(machine):
    tokens = content("tokens", 8192)
    write_files(machine.path("/srv/data/loose"), {"tokens.bin": tokens})
    machine.shell("batchfs mount /srv/data/loose /srv/mnt/data; cd /srv/work\n"
                  + example("docs/guides/recipes/byte-ranges.md", "printf", under="/srv"))
    assert machine.path("/srv/work/window.bin").read_bytes() == tokens[4096:4096 + 2048]


def test_several_buckets(machine, corpus, s3):
    s3.make_bucket("crawl")
    s3.put("crawl", {"images/0001.jpg": b"crawled"})
    machine.shell(example("docs/guides/recipes/buckets.md", "batchfs mount", under="/srv"),
                  environment=corpus)
    replay(example("docs/guides/recipes/buckets.md", "batchfs get", under="/srv"), machine.shell)
    epoch = "/srv/mnt/data/.batchfs/epochs/seed=1,size=9,dir=web/000000.tar"
    assert machine.shell(f"tar xOf {epoch}") == b"crawled"


def test_labels_as_a_side_shard(machine, pictures):
    machine.shell("batchfs pack /srv/data/loose /srv/data/packed\n"
                  "batchfs mount /srv/data/packed /srv/mnt/data; cd /srv/work\n"
                  + example("docs/guides/recipes/labels.md", "--publish", under="/srv"))
    replay(example("docs/guides/recipes/labels.md", "tar tf", under="/srv"), machine.shell)
    assert machine.path("/srv/mnt/data/dog/7.cls").read_bytes() == b"1\n"
    machine.shell("batchfs mount /srv/data/packed /srv/mnt/corpus -o version=1")
    assert machine.shell("cat /srv/mnt/corpus/.batchfs/list").decode().split() == list(pictures)
