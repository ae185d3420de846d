"""mpi_examples/onnx_columns, from the PyTorch script to what Fortran prints."""

import os
import runpy
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = ROOT / "mpi_examples/onnx_columns/train.py"


class OnnxColumns(unittest.TestCase):
    def test_fortran_gets_what_pytorch_computes(self) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        with tempfile.TemporaryDirectory() as folder:
            self.addCleanup(os.chdir, Path.cwd())
            os.chdir(folder)
            model = runpy.run_path(str(SCRIPT))["model"]
            environment = os.environ | {"OMP_NUM_THREADS": "3"}
            printed = subprocess.check_output(
                [os.environ["PROGRAM"]], env=environment, text=True, timeout=60
            )
        fields, difference, column = printed.splitlines()
        self.assertEqual(fields, "t to heating on 8 levels, engine: native")
        self.assertEqual(float(difference.partition(":")[2]), 0)
        heating = torch.tensor([float(word) for word in column.partition("=")[2].split()])
        t = torch.sin(0.3 * 3 + 0.5 * 7 + torch.arange(1, 9))
        torch.testing.assert_close(heating, model(t), rtol=0, atol=1e-5)
        torch.testing.assert_close(heating, 0.1 * (t.mean() - t), rtol=0, atol=0.02)

    def test_the_manual_quotes_the_script(self) -> None:
        code = SCRIPT.read_text().partition("\n\n")[2]
        self.assertIn(f"```python\n{code}```", (ROOT / "docs/onnx.md").read_text())


if __name__ == "__main__":
    unittest.main()
