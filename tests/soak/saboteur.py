#!/usr/bin/env python3
"""Stands in for mpirun: runs the soak, does it some harm, and reports what it leaves behind.

MPIRUN is the real launcher, FAULT the harm, and the last argument the soak's directory. It mounts
file systems and takes links down, so it works only in namespaces that were made for it.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

MPIRUN = [os.environ["MPIRUN"], *sys.argv[1:]]


def has_own_namespace(kind):
    return os.readlink(f"/proc/self/ns/{kind}") not in os.environ["TESTS_NAMESPACES"].split()


def on_each_host(command):
    shells = [["sh", "-c"], *([["/run/agent", "nodeB"]] if has_own_namespace("net") else [])]
    return "".join(subprocess.check_output([*shell, command], text=True) for shell in shells)


def is_alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def await_ranks(job):
    """The ranks' process numbers, once all are at work."""
    count = int(sys.argv[sys.argv.index("-n") + 1])
    files = [Path(sys.argv[-1], f"running.{rank}") for rank in range(count)]
    while not all(file.exists() and file.read_text().endswith("\n") for file in files):
        if job.poll() is not None:
            sys.exit(f"the job ended with {job.returncode} before it was under way")
        time.sleep(0.02)
    return [int(file.read_text()) for file in files]


def main():
    if sys.argv[1] == "--version":
        os.execvp(MPIRUN[0], MPIRUN)
    if not has_own_namespace("mnt"):
        sys.exit("this needs a mount namespace of its own")
    fault = os.environ["FAULT"]
    on_each_host(f"mount -t tmpfs -o size={'16m' if fault == 'shrink' else '1g'} shm /dev/shm")

    job = subprocess.Popen(MPIRUN)
    ranks = await_ranks(job)
    if fault in ("kill", "stop"):
        os.kill(ranks[-1], signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
    elif fault == "cut":
        assert has_own_namespace("net"), "only the test's own link may be cut"
        subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
    if fault != "cut":
        job.wait()

    # The launcher cannot reach across a cut link, so there the ranks must end by themselves.
    deadline = time.monotonic() + 22
    while time.monotonic() < deadline and any(map(is_alive, ranks)):
        time.sleep(0.05)
    print("processes left:", [process for process in ranks if is_alive(process)], flush=True)
    if fault == "cut":  # Open MPI's launcher waits for its helper on the other host.
        subprocess.run(["ip", "link", "set", "eth0", "up"], check=True)
    code = job.wait()
    # MPICH leaves a file of its own whenever a program does not reach MPI_Finalize.
    files = on_each_host("ls -A /dev/shm").split()
    print("files left:", [name for name in files if code == 0 or not name.startswith("mpich_shm_")])
    sys.exit(code)


if __name__ == "__main__":
    main()
