"""Checks the instructions of the barriers for one-sided reads, which no run on x86 can."""

import shutil
import subprocess
import unittest
from pathlib import Path

LIB = Path(__file__).resolve().parents[2] / "lib"


def assembly_of(barrier: str, processor: str) -> str:
    source = '#include "rpc/references/barriers.hpp"\n'
    source += f"void f() {{ cohort::detail::rpc::{barrier}(); }}"
    command = ["clang++", f"--target={processor}-linux-gnu", "-std=c++20", "-O2", f"-I{LIB}"]
    return subprocess.check_output([*command, "-S", "-o-", "-xc++", "-"], input=source, text=True)


@unittest.skipUnless(shutil.which("clang++"), "needs clang++, which compiles for any processor")
class Barriers(unittest.TestCase):
    def test_on_aarch64_they_reach_devices(self) -> None:
        self.assertRegex(assembly_of("store_barrier", "aarch64"), r"dmb\s+oshst")
        self.assertRegex(assembly_of("load_barrier", "aarch64"), r"dmb\s+oshld")

    def test_on_x86_they_cost_nothing(self) -> None:
        for barrier in "store_barrier", "load_barrier":
            self.assertNotRegex(assembly_of(barrier, "x86_64"), r"\b([lms]fence|lock|xchg)")


if __name__ == "__main__":
    unittest.main()
