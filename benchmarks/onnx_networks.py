"""Usage: onnx_networks.py FOLDER. Exports the networks for cohort_onnx_benchmarks with PyTorch."""

import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn


def dense(widths: list[int], *between: Callable[[int], nn.Module]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), *(make(outputs) for make in between)]
    return nn.Sequential(*layers[: -len(between)])


NETWORKS = {
    "closure": dense([8, 64, 64, 2], lambda _: nn.Tanh()),
    "closure64": dense([8, 64, 64, 2], lambda _: nn.Tanh()).double(),
    "tiny": dense([3, 20, 20, 20, 1], lambda _: nn.Sigmoid()),
    "gelu": dense([40, 122, 122, 122, 33], lambda _: nn.GELU()),
    "normed": dense([30, 100, 100, 10], nn.LayerNorm, lambda _: nn.SiLU()),
    "batch_normed": dense([17, 96, 48, 5], nn.BatchNorm1d, lambda _: nn.ELU()),
    "column": dense([124, 256, 256, 256, 128], lambda _: nn.ReLU()),
    "wide": dense([133, 600, 450, 300, 128], lambda _: nn.LeakyReLU(0.15)),
    "wide64": dense([133, 400, 400, 128], lambda _: nn.ReLU()).double(),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, network in NETWORKS.items():
        weight = next(network.parameters())
        torch.onnx.export(
            network.eval(),
            (torch.zeros(2, weight.shape[1], dtype=weight.dtype),),
            folder / f"{name}.onnx",
            input_names=["x"],
            dynamic_axes={"x": {0: "samples"}},
            dynamo=False,
        )
