"""The recipes whose examples are parts of a program, as they are written but for their paths."""

import shlex

import numpy
import pytest
from torch.utils.data import DataLoader

import batchfs.torch
from pictures import picture
from support.data import members, write_files, write_tar
from support.manual import example

COUNT = 4001


@pytest.fixture
def run(mount):
    """Gives the example's variables, which end before the mounts do."""
    scope = {}
    yield lambda code: exec(code, scope) or scope
    scope.clear()


@pytest.fixture
def mount_as_written(mount, tmp_path):
    def start(command):
        _, _, source, root, _, options = shlex.split(command)
        (tmp_path / "mnt").mkdir(exist_ok=True)
        return mount(source, options, root=tmp_path / root)

    return start


@pytest.fixture
def shards(tmp_path):
    """Each sample's label is its number."""
    image = picture("any", side=1, kind="jpeg")
    for shard in range(4):
        files = {f"{number}.{ending}": data for number in range(shard, COUNT, 4)
                 for ending, data in [("jpg", image), ("cls", b"%d" % number)]}
        write_tar(tmp_path / f"data/train-{shard:06}.tar", *members(files))


def labels(data):
    return [label for _, label in data]


def test_webdataset_over_its_own_shards(shards, mount_as_written, run, tmp_path):
    mount_as_written(example("docs/guides/recipes/webdataset.md", "archives=files", under=tmp_path))
    scope = run(example("docs/guides/recipes/webdataset.md", "shardshuffle=100", under=tmp_path))
    assert sorted(labels(scope["data"])) == list(range(COUNT))
    assert (tmp_path / "nvme/shards/batchfs.blocks").exists()


@pytest.fixture
def merged(shards, mount_as_written, tmp_path):
    mount_as_written(example("docs/guides/recipes/webdataset.md", "archives=merge", under=tmp_path))


def test_webdataset_over_ranked_epochs_needs_no_nodesplitter(merged, run, tmp_path, monkeypatch):
    code = example("docs/guides/recipes/webdataset.md", "def epoch_data", under=tmp_path)

    def both_ranks(code):
        monkeypatch.setenv("WORLD_SIZE", "2")
        for rank in range(2):
            monkeypatch.setenv("RANK", str(rank))
            yield labels(run(code)["epoch_data"](1, rank, 2))

    first, second = both_ranks(code)
    assert len(first) == len(second) and set(first + second) == set(range(COUNT))
    split_again = code.replace("=None", "=webdataset.split_by_node")
    assert sum(map(len, both_ranks(split_again))) == len(first)
    with pytest.raises(ValueError, match="explicit nodesplitter"):
        list(both_ranks(code.replace(", nodesplitter=None", "")))


def test_webdataset_shards_as_a_map_style_dataset(merged, run, tmp_path):
    data = run(example("docs/guides/recipes/webdataset.md", "SampleGroups", under=tmp_path))["data"]
    batches = DataLoader(data, 500, shuffle=True, collate_fn=labels)
    assert sorted(sum(batches, [])) == list(range(COUNT))


def test_byte_ranges(mount, run, tmp_path):
    tokens = numpy.arange(10 * 1024 + 7, dtype="<u2")
    write_files(tmp_path / "source", {"tokens.bin": tokens.tobytes(),
                                      "embeddings.bin": tokens.astype("<f2").tobytes()})
    (tmp_path / "mnt").mkdir()
    mount(tmp_path / "source", root=tmp_path / "mnt/data")
    scope = run(example("docs/guides/recipes/byte-ranges.md", "fs.get", under=tmp_path))
    assert [scope["first"], scope["rest"]] == [tokens[:8].tobytes(), tokens[8:].tobytes()]
    data = run(example("docs/guides/recipes/byte-ranges.md", "paths_of", under=tmp_path))["data"]
    windows = [window.tolist() for batch in DataLoader(data, 5) for window in batch]
    assert windows == tokens[:-7].astype("<f2").reshape(10, 1024).tolist()
    assert data.report().requests == 2


def test_a_dataset_of_ranges_resumes_at_another_mount_point(mount, run, tmp_path):
    write_files(tmp_path / "source", {"embeddings.bin": bytes(10 * 2048)})
    (tmp_path / "mnt").mkdir()
    first = mount(tmp_path / "source", root=tmp_path / "mnt/data")
    second = mount(tmp_path / "source")
    scope = run(example("docs/guides/recipes/byte-ranges.md", "paths_of", under=tmp_path))

    def sampler(fs, width):
        data = scope["Embeddings"](f"{fs.root}/embeddings.bin", width)
        return batchfs.torch.PrefetchSampler(data, range(10), batch_size=5)

    saved = sampler(first, 1024)
    next(iter(saved))
    resumed = sampler(second, 1024)
    resumed.load_state_dict(saved.state_dict())
    assert list(resumed) == [[5, 6, 7, 8, 9]]
    with pytest.raises(ValueError, match="cannot resume"):
        sampler(second, 1000).load_state_dict(saved.state_dict())
