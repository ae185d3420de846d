"""Submits the scripts in slurm/ to the cluster of scripts/cluster/with-slurm.

PROGRAMS is the folder of the examples. SIMULATED, if set, is the example on the simulated GPU.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ["PROGRAMS"])
CLUSTER = Path("/run/slurm")
DATA = ["--data", ROOT / "tests/fixtures/train_fashion_mnist/data"]
# Ten steps an epoch.
RUN = [*DATA, "--hidden", "12,8", "--batch-size", 16, "--epochs", 4]
ENDS = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL")


def slurm(*command, **options):
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


class Job:
    def __init__(self, folder, *arguments, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "BUILD_DIR"}
        environment.update(variables)
        self.id = slurm("sbatch", "--parsable", *arguments, cwd=folder, env=environment).strip()
        self.log = folder / f"slurm-{self.id}.out"

    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    def field(self, name):
        return re.search(rf"\b{name}=(\S*)", slurm("scontrol", "show", "job", self.id))[1]

    def wait_until(self, condition):
        """Fails as soon as the job has ended without it."""
        deadline = time.monotonic() + 90
        while True:
            state = self.field("JobState")
            if condition(state):
                return state
            if state in ENDS or time.monotonic() > deadline:
                raise AssertionError(f"job {self.id} is {state}:\n{self.output()}")
            time.sleep(0.05)

    def wait_for_pause(self, step):
        self.wait_until(lambda _: f"paused at step {step} " in self.output())

    def end(self):
        """The job's last state, and how often it was requeued."""
        return self.wait_until(lambda state: state in ENDS), int(self.field("Restarts"))

    def restart_when_requeued(self):
        """Slurm would wait two minutes. The nodes need only its sockets gone, and a new second."""
        self.wait_until(lambda state: state == "PENDING")
        self.wait_until(lambda _: not any(CLUSTER.glob(f"*/stepd.slurm.pmix.{self.id}.*")))
        slurm("scontrol", "update", f"JobId={self.id}", "StartTime=now+1")


class SlurmTest(unittest.TestCase):
    trainer = PROGRAMS / "train_fashion_mnist"

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.addCleanup(slurm, "scancel", "--me")
        self.program = self.folder / "build/bin/train_fashion_mnist"
        self.program.parent.mkdir(parents=True)
        self.program.symlink_to(self.trainer)

    def stand_in(self, commands):
        """Puts a shell script in the example's place."""
        self.program.unlink()
        self.program.write_text(f"#!/bin/sh\n{commands}\n")
        self.program.chmod(0o755)

    def submit(self, script, *flags, options=(), **variables):
        return Job(self.folder, *options, ROOT / f"slurm/{script}.sbatch", *flags, **variables)

    def output_of(self, job):
        self.assertEqual(job.end(), ("COMPLETED", 0), job.output())
        return job.output()


class Scripts(SlurmTest):
    def test_every_script_has_a_test(self):
        for script in (ROOT / "slurm").glob("*.sbatch"):
            self.assertRegex(Path(__file__).read_text(), rf'submit\(\s*"{script.stem}"')

    def test_cpu_trains_as_mpirun_does(self):
        job = self.submit("cpu", *RUN, "--save", "srun")
        self.assertRegex(self.output_of(job), r"with 4 ranks(.*\n)+test accuracy")
        self.assertEqual(job.field("NodeList"), "nodeA,nodeB")

        command = f"timeout 60 mpirun --bind-to none {self.trainer} {' '.join(map(str, RUN))}"
        self.output_of(Job(self.folder, "-N2", "-n4", "--wrap", f"{command} --save mpirun"))
        self.assertEqual((self.folder / "srun").read_bytes(), (self.folder / "mpirun").read_bytes())

    def test_the_site_or_the_user_chooses_the_mpi_plugin(self):
        self.stand_in('echo "PMIx rank: ${PMIX_RANK:-none}"')
        self.assertIn("PMIx rank: 3", self.output_of(self.submit("cpu")))
        output = self.output_of(self.submit("cpu", SLURM_MPI_TYPE="none"))
        self.assertEqual(output.count("PMIx rank: none"), 4, output)

    def test_tasks_that_are_jobs_of_one_rank_are_refused(self):
        # Open MPI would notice Slurm, where other MPIs start silently.
        hide = "for v in $(env | grep -o '^SLURM_[A-Z_]*' | grep -v NUM_TASKS); do unset $v; done"
        self.stand_in(f'{hide}; {self.trainer} "$@"')
        job = self.submit("cpu", *RUN, SLURM_MPI_TYPE="none")
        self.assertEqual(job.end(), ("FAILED", 0), job.output())
        self.assertIn("the launcher started 4 processes", job.output())

    def test_one_rank_may_run_in_a_batch_script(self):
        # The variable is what a job gets that was submitted from within a step.
        options = ["-n4", "--wrap", f"{self.trainer} {' '.join(map(str, RUN))}"]
        for variables in {}, {"SLURM_STEP_NUM_TASKS": "4"}:
            self.assertIn("test accuracy", self.output_of(Job(self.folder, *options, **variables)))

    def test_parameter_server(self):
        job = self.submit("parameter_server", *DATA, BUILD_DIR=str(PROGRAMS.parent))
        self.assertIn("trainers: 3, steps: 3, test accuracy", self.output_of(job))

    def test_scaling(self):
        output = self.output_of(self.submit("scaling", *DATA))
        rows = re.findall(r"^ +(\d+) +(\d+) +(\d+) +([\d.]+) +\d+%$", output, re.MULTILINE)
        self.assertEqual([row[:2] for row in rows], [("1", "1"), ("2", "1"), ("4", "2")], output)
        for _, _, speed, gain in rows:
            self.assertAlmostEqual(float(gain), int(speed) / int(rows[0][2]), delta=0.006)

    def on_gpus(self):
        options = ["--ntasks-per-node=2", "--gpus-per-node=2", "--cpus-per-task=1"]
        return self.output_of(self.submit("gpu", *RUN, options=options))

    def test_gpu_shows_each_task_all_of_its_nodes_gpus(self):
        self.stand_in('echo "task $SLURM_LOCALID: $CUDA_VISIBLE_DEVICES $1 $2"')
        self.assertCountEqual(
            re.findall(r"^task .*", self.on_gpus(), re.MULTILINE),
            ["task 0: 0,1 --device cuda", "task 1: 0,1 --device cuda"] * 2,
        )

    @unittest.skipUnless("SIMULATED" in os.environ, "built without CUDA")
    def test_gpu_trains_on_the_simulated_device(self):
        self.stand_in('NCCL_HOSTID=$SLURMD_NODENAME exec "$SIMULATED" "$@"')
        self.assertRegex(self.on_gpus(), r"with 4 ranks on (.*\n)+test accuracy")


class Preemptible(SlurmTest):
    trainer = PROGRAMS / "pausing_fashion_mnist"

    def paused(self, step, **variables):
        job = self.submit("preemptible", *RUN, PAUSE_AT=str(step), **variables)
        job.wait_for_pause(step)
        return job

    def warn(self, job):
        """As --signal=B:USR1 does, which Slurm checks only twice a minute."""
        slurm("scancel", "--batch", "--signal=USR1", job.id)

    def saved(self, job, step):
        return (self.folder / "checkpoints" / job.id / f"step-{step}").is_dir()

    def test_a_warning_and_a_preemption_change_no_bit(self):
        flags = [*RUN, "--shard-optimizer", "--save"]
        self.output_of(self.submit("preemptible", *flags, "undisturbed"))

        job = self.submit("preemptible", *flags, "requeued", PAUSE_AT="13 27")
        job.wait_for_pause(13)
        # Brings the limit so near that Slurm itself sends the warning.
        slurm("scontrol", "update", f"JobId={job.id}", "TimeLimit=2")
        job.wait_until(lambda state: state == "PENDING")
        slurm("scontrol", "update", f"JobId={job.id}", "TimeLimit=60")
        job.restart_when_requeued()
        job.wait_for_pause(27)
        self.output_of(Job(self.folder, "--partition=urgent", "-N2", "-n4", "--wrap", "true"))
        self.assertFalse((self.folder / "requeued").exists())
        job.restart_when_requeued()

        self.assertEqual(job.end(), ("COMPLETED", 2), job.output())
        self.assertEqual(
            re.findall(r"(?:stopping|resuming) at step \d+|got SIG\w+", job.output()),
            [
                *("stopping at step 13", "got SIGUSR1", "resuming at step 13"),
                *("stopping at step 27", "got SIGTERM", "resuming at step 27"),
            ],
        )
        self.assertEqual(
            (self.folder / "requeued").read_bytes(), (self.folder / "undisturbed").read_bytes()
        )

    def test_a_warning_in_the_last_step_does_not_requeue(self):
        job = self.paused(40)
        self.warn(job)
        self.assertIn("test accuracy", self.output_of(job))

    def test_a_failure_does_not_requeue(self):
        job = self.submit("preemptible", *RUN, "--lr", "fast")
        self.assertEqual((job.end(), job.field("ExitCode")), (("FAILED", 0), "1:0"), job.output())

    def test_a_crash_of_one_rank_ends_the_job_and_does_not_requeue(self):
        job = self.paused(13)
        os.kill(int(re.search(r"in process (\d+)", job.output())[1]), signal.SIGKILL)
        self.assertEqual(job.end(), ("FAILED", 0), job.output())

    def test_a_cancelled_job_saves_and_stays_cancelled(self):
        job = self.paused(13)
        slurm("scancel", job.id)
        self.assertEqual(job.end(), ("CANCELLED", 0), job.output())
        self.assertTrue(self.saved(job, 13), job.output())

    def test_restarts_are_limited(self):
        job = self.paused(13, MAX_RESTARTS="0")
        slurm("scancel", "--full", "--signal=USR1", job.id)
        self.assertEqual((job.end(), job.field("ExitCode")), (("FAILED", 0), "75:0"), job.output())
        self.assertTrue(self.saved(job, 13), job.output())

    def test_a_busy_controller_is_asked_again(self):
        tool = self.folder / "scontrol"
        tool.write_text(
            "#!/bin/sh\n"
            'mkdir "failed-$1" 2>/dev/null && exit 1\n'
            f'exec {shutil.which("scontrol")} "$@"\n'
        )
        tool.chmod(0o755)
        # A user's default filters must not hide the job from its own script, either.
        job = self.paused(13, PATH=f"{self.folder}:{os.environ['PATH']}", SQUEUE_PARTITION="urgent")
        self.warn(job)
        job.wait_until(lambda state: state == "PENDING")
        self.assertCountEqual(
            [path.name for path in self.folder.glob("failed-*")], ["failed-show", "failed-requeue"]
        )

    def test_a_warning_before_the_handlers_requeues(self):
        self.stand_in("echo loading; exec sleep 100")
        job = self.submit("preemptible")
        job.wait_until(lambda _: job.output().count("loading") == 4)
        self.warn(job)
        job.wait_until(lambda state: state == "PENDING")
        self.assertEqual(job.field("Restarts"), "1")


if __name__ == "__main__":
    if not unittest.main(exit=False).result.wasSuccessful():
        sys.exit(slurm("tail", "--lines=100", *CLUSTER.glob("*.log")))
