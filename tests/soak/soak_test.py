"""Runs the program SOAK briefly, unharmed and under each kind of fault."""

import json
import os
import tempfile
import unittest
from pathlib import Path

from launching import DEADLINE, LAUNCHER, WORK_DEADLINE, launch, main, on_private_tmpfs

SABOTEUR = str(Path(__file__).with_name("saboteur.py"))
ON_TWO_HOSTS = os.environ["BACKEND"] == "hosts"
SUMMARY = r"^rounds: (\w+ [1-9]\d*, ){5}[1-9]\d* results right"
FOR_EVER = 600
# Whichever operation the fault lands in gives the time that it waited, or who gave up first.
TIMEOUT_ERROR = r"^soak: \w+ failed .*(\b[45] s\b|abandoned it)"
NAMESPACES = " ".join(os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net"))


class Soak(unittest.TestCase):
    def assert_ends_well(self, job):
        """Without a word from Cohort. Open MPI 5 may print lines of its own."""
        self.assertEqual((job.code, job.count("cohort: ")), (0, 0), job.output)

    def test_all_results_are_right(self):
        for seed in "12":
            with self.subTest(seed=seed), tempfile.TemporaryDirectory() as directory:
                job = launch(os.environ["SOAK"], "2", seed, directory, deadline=WORK_DEADLINE)
                self.assert_ends_well(job)
                self.assertEqual(job.count(SUMMARY), 1, job.output)

    def test_can_be_traced(self):
        with tempfile.TemporaryDirectory() as directory:
            trace = Path(directory, "trace.json")
            settings = {"COHORT_TRACE": str(trace), "COHORT_TRACE_EVENTS": "2000"}
            job = launch(
                os.environ["SOAK"], "1", "4", directory, deadline=WORK_DEADLINE, **settings
            )
            self.assert_ends_well(job)
            events = json.loads(trace.read_text())["traceEvents"]
        self.assertEqual(len({event["pid"] for event in events if event["ph"] == "X"}), 3)


class Faults(unittest.TestCase):
    def sabotaged_launcher(self):
        """The launcher with the saboteur in mpirun's place, and that mpirun."""
        if ON_TWO_HOSTS:
            script, option, mpirun, layout = LAUNCHER
            return [script, option, SABOTEUR, layout], mpirun
        mount = on_private_tmpfs("/dev/shm", "size=1m")[: -len(LAUNCHER)]
        return [*mount, SABOTEUR, *LAUNCHER[1:]], LAUNCHER[0]

    def suffer(self, fault, seconds, timeout=None, **variables):
        """A job that hangs fails in `launch`."""
        launcher, mpirun = self.sabotaged_launcher()
        with tempfile.TemporaryDirectory() as directory:
            job = launch(
                *(os.environ["SOAK"], str(seconds), "3", directory),
                launcher=launcher,
                deadline=2 * DEADLINE,  # One to get under way, and one to end.
                MPIRUN=mpirun,
                FAULT=fault,
                COHORT_TIMEOUT=timeout,
                TESTS_NAMESPACES=NAMESPACES,
                **variables,
            )
        self.assertEqual(job.count("WRONG RESULT"), 0, job.output)
        self.assertEqual(job.count(r"^(processes|files) left: \[\]$"), 2, job.output)
        return job

    def fails_with(self, job, pattern):
        self.assertNotEqual(job.code, 0, job.output)
        self.assertGreater(job.count(pattern), 0, job.output)

    def test_a_rank_is_killed(self):
        self.fails_with(self.suffer("kill", FOR_EVER), "signal 9|Killed|unexpectedly disconnected")

    def test_a_rank_is_stopped(self):
        self.fails_with(self.suffer("stop", FOR_EVER, timeout="4"), TIMEOUT_ERROR)

    @unittest.skipUnless(ON_TWO_HOSTS, "one host has no link")
    def test_the_link_is_cut(self):
        self.fails_with(self.suffer("cut", FOR_EVER, timeout="4"), TIMEOUT_ERROR)

    def test_shared_memory_is_scarce(self):
        # With UCX's own segments in that room too, MPICH crashes in MPI_Init.
        job = self.suffer("shrink", 2, UCX_TLS="self,tcp")
        self.assertEqual((job.code, job.count(SUMMARY)), (0, 1), job.output)


if __name__ == "__main__":
    main()
