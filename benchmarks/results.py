"""Holds the rounds of a run against the targets, and prints that."""

import statistics
from dataclasses import dataclass, field

from targets import LIMITS, Setting, targets_of

Times = dict[str, dict[str, float]]  # Microseconds, by row and contender.


@dataclass
class Ratio:
    setting: Setting
    row: str
    ours: str
    peer: str
    speedup: float | None  # None if the peer is not installed.
    times_floor: float | None
    required: float | None
    goal: float | None
    microseconds: dict[str, float]
    verdict: str = field(init=False)

    def __post_init__(self) -> None:
        if self.speedup is None:
            self.verdict = "peer missing"
        elif self.required is not None and self.speedup < self.required:
            self.verdict = "MISSED"
        elif self.goal is None:
            self.verdict = "met"
        else:
            self.verdict = "at goal" if self.speedup >= self.goal else "below goal"

    def name(self) -> str:
        return self.row if self.ours == "cohort" else f"{self.row}, {self.ours}"


@dataclass
class Amount:
    setting: Setting
    name: str
    value: float
    most: float
    unit: str
    verdict: str = field(init=False)

    def __post_init__(self) -> None:
        self.verdict = "met" if self.value <= self.most else "MISSED"


def median_ratio(rounds: list[Times], row: str, above: str, below: str) -> float | None:
    """Ratios are taken within a round, since the machine's speed may change between rounds."""
    ratios = [r[row][above] / r[row][below] for r in rounds if {above, below} <= r[row].keys()]
    return statistics.median(ratios) if ratios else None


def ratios_of(setting: Setting, rounds: list[Times]) -> list[Ratio]:
    ratios = []
    for row, first in rounds[0].items():
        medians = {name: statistics.median(times[row][name] for times in rounds) for name in first}
        for target in targets_of(setting, row, set(first)):
            # A step alone updates every parameter, and so is matched with the unsharded one.
            first_way = "unsharded" if target.peer == "alone" else "cohort"
            for ours in (first_way, *(way for way in ("sharded", "fortran") if way in first)):
                speedup = median_ratio(rounds, row, target.peer, ours)
                times_floor = median_ratio(rounds, row, ours, "floor")
                aims = target.required, target.goal
                ratios.append(
                    Ratio(setting, row, ours, target.peer, speedup, times_floor, *aims, medians)
                )
    return ratios


def amounts_of(setting: Setting, rounds: list[dict[str, float]]) -> list[Amount]:
    return [
        Amount(setting, name, statistics.median(r[name] for r in rounds), limit.most, limit.unit)
        for name, limit in LIMITS.items()
        if name in rounds[0]
    ]


def figure(value: float | None) -> str:
    return "" if value is None else f"{float(f'{value:.3g}'):g}"


def print_ratios(ratios: list[Ratio]) -> None:
    print("| Row | Cohort, µs | Over the floor | Peer | Peer, µs | Speed-up | Required | Goal | |")
    print("|---|--:|--:|---|--:|--:|--:|--:|---|")
    for ratio in ratios:
        ours = ratio.microseconds[ratio.ours], ratio.times_floor
        theirs = ratio.microseconds.get(ratio.peer), ratio.speedup, ratio.required, ratio.goal
        cells = [ratio.name(), *map(figure, ours), ratio.peer, *map(figure, theirs), ratio.verdict]
        print(f"| {' | '.join(cells)} |")
    print()


def print_amounts(amounts: list[Amount]) -> None:
    print("| What | Measured | At most | Unit | |")
    print("|---|--:|--:|---|---|")
    for amount in amounts:
        cells = [LIMITS[amount.name].what, figure(amount.value), figure(amount.most), amount.unit]
        print(f"| {' | '.join(cells)} | {amount.verdict} |")
    print()
