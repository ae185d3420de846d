"""Runs the scenarios of JOB on four ranks, and reads the timelines that they leave."""

import os
import re
import subprocess
import tempfile
import time
import unittest
from collections import Counter
from pathlib import Path

from launching import WORK_DEADLINE, launch, main
from timeline import Timeline

JOB = os.environ["JOB"]
RANKS = range(4)
HAS_THREADS = os.environ["BACKEND"] != "single"


def on_ranks(ranks, command):
    """A wrapper that runs a shell command first on the ranks that match a pattern."""
    rank = "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"
    return ["sh", "-c", f'case {rank} in {ranks}) {command};; esac; exec "$@"', "sh"]


class TraceTest(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)
        self.path = self.directory / "trace.json"

    def start(self, *scenario, code=0, wrapper=(), **variables):
        variables.setdefault("COHORT_TRACE", str(self.path))
        self.job = launch(*wrapper, JOB, *scenario, **variables)
        self.assertEqual(self.job.code, code, self.job.output)

    def trace(self, *scenario, code=0, **options):
        self.start(*scenario, code=code, **options)
        if code == 0:
            self.assertEqual(self.job.count("^cohort: "), 0, self.job.output)
            self.assertEqual(self.files(), ["trace.json"])
        timeline = Timeline(self.path)
        self.assertEqual(list(timeline.ranks), list(RANKS), self.job.output)
        return timeline

    def files(self):
        return sorted(path.name for path in self.directory.iterdir())

    def assert_barriers_meet(self, timeline, count, ranks=RANKS):
        """No rank leaves a barrier before the last has entered it."""
        error = {rank: timeline.ranks[rank]["clock_error_us"] for rank in ranks}
        barriers = list(zip(*(timeline.find("barrier", rank) for rank in ranks), strict=True))
        self.assertEqual(len(barriers), count)
        for slices in barriers:
            entered = max(s.begin - error[s.rank] for s in slices)
            self.assertLessEqual(entered, min(s.end + error[s.rank] for s in slices), slices)


class Contents(TraceTest):
    def test_collectives_and_messages(self):
        timeline = self.trace("collectives")
        for rank in RANKS:
            outer = timeline.only("outer", rank)
            self.assertEqual(outer.track, "main thread")
            blocking = [s.name for s in timeline.slices if s.parent is outer]
            self.assertEqual(blocking, ["all_reduce", "all_gather_object", "send", "reduce"])
            apart = [s for s in timeline.slices if s.rank == rank and "asynchronous" in s.track]
            self.assertEqual([s.name for s in apart], ["broadcast", "all_reduce", "recv"])
            self.assertEqual([s.args["bytes"] for s in apart], [4000, 80, 80])
            send = timeline.only("send", rank)
            self.assertEqual((send.args["peer"], send.args["tag"]), ((rank + 1) % 4, -7))
        self.assertEqual([s.name for s in timeline.slices if "failed" in s.args], ["reduce"] * 4)
        places = Counter((s.args["group"], s.args["sequence"]) for s in timeline.find("all_reduce"))
        self.assertEqual(list(places.values()), [4, 4])

    def test_ranges_with_any_name_thread_and_order(self):
        timeline = self.trace("ranges")
        self.assertEqual(
            [(s.name, s.track) for s in timeline.slices if s.rank == 1],
            [
                ("early", "main thread"),
                ("late", "asynchronous range 1"),
                ("elsewhere", "thread 1"),
                ('a "quoted\\" line ', "main thread"),
                ("not \ufffd text", "main thread"),
                ("", "main thread"),
                ("x" * 59 + "\ufffd", "main thread"),
            ],
        )

    def test_an_arrow_leads_from_each_call_to_its_handler(self):
        timeline = self.trace("calls")
        self.assertEqual(len(timeline.arrows), 2 * len(RANKS) * (5 * 5 + 1))
        for call, handler in timeline.arrows:
            self.assertEqual((call.category, handler.category), ("call", "handler"))
            self.assertEqual((call.args["peer"], handler.args["peer"]), (handler.rank, call.rank))
            self.assertTrue(call.begin <= handler.begin <= call.end)
            failed = call.rank == handler.rank
            self.assertEqual(("failed" in call.args, "failed" in handler.args), (failed, failed))
        self.assertEqual({s.parent.category for s in timeline.find("inside")}, {"handler"})
        nested = [call for call, _ in timeline.arrows if call.track.startswith("handlers")]
        self.assertEqual([call.parent.name for call in nested], ["inside"] * (2 * 4 * 5 * 4))

    def test_each_rank_s_part_in_a_distributed_pass(self):
        timeline = self.trace("distributed_backward")
        self.assertEqual([s.rank for s in timeline.find("distributed backward")], [0])
        self.assertEqual({s.rank for s in timeline.find("backward")}, {0, 1})


class Training(TraceTest):
    def test_each_step_has_its_parts(self):
        timeline = self.trace()
        for rank in RANKS:
            for step in range(5):
                whole = timeline.only(f"step {step}", rank)
                backward, update = (s for s in timeline.slices if s.parent is whole)
                self.assertEqual((backward.name, update.name), ("backward", "optimizer step"))
                during = [
                    s
                    for s in timeline.slices
                    if s.rank == rank and backward.begin < s.begin and s.end < backward.end
                ]
                self.assertIn("wait for buckets", [s.name for s in during])
                buckets = [s for s in during if "bucket" in s.args]
                self.assertGreater(len(buckets), 1)
                names = [f"bucket {index}" for index in range(len(buckets))]
                self.assertEqual([s.name for s in buckets], names)
                self.assertGreater(sum(s.args["bytes"] for s in buckets), 2 * 512 * 1024 * 4)


class Clocks(TraceTest):
    def assert_aligned(self, timeline, rate):
        self.assert_barriers_meet(timeline, 20)
        duration = timeline.find("barrier", 0)[-1].end
        for rank, facts in timeline.ranks.items():
            tolerance = 2.5 * float(facts["clock_error_us"] / duration)
            self.assertLess(tolerance, abs(rate - 1) / 2)
            expected = rate if rank >= 2 else 1
            self.assertAlmostEqual(float(facts["clock_rate"]), expected, delta=tolerance)

    def test_ranks_on_one_clock_need_no_estimate(self):
        self.assertEqual(self.trace("barriers").ranks[1]["clock_error_us"], 0)

    def test_a_clock_that_is_a_day_ahead_and_slow(self):
        shift = "unshare --time --monotonic=86400 --kill-child"
        probe = subprocess.run([*shift.split(), "true"], capture_output=True, check=False)
        if probe.returncode != 0:
            self.skipTest(f"cannot make a time namespace: {probe.stderr.decode().strip()}")
        start = time.monotonic_ns() + 86400 * 10**9
        command = f'CLOCK_RATE=0.9 CLOCK_START={start} exec {shift} "$@"'
        self.assert_aligned(self.trace("barriers", wrapper=on_ranks("2|3", command)), 0.9)

    @unittest.skipUnless(os.environ["BACKEND"] == "hosts", "needs two hosts")
    def test_a_host_whose_clock_is_fast(self):
        command = f"export CLOCK_RATE=1.1 CLOCK_START={time.monotonic_ns()}"
        timeline = self.trace("barriers", wrapper=on_ranks("2|3", command))
        self.assert_aligned(timeline, 1.1)
        self.assertEqual(timeline.titles[3], "rank 3 on nodeB")


class Failures(TraceTest):
    def histories(self, rank):
        pattern = rf"^cohort: the last operations of rank {rank} of the job.*\n((?:  .*\n)+)"
        found = re.findall(pattern, self.job.stderr, re.MULTILINE)
        return [[line.strip() for line in lines.splitlines()] for lines in found]

    def history(self, rank):
        (lines,) = self.histories(rank)
        return lines

    def test_a_timeout_shows_what_each_rank_did_last_without_a_trace(self):
        self.start("deadlock", code=1, COHORT_TRACE=None)
        done, waiting = self.history(1)[-2:]
        number, group = re.fullmatch(r"broadcast, collective (\d+) of (.*): done", done).groups()
        self.assertEqual(
            waiting, f"all_reduce, collective {int(number) + 1} of {group}: unfinished"
        )
        for rank in 2, 3:
            self.assertEqual(self.history(rank)[-2:], [done, waiting])
        self.assertEqual(len(self.history(0)), 8)
        self.assertEqual(self.history(0)[-2], done)
        self.assertRegex(
            self.history(0)[-1], r"^recv with rank 3 of group \w{4}, tag 5: unfinished"
        )
        self.assertEqual(self.files(), [])

    def test_a_deadlock_shows_where_each_rank_waited(self):
        timeline = self.trace("deadlock", code=1)
        self.assertIn("unfinished", timeline.only("recv", 0).args)
        self.assertEqual(["failed" in s.args for s in timeline.find("all_reduce")], [True] * 3)

    def test_the_file_is_written_before_a_timeout_is_thrown(self):
        timeline = self.trace("rank_0_is_stuck", code=3)
        for rank in 1, 2, 3:
            self.assertGreater(timeline.find("barrier", rank)[-1].end, 2_000_000)
        if HAS_THREADS:
            self.assertIn("unfinished", timeline.only("reading input", 0).args)
        else:
            self.assertEqual(timeline.ranks[0], {"rank": 0, "missing": True})
            self.assertEqual(timeline.titles[0], "rank 0 did not answer")
            self.assertIn("warning: rank 0 of the job did not answer", self.job.stderr)

    def test_an_exception_on_one_rank(self):
        timeline = self.trace("one_rank_throws", code=1)
        for rank in RANKS:
            outcome = "failed" if rank == 2 else "unfinished"
            self.assertEqual(timeline.only("meshing", rank).args, {outcome: True})

    def test_one_rank_can_save_for_all(self):
        timeline = self.trace("saves_and_aborts", code=3)
        self.assertEqual([s.args for s in timeline.find("doomed")], [{"unfinished": True}] * 4)

    def test_a_timeout_inside_a_duplicate_writes_the_file_first(self):
        self.start("rank_0_is_stuck_inside_a_duplicate", code=3)
        timeline = Timeline(self.path)
        for rank in RANKS[1:]:
            self.assertEqual(len(timeline.find("duplicating", rank)), 1, self.job.output)

    def test_polling_with_timeouts_leaves_the_account_of_a_real_one(self):
        self.start("calls_time_out")
        self.assertEqual(self.job.count("^cohort: "), 0, self.job.output)
        self.assertEqual(self.job.stdout.split(), ["unsaved", "saved"])
        calls = Timeline(self.path).find("relay", 0)
        self.assertEqual(["failed" in s.args for s in calls], [True] * 5)


class Silence(TraceTest):
    def test_ranks_that_fall_silent_are_not_waited_for_in_turn(self):
        timeline = self.trace("ranks_fall_silent", code=3, deadline=WORK_DEADLINE)
        self.assertLess(float(self.job.stdout.split()[0]), 30)  # Each would be given 15 s.
        self.assertIn("unfinished", timeline.only("work", 0).args)
        self.assertIn("of the job did not answer", self.job.stderr)


class Settings(TraceTest):
    def test_the_oldest_events_are_dropped_and_counted(self):
        wrapper = on_ranks("3", "export COHORT_TRACE_EVENTS=0")
        timeline = self.trace("flood", wrapper=wrapper, COHORT_TRACE_EVENTS="100")
        kept = ["outer", *map(str, range(200_000 - 99, 200_000))]
        self.assertEqual([s.name for s in timeline.slices if s.rank == 1], kept)
        self.assertEqual(timeline.ranks[1]["dropped"], 200_001 - 100)
        self.assertRegex(timeline.titles[1], ", 199901 earlier events dropped$")
        self.assertEqual({s.rank for s in timeline.slices}, {0, 1, 2})
        if not re.search(rb"__[at]san_init", Path(JOB).read_bytes()):  # Those keep freed memory.
            growth = re.findall(r"^grew by (\d+)", self.job.stdout, re.MULTILINE)
            self.assertLess(max(map(int, growth)), 1 << 20)  # All events would take 25 MB.

    def test_one_rank_s_variable_holds_for_all(self):
        wrapper = on_ranks("2", f"export COHORT_TRACE={self.path}")
        self.assert_barriers_meet(self.trace("barriers", wrapper=wrapper, COHORT_TRACE=None), 20)

    def test_a_large_job_has_several_files(self):
        self.start("barriers", COHORT_TRACE_RANKS="3")
        timelines = {name: Timeline(self.directory / name) for name in self.files()}
        self.assertEqual(
            {name: list(timeline.ranks) for name, timeline in timelines.items()},
            {"trace.json": [0, 1, 2], "trace.from-3.json": [3]},
        )
        first = timelines["trace.json"].find("barrier", 0)
        last = timelines["trace.from-3.json"].find("barrier", 3)
        self.assertEqual(len(first), 20)
        for one, other in zip(first, last, strict=True):
            self.assertLessEqual(max(one.begin, other.begin), min(one.end, other.end))

    def test_a_bad_value_stops_all_ranks_at_the_start(self):
        for variables, message in [
            ({"COHORT_TRACE": f"{self.directory}/no/a.json"}, "cannot write .*: No such file"),
            ({"COHORT_TRACE": str(self.directory)}, "is not a regular file"),
            ({"COHORT_TRACE": f"{self.directory}/a%"}, "expected j, t or % after a %"),
            ({"COHORT_TRACE_EVENTS": "2e7"}, "expected an integer from 0 to 10000000"),
        ]:
            with self.subTest(message):
                self.start("flood", code=1, **variables)
                self.assertRegex(self.job.stderr, f"cohort: error on ranks (0|1)-3 .*{message}")
                self.assertEqual((self.job.count("^grew"), self.files()), (0, []))

    def test_a_later_failure_to_write_is_a_warning(self):
        (self.directory / "doomed").mkdir()
        self.start("loses_its_directory", COHORT_TRACE=f"{self.directory}/doomed/trace.json")
        self.assertEqual(self.job.count("^cohort: warning: COHORT_TRACE: cannot write"), 1)

    def test_a_writer_that_runs_out_of_memory_lets_the_others_go(self):
        self.start("runs_out_of_memory")
        self.assertEqual(self.job.count("^cohort: warning: .* gives up its trace"), 1)
        self.assertEqual(self.files(), ["trace.json"])

    def test_a_writer_that_has_run_out_of_memory_before_lets_the_others_go(self):
        self.start("runs_out_of_memory_twice")
        self.assertEqual(self.job.count("^cohort: warning: .* gives up its trace"), 2)

    def test_rank_0_does_not_wait_for_a_writer_that_had_no_room_for_its_events(self):
        self.start("rank_2_runs_out_of_memory")
        self.assertEqual(self.job.count("^cohort: warning: .* gives up its trace"), 1)
        self.assertEqual(len(Timeline(self.path).find("work", 0)), 20_000)

    def test_a_rank_without_room_to_send_its_events_leaves_those_of_the_rest(self):
        self.start("rank_1_cannot_copy_its_events")
        self.assertEqual(self.job.count("^cohort: warning: .* no memory to send"), 1)
        self.assertCountEqual([s.rank for s in Timeline(self.path).find("work")], [0, 2, 3])

    def test_a_writer_that_runs_out_of_memory_still_waits_for_a_late_rank(self):
        warnings = self.directory / "warnings"
        warnings.touch()
        wrapper = on_ranks("0", f"exec 2>{warnings}")
        self.start("runs_out_of_memory_while_a_rank_is_late", wrapper=wrapper, WARNINGS=warnings)
        self.assertIn("no memory to write the timeline while a rank is late", warnings.read_text())

    def test_the_name_is_fixed_at_the_start(self):
        wrapper = on_ranks(
            "*", f"cd {self.directory}; export SLURM_JOB_ID= PBS_JOBID= LSB_JOBID=42"
        )
        self.start("changes_directory", wrapper=wrapper, COHORT_TRACE="%j-%t%%")
        (name,) = self.files()
        self.assertRegex(name, r"^42-\d{8}T\d{6}Z%$")
        self.assert_barriers_meet(Timeline(self.directory / name), 1)

    def test_later_runtimes_on_the_same_ranks_share_the_file(self):
        timeline = self.trace("one_after_another")
        for name in "first", "second", "barrier":
            self.assertCountEqual([s.rank for s in timeline.find(name)], RANKS)

    def test_a_rank_may_finish_more_than_the_timeout_after_the_others(self):
        timeline = self.trace("one_rank_finishes_late")
        self.assertEqual([s.args for s in timeline.find("work")], [{}] * 4)

    def test_threads_may_start_runtimes_at_the_same_time(self):
        self.start("started_by_threads")
        self.assertIn("trace.json", self.files())
        for name in self.files():
            ranges = Timeline(self.directory / name).find("afterwards")
            self.assertCountEqual([s.rank for s in ranges], RANKS)

    def test_mpi_may_end_in_atexit(self):
        self.assert_barriers_meet(self.trace("finalizes_at_exit"), 1)

    def test_runtimes_on_other_ranks_have_their_own(self):
        self.start("side_by_side")
        self.assertEqual(
            {name: list(Timeline(self.directory / name).ranks) for name in self.files()},
            {
                "trace.json": [0, 1],
                "trace.2.json": [2, 3],
                "trace.0-2.json": [0, 2],
                "trace.1.json": [1, 3],
            },
        )


if __name__ == "__main__":
    main()
