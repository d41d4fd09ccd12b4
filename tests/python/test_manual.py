"""The examples of docs/ that need real loaders, as they are written but for their paths."""

import functools
import glob
import operator

import numpy
import pandas
import PIL.Image
import pytest
import torch
import torchvision
import webdataset
from torch.utils.data import DataLoader, DistributedSampler

import batchfs.torch
from pictures import picture
from support.data import write_files
from support.manual import example

PICTURES = {name: picture(name, kind="jpeg") for name in ("cat/1.jpg", "dog/7.jpg")}


@pytest.fixture
def serve(mount, tmp_path):
    def start(files):
        write_files(tmp_path / "source", files)
        (tmp_path / "mnt").mkdir()
        mount(tmp_path / "source", root=tmp_path / "mnt/data")

    return start


@pytest.fixture
def run(serve):
    """Gives the example's variables, which end before the mount does."""
    scope = {"batchfs": batchfs, "torch": torch, "glob": glob, "webdataset": webdataset}

    def execute(code, **variables):
        scope.update(variables)
        exec(code, scope)
        return scope

    yield execute
    scope.clear()


def test_readme_loader(serve, run, tmp_path):
    serve(PICTURES)
    steps = []
    run(example("README.md", "ImageFolder", under=tmp_path),
        transform=torchvision.transforms.PILToTensor(),
        train_step=lambda images, labels: steps.append((images.shape, sorted(labels.tolist()))))
    assert steps == [((2, 3, 8, 8), [0, 1])]


def test_forwarding_wrapper_is_bypassed_unless_it_takes_batches(serve, run, tmp_path):
    serve({"a.cls": b"1", "b.cls": b"2"})
    scope = run(example("docs/reference/python.md", "class Augmented"),
                data=batchfs.torch.SampleGroups(tmp_path / "mnt/data"))
    wrapped = scope["Augmented"](scope["data"], operator.itemgetter("cls"))
    assert list(DataLoader(wrapped, 2)) == [[b"1", b"2"]]
    assert scope["data"].report().requests == 1
    del scope["Augmented"].__getitems__
    assert next(iter(DataLoader(wrapped, 2)))["__key__"] == ["a", "b"]


def test_client_and_image_folder(serve, run, tmp_path, capsys):
    serve(PICTURES | {f"train/{name}": data for name, data in PICTURES.items()})
    scope = run(example("docs/reference/python.md", "import batchfs", under=tmp_path),
                transform=torchvision.transforms.PILToTensor())
    assert list(map(bytes, scope["samples"])) == list(PICTURES.values())
    ((images, labels),) = scope["loader"]
    assert images.shape == (2, 3, 8, 8) and sorted(labels.tolist()) == [0, 1]

    code = example("docs/reference/python.md", "SampleError")
    with batchfs.open(tmp_path / "mnt/data") as fs:
        run(code, fs=fs, paths=["cat/1.jpg", "cat/9.jpg"])
    assert capsys.readouterr().out == code.partition("# ")[2]


def test_sample_groups_and_webdataset(serve, run, tmp_path):
    serve({"train/x.jpg": PICTURES["cat/1.jpg"], "train/x.cls": b"3"})
    scope = run(example("docs/reference/python.md", "SampleGroups", under=tmp_path))
    assert scope["data"][0] == {"__key__": "train/x", "jpg": PICTURES["cat/1.jpg"], "cls": b"3"}
    run(example("docs/reference/epochs.md", "webdataset", under=tmp_path), epoch=1)
    ((image, label),) = scope["data"]
    assert (image.size, label) == ((8, 8), 3)


def test_files_from_a_table(serve, run, tmp_path, monkeypatch):
    serve(PICTURES)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.csv").write_text("path,label,split\ncat/1.jpg,3,val\ndog/7.jpg,5,train\n")
    scope = run(example("docs/reference/python.md", "pandas", under=tmp_path), pandas=pandas,
                PIL=PIL, transform=operator.attrgetter("size"))
    assert list(scope["data"]) == [((8, 8), 5)]


def test_filter_from_a_table_selects_whole_samples(serve, run, tmp_path, monkeypatch):
    serve({f"{key}.{ending}": b"1" for key in ("007", "008") for ending in ("cls", "jpg")})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scores.csv").write_text("key,score\n007,0.9\n008,0.1\n")
    scope = run(example("docs/guides/recipes/labels.md", "pandas", under=tmp_path), pandas=pandas)
    [sample] = webdataset.WebDataset(scope["shards"], shardshuffle=False)
    [item] = batchfs.torch.SampleGroups(tmp_path / "mnt/data", keys=scope["kept"])
    assert item == {"__key__": "007", "cls": b"1", "jpg": b"1"} and item.items() <= sample.items()


def test_token_windows(serve, run, tmp_path):
    serve({f"train-{n}.bin": numpy.arange(2049, dtype="uint16").tobytes() for n in range(2)})
    steps = []
    run(example("docs/reference/python.md", "TokenWindows", under=tmp_path),
        train_step=lambda given, following: steps.append((given, following)))
    [(given, following)] = steps
    assert given.shape == (4, 1024) and torch.equal(given + 1, following)


def test_batches_for_a_gpu_on_the_cpu(serve, run, tmp_path):
    serve(PICTURES)
    seen = {}
    run(example("docs/reference/python.md", "PinnedLoader", under=tmp_path), device="cpu",
        torchvision=torchvision,
        train_step=lambda images, labels: seen.update(zip(labels.tolist(), images)))
    for label, name in enumerate(PICTURES):
        assert torch.equal(seen[label], torchvision.io.decode_image(tmp_path / "source" / name))


def test_resuming_gives_the_batches_that_were_left(serve, run, tmp_path):
    serve({f"{number}.cls": b"1" for number in range(300)})
    seen = []

    def train(batch):
        if len(seen) == stop:
            raise InterruptedError
        seen.append(batch["__key__"])

    scope = run("", data=batchfs.torch.SampleGroups(tmp_path / "mnt/data"), DataLoader=DataLoader,
                DistributedSampler=functools.partial(DistributedSampler, num_replicas=1, rank=0))
    code, stop = example("docs/reference/python.md", "PrefetchSampler"), 1
    with pytest.raises(InterruptedError):
        run(code, train=train, epochs=1, checkpoint=None)
    assert scope["checkpoint"]
    stop = None
    run(code)
    assert sorted(sum(seen, []), key=int) == list(map(str, range(300)))
