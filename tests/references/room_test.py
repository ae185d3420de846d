"""Runs the tests of references, whose path is PROGRAM, under limits on memory."""

import os
import re
import subprocess
import unittest

from launching import LAUNCHER, launch, main

PROGRAM = os.environ["PROGRAM"]
MIB = 1 << 20


class Room(unittest.TestCase):
    """Each job has a mount namespace of its own, with a private /dev/shm."""

    def output_with(self, size: str, set_up: str = "true", **variables: str) -> str:
        unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
        set_up = f"mount -t tmpfs -o size={size} room /dev/shm && {set_up}"
        probe = subprocess.run(
            [*unshare, "bash", "-c", set_up], capture_output=True, text=True, check=False
        )
        if probe.returncode != 0:
            self.skipTest(f"cannot set up the limits: {probe.stderr.strip()}")
        launcher = [*unshare, "bash", "-c", f'{set_up} && exec "$@"', "bash", *LAUNCHER]
        job = launch(PROGRAM, "--gtest_filter=Room.*", launcher=launcher, **variables)
        self.assertEqual(job.code, 0, job.output)
        return job.output

    def test_with_room_everything_is_shared(self) -> None:
        self.assertIn("shared: 1, one-sided: 200,", self.output_with("2g"))

    def test_the_heap_shrinks_to_fit_a_container(self) -> None:
        self.assertRegex(self.output_with("64m"), r"The heap has only \d+ MiB a rank: .*/dev/shm")

    def test_the_heap_stops_growing_when_shared_arrays_have_taken_its_room(self) -> None:
        output = self.output_with("80m")
        if "shared: 0" in output:
            self.skipTest("this MPI has taken the room itself")
        free = [int(number) for number in re.findall(r"MiB free: (\d+)", output)]
        self.assertGreaterEqual(min(free), 17, output)

    def test_without_room_there_is_no_shared_window(self) -> None:
        self.assertIn("no window within the host", self.output_with("4m"))

    def test_a_limit_on_the_size_of_files(self) -> None:
        output = self.output_with("2g", "ulimit -f 32768")
        self.assertIn("The heap has only 15 MiB a rank: raise ulimit -f", output)
        self.assertRegex(output, "allocate_shared: No space .* ulimit -f")
        self.assertIn("shared: 0,", output)

    def test_a_limit_on_the_address_space(self) -> None:
        if re.search(r"lib[at]san", subprocess.check_output(["ldd", PROGRAM], text=True)):
            self.skipTest("a sanitizer needs the address space")
        output = self.output_with(
            "64g", "ulimit -v 4000000", COHORT_HEAP_BYTES="4GiB", OPENBLAS_NUM_THREADS="1"
        )
        self.assertRegex(output, r"The heap has only \d+ MiB a rank: raise ulimit -v")

    def check_cgroup(self, directory: str, limit: str, usage: str, cache: str) -> None:
        output = self.output_with(
            "2g",
            f"mount -t tmpfs cgroup /sys/fs/cgroup && mkdir -p {directory} && (cd {directory}"
            f" && echo {64 * MIB} >{limit} && echo {40 * MIB} >{usage}"
            f" && echo {cache} {20 * MIB} >memory.stat)",
        )
        # 44 MiB are free or cache, 16 are left to others, and the two heaps get half of the rest.
        self.assertIn("The heap has only 7 MiB a rank: raise the cgroup's memory limit", output)
        self.assertIn("shared: 0,", output)

    def test_a_cgroup_of_version_1(self) -> None:
        self.check_cgroup(
            "/sys/fs/cgroup/memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        )

    def test_a_cgroup_of_version_2(self) -> None:
        self.check_cgroup("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file")

    def test_on_an_rdma_fabric_only_the_start_of_the_heap_is_pinned(self) -> None:
        with_a_device = (
            "mkdir /dev/shm/class && cp -a /sys/class/net /dev/shm/class"
            " && mkdir -p /dev/shm/class/cxi/cxi0 && mount --bind /dev/shm/class /sys/class"
        )
        for locked, pinned, limit in (4096, "512KiB", "COHORT_PINNED_BYTES"), (2048, "1GiB", "-l"):
            output = self.output_with(
                "2g",
                f"{with_a_device} && ulimit -l {locked}",
                COHORT_SHARED_MEMORY="off",
                COHORT_PINNED_BYTES=pinned,
            )
            if "MPI made no window" in output:
                self.skipTest("this MPI makes no window between hosts")
            self.assertRegex(output, f"only 512 KiB of the heap one-sided.*{limit}")
            self.assertIn("one-sided: 3,", output)


if __name__ == "__main__":
    main()
