"""Times torch.distributed (NCCL) on the workloads of cohort_gpu_benchmarks.

usage: mpirun -np N python torch_gpu_peer.py
Prints a line "name microseconds" for each. Every call ends by waiting for the GPU.
"""

import os
import re
import tempfile

import torch
import torch.distributed as dist
from torch_peer import Call, median_seconds, workloads


def finishing(call: Call) -> Call:
    return lambda: (call(), torch.cuda.synchronize())


def main() -> None:
    rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
    size = int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ["PMI_SIZE"])
    torch.cuda.set_device(rank % torch.cuda.device_count())
    torch.set_default_device("cuda")
    store = f"file://{tempfile.gettempdir()}/torch-peer-{os.getppid()}"
    dist.init_process_group("nccl", store, rank=rank, world_size=size)
    for name, set_up, repetitions in workloads():
        if re.match("step|all_reduce|broadcast", name):
            seconds = median_seconds(finishing(set_up()), repetitions)
            if rank == 0:
                print(f"{name} {seconds * 1e6:.1f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
