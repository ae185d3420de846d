"""What benchmarks/compare makes of times. No test here depends on how long anything takes."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from results import amounts_of, ratios_of
from targets import Setting

COMPARE = Path(__file__).resolve().parents[2] / "benchmarks/compare"


def verdicts(row, setting=Setting.ONE_HOST, **times):
    return {ratio.peer: ratio.verdict for ratio in ratios_of(setting, [{row: times}])}


class Verdicts(unittest.TestCase):
    def test_a_speedup_is_held_to_its_two_targets(self):
        for mpi, verdict in ((2.9, "MISSED"), (3, "below goal"), (5, "at goal")):
            self.assertEqual(verdicts("all_reduce/64KiB", cohort=1, mpi=mpi)["mpi"], verdict)

    def test_a_step_is_held_to_its_floor_and_to_itself_alone(self):
        self.assertEqual(
            verdicts("step/small", cohort=12, unsharded=20, alone=16, floor=10),
            {"pytorch": "peer missing", "floor": "below goal", "alone": "MISSED"},
        )

    def test_two_hosts_have_targets_of_their_own(self):
        times = {"cohort": 1, "mpi": 0.95, "mpi_and_barrier": 0.96}
        found = verdicts("all_reduce/1MiB", Setting.TWO_HOSTS, **times)
        self.assertEqual(found, {"mpi": "met"})
        found = verdicts("all_reduce/8B", Setting.TWO_HOSTS, **times)
        self.assertEqual(found, {"mpi_and_barrier": "MISSED"})

    def test_predictions_are_held_to_onnx_runtime_from_both_languages(self):
        for row, ours, fortran in (
            ("closure/1", "below goal", "MISSED"),
            ("wide/1", "met", "met"),
            ("closure/64", "met", "met"),
            ("closure64/64", "met", "MISSED"),
        ):
            times = {f"predict_onnx/{row}": {"cohort": 1, "fortran": 2, "onnxruntime": 2.4}}
            found = {each.ours: each.verdict for each in ratios_of(Setting.ONE_HOST, [times])}
            self.assertEqual(found, {"cohort": ours, "fortran": fortran})

    def test_ratios_are_taken_within_a_round(self):
        times = [(1, 6), (10, 60), (5, 10)]
        rounds = [{"all_reduce/8B": {"cohort": a, "mpi": b, "floor": a / 2}} for a, b in times]
        ratio = ratios_of(Setting.ONE_HOST, rounds)[0]
        self.assertEqual((ratio.speedup, ratio.times_floor), (6, 2))

    def test_an_amount_is_held_to_its_limit(self):
        amounts = amounts_of(Setting.ONE_HOST, [{"idle_load": 2.1, "late_allocations": 0}])
        self.assertEqual([amount.verdict for amount in amounts], ["MISSED", "met"])


class Command(unittest.TestCase):
    def compare(self, *options):
        command = [sys.executable, "-B", COMPARE, "--only=one-host", "--rounds=1", "--python=false"]
        command += ["--build", os.environ["BUILD_DIR"], "--launcher", os.environ["LAUNCHER"]]
        return subprocess.run([*command, *options], capture_output=True, text=True, check=False)

    def test_gives_a_table_and_json_and_names_a_missing_peer(self):
        with tempfile.NamedTemporaryFile() as results:
            run = self.compare("--filter=^to_here/8B", "--json", results.name)
            self.assertEqual(run.returncode, 0, run.stderr)
            ratios = json.load(results)["ratios"]
        self.assertRegex(run.stdout, r"\| to_here/8B \|.* pytorch .*\| peer missing \|")
        self.assertRegex(run.stdout, r"^With .*OPENBLAS_NUM_THREADS=1")
        self.assertEqual([ratio["peer"] for ratio in ratios], ["pytorch", "floor"])
        self.assertIsNone(ratios[0]["speedup"])

    def test_refuses_a_malformed_filter(self):
        run = self.compare("--filter=(")
        self.assertNotEqual(run.returncode, 0)
        self.assertIn("--filter is no regular expression", run.stderr)


if __name__ == "__main__":
    unittest.main()
