"""Starts the test programs of the C interface and the Fortran module, and judges how they end."""

import os
import re
import tempfile
import unittest
from pathlib import Path

import launching


class Program(unittest.TestCase):
    def run_scenario(self, scenario):
        deadline = launching.WORK_DEADLINE if scenario == "all" else launching.DEADLINE
        with tempfile.TemporaryDirectory() as directory:
            return launching.launch(os.environ["PROGRAM"], scenario, directory, deadline=deadline)

    def assert_passes(self, scenario):
        job = self.run_scenario(scenario)
        print(job.output)
        self.assertEqual(job.code, 0)
        self.assertGreaterEqual(job.count(rf"^{scenario}: rank \d passed"), 2)
        self.assertNotIn("cohort: warning", job.output)

    def assert_ends_the_job(self, scenario, message):
        job = self.run_scenario(scenario)
        self.assertNotEqual(job.code, 0, job.output)
        self.assertIn(f"cohort: error on rank 1: {message}", job.stderr)
        self.assertNotIn("passed", job.stdout)


class C(Program):
    def test_every_call(self):
        self.assert_passes("all")

    def test_a_rank_that_leaves_is_noticed(self):
        self.assert_passes("leave")

    def test_the_program_may_finalise_mpi_itself(self):
        self.assert_passes("finalised")

    def test_a_failed_check_ends_the_job(self):
        self.assert_ends_the_job("unchecked", "cohort_barrier: the cohort_group handle is null")


class Fortran(Program):
    def test_every_call(self):
        self.assert_passes("all")

    def test_an_error_without_stat_ends_the_job(self):
        self.assert_ends_the_job("unchecked", "cohort_send: destination 99 is out of range")


class FortranGuest(Program):
    def test_both_kinds_of_communicator(self):
        self.assert_passes("guest")


class Manual(unittest.TestCase):
    """The programs that docs/LANGUAGE.md quotes, on two ranks. PROGRAMS starts their paths."""

    def output(self, name, *arguments):
        job = launching.launch(os.environ["PROGRAMS"] + name, *arguments)
        self.assertEqual(job.code, 0, job.output)
        return job.stdout

    def test_collectives(self):
        first, *message, last = self.output("collectives").splitlines()
        self.assertEqual(first, "rank 1 runs the atmosphere")
        language = os.environ["LANGUAGE_NAME"]
        page = Path(__file__).resolve().parents[2] / "docs" / f"{language}.md"
        self.assertIn("\n".join(["```text", *message, "```"]), page.read_text())
        results = {"c": "field: 6, column: 1", "fortran": " 1.0 2.0 1.0 1.0 2.0"}
        self.assertEqual(last, results[language])

    def test_the_adjoint_learns_and_resumes(self):
        with tempfile.TemporaryDirectory() as directory:
            for step in (0, 200):
                expected = f"y = 3.00x + 1.00, from step {step}\n"
                self.assertEqual(self.output("adjoint", directory), expected)

    def test_the_surrogate_learns(self):
        with tempfile.TemporaryDirectory() as directory:
            output = self.output("surrogate", f"{directory}/model")
        loss, error = map(float, re.fullmatch(r"loss (.*), error (.*)\n", output).groups())
        # The heating's mean square is at least 1.
        self.assertLess(loss, 0.005)
        self.assertLess(error, 0.2)


if __name__ == "__main__":
    launching.main()
