"""Trains one network with PyTorch's own DDP, over Gloo on loopback, and with Cohort's."""

import os
import tempfile
import unittest
from pathlib import Path

import launching
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from safetensors.torch import load_file, save_file
from torch import nn

RANKS = 2
BATCHES = 20
OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.05, momentum=0.9),
    "adam": lambda parameters: torch.optim.Adam(parameters, lr=0.01),
}


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)
    )


def train(rank, folder, images, labels):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    for name, make_optimizer in OPTIMIZERS.items():
        ddp = nn.parallel.DistributedDataParallel(network())
        optimizer = make_optimizer(ddp.parameters())
        batches = zip(images[rank], labels[rank], strict=True)
        for (x, y), (next_x, next_y) in zip(batches, batches, strict=True):
            optimizer.zero_grad()
            with ddp.no_sync():
                nn.functional.cross_entropy(ddp(x), y).backward()
            nn.functional.cross_entropy(ddp(next_x), next_y).backward()
            optimizer.step()
        if rank == 0:
            save_file(ddp.module.state_dict(), folder / f"python_{name}.safetensors")
    dist.barrier()
    os._exit(0)  # Gloo's own teardown can hang once the other rank has gone.


class LikePython(unittest.TestCase):
    def test_reaches_the_same_weights_and_buffers(self):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            initial = network()
            images = torch.randn(RANKS, BATCHES, 8, 1, 6, 6)
            labels = torch.randint(3, (RANKS, BATCHES, 8))
            torch.jit.script(initial).save(folder / "model.pt")
            save_file({"images": images}, folder / "images.safetensors")
            save_file({"labels": labels}, folder / "labels.safetensors")

            mp.start_processes(train, (folder, images, labels), RANKS, start_method="fork")
            job = launching.launch(
                os.environ["PROGRAM"],
                "--gtest_also_run_disabled_tests",
                "--gtest_filter=*LikePython*",
                EXCHANGE_FOLDER=name,
            )
            self.assertEqual(job.code, 0, job.output)

            for kind in OPTIMIZERS:
                expected = load_file(folder / f"python_{kind}.safetensors")
                moved = (expected["0.weight"] - initial[0].weight).abs().max().item()
                self.assertGreater(moved, 0.01)
                for rank in range(RANKS):
                    actual = load_file(folder / f"{kind}{rank}.safetensors")
                    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-6)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    launching.main()
