"""Compiles each public header alone, with warnings as errors, under the compiler COMPILER."""

import functools
import hashlib
import os
import re
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
COMPILER = os.environ["COMPILER"]
PASSED = Path(os.environ["PASSED"])
FLAGS = [
    *("-Wall", "-Wextra", "-Wpedantic", "-Winvalid-pch", "-Werror", f"-I{INCLUDE}"),
    *(f"-D{name}" for name in os.environ["DEFINITIONS"].split("|") if name),
    *(
        f"-isystem{folder}"
        for folder in os.environ["INCLUDES"].split("|")
        if folder not in ("", "/usr/include", str(INCLUDE))
    ),
]
if os.environ["LIBTORCH_ROOT"]:
    FLAGS.append(f"-idirafter{os.environ['LIBTORCH_ROOT']}/include")
CXX = ("-x", "c++", "-std=c++20")
C99 = ("-x", "c", "-std=c99", "-Wstrict-prototypes")

# Nearly all of the time goes into the standard library and LibTorch. So a header that includes one
# of these anyway starts from a precompiled copy of it, which gives it nothing that it would lack.
BASES = [
    "cohort/core/view.hpp",
    "cohort/core/future.hpp",
    "cohort/serial/description.hpp",
    "cohort/tensor/tensor.hpp",
    "cohort/comm/group.hpp",
    "cohort/comm/arguments.hpp",
    "cohort/rpc/erasure.hpp",
    "cohort/libtorch/tensor.hpp",
]


@functools.cache
def reached_from(header):
    """The header, and all of Cohort's that it includes."""
    names = re.findall(r"^#include <(cohort/.*)>", (INCLUDE / header).read_text(), re.MULTILINE)
    return frozenset({header}.union(*map(reached_from, names)))


def base_of(header):
    bases = [base for base in BASES if base in reached_from(header)]
    return max(bases, key=lambda base: len(reached_from(base)), default=None)


def run_compiler(*arguments, source=""):
    """Returns its complaints."""
    command = [COMPILER, *FLAGS, *arguments]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    return result.stderr or ("" if result.returncode == 0 else f"exit code {result.returncode}")


@functools.cache
def compiler_version():
    return subprocess.check_output([COMPILER, "--version"], text=True)


def stamp(header):
    """A file that exists if the header has passed before, with all of this the same."""
    texts = [(INCLUDE / name).read_text() for name in sorted(reached_from(header))]
    facts = [header, texts, compiler_version(), FLAGS, Path(__file__).read_text()]
    return PASSED / hashlib.sha256(repr(facts).encode()).hexdigest()


def check_on_base(base, headers):
    """Returns the complaints about each header."""
    with tempfile.TemporaryDirectory() as folder:
        options = []
        if base and len(headers) > 2:
            stub = Path(folder) / "base.hpp"
            stub.write_text(f"#include <{base}>\n")
            complaints = run_compiler("-x", "c++-header", "-std=c++20", stub, "-o", f"{stub}.gch")
            if complaints:
                return {base: complaints}
            options = ["-include", stub]
        # Twice, which needs an include guard.
        return {
            header: run_compiler(
                *CXX, *options, "-fsyntax-only", "-", source=f"#include <{header}>\n" * 2
            )
            for header in headers
        }


class Headers(unittest.TestCase):
    def check(self, headers):
        self.assertTrue(headers)
        PASSED.mkdir(parents=True, exist_ok=True)
        groups = {}
        for header in headers:
            if not stamp(header).exists():
                groups.setdefault(base_of(header), []).append(header)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for results in pool.map(check_on_base, groups, groups.values()):
                for header, complaints in results.items():
                    with self.subTest(header=header):
                        self.assertFalse(complaints, f"\n{complaints}")
                        stamp(header).touch()

    @staticmethod
    def headers(pattern):
        return sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.glob(pattern))


class Core(Headers):
    def test_each_compiles_alone(self):
        self.check([name for name in self.headers("**/*.h*") if "libtorch" not in name])

    def test_the_c_interface_is_c99(self):
        source = "#include <cohort/cohort.h>\n" * 2
        self.assertEqual(run_compiler(*C99, "-fsyntax-only", "-", source=source), "")

    def test_a_missing_include_and_a_warning_are_noticed(self):
        for source in "std::vector<int> values;", "int unused(int parameter) { return 0; }":
            self.assertIn("error", run_compiler(*CXX, "-fsyntax-only", "-", source=source))


class LibTorch(Headers):
    def test_each_compiles_alone(self):
        self.check([name for name in self.headers("**/*.h*") if "libtorch" in name])


if __name__ == "__main__":
    unittest.main()
