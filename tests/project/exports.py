"""Compares what Cohort's shared libraries export with what their objects define."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
LAYERS = {path.name for path in (ROOT / "lib").iterdir() if path.is_dir()}
HEADERS = "".join(path.read_text() for path in (ROOT / "include").rglob("*.h*"))
PUBLIC_WORDS = set(re.findall(r"\w+", HEADERS))
COMMON_NAMESPACES = {"cereal", "at", "c10", "caffe2", "torch"}
LINKER_SYMBOLS = {"COHORT", "COHORT_PRIVATE", "_end", "_edata", "__bss_start", "_init", "_fini"}
PRIVATE_EXPORTS = "lib/private_exports.txt"


class Symbol(NamedTuple):
    name: str
    version: str
    kind: str  # The letter that nm gives it.

    @property
    def scope(self) -> list[str]:
        """Its qualified name, up to any template arguments. A vtable has that of its class."""
        start = re.match(r"_Z(T[chv][hnv\d_]+|[TG][A-Z])?Z*N[A-Z]*?(?=\d|S)", self.name)
        parts, rest = [], self.name[start.end() :] if start else ""
        while length := re.match(r"\d+", rest):
            end = length.end() + int(length[0])
            parts.append(rest[length.end() : end])
            rest = rest[end:]
        return parts

    @property
    def is_cohorts(self) -> bool:
        return self.scope[:1] == ["cohort"] or re.fullmatch(r"cohort_\w+", self.name) is not None

    @property
    def is_private(self) -> bool:
        match self.scope:
            case ["cohort", "kernels", *_]:
                return True
            case ["cohort", "detail", layer, *_]:
                return layer in LAYERS
        return False


def symbols(path: Path, *options: str) -> list[Symbol]:
    command = [os.environ["NM"], "--portability", "--extern-only", *options, str(path)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = re.findall(r"^([^\s@]+)@*(\S*) (\w)(?: |$)", output, re.MULTILINE)
    return [Symbol(*line) for line in lines]


def objection(export: Symbol) -> str | None:
    """Why a library may not export this, or None if it may."""
    if export.is_private:
        listed = "::".join(export.scope[2:4]) in (ROOT / PRIVATE_EXPORTS).read_text().split()
        return None if listed and export.version == "COHORT_PRIVATE" else "is private"
    if not export.is_cohorts:
        is_common = COMMON_NAMESPACES.intersection(export.scope[:1]) and export.kind != "T"
        # Whatever the script says, gold keeps a weak function that the C++ runtime also defines.
        is_runtimes = export.kind == "W" and not export.version and re.match("_ZN?K?S", export.name)
        is_allowed = is_common or is_runtimes or export.name in LINKER_SYMBOLS
        return None if is_allowed else "is not Cohort's"
    if export.kind == "T" and export.scope and not PUBLIC_WORDS.issuperset(export.scope[:3]):
        return "is in no public header: move it to its layer's namespace"
    return None


def faults_of(library: Path, archive: Path) -> Iterator[str]:
    exports = symbols(library, "--dynamic", "--defined-only")
    for export in exports:
        if reason := objection(export):
            yield f"{library.name} exports {export.name}, which {reason}"

    names = {export.name for export in exports}
    # A program has its own copy of each weak function, but must share that function's statics.
    needed = [
        each
        for each in symbols(archive, "--defined-only")
        if each.kind in "TDBR" or (each.kind in "uV" and each.name.startswith("_ZZ"))
    ]
    public = {each.name for each in needed if each.is_cohorts and not each.is_private}
    if not public:
        yield f"{archive.name} has no public symbols"
    for name in sorted(public - names):
        yield f"{library.name} hides {name}, which is public"


def faults(archives: dict[Path, Path]) -> list[str]:
    """Takes libcohort and then any library over it, each with an archive of the same objects."""
    found = [fault for pair in archives.items() for fault in faults_of(*pair)]
    (base, base_archive), *others = archives.items()
    exported = {each.name for each in symbols(base, "--dynamic", "--defined-only")}
    defined = {each.name for each in symbols(base_archive, "--defined-only") if each.is_private}
    for library, archive in others:
        own = symbols(archive)
        own_functions = {each.name for each in own if each.kind in "TW"}
        for name in sorted({each.name for each in own} & defined - own_functions - exported):
            found.append(f"{library.name} needs {name}: add it to {PRIVATE_EXPORTS}")
    return found
