#!/usr/bin/env python3
"""Train a small classifier on Fashion-MNIST, from a batchfs mount or from loose files.

    apt install dataset-fashion-mnist
    train_fashion_mnist.py unpack loose/          # PNG files, in a folder for each class
    batchfs pack loose/ packed/
    batchfs mount packed/ mnt/
    train_fashion_mnist.py train mnt/
    train_fashion_mnist.py train loose/ --loose   # the same batches, so the same digest

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research), MIT licence.
"""

import argparse
import gzip
import hashlib
from pathlib import Path

import PIL.Image
import torch
import torchvision

import batchfs.torch

PACKAGE = Path("/usr/share/datasets/fashion-mnist")
CLASSES = "top trousers pullover dress coat sandal shirt sneaker bag boot".split()
SIDE = 28
AREA = SIDE * SIDE
BATCH_SIZE = 128


def unpack(root: Path, limit: int | None) -> None:
    for split, prefix in ("train", "train"), ("test", "t10k"):
        # Each file has a short header.
        pixels = gzip.decompress((PACKAGE / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((PACKAGE / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
        for name in CLASSES:
            (root / split / name).mkdir(parents=True, exist_ok=True)
        for number, label in enumerate(labels[:limit]):
            grey = pixels[number * AREA:(number + 1) * AREA]
            image = PIL.Image.frombytes("L", (SIDE, SIDE), grey)
            image.save(root / split / CLASSES[label] / f"{number:05}.png")


def train(root: Path, is_loose: bool, epochs: int, seed: int, workers: int) -> None:
    # This line is all that a training script has to change.
    folder = torchvision.datasets.ImageFolder if is_loose else batchfs.torch.ImageFolder

    torch.manual_seed(seed)
    transforms = torchvision.transforms
    transform = transforms.Compose([transforms.Grayscale(), transforms.ToTensor()])
    training, testing = folder(root / "train", transform), folder(root / "test", transform)
    batches = torch.utils.data.DataLoader(training, BATCH_SIZE, shuffle=True, num_workers=workers)
    exam = torch.utils.data.DataLoader(testing, BATCH_SIZE, num_workers=workers)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(AREA, 128), torch.nn.ReLU(),
                                torch.nn.Linear(128, len(training.classes)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)

    for epoch in range(1, epochs + 1):
        digest = hashlib.sha256()
        for images, targets in batches:
            digest.update(images.numpy().tobytes() + targets.numpy().tobytes())
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), targets).backward()
            optimizer.step()
        with torch.no_grad():
            right = sum(int((model(images).argmax(1) == targets).sum()) for images, targets in exam)
        print(f"epoch {epoch}: batches {digest.hexdigest()[:16]}, "
              f"accuracy {right / len(testing):.1%}")
    if not is_loose:
        print(training.report())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["unpack", "train"])
    parser.add_argument("root", type=Path)
    parser.add_argument("--limit", type=int, help="unpack only so many images of each split")
    parser.add_argument("--loose", action="store_true", help="use torchvision's ImageFolder")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    if arguments.command == "unpack":
        unpack(arguments.root, arguments.limit)
    else:
        train(arguments.root, arguments.loose, arguments.epochs, arguments.seed, arguments.workers)


if __name__ == "__main__":
    main()
