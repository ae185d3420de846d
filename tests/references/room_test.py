"""Runs the tests of references, whose path is PROGRAM, with little room in /dev/shm."""

import os
import subprocess
import unittest

from launching import LAUNCHER, launch, main

PROGRAM = os.environ["PROGRAM"]


class Room(unittest.TestCase):
    def advice_with(self, size):
        unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
        mount = f"mount -t tmpfs -o size={size} room /dev/shm"
        probe = subprocess.run(
            [*unshare, "sh", "-c", mount], capture_output=True, text=True, check=False
        )
        if probe.returncode != 0:
            self.skipTest(f"cannot mount a private tmpfs: {probe.stderr.strip()}")
        launcher = [*unshare, "sh", "-c", f'{mount} && exec "$@"', "sh", *LAUNCHER]
        job = launch(PROGRAM, "--gtest_filter=Room.*", launcher=launcher)
        self.assertEqual(job.code, 0, job.output)
        return job.output

    def test_the_heap_shrinks_to_fit_a_container(self):
        self.assertRegex(self.advice_with("64m"), r"The heap has only 1\d MiB a rank")

    def test_without_room_there_is_no_shared_window(self):
        self.assertIn("no window within the host", self.advice_with("4m"))


if __name__ == "__main__":
    main()
