"""What each benchmark is held to."""

from dataclasses import dataclass
from enum import Enum


class Setting(str, Enum):
    ONE_HOST = "one-host"
    TWO_HOSTS = "two-hosts"
    SLOW_LINK = "slow-link"
    GPU = "gpu"


@dataclass(frozen=True)
class Target:
    """Speed-ups over a peer: the least that will do, and the one that tuning aims for."""

    peer: str
    required: float | None = None
    goal: float | None = None


@dataclass(frozen=True)
class Limit:
    what: str
    most: float
    unit: str


def step(over_pytorch: float, times_floor: float) -> list[Target]:
    return [
        Target("pytorch", over_pytorch),
        Target("floor", goal=1 / times_floor),
        Target("alone", 0.85, 0.97),
    ]


PYTORCH = Target("pytorch", 1)
LIBTORCH_STEP = [PYTORCH, Target("mpi", 1)]
ONE_HOST = {
    "step/small": step(2, 1.1),
    "step/deep": step(3, 1.1),
    "step/wide": step(2, 1.15),
    "libtorch_step/small": LIBTORCH_STEP,
    "libtorch_step/deep": LIBTORCH_STEP,
    "libtorch_step/wide": LIBTORCH_STEP,
    "all_reduce/8B": [Target("mpi", 0.8, 1.5), PYTORCH],
    "all_reduce/64KiB": [Target("mpi", 3, 5), PYTORCH],
    "all_reduce/1MiB": [Target("mpi", 1.7, 2.2), PYTORCH],
    "all_reduce/25MiB": [Target("mpi", 1.8, 2.6), PYTORCH],
    "all_reduce_shared/1MiB": [Target("mpi", 3, 4.5)],
    "all_reduce_shared/25MiB": [Target("mpi", 3, 4.5)],
    "broadcast_coalesced/1000x1KiB": [Target("mpi", 3, 6), PYTORCH],
    "all_gather_object/small": [Target("boost", 3, 6), PYTORCH],
    "all_gather_object/16MiB": [Target("boost", 2, 4), PYTORCH],
    "rpc/round_trip": [Target("pytorch", 50), Target("floor", goal=1 / 4)],
    "rpc/1000_async": [Target("pytorch", 50, 300)],
    "rpc/16MiB": [PYTORCH],
    "to_here/8B": [Target("pytorch", 150), Target("floor", goal=1 / 4)],
    "to_here/16MiB": [Target("pytorch", 1.2), Target("floor", goal=1 / 1.1)],
    "remote_step/dense": [Target("pytorch", 15, 50)],
    "remote_step/sparse": [Target("small_table", 0.8)],
    "checkpoint/save": [Target("floor", 0.7)],
    "checkpoint/load": [Target("floor", 0.4)],
}

# By the names that idleness_benchmark and memory_benchmark print. One copy may count as 1.25, since
# the pool rounds sizes up.
LIMITS = {
    "start_and_end": Limit("Starting and ending a run and an agent, beyond MPI's own", 50, "ms"),
    "idle_load": Limit("An idle agent", 2, "% of a core"),
    "shutdown_load": Limit("An agent that waits in shutdown", 2, "% of a core"),
    "frequent_answer": Limit("A computing rank's answer to calls 1 ms apart: median", 2, "ms"),
    "frequent_answer_95": Limit("The same: 95th percentile", 2, "ms"),
    "frequent_answer_most": Limit("The same: longest", 2, "ms"),
    "rare_answer": Limit("Its answer to calls 60 ms apart: median", 2, "ms"),
    "rare_answer_95": Limit("The same: 95th percentile", 2, "ms"),
    "rare_answer_most": Limit("The same: longest", 2, "ms"),
    "gradient_copies": Limit("What DDP holds at most", 1.3, "copies of the gradients"),
    "late_allocations": Limit("New memory after the third step", 0, "allocations"),
    "sharded_state": Limit("A sharded optimizer's state", 1.05, "of a fair share"),
    "scratch_growth": Limit("More scratch for any collective on 256 MiB than on 64", 1, "MiB"),
    "encoded_copies": Limit("What an object all-gather holds beside results", 1.3, "encodings"),
    "growth_in_calls": Limit("Resident growth in a million calls", 1, "MiB"),
    "growth_in_references": Limit("The same in a million references", 1, "MiB"),
    "growth_in_contexts": Limit("The same in a million contexts", 1, "MiB"),
}


# Of the networks in onnx_networks.py and predictor.cpp.
BEYOND_L2 = {"wide", "wide64"}
FLOAT64 = {"closure64", "wide64"}


def prediction(row: str, peer: str) -> Target:
    _, network, batch = row.split("/")
    if batch != "1":
        return Target(peer, 1.5 if network in FLOAT64 else 1)
    if peer == "onnxruntime" and network not in BEYOND_L2:
        return Target(peer, 2, 5)
    return Target(peer, 1)


def targets_of(setting: Setting, row: str, contenders: set[str]) -> list[Target]:
    if setting is Setting.GPU:
        return [Target("nccl", 1 / 1.05)] if row.startswith("reducer/") else []
    if setting is Setting.SLOW_LINK:
        return [Target("no_overlap", 1)]
    if setting is Setting.ONE_HOST and row in ONE_HOST:
        return ONE_HOST[row]
    if row.startswith("predict_torchscript/"):
        return [Target("libtorch", 0.9)]
    if row.startswith(("predict/", "predict_onnx/")):
        return [prediction(row, peer) for peer in sorted(contenders - {"cohort", "fortran"})]
    if row.startswith("rpc/") and "floor" in contenders:
        return [Target("floor", goal=1 / 4)]
    checked = "mpi_and_barrier" in contenders
    if row.endswith("MiB") and checked:
        return [Target("mpi", 1 / 1.1)]
    return [Target("mpi_and_barrier", 1)] if checked else []
