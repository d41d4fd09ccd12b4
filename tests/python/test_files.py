"""Files: paths with their targets."""

import pathlib

import numpy
import pandas
import pytest
import torch
from torch.utils.data import DataLoader

from batchfs.torch import Files
from support.data import write_files


@pytest.fixture
def root(mount, tmp_path):
    write_files(tmp_path / "data", {f"d/{n}.txt": b"%d" % n for n in range(6)} | {"top": b"9"})
    (tmp_path / "data/d/link").symlink_to("5.txt")
    return mount(tmp_path / "data").root / "d"


def test_filtered_table_keeps_each_target_with_its_path(root):
    table = pandas.DataFrame({"path": [f"{n}.txt" for n in range(6)], "label": range(10, 16)})
    table = table[table.label != 12].sample(frac=1, random_state=1)
    data = Files(root, table.path, table.label, int, lambda label: label - 10)
    batches = list(DataLoader(data, 3, num_workers=1))
    assert all(torch.equal(numbers, labels) for numbers, labels in batches)
    assert torch.cat([labels for _, labels in batches]).tolist() == list(table.label - 10)
    assert data.report().requests == 2
    assert data.epoch_settings() == {"version": data.version, "dir": "d"}


def test_paths_and_targets_of_every_kind(root):
    paths = ["./1.txt", pathlib.Path("2.txt"), b"3.txt", root / "4.txt", "link", "../top"]
    data = Files(root, iter(paths))
    assert list(data) == [b"1", b"2", b"3", b"4", b"5", b"9"]
    assert list(Files(root, ["3.txt", "1.txt", "2.txt"]).items_by_path()) == [1, 2, 0]
    data = Files(root, numpy.array(["1.txt"]), decoder=lambda file: file.read(), transform=int)
    assert data[0] == 1
    for targets in ((n for n in (7, 8)), torch.tensor([7, 8]), numpy.array([7, 8]),
                    pandas.Series([7, 8], index=[1, 0], dtype="category")):
        assert Files(root, paths[:2], targets)[1] == (b"2", 8)
    rows = pandas.DataFrame({"x": [1, 2], "y": [3, 4]})
    assert Files(root, paths[:2], rows)[1][1].tolist() == [2, 4]


def test_wrong_row_fails_at_once_and_is_named(root):
    for paths, targets, cause in ((["1.txt", "7.txt"], None, "paths.1., '7.txt': no such file"),
                                  (["."], None, "is a directory"),
                                  (["/elsewhere/x"], None, "not inside"),
                                  (["1.txt", float("nan")], None, "paths.1. is nan"),
                                  (["1.txt"], [1, 2], "1 paths, but 2 targets"),
                                  (["1.txt"], {"1.txt": 1}, "not a dict")):
        with pytest.raises((OSError, TypeError, ValueError), match=cause):
            Files(root, paths, targets)
