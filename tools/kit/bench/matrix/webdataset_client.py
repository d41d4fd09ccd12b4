"""A client like bench-loader that reads whole shards in order, with the webdataset package.

usage: webdataset_client LIST SIZE SECONDS once|again

LIST holds the shards' URLs.
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from kit.bench.matrix.python_client import (batches_of, checked_count, import_webdataset, names_in,
                                            run)


def samples_of(dataset: Any, again: bool) -> Iterator[dict[str, Any]]:
    yield from dataset
    while again:
        yield from dataset


def main() -> None:
    listing, size, seconds, passes = sys.argv[1:]
    dataset = import_webdataset().WebDataset(names_in(listing), shardshuffle=False)
    batches = batches_of(samples_of(dataset, passes == "again"))
    run(map(partial(checked_count, int(size)), batches), int(size), float(seconds))


if __name__ == "__main__":
    main()
