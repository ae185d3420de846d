"""Keeps the manual true: its code and output come from programs, and its paths exist."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", "CONTRIBUTING.md", "docs/tracing.md"] + [
    f"docs/{name}.md"
    for name in ("architecture", "collectives", "data-parallel", "errors", "rpc", "settings")
]
PAGES += ["docs/checkpoints.md", "docs/slurm.md", "docs/surrogates.md"]
PAGES += ["docs/c.md", "docs/fortran.md"]
PATH = re.compile(r"`((?:include|lib|tests|tools|scripts|slurm|cmake|mpi_examples)/[^` ]*)")


def read(path):
    return (ROOT / path).read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.MULTILINE | re.DOTALL)


def unindented(text):
    return "".join(f"\n{line.strip()}" for line in text.splitlines()) + "\n"


def output(*arguments, cwd=None):
    command = [*os.environ["LAUNCHER"].split("|"), os.environ["PROGRAM"], *arguments]
    return subprocess.check_output(command, cwd=cwd, text=True, timeout=60)


class Text(unittest.TestCase):
    def test_all_code_is_quoted_from_a_program(self):
        programs = [unindented(path.read_text()) for path in ROOT.glob("mpi_examples/manual/*.cpp")]
        quoted = [(page, block) for page in PAGES for block in blocks(page, "cpp")]
        self.assertTrue(quoted)
        for page, block in quoted:
            with self.subTest(page=page):
                self.assertTrue(any(unindented(block) in text for text in programs), block)

    def test_all_c_and_fortran_is_quoted_from_a_program(self):
        for language in ("c", "fortran"):
            paths = ROOT.glob(f"mpi_examples/manual/{language}_*")
            programs = "".join(unindented(path.read_text()) for path in paths)
            quoted = blocks(f"docs/{language}.md", language)
            self.assertTrue(quoted)
            for block in quoted:
                self.assertIn(unindented(block), programs)

    def test_every_path_exists(self):
        for page in [*PAGES, "docs/embedding.md", "docs/installing.md"]:
            for path in PATH.findall(read(page)):
                with self.subTest(page=page, path=path):
                    self.assertTrue(any(ROOT.glob(path)))

    def test_every_variable_is_described(self):
        names = re.findall(r'Variable\{"(COHORT_\w+)"', read("lib/core/environment.cpp"))
        self.assertTrue(names)
        self.assertEqual(
            [name for name in names if f"`{name}`" not in read("docs/settings.md")], []
        )


class FirstSteps(unittest.TestCase):
    def test_prints_what_the_readme_shows(self):
        line = "y = 3.00x + 1.00, from 3200 samples"
        self.assertEqual(output().splitlines(), [line])
        self.assertIn(line, read("README.md"))


class LearnsTheLine(unittest.TestCase):
    def test_output(self):
        self.assertEqual(output().strip(), "y = 3.00x + 1.00")


class Preemptible(unittest.TestCase):
    def test_learns_the_line_and_finds_it_again(self):
        with tempfile.TemporaryDirectory() as folder:
            self.assertEqual(output(cwd=folder), "y = 3.00x + 1.00\n")
            manifest = Path(folder, "checkpoints/step-100/manifest.json")
            saved = manifest.read_text()
            self.assertEqual(output(cwd=folder), "y = 3.00x + 1.00\n")
            self.assertEqual(manifest.read_text(), saved)


class InsideASolver(unittest.TestCase):
    def test_forms_the_groups(self):
        self.assertCountEqual(
            output().splitlines(),
            [
                "rank 0: row total 1, odd rank -1",
                "rank 1: row total 1, odd rank 0",
                "rank 2: row total 5, odd rank -1",
                "rank 3: row total 5, odd rank 1",
            ],
        )


class Collectives(unittest.TestCase):
    def test_gives_the_results(self):
        self.assertEqual(
            output().splitlines(),
            [
                "column: 0 0 2 0 0 2",
                "uneven: 0 1 1 2 2 2",
                "in place: 3 3 3 3 3 3",
                "residual: 3",
                "halo: 2 2",
                "shared: 1",
            ],
        )


class Resuming(unittest.TestCase):
    def test_goes_on_where_it_stopped(self):
        with tempfile.TemporaryDirectory() as directory:
            self.assertIn("from the start to step-8:", output(directory, "2"))
            self.assertEqual(
                output(directory, "40"),
                "from step-8 to step-200: y = 3.00x + 1.00, from 4000 samples\n",
            )


class RemoteCalls(unittest.TestCase):
    def test_output(self):
        self.assertEqual(output(), "energy: -1.5\n")


class Surrogate(unittest.TestCase):
    def test_learns_the_function_and_its_slope(self):
        description = "mpi_examples/manual/surrogate.json"
        self.assertEqual(blocks("docs/surrogates.md", "json"), [read(description)])
        with tempfile.TemporaryDirectory() as directory:
            text = output(str(ROOT / description), directory)
        error, slope = map(float, re.findall(r"-?\d+\.\d+", text))
        self.assertLess(error, 0.02)
        self.assertAlmostEqual(slope, 1, delta=0.1)


class Recovering(unittest.TestCase):
    def test_prints_what_the_page_shows(self):
        self.assertIn(output(), blocks("docs/errors.md", "text"))


if __name__ == "__main__":
    unittest.main()
