"""Judges whole jobs that make remote calls: the scenarios of JOB, and the example."""

import os
import re
import statistics
import unittest
from pathlib import Path

from launching import LAUNCHER, WORK_DEADLINE, launch, main

RANKS = 2


class JobTest(unittest.TestCase):
    def succeeds(self, *command, ranks=RANKS, **options):
        job = launch(*command, **options)
        self.assertEqual(job.code, 0, job.output)
        self.assertEqual(job.count("^done$"), ranks, job.output)
        return job


class Programs(JobTest):
    def test_caller_and_callees_are_different_executables(self):
        mpirun, count = LAUNCHER[:2]
        client = [count, "1", os.environ["CLIENT"]]
        servers = [count, "2", os.environ["JOB"], "server"]
        job = self.succeeds(*client, ":", *servers, launcher=[mpirun])
        self.assertIn("scaled to 10, 6", job.stdout)
        self.assertRegex(job.stdout, r'call "file": .* on rank 1 \(server1\)\. The fields')

    def test_a_rank_calls_itself_without_a_launcher(self):
        self.succeeds(os.environ["JOB"], "alone", ranks=1, launcher=[])


class Endings(JobTest):
    def test_only_a_slow_call_warns_and_shutdown_has_no_deadline(self):
        through_file = 'f=$(mktemp); "$@" 2>"$f"; code=$?; cat "$f" >&2; rm "$f"; exit $code'
        job = self.succeeds("sh", "-c", through_file, "sh", os.environ["JOB"], "long_wait")
        self.assertEqual(job.count("^cohort: "), 1, job.output)
        self.assertIn('call "twice" has been waiting 1 s for rank 1', job.stderr)

    def test_a_rank_that_skips_shutdown_is_named(self):
        for scenario, warning in [
            ("forgotten_shutdown", "rank 0 destroyed an RPC agent without calling shutdown"),
            ("agent_outlives_mpi", "MPI is being finalised before an RPC agent's shutdown"),
        ]:
            with self.subTest(scenario):
                job = self.succeeds(os.environ["JOB"], scenario)
                self.assertEqual(job.count(f"^cohort: .*{warning}"), 1, job.output)
                self.assertIn("shutdown: rank 0 has destroyed its agent", job.stdout)


class Memory(JobTest):
    def test_a_million_calls_leave_it_flat(self):
        if re.search(rb"__[at]san_init", Path(os.environ["JOB"]).read_bytes()):
            self.skipTest("a sanitizer holds on to freed memory")
        job = self.succeeds(os.environ["JOB"], "million_calls", deadline=WORK_DEADLINE)
        lines = re.findall(r"^grew by (.*)", job.stdout, re.MULTILINE)
        self.assertEqual(len(lines), RANKS)
        # Buffers, MPI's too, grow whenever more packets are under way than ever before, which the
        # scheduler decides. A leak shows in each stretch of 25,000 calls instead.
        for line in lines:
            steps = [int(size) for size in line.split()]
            self.assertLess(statistics.median(steps), 25_000, steps)
            self.assertLess(sum(steps), 2 * 1024 * 8192, steps)  # Each call and reply in a packet.


class WorkQueue(unittest.TestCase):
    def test_every_interval_is_done_once(self):
        job = launch(os.environ["PROGRAM"])
        self.assertEqual((job.code, job.stdout), (0, "pi = 3.14159265, from 527 intervals\n"))


if __name__ == "__main__":
    main()
