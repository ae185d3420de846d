"""Judges the matrix in forms.py. PROGRAMS, split by |, are its builds; COMPILE checks one file."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import forms
import launching

CELLS = list(forms.cells(os.environ["COMPILER_ID"], forms.major(os.environ["COMPILER_VERSION"])))
PREDICTION = """use cohort_f08
type(cohort_predictor) :: predictor
real(8) :: x(2), y(3), by_y(2), by_x(2)
call cohort_predictor_predict_with_gradient(predictor, x, {}, by_y, by_x, 1)
end
"""


def compile_cell(source):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "cell.f90").write_text(source)
        command = [*os.environ["COMPILE"].split("|"), "cell.f90"]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


class Forms(unittest.TestCase):
    def test_each_cell_works_or_is_refused(self):
        outcomes = [expected for _, expected, _ in CELLS]
        counts = map(outcomes.count, (forms.WORKS, forms.REFUSED, forms.WORKS_OR_REFUSED))
        line = rf"^forms: rank \d passed {' '.join(map(str, counts))}$"
        for program in os.environ["PROGRAMS"].split("|"):
            with self.subTest(program):
                job = launching.launch(program, deadline=launching.WORK_DEADLINE)
                print(job.output)
                self.assertEqual((job.code, job.count(line)), (0, 2))

    def test_the_other_cells_do_not_compile(self):
        control = compile_cell(CELLS[0][2])
        self.assertEqual(control.returncode, 0, control.stderr)
        for name, expected, source in CELLS:
            if expected == forms.NO_COMPILE:
                with self.subTest(name):
                    self.assertNotEqual(compile_cell(source).returncode, 0)

    def test_optional_outputs_must_be_variables(self):
        for outputs, compiles in [("y(::2)", True), ("y([1, 3])", False), ("2 * y", False)]:
            with self.subTest(outputs):
                result = compile_cell(PREDICTION.format(outputs))
                self.assertEqual(result.returncode == 0, compiles, result.stderr)


if __name__ == "__main__":
    launching.main()
