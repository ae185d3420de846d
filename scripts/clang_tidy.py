"""Runs clang-tidy in parallel, skipping the sources that have passed with the same inputs.

A header is checked through the sources that include it, and the sources of a unity build through
the file that CMake generates for them.
"""

import argparse
import functools
import hashlib
import json
import re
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
UNITY_OPTIONS = [
    # The build directory may lie outside the checkout.
    f"--config-file={ROOT / '.clang-tidy'}",
    "--checks=-bugprone-suspicious-include",
]
# Options for GCC's optimiser, which clang refuses.
GCC_ONLY = re.compile(r" (-fsched|--param=)\S*")


@dataclass(frozen=True)
class Unit:
    """One source file and how it is compiled."""

    source: Path
    directory: Path
    command: tuple[str, ...]
    members: frozenset[Path]  # The project's sources: that one, or those that a unity file joins.

    @property
    def options(self) -> list[str]:
        return OPTIONS if self.source in self.members else OPTIONS + UNITY_OPTIONS


def members_of(source: Path, build_dir: Path) -> frozenset[Path]:
    files = [source]
    if source.parent.name == "Unity" and source.is_relative_to(build_dir):
        names = re.findall(r'^#include "(.*)"', source.read_text(), re.MULTILINE)
        files = [(source.parent / name).resolve() for name in names]
    return frozenset(f for f in files if f.suffix in SOURCES and not f.is_relative_to(build_dir))


def read_units(build_dir: Path) -> list[Unit]:
    units = {}
    for entry in json.loads((build_dir / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        command = shlex.split(entry["command"])
        output = command.index("-o")
        del command[output : output + 2]
        if members := members_of(source, build_dir.resolve()):
            units[source] = Unit(source, Path(entry["directory"]), tuple(command), members)
    return list(units.values())


def database_for_clang(build_dir: Path) -> Path:
    """Returns a folder with the build's commands as clang can read them."""
    entries = json.loads((build_dir / "compile_commands.json").read_text())
    for entry in entries:
        entry["command"] = GCC_ONLY.sub("", entry["command"])
    folder = build_dir / "clang-tidy"
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return folder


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
    # A unity file names its sources by their full paths.
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).hexdigest()


@functools.cache
def tool_version(program: str) -> str:
    """The version, without the lines that describe the host."""
    text = subprocess.check_output([program, "--version"], text=True)
    return next(line for line in text.splitlines() if "version" in line)


def cache_key(program: str, unit: Unit, inputs: list[Path]) -> str:
    configurations = [folder / ".clang-tidy" for folder in min(unit.members).parents]
    files = inputs + [path for path in configurations if path.exists()]
    parts = [tool_version(program), *unit.options, *unit.command]
    parts += [f"{path} {digest(path)}" for path in files]
    # Without the checkout's location, so that a fresh clone finds the same entries.
    return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(
    unit: Unit, program: str, wanted: set[Path], database: Path, cache_dir: Path
) -> str | None:
    """Returns "passed", "cached" or "failed", or None if the unit involves no wanted file."""
    inputs = inputs_of(unit)
    if wanted.isdisjoint(inputs or unit.members):
        return None
    stamp = cache_dir / cache_key(program, unit, inputs) if inputs else None
    if stamp and stamp.exists():
        return "cached"

    command = [program, *unit.options, "-p", str(database), str(unit.source)]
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
    built = {member for unit in units for member in unit.members}
    unbuilt = {path for path in wanted if path.suffix in SOURCES} - built
    for path in sorted(unbuilt):
        print(f"not checked, since this build does not compile it: {path}")
    if all(path.suffix in SOURCES for path in wanted):
        units = [unit for unit in units if unit.members & wanted]

    arguments.cache_dir.mkdir(parents=True, exist_ok=True)
    check_one = functools.partial(
        check,
        program=arguments.program,
        wanted=wanted,
        database=database_for_clang(arguments.build_dir),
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
