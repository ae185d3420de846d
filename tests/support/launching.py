"""Starts MPI jobs for the Python tests. LAUNCHER is the mpirun prefix, split by |."""

import os
import re
import subprocess
import sys
import unittest
from dataclasses import dataclass

LAUNCHER = os.environ["LAUNCHER"].split("|")
SKIPPED = 77
# For jobs that do little but start, fail or end. It is a small part of Cohort's default timeout.
DEADLINE = 30
# For jobs that work for long, whose time depends on the machine and its load.
WORK_DEADLINE = 200


@dataclass
class Job:
    """A job that ended by itself."""

    code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    def count(self, pattern):
        return len(re.findall(pattern, self.output, re.MULTILINE))


def launch(*command, launcher=LAUNCHER, deadline=DEADLINE, **variables):
    """Runs a command on all ranks. A variable that is None is removed from the environment."""
    # Open MPI otherwise waits two seconds after every failed job.
    environment = {**os.environ, "OMPI_MCA_odls_base_sigkill_timeout": "0", **variables}
    result = subprocess.run(
        ["timeout", "--kill-after=5", str(deadline), *launcher, *command],
        env={name: value for name, value in environment.items() if value is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    job = Job(result.returncode, result.stdout, result.stderr)
    if job.code == SKIPPED:
        raise unittest.SkipTest(job.stderr.strip())
    if job.code in (124, -9):
        raise AssertionError(f"the job hung:\n{job.output}")
    return job


def on_private_tmpfs(directory, options, afterwards="true"):
    """A launcher whose job has a tmpfs of its own there. Skips the test if none can be mounted."""
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    mount = f'mount -t tmpfs -o {options} room "$0"'
    probe = subprocess.run(
        [*unshare, "sh", "-c", mount, directory], capture_output=True, text=True, check=False
    )
    if probe.returncode != 0:
        raise unittest.SkipTest(f"cannot mount a private tmpfs: {probe.stderr.strip()}")
    return [*unshare, "sh", "-c", f'{mount} && "$@" && {afterwards}', directory, *LAUNCHER]


def main():
    """Like unittest.main, but tells CTest if every test was skipped."""
    result = unittest.main(exit=False).result
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(SKIPPED if len(result.skipped) >= result.testsRun else 0)
