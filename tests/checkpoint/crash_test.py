"""Kills a rank before each call with which saving changes or flushes a file, and fills a disk."""

import itertools
import os
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launching import WORK_DEADLINE, launch, main, on_private_tmpfs

PROGRAM = os.environ["PROGRAM"]


class Crashes(unittest.TestCase):
    def outcomes(self, victim):
        """What each crash leaves of a job that adds b to a, then replaces b and prunes a."""
        with tempfile.TemporaryDirectory() as temporary:
            scratch = Path(temporary).resolve()

            def crash(call):
                # Launchers that start together race for a session directory that they share.
                private = scratch / f"tmp{call}"
                private.mkdir()
                arguments = (str(scratch / str(call)), str(victim), str(call))
                return launch(PROGRAM, "crash", *arguments, TMPDIR=str(private))

            calls = range(int(crash(-1).stdout))
            with ThreadPoolExecutor(4) as pool:
                for job in pool.map(crash, calls):
                    self.assertNotEqual(job.code, 0, job.output)

            directories = [scratch / str(call) for call in calls]
            job = launch(PROGRAM, "recover", *map(str, directories), deadline=WORK_DEADLINE)
            self.assertEqual((job.code, job.stderr), (0, ""))
            for directory in directories:
                self.assertCountEqual(os.listdir(directory), [".cohort-lock", "z"])
                self.assertEqual(len(os.listdir(directory / "z")), 3)
            return [state for state, _ in itertools.groupby(job.stdout.split())]

    def test_the_rank_that_commits(self):
        self.assertEqual(self.outcomes(0), ["a1", "a1b2", "a1b3", "b3"])

    def test_another_rank(self):
        self.assertEqual(self.outcomes(1), ["a1", "a1b2"])


class FullDisk(unittest.TestCase):
    def test_the_last_save_loads_and_removing_makes_room(self):
        for limits in ("size=1m,nr_inodes=100", "size=10m,nr_inodes=20"):
            with self.subTest(limits), tempfile.TemporaryDirectory() as disk:
                job = launch(PROGRAM, "fill", disk, launcher=on_private_tmpfs(disk, limits))
                self.assertEqual(job.code, 0, job.output)
                self.assertEqual(job.count("No space left on device"), 2, job.output)


if __name__ == "__main__":
    main()
