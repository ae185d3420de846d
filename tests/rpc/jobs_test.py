"""Judges whole jobs that make remote calls: the scenarios of JOB, and the example."""

import os
import re
import statistics
import unittest
from pathlib import Path

from launching import LAUNCHER, WORK_DEADLINE, launch, main

RANKS = 2

# Runs a command with a file for its standard error, in which it can see its own warnings.
THROUGH_FILE = ["sh", "-c", 'f=$(mktemp); "$@" 2>"$f"; c=$?; cat "$f" >&2; rm "$f"; exit $c', "sh"]


def is_sanitized() -> bool:
    return re.search(rb"__[at]san_init", Path(os.environ["JOB"]).read_bytes()) is not None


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
    def test_only_a_slow_call_warns_and_shutdown_waits_for_a_working_rank(self):
        job = self.succeeds(*THROUGH_FILE, os.environ["JOB"], "long_wait")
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

    def test_arguments_that_are_stuck_in_flight_warn_and_end_the_job(self) -> None:
        job = launch(os.environ["JOB"], "arguments_stuck_in_flight")
        self.assertNotEqual(job.code, 0, job.output)
        self.assertIn('call "take" has been waiting 400 ms for rank 1', job.stderr)
        self.assertIn("rank 1 has not finished receiving the arguments after 2 s", job.stderr)


class LongHandlers(JobTest):
    def test_shutdown_waits_for_them_for_longer_than_the_timeout(self) -> None:
        self.succeeds(os.environ["JOB"], "long_handler_in_the_background", ranks=4)


class Stalls(JobTest):
    """On three ranks."""

    def stalls(self, scenario: str, cause: str) -> None:
        job = launch(os.environ["JOB"], scenario)
        self.assertNotEqual(job.code, 0, job.output)
        self.assertRegex(job.stderr, f"warning: shutdown: .*{cause}")
        self.assertRegex(job.stderr, f"error on .*: shutdown: .*{cause}")

    def test_a_stopped_rank_is_named(self) -> None:
        self.stalls("stopped_before_shutdown", "rank 1 has shown no life")

    def test_shutdowns_in_different_orders_end(self) -> None:
        self.stalls("shutdowns_in_different_orders", "is in the shutdown of another agent")

    def test_a_promise_that_is_never_kept_is_named_on_all_ranks(self) -> None:
        job = self.succeeds(os.environ["JOB"], "mistyped_key", ranks=3)
        cause = 'shutdown: every rank is waiting.*rank 1 has not answered a call of "look_up"'
        self.assertEqual(job.count(f"^cohort: warning: {cause}"), 1, job.output)
        self.assertEqual(job.count(f"^{cause}"), 3, job.output)

    def test_ranks_wait_for_a_client_that_computes(self) -> None:
        job = self.succeeds(os.environ["JOB"], "client_computes", ranks=3)
        self.assertIn("rank 0 has shown no life for 400 ms. Its agent is polled", job.stderr)
        self.assertNotIn("every rank is waiting", job.stderr)


class OneRank(JobTest):
    def test_a_wait_for_room_warns(self) -> None:
        job = self.succeeds(os.environ["JOB"], "no_room", ranks=1)
        self.assertIn('call "twice" has been waiting 400 ms for rank 0', job.stderr)
        self.assertIn("not sent, because for 500 ms rank 0 left too many", job.stdout)

    def test_a_wait_for_a_running_handler_warns(self) -> None:
        job = self.succeeds(*THROUGH_FILE, os.environ["JOB"], "destroyed_during_a_handler", ranks=1)
        self.assertIn("cannot end until the handler that another thread is running", job.stderr)

    def test_only_a_timeout_that_nobody_handles_prints_the_last_operations(self) -> None:
        before, after = launch(os.environ["JOB"], "timeouts").stderr.split("handled\n")
        self.assertNotIn("cohort: ", before)
        self.assertIn("cohort: the last operations", after)

    def test_a_stack_overflow_ends_the_job_with_a_message(self) -> None:
        if is_sanitized():
            self.skipTest("a sanitizer lays out frames and handles faults itself")
        for scenario in "overflow_in_the_background", "overflow_in_a_later_agent_of_a_runtime":
            with self.subTest(scenario):
                job = launch(os.environ["JOB"], scenario)
                self.assertNotEqual(job.code, 0, job.output)
                self.assertIn("overflowed its stack of 1024 KiB. Raise stack_bytes", job.stderr)

    def test_other_faults_reach_the_program(self) -> None:
        self.succeeds(os.environ["JOB"], "own_fault_handler", ranks=1)

    def test_a_call_that_can_get_no_stack_fails_alone(self) -> None:
        if is_sanitized():
            self.skipTest("a sanitizer needs more address space")
        job = self.succeeds(os.environ["JOB"], "endless_recursion_in_little_address_space", ranks=1)
        self.assertRegex(job.stdout, "no room for another stack.*ulimit -v")


class Memory(JobTest):
    def test_a_million_calls_leave_it_flat(self):
        if is_sanitized():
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
