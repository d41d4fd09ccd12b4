"""Real DDP jobs that are killed, and go on with another number of ranks."""

import itertools
import json
import os
import signal

import torch
from torch.utils.data import DataLoader

from batchfs.torch import EpochSampler, SampleGroups
from support.orders import read_order

COUNT = 240
EPOCHS = 2


def train(rank, world, root, folder, batch_size, last_step):
    """Rank 0 logs each step's samples of all ranks, in the job's order, and saves the state."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/group-{world}-{batch_size}", rank=rank, world_size=world)
    data = SampleGroups(root, number_of)
    sampler = EpochSampler(data, batch_size, seed=7, window="128K", block="4K")
    loader = DataLoader(data, batch_sampler=sampler, num_workers=world % 2,
                        multiprocessing_context="fork" if world % 2 else None)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    if (folder / "state").exists():
        sampler.load_state_dict(json.loads((folder / "state").read_text()))
    for epoch in range(sampler.epoch, EPOCHS):
        sampler.set_epoch(epoch)
        for step, batch in enumerate(loader, 1):
            model(batch.float()[:, None]).sum().backward()
            gathered = [None] * world
            torch.distributed.all_gather_object(
                gathered, (batch.tolist(), json.dumps(sampler.state_dict(consumed=step))))
            batches, states = zip(*gathered)
            assert len(set(states)) == 1
            if rank == 0:
                with open(folder / "seen", "a") as log:
                    print(*itertools.chain(*zip(*batches)), file=log)
                (folder / "state").write_text(states[0])
            torch.distributed.barrier()
            if step == last_step:
                os.killpg(0, signal.SIGKILL)
    torch.distributed.destroy_process_group()


def number_of(sample):
    return int(sample["cls"])


def job(world, *arguments):
    """In a process group of its own, so that a rank can kill all of the job and nothing else."""
    os.setsid()
    torch.multiprocessing.start_processes(train, (world, *arguments), world, start_method="fork")


def test_a_killed_job_goes_on_with_more_ranks_and_from_an_epochs_last_batch(mirrored, tmp_path):
    _, fs = mirrored({f"{number:03}.cls": b"%d" % number for number in range(COUNT)})
    wanted = [sample for epoch in range(EPOCHS) for _, sample in read_order(
        fs.control / f"epochs/seed={7 + epoch},size=1,window=128K,block=4K")[1]]
    # A fork of this process would lack its threads. The server imports once for all the ranks.
    context = torch.multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._dynamo"])
    for world, batch_size, last_step, done in [
            (2, 9, 5, 90), (3, 8, 7, COUNT), (2, 30, 4, 2 * COUNT), (3, 5, None, 2 * COUNT)]:
        arguments = world, fs.root, tmp_path, batch_size, last_step
        process = context.Process(target=job, args=arguments)
        process.start()
        process.join(60)
        assert process.exitcode == (-signal.SIGKILL if last_step else 0)
        assert list(map(int, (tmp_path / "seen").read_text().split())) == wanted[:done]
