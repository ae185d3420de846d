"""Runs cohort-info, whose path is PROGRAM, on three ranks of the test backend BACKEND."""

import json
import os
import shlex
import unittest

from launching import LAUNCHER, WORK_DEADLINE, launch, main

PROGRAM = os.environ["PROGRAM"]
BACKEND = os.environ["BACKEND"]
MOVING_DATA = {
    "all_reduce",
    "all_reduce, allocate_shared",
    "all_reduce_coalesced",
    "reduce",
    "reduce_scatter",
    "broadcast",
    "broadcast_coalesced",
    "all_gather",
    "gather",
    "scatter",
    "all_to_all",
    "send and recv, in a ring",
    "all_gather_object",
}
ON_GPUS = {"all_reduce, on GPUs", "broadcast, on GPUs"}


class InfoTest(unittest.TestCase):
    def report(self, *arguments, program=PROGRAM, code=0, **options):
        job = launch(program, "--json", "--bytes", "384KiB", *arguments, **options)
        self.assertEqual(job.code, code, job.output)
        # Some launchers add their own words after a non-zero exit.
        return json.JSONDecoder().raw_decode(job.stdout)[0] if code else json.loads(job.stdout)


class Report(InfoTest):
    def test_json_describes_the_job(self):
        report = self.report()
        self.assertEqual(report["ranks"], 3)
        self.assertEqual(report["mpi"]["thread_level"], "multiple")
        self.assertRegex(report["mpi"]["library"], r"MPI.*\d")

        hosts = [(host["name"], host["ranks"]) for host in report["hosts"]["listed"]]
        if BACKEND == "hosts":
            self.assertEqual(hosts, [("nodeA", "0, 1"), ("nodeB", "2")])
        else:
            self.assertEqual(hosts, [(os.uname().nodename, "0-2")])

        memory = [k.get("among") or k["why_not"] for k in report["shared_memory"]["listed"]]
        expected = {
            "shm": [3],
            "mpi": ["it is switched off"],
            "hosts": [2, "no other rank is on the host"],
        }
        self.assertEqual(memory, expected[BACKEND])
        self.assertEqual(report["mpi_messages"]["listed"][0]["for_collectives"], BACKEND != "shm")
        self.assertEqual("shared_memory" in report["advice"], BACKEND == "mpi")

        paths = [kind["path"] for kind in report["references"]["listed"]]
        if BACKEND == "shm":
            self.assertEqual(paths, ["group_window"])
            self.assertNotIn("references", report["advice"])
        elif BACKEND == "hosts" and paths != ["group_window"]:
            self.assertEqual(paths, ["host_window", "messages"])
            self.assertIn("--mca osc sm,pt2pt", report["advice"]["references"])

        self.assertTrue(report["correct"])
        checks = {check["name"]: check for check in report["checks"]}
        by_mpi = set() if BACKEND == "shm" else {"all_reduce, by MPI"}
        on_gpus = ON_GPUS if report["gpu"]["listed"][0]["visible"] else set()
        self.assertEqual(set(checks), {"barrier", *MOVING_DATA, *by_mpi, *on_gpus})
        for name in MOVING_DATA:
            self.assertEqual(checks[name]["bytes"], 384 << 10)
            self.assertGreater(checks[name]["bytes_per_second"], 0)

    def test_text_is_printed_once(self):
        job = launch(PROGRAM, deadline=WORK_DEADLINE)
        self.assertEqual(job.code, 0, job.output)
        hosts = "2 hosts" if BACKEND == "hosts" else "1 host"
        self.assertEqual(job.count(f"^Cohort [0-9.]+: 3 ranks on {hosts}$"), 1, job.output)
        for name in MOVING_DATA:
            self.assertEqual(job.count(f"^  {name} +[0-9.]+ us +[0-9.]+ GB/s  ok$"), 1, job.output)
        self.assertTrue(job.stdout.endswith("All results are right.\n"), job.output)


class SimulatedGpus(InfoTest):
    def test_each_rank_has_a_gpu_and_nccl(self):
        report = self.report()
        self.assertEqual(report["gpu"]["listed"][0]["name"], "Simulated GPU")
        self.assertTrue(report["nccl"]["listed"][0]["in_use"])
        self.assertLessEqual(ON_GPUS, {check["name"] for check in report["checks"]})
        self.assertNotIn("nccl", report["advice"])

    def test_each_obstacle_to_nccl_is_named(self):
        for variables, reason in [
            ({"SIMULATED_GPUS": "2"}, "ranks 0 and 2 share a GPU"),
            ({"COHORT_GPU_INDEX": "3"}, "ranks 0 and 1 share a GPU"),
            ({"COHORT_NCCL": "off"}, "switched off"),
            ({"SIMULATED_NCCL": "absent"}, "no NCCL"),
        ]:
            with self.subTest(reason):
                report = self.report(**variables)
                self.assertIn(reason, report["nccl"]["listed"][0]["why_not"])
                self.assertIn(reason, report["advice"]["nccl"])

    def test_staging_is_announced_once(self):
        job = launch(PROGRAM, "--bytes", "1KiB", SIMULATED_GPUS="1")
        self.assertEqual(job.count("GPU data goes through host memory"), 1, job.output)
        self.assertEqual(job.count(r"^NCCL +\d.*, not in use: ranks 0 and 1 share a GPU"), 1)

    def test_tasks_that_each_see_one_gpu_use_it(self):
        isolate = (
            'SIMULATED_FIRST_GPU=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec "$0" --json --bytes 1KiB'
        )
        job = launch("sh", "-c", isolate, PROGRAM, SIMULATED_GPUS="1")
        report = json.loads(job.stdout)
        self.assertTrue(report["correct"] and report["nccl"]["listed"][0]["in_use"])
        self.assertIn("--gpus-per-node", report["advice"]["gpu_visibility"])

    def test_a_missing_gpu_is_explained(self):
        self.assertIn("driver", self.report(SIMULATED_GPUS="-1")["gpu"]["listed"][0]["why_none"])
        job = launch(PROGRAM, COHORT_GPU_INDEX="4")
        self.assertEqual(
            (job.code, job.count("COHORT_GPU_INDEX=4 cannot be obeyed")), (1, 1), job.output
        )


class Usage(InfoTest):
    def test_every_check_notices_damaged_data(self):
        report = self.report(
            program=os.environ["ON_FAULTY_MPI"], code=1, COHORT_SHARED_MEMORY="off"
        )
        self.assertFalse(report["correct"])
        wrong = {check["name"]: check["wrong_ranks"] for check in report["checks"]}
        self.assertEqual([name for name in MOVING_DATA if not wrong[name]], [])
        self.assertEqual(wrong["gather"], [2])
        self.assertEqual(wrong["barrier"], [])

    def test_it_notices_settings_that_cost_speed(self):
        report = self.report(
            COHORT_THREAD_LEVEL="single",
            COHORT_SIMD="baseline",
            COHORT_ONE_SIDED="off",
            COHORT_SHARED_MEMORY_DIRECTORY="/no/such/directory",
        )
        self.assertIn("COHORT_THREAD_LEVEL", report["advice"]["progress"])
        self.assertIn("/no/such/directory", report["advice"]["shared_memory"])
        self.assertIn("cannot create", report["shared_memory"]["listed"][0]["why_not"])
        self.assertIn("COHORT_ONE_SIDED", report["advice"]["references"])
        self.assertEqual(report["references"]["listed"][0]["path"], "messages")
        cpu = report["cpu"]["listed"][0]
        self.assertEqual(cpu["simd"], "baseline")
        self.assertEqual("simd" in report["advice"], cpu["best_simd"] != "baseline")

    def test_it_notices_ranks_on_one_core(self):
        core = str(min(os.sched_getaffinity(0)))
        job = launch("taskset", "-c", core, PROGRAM, "--bytes", "4")
        self.assertEqual(job.code, 0, job.output)
        self.assertEqual(job.count("^Binding +1 core a rank, oversubscribed$"), 1, job.output)

    def test_it_runs_without_a_launcher(self):
        report = self.report(launcher=[])
        self.assertEqual((report["ranks"], report["correct"]), (1, True))
        self.assertNotIn("launcher", report["advice"])

    def test_it_reports_a_launcher_of_another_mpi(self):
        report = self.report(launcher=[], SLURM_STEP_NUM_TASKS="8")
        self.assertIn("started 8 processes", report["advice"]["launcher"])

    def test_it_starts_a_job_at_each_thread_level(self):
        report = self.report("--launcher", shlex.join(LAUNCHER), launcher=[])
        self.assertEqual((report["ranks"], report["mpi"]["thread_level"]), (3, "multiple"))
        self.assertEqual(set(report["mpi_ring"]), {"multiple", "serialized"})
        for ring in report["mpi_ring"].values():
            self.assertGreater(ring["bytes_per_second"], 0)
        job = launch(PROGRAM, "--launcher", "false", launcher=[])
        self.assertEqual((job.code, job.count("'false' failed to run a job")), (1, 1), job.output)

    def test_help_is_printed_once(self):
        job = launch(PROGRAM, "--help")
        self.assertEqual((job.code, job.count("^ +--json ")), (0, 1), job.output)

    def test_a_bad_option_is_named_once(self):
        for arguments in ["--jsno"], ["--bytes", "much"], ["--bytes", "0"], ["--bytes", "8GiB"]:
            job = launch(PROGRAM, *arguments)
            named = job.count(f"^cohort-info: .*{arguments[0]}.*; see --help$")
            self.assertEqual((job.code, named), (2, 1), job.output)


if __name__ == "__main__":
    main()
