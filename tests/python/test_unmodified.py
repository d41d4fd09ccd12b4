"""Loaders that know nothing of batchfs run on a mount as they do on loose files."""

import io

import numpy
import PIL.Image
import torch
import torchvision
import webdataset
from torch.utils.data import DataLoader

from pictures import as_lists, picture


def test_torchvisions_image_folder(mirrored, pictures):
    loose, fs = mirrored({name.removeprefix("train/"): data for name, data in pictures.items()})

    def epoch(root):
        data = torchvision.datasets.ImageFolder(root, torchvision.transforms.PILToTensor())
        generator = torch.Generator().manual_seed(1)
        return data.classes, as_lists(
            DataLoader(data, 8, shuffle=True, generator=generator, num_workers=2))

    assert epoch(fs.root) == epoch(loose)


def test_pil_formats_that_seek_or_map(mirrored):
    files = {f"a.{kind}": picture(kind, 300, kind) for kind in ["jpeg", "png", "tiff", "bmp"]}
    loose, fs = mirrored(files)
    for name in files:
        with PIL.Image.open(fs.root / name) as ours, PIL.Image.open(loose / name) as theirs:
            assert ours.tobytes() == theirs.tobytes()


def test_numpy_maps_an_array(mirrored):
    array = numpy.arange(1_000_000, dtype="float32").reshape(1000, 1000)
    plain, zipped = io.BytesIO(), io.BytesIO()
    numpy.save(plain, array)
    numpy.savez(zipped, rows=array[:5])
    _, fs = mirrored({"a.npy": plain.getvalue(), "b.npz": zipped.getvalue()})
    mapped = numpy.load(fs.root / "a.npy", mmap_mode="r")
    assert isinstance(mapped, numpy.memmap)
    assert (mapped[::-37, 5] == array[::-37, 5]).all() and (mapped == array).all()
    with numpy.load(fs.root / "b.npz") as archive:
        assert (archive["rows"] == array[:5]).all()


def test_webdataset_pipeline_over_virtual_shards(mirrored):
    files = {f"train/{n:03}.png": picture(f"{n}") for n in range(100)}
    _, fs = mirrored(files | {f"train/{n:03}.cls": b"%d" % n for n in range(100)})

    def epoch(options, last_shard, workers=0):
        shards = f"{fs.control}/epochs/{options},size=16/{{000000..{last_shard:06}}}.tar"
        data = webdataset.WebDataset(shards, shardshuffle=False).decode("pil")
        labels = []
        for image, label in DataLoader(data.to_tuple("png", "cls"), None, num_workers=workers):
            assert image.tobytes() == PIL.Image.open(fs.root / f"train/{label:03}.png").tobytes()
            labels.append(label)
        return labels

    first = epoch("seed=1", 6)
    assert sorted(first) == list(range(100)) != first
    assert epoch("seed=1", 6) == first != epoch("seed=2", 6)
    ranks = [epoch(f"seed=1,rank={rank},world=2", 3, workers=2) for rank in range(2)]
    assert sorted(ranks[0] + ranks[1]) == list(range(100))
