"""A client like bench-loader that reads a mount through EpochSampler and PyTorch's DataLoader.

usage: sampler_client LIST SIZE SECONDS WORKERS BATCH WINDOW SEED

LIST holds the mount point. The workers check the samples where a job would decode them, and hand on
only their count, as WebDataset's clients hand on nothing.
"""

import importlib
import sys
from collections.abc import Generator
from functools import partial

from kit.bench.matrix.python_client import checked_count, names_in, run


def main() -> None:
    listing, size, seconds, workers, batch, window, seed = sys.argv[1:]
    [root] = names_in(listing)
    ours, torch_data = map(importlib.import_module, ["batchfs.torch", "torch.utils.data"])
    data = ours.SampleGroups(root)
    sampler = ours.EpochSampler(data, batch_size=int(batch), seed=int(seed), window=window)
    loader = torch_data.DataLoader(data, batch_sampler=sampler, num_workers=int(workers),
                                   collate_fn=partial(checked_count, int(size)))

    def epoch() -> Generator[int, None, None]:
        yield from loader

    counts = epoch()
    # Closing it ends the workers, and only then is their processor time counted.
    run(counts, int(size), float(seconds), counts.close)


if __name__ == "__main__":
    main()
