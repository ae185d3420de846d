"""PyTorch writes a file, Cohort reads it and writes another, and PyTorch reads that."""

import os
import runpy
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

GENERATOR = Path(__file__).parents[1] / "fixtures" / "io" / "generate.py"


class Exchange(unittest.TestCase):
    def exchange(self, tensors, metadata):
        with tempfile.TemporaryDirectory() as folder:
            theirs, ours = Path(folder, "theirs"), Path(folder, "ours")
            save_file(tensors, theirs, metadata)
            subprocess.run([os.environ["PROGRAM"], theirs, ours], check=True)
            with safe_open(ours, "pt") as file:
                self.assertEqual(file.metadata(), metadata)
            result = load_file(ours)
        self.assertEqual(result.keys(), tensors.keys())
        for name, tensor in tensors.items():
            expected = tensor.T if tensor.ndim == 2 else tensor
            self.assertEqual(
                (result[name].dtype, result[name].shape), (tensor.dtype, expected.shape)
            )
            self.assertEqual(result[name].tolist(), expected.tolist(), name)

    def test_every_dtype_and_shape(self):
        tensors = runpy.run_path(str(GENERATOR))["sample_tensors"]()
        self.exchange(tensors, {"format": "pt", "note": "two\nlines, ünïcode"})

    def test_a_model(self):
        model = torch.nn.Sequential(torch.nn.Linear(300, 70), torch.nn.BatchNorm1d(70))
        self.exchange(model.state_dict(), None)

    def test_no_tensors(self):
        self.exchange({}, None)


if __name__ == "__main__":
    unittest.main()
