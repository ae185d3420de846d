"""Runs the scenarios of the program JOB on four ranks, and checks how each job ends."""

import os
import signal
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from launching import LAUNCHER, launch, main, on_private_tmpfs

JOB = os.environ["JOB"]
RANKS = 4


class JobTest(unittest.TestCase):
    def start(self, scenario, *, wrapper=(), launcher=LAUNCHER, **variables):
        """However the job ends, it must leave no segment behind."""
        with tempfile.TemporaryDirectory() as segments:
            variables.setdefault("COHORT_SHARED_MEMORY_DIRECTORY", segments)
            self.job = launch(*wrapper, JOB, scenario, launcher=launcher, **variables)
            self.assertEqual(list(Path(segments).iterdir()), [])
        self.expect("CHECK FAILED", times=0)

    def succeeds(self, scenario, *, ranks=RANKS, **options):
        self.start(scenario, **options)
        self.assertEqual(self.job.code, 0, self.job.output)
        self.expect("^done$", times=ranks)

    def fails(self, scenario, *, code=1, **options):
        self.start(scenario, **options)
        self.assertEqual(self.job.code, code, self.job.output)

    def expect(self, pattern, times=None):
        message = f"for /{pattern}/ in:\n{self.job.output}"
        if times is None:
            self.assertGreater(self.job.count(pattern), 0, message)
        else:
            self.assertEqual(self.job.count(pattern), times, message)

    def expect_silence(self):
        self.expect("^cohort: ", times=0)


class Failures(JobTest):
    def test_one_rank_throws(self):
        self.fails("one_rank_throws")
        self.expect("^cohort: error on rank 2 of 4: the mesh is inside out$", times=1)

    def test_a_pending_future_does_not_hold_up_an_exception(self):
        self.fails("one_rank_throws_past_a_pending_future")
        self.expect("^cohort: error on rank 2 of 4: the mesh is inside out$", times=1)

    def test_an_error_of_all_ranks_is_printed_once(self):
        self.fails("all_ranks_throw")
        self.expect("^cohort: error on ranks 0-3 of 4: no such input file$")
        self.expect("no such input file", times=1)

    def test_different_errors_are_each_printed_once(self):
        self.fails("ranks_throw_different_things")
        self.expect("^cohort: error on rank 1 of 4: .* not derive from std::exception$")
        self.expect("^cohort: error on ranks 2, 3 of 4: no such input file$")
        self.expect("^cohort: ", times=2)

    def test_one_rank_returns_instead_of_reducing(self):
        self.fails("one_rank_skips_a_collective")
        self.expect("all_reduce: rank 3 of 4 finished with the group and will never arrive")

    def test_one_rank_returns_instead_of_sending(self):
        self.fails("one_rank_skips_a_send")
        self.expect("rank 0 of 4: recv: waiting for rank 3 with tag 5, but it has finished")

    def test_one_rank_never_comes_and_never_exits(self):
        self.fails("one_rank_never_comes")
        self.expect("all_reduce: timed out after 1 s waiting for rank 3 of 4")

    def test_one_rank_is_stopped_during_a_transfer(self):
        self.fails("one_rank_stops_during_a_transfer")
        self.expect("^stopping midway$", times=1)
        self.expect("all_reduce: timed out after 1 s waiting for")

    def test_one_rank_stops_inside_a_blocking_call(self):
        self.start("one_rank_stops_inside_a_split")
        # The process ends without MPI, so MPICH's launcher may report the ranks that it then kills.
        self.assertIn(self.job.code, (1, signal.SIGKILL), self.job.output)
        self.expect("^cohort: split: timed out after 5 s inside MPI_Comm_split")

    def test_one_rank_stops_inside_a_duplicate(self):
        for stops in ("stops", "stops_later"):
            with self.subTest(stops):
                self.fails(f"one_rank_{stops}_inside_a_duplicate")
                self.expect("^duplicate: not every rank .* arrived within 2 s", times=3)
                self.expect("^barrier: the group was broken by duplicate", times=3)
                self.expect("has finished, but a group is broken .* so the job ends")

    def test_a_timeout_in_one_part_of_a_split_breaks_the_whole(self):
        self.fails("one_rank_stops_after_the_mpi_part_of_a_split")
        self.expect("^barrier: the group was broken by split: .*those of the new group", times=3)

    def test_a_rank_that_alone_times_out_inside_a_duplicate_tells_the_rest(self):
        self.succeeds("one_rank_alone_times_out_inside_a_duplicate")
        self.expect("Agent: not every rank .* arrived within 2 s", times=RANKS)

    def test_a_job_goes_on_after_catching_a_timeout(self):
        self.succeeds("timeout_is_caught")
        self.expect("^barrier: timed out after 1 s waiting for rank 3 of 4", times=3)

    def test_a_dropped_future_warns_only_of_an_unseen_error(self):
        self.succeeds("failed_future_is_dropped")
        self.expect("warning: a future was dropped .* nobody saw: broadcast", times=RANKS)
        self.expect("^cohort: ", times=RANKS)

    def test_only_two_ranks_communicate(self):
        self.succeeds("only_two_ranks_communicate")
        self.expect_silence()


class Endings(JobTest):
    """These jobs mostly sleep, so each test runs its own side by side."""

    def at_once(self, *checks):
        """Each check gets a JobTest of its own."""
        with ThreadPoolExecutor(len(checks)) as pool:
            for result in [pool.submit(check, JobTest()) for check in checks]:
                with self.subTest():
                    result.result()

    def test_the_exit_code_is_the_body_s(self):
        for scenario in "all_ranks_return_a_code", "one_rank_returns_a_code":
            self.fails(scenario, code=7)
            self.expect_silence()

    def test_a_rank_that_never_comes_ends_the_job(self):
        def stopped_before_the_end(job, level):
            job.fails("one_rank_is_stopped_before_the_end", COHORT_THREAD_LEVEL=level)
            job.expect("warning: rank . has finished, and has been waiting .* for rank 2 of 4")
            job.expect("but rank 2 of 4 showed no sign of life for 5 s, so the job ends")

        def stopped_inside_finalize(job):
            job.start("one_rank_is_stopped_inside_finalize")
            # The process ends without MPI, so MPICH's launcher may report the ranks that it kills.
            job.assertIn(job.job.code, (1, signal.SIGKILL), job.job.output)
            job.expect("^cohort: warning: run has been waiting 2 s inside MPI_Finalize")
            job.expect("^cohort: run: timed out after 5 s inside MPI_Finalize")

        def after_a_caught_timeout(job):
            job.fails("timeout_is_caught_but_the_rank_never_comes")
            job.expect("^barrier: timed out after 2 s waiting for rank 3 of 4", times=3)
            job.expect("has finished, but a group is broken .* so the job ends")

        self.at_once(
            partial(stopped_before_the_end, level="multiple"),
            partial(stopped_before_the_end, level="single"),
            stopped_inside_finalize,
            after_a_caught_timeout,
        )

    def test_a_healthy_job_is_not_ended(self):
        def still_working(job, level):
            job.succeeds("two_ranks_work_long_before_the_end", COHORT_THREAD_LEVEL=level)
            job.expect("warning: rank . has finished, and has been waiting .* for ranks 2, 3 of 4")

        def waiting_in_an_exit_handler(job):
            job.succeeds("runtime_ends_in_an_exit_handler", COHORT_WARN_AFTER="2")
            job.expect("warning: rank . has finished, and has been waiting .* for rank 2 of 4")

        def suspended(job, level, shared):
            job.succeeds("job_is_suspended", COHORT_THREAD_LEVEL=level, COHORT_SHARED_MEMORY=shared)
            job.expect_silence()

        self.at_once(
            partial(still_working, level="multiple"),
            partial(still_working, level="single"),
            waiting_in_an_exit_handler,
            partial(suspended, level="multiple", shared="on"),
            partial(suspended, level="single", shared="off"),
        )


class Guest(JobTest):
    def test_mpi_is_adopted_at_every_thread_level(self):
        for level in "single", "funneled", "serialized", "multiple":
            self.succeeds(f"host_at_{level}")
            self.expect_silence()

    def test_handles_outlive_mpi(self):
        self.succeeds("handles_outlive_mpi")
        self.expect("^barrier: MPI has been finalised$", times=RANKS)
        self.expect_silence()

    def test_finalize_completes_a_pending_future(self):
        self.succeeds("future_pending_at_finalize")
        self.expect_silence()

    def test_finalize_fails_a_future_that_cannot_complete(self):
        self.succeeds("unmatched_future_pending_at_finalize")
        self.expect("^all_reduce: .*(finished with the group|abandoned it)", times=1)


class Process(JobTest):
    def test_a_runtime_needs_mpi(self):
        self.succeeds("runtime_outside_mpi")
        self.expect("^Runtime: MPI is not initialised; call MPI_Init first", times=RANKS)
        self.expect("^Runtime: MPI has been finalised$", times=RANKS)
        self.expect("^cohort: run: MPI has been finalised$", times=RANKS)

    def test_no_launcher_is_needed(self):
        self.succeeds("healthy", launcher=[], ranks=1)
        self.expect("^1 of 1 share memory")
        self.expect_silence()

    def test_an_error_without_a_launcher(self):
        self.fails("all_ranks_throw", launcher=[])
        self.expect("^cohort: error on rank 0 of 1: no such input file$", times=1)

    def test_denormals_are_flushed_only_on_request(self):
        self.succeeds("floating_point_mode")

    def test_a_broken_pipe_does_not_kill_a_rank(self):
        self.succeeds("broken_pipe")

    def test_a_body_that_finalises_mpi_is_told_and_gets_its_signal_back(self):
        self.succeeds("broken_pipe_after_the_body_finalises")
        self.expect("^cohort: run: MPI has been finalised$", times=RANKS)

    def test_a_broken_pipe_reaches_the_program_s_own_handler(self):
        self.succeeds("broken_pipe_with_a_handler")

    def test_a_broken_pipe_ends_a_lone_process_as_usual(self):
        self.fails("broken_pipe", launcher=[], code=-signal.SIGPIPE)

    def blas_threads(self, variable):
        """All ranks on one core, so that each one's share is one thread."""
        core = str(min(os.sched_getaffinity(0)))
        self.succeeds(
            "blas_threads",
            wrapper=["taskset", "-c", core],
            OPENBLAS_NUM_THREADS=variable,
            GOTO_NUM_THREADS=None,
            OMP_NUM_THREADS=None,
        )
        if self.job.count("^no OpenBLAS$"):
            self.skipTest("the BLAS is not OpenBLAS")
        self.expect("^Runtime: 3 threads$", times=RANKS)

    def test_only_run_sets_the_blas_threads(self):
        self.blas_threads(None)
        self.expect("^run: 1 threads$", times=RANKS)

    def test_the_environment_keeps_run_from_setting_them(self):
        self.blas_threads("2")
        self.expect("^run: 3 threads$", times=RANKS)

    def test_run_sets_the_threads_of_any_other_blas(self):
        one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        for setter, variable in [
            ("MKL_Set_Num_Threads", "MKL_NUM_THREADS"),
            ("bli_thread_set_num_threads", "BLIS_IC_NT"),
            ("flexiblas_set_num_threads", "OPENBLAS_NUM_THREADS"),
            ("armpl_set_num_threads", "OMP_NUM_THREADS"),
            ("omp_set_num_threads", "OMP_NUM_THREADS"),
        ]:
            # In a build with the address sanitizer, its library would have to come first.
            preload = [
                f"LD_PRELOAD={os.environ['OTHER_BLAS']}/{setter}.so",
                f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
            ]
            for value in None, "2":
                variables = {"OMP_NUM_THREADS": None, variable: value}
                wrapper = [*one_core, "env", *preload]
                self.succeeds("healthy", ranks=1, launcher=[], wrapper=wrapper, **variables)
                self.expect("^the BLAS has 1 threads$", times=0 if value else 1)


class Launcher(JobTest):
    """A process that is started alone with a launcher's variable is what a wrong launcher gives."""

    def alone(self, scenario="healthy", **options):
        self.succeeds(scenario, ranks=1, launcher=[], **options)

    def test_run_refuses_several_jobs_of_one_rank(self):
        for variable in "SLURM_STEP_NUM_TASKS", "MV2_COMM_WORLD_SIZE":
            for wrapper in [], ["sh", "-c", '"$@"; exit $?', "sh"]:
                self.fails("healthy", launcher=[], wrapper=wrapper, **{variable: "8"})
                self.expect("run: the launcher started 8 processes.*COHORT_TASK_FARM=on", times=1)
                self.expect("^done$", times=0)

    def test_c_refuses_them_too(self):
        self.start("started_from_c", launcher=[], SLURM_STEP_NUM_TASKS="8")
        self.assertNotEqual(self.job.code, 0)
        self.expect("runtime_start: the launcher started 8 processes")

    def test_a_program_that_owns_mpi_is_warned_only_of_its_world(self):
        self.alone("own_communicators", SLURM_STEP_NUM_TASKS="8")
        self.expect("^cohort: warning: Runtime: the launcher started 8 processes", times=1)

    def test_right_uses_pass_in_silence(self):
        for scenario, variables in [
            ("healthy", {"SLURM_NTASKS": "8", "SLURM_ARRAY_TASK_COUNT": "8"}),
            ("healthy", {"SLURM_STEP_NUM_TASKS": "8", "COHORT_TASK_FARM": "on"}),
            ("healthy", {"SLURM_STEP_NUM_TASKS": "8", "MV2_COMM_WORLD_SIZE": "1"}),
            ("starts_a_program", {"SLURM_STEP_NUM_TASKS": "8"}),
        ]:
            self.alone(scenario, **variables)
            self.expect_silence()


class Settings(JobTest):
    def test_a_malformed_variable_is_reported_once(self):
        for name in "COHORT_TIMEOUT", "COHORT_THREAD_LEVEL", "COHORT_SIMD":
            self.fails("healthy", **{name: "plenty"})
            self.expect(f"{name}='plenty' is not valid: expected ", times=1)

    def test_a_variable_that_is_malformed_on_one_rank_stops_all(self):
        on_rank_2 = '[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 2 ] && export COHORT_TIMEOUT=-1'
        self.fails("healthy", wrapper=["sh", "-c", on_rank_2 + '; exec "$@"', "sh"])
        self.expect("^cohort: error on rank 2 of 4: .*COHORT_TIMEOUT='-1' is not valid", times=1)
        self.expect("^done$", times=0)

    def test_a_rank_with_another_release_stops_all(self):
        program, release = Path(JOB).read_bytes(), b"Cohort {}.{}.{}\0"
        if release not in program:
            self.skipTest("needs the library to be static")
        with tempfile.TemporaryDirectory() as directory:
            later = Path(directory, "later")
            later.write_bytes(program.replace(release, b"Cohort {}.{}.99\0"))
            later.chmod(0o700)
            on_rank_2 = f'[ "${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}" = 2 ] && exec {later} "$2"'
            self.fails("healthy", wrapper=["sh", "-c", on_rank_2 + '; exec "$@"', "sh"])
        self.expect(r"rank 2.*Cohort \d+\.\d+\.99")
        self.expect("^done$", times=0)

    def test_an_unknown_variable_is_warned_of_once(self):
        self.succeeds("healthy", COHORT_TIMEOUTS="5", COHORT_ROOT="/opt/cohort")
        self.expect("^cohort: warning: COHORT_TIMEOUTS is not a Cohort setting.* COHORT_TIMEOUT ")
        self.expect("^cohort: ", times=1)

    def test_a_segment_never_has_a_name(self):
        with tempfile.TemporaryDirectory() as directory:
            os.utime(directory, (0, 0))
            self.succeeds("healthy", COHORT_SHARED_MEMORY_DIRECTORY=directory)
            self.expect("^4 of 4 share .* large tensor: shared$", times=RANKS)
            self.assertEqual(os.stat(directory).st_mtime, 0)

    def test_ranks_that_cannot_see_each_other_s_processes_share_by_name(self):
        apart = ["unshare", "--pid", "--fork", "--mount-proc"]
        if subprocess.run([*apart, "true"], capture_output=True, check=False).returncode != 0:
            self.skipTest("cannot make a PID namespace")
        with tempfile.TemporaryDirectory() as directory:
            os.utime(directory, (0, 0))
            self.succeeds(
                "healthy",
                wrapper=apart,
                COHORT_SHARED_MEMORY_DIRECTORY=directory,
                # MPI's own shared memory goes by process numbers too.
                OMPI_MCA_btl="self,tcp",
                OMPI_MCA_btl_tcp_if_include="lo",
                MPIR_CVAR_NOLOCAL="1",
                UCX_TLS="self,tcp",
            )
            self.expect("^4 of 4 share .* large tensor: shared$", times=RANKS)
            self.assertNotEqual(os.stat(directory).st_mtime, 0)
            self.assertEqual(os.listdir(directory), [])

    def test_a_missing_directory_falls_back(self):
        self.succeeds("healthy", COHORT_SHARED_MEMORY_DIRECTORY="/no/such/directory")
        self.expect("^1 of 4 share memory", times=RANKS)
        self.expect("^cohort: warning: .*cannot create /no/such/directory")
        self.expect("^cohort: ", times=1)


class Room(JobTest):
    """Each job gets a tmpfs of its own, in a mount namespace."""

    def succeeds_with(self, size, directory, **variables):
        listing = 'echo "left behind: [$(ls -A "$0")]"'
        launcher = on_private_tmpfs(directory, f"size={size}", listing)
        self.succeeds("healthy", launcher=launcher, **variables)
        self.expect(r"^left behind: \[\]$")

    def succeeds_in_a_directory_of(self, size):
        with tempfile.TemporaryDirectory() as directory:
            self.succeeds_with(size, directory, COHORT_SHARED_MEMORY_DIRECTORY=directory)
        self.expect("^cohort: ", times=1)

    def test_with_room_all_is_shared_and_dev_shm_is_left_empty(self):
        self.succeeds_with("1g", "/dev/shm", COHORT_SHARED_MEMORY_DIRECTORY=None)
        self.expect("^4 of 4 share .* small tensor: shared; large tensor: shared$", times=RANKS)
        self.expect_silence()

    def test_without_room_at_start_up(self):
        self.succeeds_in_a_directory_of("64k")
        self.expect("^1 of 4 share .* small tensor: private; large tensor: private$", times=RANKS)
        self.expect("^cohort: warning: Runtime: .*No space .* COHORT_SHARED_MEMORY_DIRECTORY")

    def test_without_room_for_a_tensor(self):
        self.succeeds_in_a_directory_of("8m")
        self.expect("^4 of 4 share .* small tensor: shared; large tensor: private$", times=RANKS)
        self.expect("^cohort: warning: allocate_shared: .*No space")


class Harness(JobTest):
    def test_a_failure_on_the_last_rank_alone_fails_the_test(self):
        self.job = launch(os.environ["FAILING_TEST"])
        self.assertEqual(self.job.code, 1, self.job.output)
        self.expect(r"\[ rank 3 \] Harness.FailsOnTheLastRank failed at .*failing_test.cpp")
        self.expect(r"\[ rank \d \]", times=1)

    def test_without_that_failure_it_passes(self):
        self.job = launch(os.environ["FAILING_TEST"], "--gtest_filter=*PassesEverywhere")
        self.assertEqual(self.job.code, 0, self.job.output)
        self.expect(r"OK \].*Harness.PassesEverywhere")


if __name__ == "__main__":
    main()
