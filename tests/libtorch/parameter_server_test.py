"""Runs PROGRAM, which is mpi_examples/libtorch_parameter_server."""

import os
import re
import unittest
from pathlib import Path

import launching


class ParameterServer(unittest.TestCase):
    def test_two_trainers_learn_fashion_mnist(self):
        if not Path("/usr/share/datasets/fashion-mnist").exists():
            self.skipTest("dataset-fashion-mnist is not installed")
        job = launching.launch(os.environ["PROGRAM"], deadline=launching.WORK_DEADLINE)
        self.assertEqual(job.code, 0, job.output)
        found = re.fullmatch(r"trainers: 2, test accuracy: ([\d.]+)%\n", job.stdout)
        self.assertTrue(found, job.output)
        self.assertGreater(float(found[1]), 70)


if __name__ == "__main__":
    launching.main()
