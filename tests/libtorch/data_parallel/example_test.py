"""Runs the convolutional example on the tiny data set."""

import os
import re
import tempfile
import unittest
from pathlib import Path

import launching

ROOT = Path(__file__).resolve().parents[3]
DATA = str(ROOT / "tests/fixtures/train_fashion_mnist/data")


class Example(unittest.TestCase):
    def accuracies(self, *arguments):
        job = launching.launch(os.environ["PROGRAM"], *arguments, deadline=launching.WORK_DEADLINE)
        self.assertEqual(job.code, 0, job.output)
        return re.findall(r"epoch (\d+): test accuracy (.*)%", job.stdout)

    def test_learns_and_resumes_where_it_stopped(self):
        straight = self.accuracies("4", DATA)
        self.assertEqual([epoch for epoch, _ in straight], ["1", "2", "3", "4"])
        self.assertGreater(float(straight[-1][1]), 40)  # Guessing gives 10.
        with tempfile.TemporaryDirectory() as folder:
            parts = [self.accuracies(epochs, DATA, folder) for epochs in ("1", "4")]
        self.assertEqual(parts, [straight[:1], straight[1:]])

    def test_explains_its_arguments(self):
        job = launching.launch(os.environ["PROGRAM"], "many")
        self.assertNotEqual(job.code, 0)
        self.assertIn("usage: libtorch_cnn [EPOCHS", job.output)


if __name__ == "__main__":
    launching.main()
