"""A refresh in the middle of an epoch changes nothing for a dataset or its workers."""

import operator

import pytest
from torch.utils.data import DataLoader

from batchfs.torch import Files, ImageFolder, PinnedLoader, SampleGroups
from support.data import members, write_tar

COUNT = 750


def write_round(source, name, numbers):
    """The shard `name` holds these samples. Links lead the names c/000.png... to its samples."""
    write_tar(source / f"{name}.tar", *members({f"{n:03}.cls": b"%d" % n for n in numbers}))
    (source / "tree/c").mkdir(parents=True, exist_ok=True)
    for link in (source / "tree/c").iterdir():
        link.unlink()
    for position, number in enumerate(numbers):
        (source / f"tree/c/{position:03}.png").symlink_to(f"../../{name}.tar/{number:03}.cls")


@pytest.fixture
def served(mount, tmp_path):
    """A mount, and a change after which each name means another sample, or none."""
    write_round(tmp_path / "data", "a", range(COUNT))
    fs = mount(tmp_path / "data")

    def change():
        write_round(tmp_path / "data", "b", range(64, COUNT + 21 - 64))
        fs.refresh()

    return fs, change


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_refresh_in_mid_epoch_repeats_and_skips_nothing(served, start):
    fs, change = served
    data = ImageFolder(fs.root / "tree", int, decoder=operator.methodcaller("read"))
    loader = DataLoader(data, 25, num_workers=int(bool(start)), multiprocessing_context=start)
    if start == "spawn":
        # So that the worker is born after it.
        change()
    seen = []
    for step, (numbers, _) in enumerate(loader):
        if step == 5 and start != "spawn":
            change()
        seen += numbers.tolist()
    assert seen == list(range(COUNT))
    assert data.version != fs.version()[1]


def test_dataset_of_an_older_version_is_made_on_a_refreshed_mount(served):
    fs, change = served
    _, first = fs.version()
    change()
    assert len(SampleGroups(fs.root, version=first)) == COUNT < len(SampleGroups(fs.root))
    paths = ["000.png", "749.png"]
    data = Files(fs.root / "tree/c", paths, version=1)
    assert list(data) == [b"0", b"749"]
    [batch] = PinnedLoader(data, [[1, 0]])
    assert bytes(batch.data) == b"7490"
    with pytest.raises(OSError, match=f"`batchfs refresh --version {first}` moves it there"):
        ImageFolder(fs.root / "tree", version=1)
    fs.refresh(first)
    assert len(ImageFolder(fs.root / "tree", version=1)) == COUNT
