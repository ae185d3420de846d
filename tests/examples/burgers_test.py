"""Runs the programs of mpi_examples/burgers. In LAUNCHER, 99 stands for the number of ranks."""

import functools
import os
import re
import tempfile
import unittest
from dataclasses import dataclass
from pathlib import Path

from launching import LAUNCHER, WORK_DEADLINE, launch, main

ROOT = Path(__file__).resolve().parents[2]
WIDTH, HEIGHT = 900, 228


def start(program, ranks, *arguments, **variables):
    launcher = [str(ranks) if word == "99" else word for word in LAUNCHER]
    path = Path(os.environ["PROGRAMS"], f"burgers_{program}")
    return launch(path, *arguments, launcher=launcher, deadline=WORK_DEADLINE, **variables)


def table_in(text):
    """The step, the surrogate's error and the baseline's, for each leap."""
    rows = re.findall(r"^ *(\d+) +(\d\.\d+) +(\d\.\d+)$", text, re.MULTILINE)
    return [tuple(map(float, row)) for row in rows]


@dataclass
class Result:
    table: list
    pixels: bytes


@functools.cache
def simulate(program, ranks, **variables):
    with tempfile.TemporaryDirectory() as folder:
        picture = Path(folder, "picture.ppm")
        job = start(program, ranks, picture, **variables)
        if job.code != 0 or job.count("^cohort: "):
            raise AssertionError(job.output)
        header = f"P6\n{WIDTH} {HEIGHT}\n255\n".encode()
        return Result(table_in(job.stdout), picture.read_bytes().removeprefix(header))


class Surrogate(unittest.TestCase):
    def assert_same_table(self, table, tolerance):
        expected = simulate("in_situ", 1).table
        self.assertEqual(len(table), len(expected))
        for row, expected_row in zip(table, expected, strict=True):
            for value, expected_value in zip(row, expected_row, strict=True):
                self.assertAlmostEqual(value, expected_value, delta=tolerance)

    def assert_same_as_one_rank(self, result):
        self.assert_same_table(result.table, 1e-8)
        pairs = zip(result.pixels, simulate("in_situ", 1).pixels, strict=True)
        self.assertLessEqual(max(abs(a - b) for a, b in pairs), 1)

    def test_it_clearly_beats_doing_nothing(self):
        table = simulate("in_situ", 1).table
        self.assertEqual([step for step, _, _ in table], list(range(150, 201, 10)))
        for _, error, baseline in table:
            self.assertGreater(error, 0)
            self.assertLess(error, baseline / 4)

    def test_the_picture_shows_a_flow_a_likeness_and_their_difference(self):
        pixels = simulate("in_situ", 1).pixels
        self.assertEqual(len(pixels), 3 * WIDTH * HEIGHT)
        green = pixels[1::3]
        truth, prediction, error = (
            [green[y * WIDTH + left + x] for y in range(6, HEIGHT - 6) for x in range(6, 294)]
            for left in (0, 300, 600)
        )
        self.assertGreater(max(truth) - min(truth), 150)
        self.assertGreater(max(error) - min(error), 50)
        differences = [abs(a - b) for a, b in zip(truth, prediction, strict=True)]
        self.assertTrue(0 < sum(differences) < 6 * len(differences))

    def test_the_number_of_ranks_does_not_matter(self):
        self.assert_same_as_one_rank(simulate("in_situ", 2))
        self.assert_same_as_one_rank(simulate("in_situ", 3, COHORT_SHARED_MEMORY="off"))

    @unittest.skipUnless(os.environ["WITH_FORTRAN"] == "1", "the Fortran example is not built")
    def test_fortran_agrees(self):
        self.assert_same_as_one_rank(simulate("fortran", 2))

    def test_separate_trainers_agree(self):
        self.assert_same_as_one_rank(simulate("remote_trainers", 5))
        self.assert_same_as_one_rank(simulate("remote_trainers", 2, COHORT_ONE_SIDED="off"))

    def test_the_manual_shows_these_figures(self):
        self.assert_same_table(table_in((ROOT / "docs/embedding.md").read_text()), 1e-6)

    def test_separate_trainers_need_two_ranks(self):
        job = start("remote_trainers", 1)
        self.assertNotEqual(job.code, 0)
        self.assertIn("at least one solver and one trainer", job.stderr)


class Viscosity(unittest.TestCase):
    def test_it_is_recovered_on_any_number_of_ranks(self):
        paths = []
        for ranks in 1, 3:
            job = start("recover_viscosity", ranks)
            self.assertEqual(job.code, 0, job.output)
            paths.append([float(value) for value in re.findall(r"viscosity (\S+),", job.stdout)])
        self.assertEqual(paths[0][0], 1.0)
        self.assertAlmostEqual(paths[0][-1], 0.5, delta=1e-6)
        for alone, together in zip(*paths, strict=True):
            self.assertAlmostEqual(alone, together, delta=1e-8)


if __name__ == "__main__":
    main()
