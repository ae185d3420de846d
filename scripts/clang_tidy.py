"""Runs clang-tidy in parallel, skipping the sources that have passed with the same inputs.

A header is checked through the sources that include it.
"""

import argparse
import functools
import hashlib
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# A .cu file is checked as the C++ that it is for the simulator, or in a build without CUDA.
SOURCES = {".cpp", ".cu"}
OPTIONS = [
    "--quiet",
    "--extra-arg=-Wno-unknown-warning-option",
    # libstdc++ 12's own std::stable_sort sets this off. The compiler still checks our code for it.
    "--extra-arg=-Wno-deprecated-declarations",
]


@dataclass(frozen=True)
class Unit:
    """One source file and how it is compiled."""

    source: Path
    directory: Path
    command: tuple[str, ...]


def read_units(build_dir: Path) -> list[Unit]:
    units = {}
    for entry in json.loads((build_dir / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        command = shlex.split(entry["command"])
        output = command.index("-o")
        del command[output : output + 2]
        if source.suffix in SOURCES and not source.is_relative_to(build_dir.resolve()):
            units[source] = Unit(source, Path(entry["directory"]), tuple(command))
    return list(units.values())


def inputs_of(unit: Unit) -> list[Path] | None:
    """The source and every header that it includes, or None if it does not preprocess."""
    result = subprocess.run(
        [*unit.command, "-M"], cwd=unit.directory, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        return None
    names = shlex.split(result.stdout.replace("\\\n", " "))[1:]
    return [(unit.directory / name).resolve() for name in names]


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def tool_version(program: str) -> str:
    """The version, without the lines that describe the host."""
    text = subprocess.check_output([program, "--version"], text=True)
    return next(line for line in text.splitlines() if "version" in line)


def cache_key(program: str, unit: Unit, inputs: list[Path]) -> str:
    configurations = [folder / ".clang-tidy" for folder in unit.source.parents]
    files = inputs + [path for path in configurations if path.exists()]
    parts = [tool_version(program), *OPTIONS, *unit.command, *(f"{f} {digest(f)}" for f in files)]
    # Without the checkout's location, so that a fresh clone finds the same entries.
    return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(
    unit: Unit, program: str, wanted: set[Path], build_dir: Path, cache_dir: Path
) -> str | None:
    """Returns "passed", "cached" or "failed", or None if the unit involves no wanted file."""
    inputs = inputs_of(unit)
    if wanted.isdisjoint(inputs or [unit.source]):
        return None
    stamp = cache_dir / cache_key(program, unit, inputs) if inputs else None
    if stamp and stamp.exists():
        return "cached"

    command = [program, *OPTIONS, "-p", str(build_dir), str(unit.source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"{unit.source}:\n{result.stdout or result.stderr}", flush=True)
        return "failed"
    if stamp:
        stamp.touch()
    return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="clang-tidy")
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--cache-dir", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    wanted = {path.resolve() for path in arguments.files}
    units = read_units(arguments.build_dir)
    unbuilt = {path for path in wanted if path.suffix in SOURCES} - {u.source for u in units}
    for path in sorted(unbuilt):
        print(f"not checked, since this build does not compile it: {path}")
    if all(path.suffix in SOURCES for path in wanted):
        units = [unit for unit in units if unit.source in wanted]

    arguments.cache_dir.mkdir(parents=True, exist_ok=True)
    check_one = functools.partial(
        check,
        program=arguments.program,
        wanted=wanted,
        build_dir=arguments.build_dir,
        cache_dir=arguments.cache_dir,
    )
    with ThreadPoolExecutor(arguments.jobs) as pool:
        outcomes = list(pool.map(check_one, units))
    print(
        f"{outcomes.count('passed')} sources clean, {outcomes.count('cached')} unchanged, "
        f"{outcomes.count('failed')} with findings"
    )
    return 1 if "failed" in outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
