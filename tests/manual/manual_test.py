"""Keeps the manual true: its code and output come from programs, and its links resolve."""

import math
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
)
TUTORIAL = "docs/getting-started.md"
SOURCES = {
    "cpp": "mpi_examples/**/*.[ch]pp",
    "c": "mpi_examples/**/*.c",
    "fortran": "mpi_examples/**/*.f90",
}
PATH = re.compile(r"`((?:include|lib|tests|tools|scripts|slurm|cmake|mpi_examples)/[^` ]*)")


def read(path):
    return (ROOT / path).read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.MULTILINE | re.DOTALL)


def unindented(text):
    return "".join(f"\n{line.strip()}" for line in text.splitlines()) + "\n"


def prose(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)


def anchors(text):
    """The ids that GitHub gives the headings."""
    found = []
    for heading in re.findall(r"^#+ (.*)", prose(text), re.MULTILINE):
        found.append(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-"))
    repeats = (f"{name}-{n}" for name in found for n in range(1, found.count(name)))
    return {*found, *repeats}


def local_links(text):
    text = re.sub(r"`[^`]*`", "", prose(text))
    inline = re.findall(r"\]\(([^)\s]+)", text)
    by_reference = re.findall(r"^\[[^]]+\]: +(\S+)", text, re.MULTILINE)
    return [link for link in inline + by_reference if not re.match(r"\w+:", link)]


def output(*arguments, cwd=None):
    command = [*os.environ["LAUNCHER"].split("|"), os.environ["PROGRAM"], *arguments]
    return subprocess.check_output(command, cwd=cwd, text=True, timeout=60)


class Text(unittest.TestCase):
    def assert_quoted(self, pages, language, sources):
        programs = [unindented(path.read_text()) for path in ROOT.glob(sources)]
        quoted = [(page, block) for page in pages for block in blocks(page, language)]
        self.assertTrue(quoted)
        for page, block in quoted:
            with self.subTest(page=page):
                self.assertTrue(any(unindented(block) in text for text in programs), block)

    def test_all_code_is_quoted_from_a_program(self):
        for language, sources in SOURCES.items():
            self.assert_quoted(PAGES, language, sources)

    def test_the_tutorial_quotes_a_project(self):
        self.assert_quoted([TUTORIAL], "cmake", "tests/project/consumer/CMakeLists.txt")

    def test_every_path_exists(self):
        for page in PAGES:
            for path in PATH.findall(read(page)):
                with self.subTest(page=page, path=path):
                    self.assertTrue(any(ROOT.glob(path)))

    def test_every_link_resolves(self):
        links = [(page, link) for page in PAGES for link in local_links(read(page))]
        self.assertTrue(links)
        for page, link in links:
            with self.subTest(page=page, link=link):
                path, _, anchor = link.partition("#")
                target = (ROOT / page).parent / path if path else ROOT / page
                self.assertTrue(target.exists())
                if anchor:
                    self.assertIn(anchor, anchors(target.read_text()))

    def test_the_names_for_pytorch_users_exist(self):
        paths = [*ROOT.glob("include/**/*.hpp"), ROOT / "lib/core/os/environment.cpp"]
        code = re.sub(r"//.*", "", "".join(path.read_text() for path in paths))
        ours = re.findall(r"^\|[^|]*\|([^|]*)\|.*\|$", read("docs/from-pytorch.md"), re.MULTILINE)
        names = set(re.findall(r"[A-Za-z_]\w*", " ".join(re.findall(r"`(.*?)`", "".join(ours)))))
        self.assertTrue(names)
        self.assertEqual(names - set(re.findall(r"\w+", code)), set())

    def test_every_variable_is_described(self):
        names = re.findall(r'Variable\{"(COHORT_\w+)"', read("lib/core/os/environment.cpp"))
        self.assertTrue(names)
        self.assertEqual(
            [name for name in names if f"`{name}`" not in read("docs/settings.md")], []
        )


class Reference(unittest.TestCase):
    def test_has_the_public_names_alone(self):
        folder = Path(os.environ["BUILD_DIR"], "reference/html")
        shutil.rmtree(folder, ignore_errors=True)
        build = [os.environ["CMAKE"], "--build", os.environ["BUILD_DIR"]]
        subprocess.run([*build, "--target", "cohort_reference"], check=True)
        classes = (folder / "annotated.html").read_text()
        for name in ("DistributedDataParallel", "RRef", "cohort_array"):
            self.assertIn(f">{name}<", classes)
        self.assertNotIn(">detail<", classes)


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
            again = output("--checkpoint", f"{folder}/checkpoints", cwd=manifest.parent)
            self.assertEqual(again, "y = 3.00x + 1.00\n")
            self.assertFalse((manifest.parent / "checkpoints").exists())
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
                "gradient: 6 6",
            ],
        )


class Resuming(unittest.TestCase):
    def test_goes_on_where_it_stopped(self):
        first = "from the start to step-8:"
        second = "from step-8 to step-200: y = 3.00x + 1.00, from 4000 samples\n"
        self.assertIn(first, read(TUTORIAL))
        self.assertIn(second, read(TUTORIAL))
        with tempfile.TemporaryDirectory() as directory:
            self.assertIn(first, output(directory, "2"))
            self.assertEqual(output(directory, "40"), second)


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


class WithoutMpi(unittest.TestCase):
    def output(self, name):
        with tempfile.TemporaryDirectory() as folder:
            program = os.environ["PROGRAMS"] + name
            return subprocess.check_output(program, cwd=folder, text=True).splitlines()

    def test_tensors(self):
        self.assertEqual(
            self.output("tensors"),
            [
                f"first gradient: {784 * 256} elements",
                f"centred: 0, total: {2 * math.log(10):g}",
                "slope of the cube at 2: 12",
                "difference after loading: 0",
            ],
        )

    def test_optimizers(self):
        self.assertEqual(
            self.output("optimizers"),
            [
                "loss: 0.0 after 200 steps",
                "rates half-way down: 0.0005 and 0.00025",
                "minimum: 1.00",
            ],
        )

    def test_own_types(self):
        self.assertEqual(
            self.output("own_types"), ["argon at z = 3 with charge -1, 7 rows, 64 cells"]
        )


class RemoteValues(unittest.TestCase):
    def test_output(self):
        self.assertEqual(output(), "table: 4008, rank 1's: 8\n")


class RemoteTraining(unittest.TestCase):
    def test_output(self):
        self.assertRegex(output(), r"^gradients: 2 and 3\nloss: from \S+ to 0.00\n$")


class OnTheGpu(unittest.TestCase):
    def test_output(self):
        lines = ["loss: 0.0", "loss: 2, first cell negative, last cell: 2"]
        self.assertCountEqual(output().splitlines(), 2 * lines)


if __name__ == "__main__":
    unittest.main()
