"""Reading into tensors: all that can be tried with no GPU."""

import json
import threading
import tracemalloc

import numpy
import pytest
import torch
from torch.utils.data import BatchSampler, ConcatDataset, Subset

import batchfs
from batchfs.torch import EpochSampler, Files, Mix, PinnedLoader, SampleGroups
from support.data import KIB, content, write_files
from support.programs import wait_until

FILES = {f"{n:02}.bin": content(str(n), 300 * KIB + n if n else 0) for n in range(40)}


@pytest.fixture
def fs(mirrored):
    return mirrored(FILES)[1]


def contents(batch):
    return [file.numpy().tobytes() for file in batch.files()]


def test_arrays_and_tensors_are_filled_in_place(fs):
    expected = FILES["01.bin"] + FILES["02.bin"]
    with batchfs.open(fs.root) as client:
        for out in (torch.zeros(700 * KIB, dtype=torch.uint8)[3:], torch.zeros(700, 256),
                    torch.zeros(350 * KIB, dtype=torch.bfloat16, requires_grad=True),
                    numpy.zeros((350, KIB), "float16"), numpy.zeros(200 * KIB, "u2,u2"),
                    numpy.zeros(100 * KIB, "M8[s]")):
            client.get(["01.bin", "02.bin"], out=out)
            flat = out.detach().view(torch.uint8).numpy() if torch.is_tensor(out) else out
            assert flat.tobytes() == expected.ljust(out.nbytes, b"\0")
        for out, cause in ((torch.zeros(9, 9).T, "contiguous"),
                           (numpy.zeros((9, 9)).T, "contiguous"),
                           (torch.zeros(9, device="meta"), "is on meta"),
                           (numpy.zeros(9, object), "Python objects"), (torch.zeros(0), "only 0")):
            with pytest.raises((TypeError, ValueError), match=cause):
                client.get([("01.bin", 0, 8)], out=out)


@pytest.mark.parametrize("ahead", [0, 3])
def test_batch_that_is_kept_is_never_overwritten(fs, ahead):
    order = list(range(39, -1, -1)) * 3
    loader = PinnedLoader(Files(fs.root, FILES), BatchSampler(order, 5, False), ahead=ahead)
    kept, addresses = {}, set()
    for step, batch in enumerate(loader):
        indices = order[5 * step:5 * step + 5]
        assert batch.items.tolist() == indices and batch.offsets[-1] == len(batch.data)
        assert contents(batch) == [FILES[f"{index:02}.bin"] for index in indices]
        addresses.add(batch.data.data_ptr())
        if step % 8 == 0:
            kept[f"{indices[1]:02}.bin", step] = batch.to("cpu").files()[1]
    assert step + 1 == len(loader) == 24 and len(addresses) < 16
    assert all(file.numpy().tobytes() == FILES[name] for (name, _), file in kept.items())


def test_pinned_memory_is_taken_from_pytorch_and_filled_with_no_copy(fs, monkeypatch):
    """Only the allocator knows of transfers under way, so no tensor may be used twice."""
    given, empty = [], torch.empty

    def allocate(size, dtype, pin_memory):
        assert pin_memory
        given.append(empty(size, dtype=dtype))
        return given[-1]

    loader = PinnedLoader(Files(fs.root, FILES), [[1, 2], [3, 4], [5]] * 3, pin_memory=True)
    monkeypatch.setattr(torch, "empty", allocate)
    tracemalloc.start()
    batches = list(loader)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < 300 * KIB
    assert sorted(id(batch.data) for batch in batches) == sorted(map(id, given))
    assert contents(batches[-1]) == [FILES["05.bin"]] and len(given) == 9


def test_batches_are_read_ahead_and_threads_end_with_the_loop(fs):
    def batches_read():
        return json.loads((fs.control / "stats").read_text())["samples"]

    before = threading.active_count()
    batches = iter(PinnedLoader(Files(fs.root, FILES), [[n] for n in range(1, 40)], ahead=3))
    next(batches)
    wait_until(lambda: batches_read() == 4, "three more are read")
    batches.close()
    assert threading.active_count() == before and batches_read() == 4


def test_items_of_several_files_and_mounts(fs, mount, tmp_path):
    write_files(tmp_path / "pairs", {"a.x": b"1", "a.y": b"22", "b.x": b"", "b.y": b"4444"})
    pairs = SampleGroups(mount(tmp_path / "pairs").root)
    data = ConcatDataset([Subset(Files(fs.root, FILES), [7, 0]), pairs])
    mixed, nothing, none = PinnedLoader(data, [[3, 0, 2], [1], []])
    assert contents(mixed) == [b"", b"4444", FILES["07.bin"], b"1", b"22"]
    assert mixed.items.tolist() == [3, 3, 0, 2, 2]
    assert contents(nothing) == [b""] and contents(none) == []


def test_mix_is_read_in_the_order_of_an_epoch_sampler(fs):
    names = list(FILES)
    data = Mix([Files(fs.root, names[:10]), Files(fs.root, names[10:])], [1, 1], count=24)
    sampler = EpochSampler(data, 8, seed=3)
    expected = [[FILES[names[index]] for index in indices] for indices in sampler]
    sampler.set_epoch(0)
    assert list(map(contents, PinnedLoader(data, sampler))) == expected and len(expected) == 3


def test_failure_keeps_its_turn(mount, tmp_path):
    write_files(tmp_path / "data", {"a": b"1", "b": b"2"})
    batches = iter(PinnedLoader(Files(mount(tmp_path / "data").root, ["a", "b"]), [[0], [1], [0]]))
    (tmp_path / "data/b").write_bytes(b"changed")
    assert contents(next(batches)) == [b"1"]
    with pytest.raises(batchfs.SampleError, match="changed since it was indexed: 'b'"):
        next(batches)
