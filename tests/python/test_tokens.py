"""TokenWindows, against slices of the arrays that were saved."""

import io

import numpy
import pytest
import torch
from torch.utils.data import DataLoader

from batchfs.torch import TokenWindows
from support.data import write_files

TOKENS = numpy.random.default_rng(1).integers(0, 60_000, 1000)


def npy(array, version=None):
    file = io.BytesIO()
    numpy.lib.format.write_array(file, array, version)
    return file.getvalue()


def windows(tokens, length, stride):
    return [tokens[at:at + length].tolist() for at in range(0, len(tokens) - length + 1, stride)]


def listed(data):
    return [window.tolist() for window in data]


@pytest.mark.parametrize("length, stride", [(64, 64), (65, 64), (10, 300), (1000, 1)])
def test_windows_of_every_kind_of_file(mirrored, length, stride):
    parts = [TOKENS, TOKENS[:5], TOKENS[::-1], TOKENS[100:], TOKENS, TOKENS[:0], TOKENS[:640]]
    _, fs = mirrored({
        "t/0.bin": parts[0].astype("<u2").tobytes(), "t/1.bin": parts[1].astype("<u2").tobytes(),
        "t/2.npy": npy(parts[2].astype(">u2")), "t/3.npy": npy(parts[3].astype("u2"), (2, 0)),
        "t/4.npy": npy(parts[4].astype("u2").reshape(10, 100), (3, 0)), "t/5.bin": b"",
        "t/6/raw.npy": parts[6].astype("<u2").tobytes(), "t/0.idx": b"not tokens",
    })
    data = TokenWindows(fs.root / "t", length, stride=stride, dtype=numpy.uint16)
    expected = [window for part in parts for window in windows(part, length, stride)]
    batches = list(DataLoader(data, 8))
    assert torch.cat(batches).tolist() == expected and batches[0].dtype == torch.int64
    assert data.report().requests == len(batches) and data[-1].tolist() == expected[-1]


def test_files_are_named_by_path_pattern_or_list(mount, tmp_path):
    source = tmp_path / "data"
    write_files(source, {"a-1.npy": npy(TOKENS[:8]), "a-2.npy": npy(TOKENS[8:16].astype("i4")),
                         "a-d/x.npy": npy(TOKENS[:8]), "blob": npy(TOKENS[16:24]),
                         "headed": b"abc" + TOKENS[:8].astype("i4").tobytes()})
    (source / "a-3.npy").symlink_to("blob")
    fs = mount(source)
    first, second, third = windows(TOKENS[:24], 8, 8)
    assert listed(TokenWindows(f"{fs.root}/a-*.npy", 8)) == [first, second, third]
    assert listed(TokenWindows([fs.root / "a-3.npy", fs.root / "a-d"], 8)) == [third, first]
    assert listed(TokenWindows(fs.root / "headed", 8, dtype=torch.int32, header=3)) == [first]

    write_files(source, {"a-0.npy": npy(TOKENS[:80])})
    fs.refresh()
    assert listed(TokenWindows(f"{fs.root}/a-*.npy", 8, version=1)) == [first, second, third]


def test_file_that_would_be_misread_is_refused(mirrored):
    _, fs = mirrored({
        "odd.bin": bytes(21), "floats.npy": npy(numpy.zeros(9)), "cut.npy": npy(TOKENS)[:-1],
        "columns.npy": npy(numpy.asfortranarray(TOKENS.reshape(10, 100))), "good.npy": npy(TOKENS),
        "other/x.txt": b"1",
    })
    for name, options, cause in (
        ("odd.bin", {}, "needs a dtype"), ("odd.bin", {"dtype": "u2"}, "21 bytes"),
        ("odd.bin", {"dtype": "u1", "header": 22}, "a header of 22"),
        ("odd.bin", {"dtype": "f4"}, "integers"), ("floats.npy", {}, "floats.npy: .*integers"),
        ("cut.npy", {}, "cut off"), ("columns.npy", {}, "column by column"),
        ("good.npy", {"dtype": "u2"}, "int64, not uint16"), ("good.npy", {"stride": 0}, "at least"),
        ("lost.npy", {}, "No such file"), ("*.tok", {}, "no file matches"),
        ("other", {}, "no .bin or .npy"),
    ):
        with pytest.raises((ValueError, FileNotFoundError), match=cause):
            TokenWindows(fs.root / name, 4, **options)
    with pytest.raises(ValueError, match="no file over 1,000"):
        TokenWindows(fs.root / "good.npy", 1001)
