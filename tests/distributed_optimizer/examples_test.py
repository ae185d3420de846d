"""Runs the programs of model parallelism in mpi_examples, which are in the folder PROGRAMS."""

import functools
import os
import re
import unittest
from pathlib import Path

import launching

PROGRAMS = Path(os.environ["PROGRAMS"])
launch = functools.partial(launching.launch, deadline=launching.WORK_DEADLINE)


class Example(unittest.TestCase):
    def output(self, name, **options):
        job = launch(PROGRAMS / f"model_parallel_{name}", **options)
        self.assertEqual(job.code, 0, job.output)
        return job.stdout

    def numbers(self, label, output):
        found = re.findall(rf"{label}: ([^\s,%]+)", output)
        self.assertTrue(found, output)
        return [float(number) for number in found]


class OneStep(Example):
    def test_steps_both_parameters(self):
        self.assertEqual(self.output("one_step"), "a = 0.75, b = 1.75\n")


class Pipeline(Example):
    def test_learns_what_one_process_does(self):
        output = self.output("pipeline")
        first, last = self.numbers("loss", output)
        self.assertLess(last, 0.7 * first)
        self.assertLess(self.numbers("weights", output)[0], 1e-4)


class Hybrid(Example):
    def test_several_trainers_learn_what_one_does(self):
        losses = self.numbers("loss", self.output("hybrid"))
        self.assertLess(losses[-1], 0.1 * losses[0])
        alone = self.output("hybrid", launcher=os.environ["TWO_RANKS"].split("|"))
        for loss, expected in zip(losses, self.numbers("loss", alone), strict=True):
            self.assertAlmostEqual(loss / expected, 1, delta=1e-3)


class ParameterServer(Example):
    def test_three_trainers_learn_fashion_mnist(self):
        if not Path("/usr/share/datasets/fashion-mnist").exists():
            self.skipTest("dataset-fashion-mnist is not installed")
        trainers = [":", "-n", "3", PROGRAMS / "parameter_trainer"]
        job = launch(PROGRAMS / "parameter_server", *trainers)
        self.assertEqual(job.code, 0, job.output)
        output = job.stdout
        self.assertEqual(self.numbers("trainers", output), [3])
        self.assertEqual(self.numbers("steps", output), [3 * 157])
        self.assertGreater(self.numbers("accuracy", output)[0], 78)

    def test_a_trainer_on_rank_0_is_refused(self):
        server = [":", "-n", "1", PROGRAMS / "parameter_server"]
        job = launch(PROGRAMS / "parameter_trainer", *server)
        self.assertEqual((job.code, job.count("run parameter_server on rank 0")), (1, 1))


if __name__ == "__main__":
    launching.main()
