"""SampleGroups, and the memory that datasets take in workers."""

import multiprocessing
import re
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
from torch.utils.data import DataLoader, Dataset

from batchfs.torch import ImageFolder, SampleGroups
from support.data import header, write_tar

COUNT = 60_000


def test_files_are_grouped_whatever_sorts_between_them(mirrored):
    names = ["d/x", "d/x-1.jpg", "d/x.cls", "d/x.d/y.jpg", "d/x.jpg", "d/x.seg.png", "d/x0.cls",
             "d/x0.jpg", "other.jpg"]
    _, fs = mirrored({name: name.encode() for name in names})
    assert sorted(SampleGroups(fs.root / "d"), key=lambda sample: sample["__key__"]) == [
        {"__key__": "d/x", "": b"d/x", "cls": b"d/x.cls", "jpg": b"d/x.jpg",
         "seg.png": b"d/x.seg.png"},
        {"__key__": "d/x-1", "jpg": b"d/x-1.jpg"},
        {"__key__": "d/x.d/y", "jpg": b"d/x.d/y.jpg"},
        {"__key__": "d/x0", "cls": b"d/x0.cls", "jpg": b"d/x0.jpg"},
    ]
    assert list(SampleGroups(fs.root, list, fields=["jpg", "cls"])) == [
        ["__key__", "jpg", "cls"]] * 2
    with pytest.raises(FileNotFoundError, match="no sample with all of"):
        SampleGroups(fs.root, fields=["wav"])


def test_a_batch_of_groups_is_one_request(mirrored):
    _, fs = mirrored({f"{n:02}.{end}": b"%d" % n for n in range(30) for end in ["cls", "jpg"]})
    data = SampleGroups(fs.root, lambda sample: int(sample["cls"]) + int(sample["jpg"]))
    batches = [batch.tolist() for batch in DataLoader(data, 10, num_workers=2)]
    assert batches == [list(range(start, start + 20, 2)) for start in (0, 20, 40)]
    assert data.report()[:3] == (3, 30, 2 * (10 + 2 * 20))


def private_memory():
    """What this process has written to mappings that are not shared."""
    mappings = Path("/proc/self/smaps").read_text()
    return 1024 * sum(map(int, re.findall(r" rw-p .*?Private_Dirty: +(\d+)", mappings, re.S)))


class Toucher(Dataset):
    """Its one item is the memory that a worker comes to own by looking at every name."""

    def __init__(self, datasets):
        self.datasets = datasets

    def __len__(self):
        return 1

    def __getitem__(self, _):
        # The first steps of any worker cost it some pages.
        self.touch(1000)
        private_memory()
        before = private_memory()
        return self.touch(COUNT), private_memory() - before

    def touch(self, count):
        return sum(len(data.paths_of(n)[0]) for data in self.datasets for n in range(count))


def test_workers_share_the_names(mount, tmp_path):
    write_tar(tmp_path / "a.tar", *(header(f"class/{'n' * 80}{n:06}.png") for n in range(COUNT)))
    root = mount(tmp_path / "a.tar").root
    toucher = Toucher([ImageFolder(root), SampleGroups(root)])
    assert len(toucher.datasets[0].targets) == COUNT
    [(size, owned)] = DataLoader(toucher, None, num_workers=1, multiprocessing_context="fork")
    assert owned < size / 10

    # What a spawned worker is sent.
    class Measured:
        def __reduce__(self):
            sizes.append(len(ForkingPickler.dumps(toucher)))
            return int, ()

    sizes = []
    process = multiprocessing.get_context("spawn").Process(target=abs, args=(Measured(),))
    process.start()
    process.join()
    assert sizes[0] < size / 1000
