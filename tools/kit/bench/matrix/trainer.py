"""Trains a small network for one epoch of accuracy.py's shards, and prints its figures as JSON.

usage: trainer epoch SEED COUNT FOLDER...
       trainer webdataset SEED COUNT FOLDER SAMPLES_IN_MEMORY

Batches come in turn from each FOLDER of an epoch, or from each of WebDataset's workers. The seed
also gives the first weights, which are therefore the same for every order.
"""

import importlib
import itertools
import json
import random
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tarfile import BLOCKSIZE
from typing import Any

from kit.bench.matrix.python_client import batches_of, import_webdataset
from kit.bench.synthetic import member_size
from kit.demo import fashion

numpy = importlib.import_module("numpy")

AREA = fashion.SIDE**2
HIDDEN = 128
CLASSES = 10
LEARNING_RATE = 0.1  # At the start. It falls in a line to 0.
MOMENTUM = 0.9
WORKERS = 4

Sample = tuple[int, bytes]  # Its number; its label and pixels.


def from_epoch(folder: Path) -> Iterator[Sample]:
    for shard in sorted(folder.iterdir()):
        tar = shard.read_bytes()
        for start in range(0, len(tar), member_size(1 + AREA)):
            if name := tar[start:start + 100].rstrip(b"\0"):
                yield int(name[-9:-4]), tar[start + BLOCKSIZE:start + BLOCKSIZE + 1 + AREA]


def from_worker(shards: Sequence[Path], held: int, seed: int) -> Iterator[Sample]:
    shuffler = random.Random(seed)
    urls = shuffler.sample(list(map(str, shards)), len(shards))
    dataset = import_webdataset().WebDataset(urls, shardshuffle=False)
    for sample in dataset.shuffle(held, initial=held, rng=shuffler):
        yield int(sample["__key__"]), sample["bin"]


def inputs_of(pixels: Any) -> Any:
    return pixels.astype("float32") / 255 - 0.3  # The pixels' mean.


def train(batches: Sequence[Any], seed: int) -> list[Any]:
    """One hidden layer of ReLUs, and softmax, by SGD with momentum."""
    generator = numpy.random.default_rng(seed)
    parameters = []
    for inputs, outputs in (AREA, HIDDEN), (HIDDEN, CLASSES):
        parameters += [generator.standard_normal((inputs, outputs), "float32") / inputs**0.5,
                       numpy.zeros(outputs, "float32")]
    velocities = [numpy.zeros_like(each) for each in parameters]
    for step, batch in enumerate(batches):
        gradients = gradients_of(parameters, inputs_of(batch[:, 1:]), batch[:, 0])
        for parameter, velocity, gradient in zip(parameters, velocities, gradients):
            velocity *= MOMENTUM
            velocity += gradient
            parameter -= LEARNING_RATE * (1 - step / len(batches)) * velocity
    return parameters


def forward(parameters: Sequence[Any], inputs: Any) -> tuple[Any, Any]:
    hidden = numpy.maximum(inputs @ parameters[0] + parameters[1], 0)
    return hidden, hidden @ parameters[2] + parameters[3]


def gradients_of(parameters: Sequence[Any], inputs: Any, labels: Any) -> list[Any]:
    hidden, scores = forward(parameters, inputs)
    errors = numpy.exp(scores - scores.max(axis=1, keepdims=True))
    errors /= errors.sum(axis=1, keepdims=True)
    errors[range(len(labels)), labels] -= 1
    errors /= len(labels)
    hidden_errors = errors @ parameters[2].T * (hidden > 0)
    return [inputs.T @ hidden_errors, hidden_errors.sum(axis=0), hidden.T @ errors,
            errors.sum(axis=0)]


def accuracy_of(parameters: Sequence[Any]) -> float:
    pixels, labels = (numpy.frombuffer(part, "uint8") for part in fashion.pixels_and_labels("test"))
    _, scores = forward(parameters, inputs_of(pixels.reshape(-1, AREA)))
    return 100 * float((scores.argmax(axis=1) == labels).mean())


def main() -> None:
    way, seed, count, *places = sys.argv[1:]
    start = time.monotonic()
    if way == "epoch":
        sources = [from_epoch(Path(folder)) for folder in places]
    else:
        shards = sorted(Path(places[0]).iterdir())
        sources = [from_worker(shards[worker::WORKERS], int(places[1]) // WORKERS,
                               int(seed) * WORKERS + worker) for worker in range(WORKERS)]
    turns = itertools.zip_longest(*[batches_of(source) for source in sources])
    batches = [batch for turn in turns for batch in turn if batch]
    if sorted(number for batch in batches for number, _ in batch) != list(range(int(count))):
        sys.exit("the epoch does not have every sample once")
    arrays = [numpy.frombuffer(b"".join(data for _, data in batch), "uint8").reshape(-1, 1 + AREA)
              for batch in batches]
    print(json.dumps({"accuracy": accuracy_of(train(arrays, int(seed))),
                      "classes": sum(len(set(array[:, 0])) for array in arrays) / len(arrays),
                      "seconds": time.monotonic() - start}))


if __name__ == "__main__":
    main()
