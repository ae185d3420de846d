"""Holds the messages, rounds and memory of each operation to their bounds in docs/scale.md."""

import csv
import math
import os
import unittest

from launching import WORK_DEADLINE, launch, main

# The most messages, and so rounds, for each doubling of the ranks.
MESSAGES_A_DOUBLING = {
    "start": 6,
    "all_reduce_8B": 1,
    "all_reduce_1MiB": 3,
    "all_gather_object_20B": 1,
    "all_gather_object_6KB": 2,
    "ddp_start": 20,
    "ddp_step": 7,
    "sharded_step": 8,
    "agent_start": 11,
    "agent_shutdown": 0,
}
# The most KiB at 16 ranks: about a third more than docs/scale.md gives.
MEMORY = {
    "start": 230,
    "all_reduce_8B": 1,
    "all_reduce_1MiB": 1300,
    "all_gather_object_20B": 4,
    "all_gather_object_6KB": 260,
    "ddp_start": 1600,
    "ddp_step": 1300,
    "sharded_step": 120,
    "agent_start": 20,
    "agent_shutdown": 2,
}


class Counts(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        job = launch(os.environ["PROGRAM"], deadline=WORK_DEADLINE)
        assert job.code == 0, job.output
        cls.rows = {
            (row.pop("operation"), int(row["ranks"])): {key: int(row[key]) for key in row}
            for row in csv.DictReader(job.stdout.splitlines())
        }

    def test_every_operation_is_counted_at_every_size(self):
        sizes = (2, 4, 8, 16)
        self.assertCountEqual(self.rows, [(name, p) for name in MESSAGES_A_DOUBLING for p in sizes])

    def test_a_small_all_reduce_is_counted_exactly(self):
        row = self.rows["all_reduce_8B", 16]
        self.assertEqual((row["messages"], row["rounds"], row["mpi_collectives"]), (4, 4, 0))

    def test_messages_and_rounds_grow_as_the_logarithm(self):
        for (name, ranks), row in self.rows.items():
            with self.subTest(name, ranks=ranks):
                bound = MESSAGES_A_DOUBLING[name] * math.log2(ranks)
                if name == "sharded_step":  # Its slices are large enough to go one by one.
                    bound += 2 * ranks
                self.assertLessEqual(row["messages"], bound)
                if not name.endswith("_step"):  # Two groups run at once there, in any order.
                    self.assertLessEqual(row["rounds"], bound)
                self.assertLessEqual(row["mpi_collectives"], 10)

    def test_memory_is_bounded(self):
        for name, kibibytes in MEMORY.items():
            with self.subTest(name):
                self.assertLess(self.rows[name, 16]["memory"], kibibytes << 10)


class Sizes(unittest.TestCase):
    def test_memory_grows_in_proportion(self):
        job = launch(os.environ["PROGRAM"], "--once", deadline=WORK_DEADLINE)
        self.assertEqual(job.code, 0, job.output)
        rows = {row["workload"]: row for row in csv.DictReader(job.stdout.splitlines())}
        growth = {name: float(row["memory_growth"]) for name, row in rows.items()}
        self.assertEqual(len(growth), 18)
        # These hold less the sooner the other rank takes its turn, so only a ceiling is certain.
        for name in "pending_sends", "pending_calls", "references":
            tenfold_bytes = int(rows[name]["bytes"]) * growth.pop(name)
            self.assertLess(tenfold_bytes / (10 * int(rows[name]["n"])), 4096, name)
        self.assertEqual({name: factor for name, factor in growth.items() if factor > 16}, {})


if __name__ == "__main__":
    main()
