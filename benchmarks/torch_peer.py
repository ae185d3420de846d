"""Times torch.distributed (Gloo) on the workloads of cohort_benchmarks.

usage: python torch_peer.py PATTERN
Starts two ranks on loopback, one core and one compute thread each, and prints a line
"name microseconds" for each workload whose name matches: the median over repetitions.
"""

import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

RANKS = 2
Call = Callable[[], object]


def all_reduce(size: int) -> Call:
    data = torch.zeros(size // 4)
    return lambda: dist.all_reduce(data)


def broadcast_coalesced() -> Call:
    tensors = [torch.zeros(256) for _ in range(1000)]
    return lambda: dist._broadcast_coalesced(dist.group.WORLD, tensors, 250 << 20, 0)


def all_gather_object(item: object) -> Call:
    gathered = [None] * RANKS
    return lambda: dist.all_gather_object(gathered, item)


def training_step(widths: list[int], batch: int) -> Call:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.ReLU()]
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(*layers[:-1]), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)
    inputs, labels = torch.randn(batch, widths[0]), torch.randint(widths[-1], (batch,))

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    return step


def workloads() -> Iterator[tuple[str, Callable[[], Call], int]]:
    """Each workload's name, its set-up and its number of repetitions."""
    yield "step/small", partial(training_step, [784, 256, 128, 10], 64), 300
    yield "step/deep", partial(training_step, [128] * 65 + [10], 32), 150
    yield "step/wide", partial(training_step, [784, 2048, 2048, 2048, 10], 32), 30
    yield "all_reduce/8B", partial(all_reduce, 8), 300
    yield "all_reduce/64KiB", partial(all_reduce, 64 << 10), 300
    yield "all_reduce/1MiB", partial(all_reduce, 1 << 20), 100
    yield "all_reduce/25MiB", partial(all_reduce, 25 << 20), 20
    yield "broadcast_coalesced/1000x1KiB", broadcast_coalesced, 50
    small = {"name": "foo", "step": 12, "values": [1.0, 2.0, 3.0]}
    yield "all_gather_object/small", partial(all_gather_object, small), 200
    large = torch.zeros(2 << 20, dtype=torch.float64).numpy()
    yield "all_gather_object/16MiB", partial(all_gather_object, large), 10


def median_seconds(call: Call, repetitions: int) -> float:
    """The median of the slowest rank's time."""
    for _ in range(max(3, repetitions // 10)):
        call()
    times = []
    for _ in range(repetitions):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    slowest = torch.tensor(times)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(statistics.median(slowest.tolist()))


def run_rank(rank: int, store: str, pattern: str) -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[rank % len(cores)]})
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    for name, set_up, repetitions in workloads():
        if re.search(pattern, name):
            seconds = median_seconds(set_up(), repetitions)
            if rank == 0:
                print(f"{name} {seconds * 1e6:.1f}", flush=True)
    dist.barrier()
    os._exit(0)  # Gloo's own teardown can hang once the other rank has gone.


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(run_rank, args=(f"{folder}/store", sys.argv[1]), nprocs=RANKS)
