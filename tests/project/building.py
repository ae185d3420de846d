"""Runs CMake with this build's toolchain, and what it builds."""

import os
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CMAKE = os.environ["CMAKE"]
CONFIG = os.environ["CONFIG"]
LAUNCHER = os.environ["LAUNCHER"].split("|")
BUILD_DIR = Path(os.environ["BUILD_DIR"])
WORK_DIR = BUILD_DIR / "tests" / "project"
TOOLCHAIN = ["-C", WORK_DIR / "toolchain.cmake"]


class Workspace:
    """A folder in which commands run, with a build directory."""

    def clear(self, name):
        self.folder = WORK_DIR / name
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.build_dir = self.folder / "build"
        return self

    def call(self, *command, succeeds=True):
        result = subprocess.run(
            command,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if (result.returncode == 0) != succeeds:
            raise AssertionError(f"{command} gave {result.returncode}:\n{result.stdout}")
        return result.stdout

    def configure(self, source, *options, succeeds=True):
        options = [*TOOLCHAIN, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *options]
        return self.call(CMAKE, "-S", source, "-B", self.build_dir, *options, succeeds=succeeds)

    def build(self):
        jobs = str(len(os.sched_getaffinity(0)))
        # As scripts/common.sh does, so that ccache has the library's objects.
        cache = ("env", f"CCACHE_BASEDIR={self.build_dir}")
        return self.call(*cache, CMAKE, "--build", self.build_dir, "--parallel", jobs)

    def launch(self, *command):
        """On two ranks."""
        return self.call("timeout", "60", *LAUNCHER, *command)
