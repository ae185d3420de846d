"""Reads the declarations of cohort.h and of the glue. It knows only the forms that they use."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Variable:
    """A parameter or a member. Its type has no `const`, and a typedef of int is "int"."""

    type: str
    name: str
    length: str = ""  # Of a member that is an array.


@dataclass(frozen=True)
class Function:
    name: str  # Without the prefix cohort_.
    result: str
    parameters: list[Variable]


@dataclass(frozen=True)
class Declarations:
    constants: dict[str, str]
    handles: list[str]
    structs: dict[str, list[Variable]]
    defaults: dict[str, list[str]]  # For each options struct, the values of its members.
    functions: list[Function]


def variables(declaration: str, integers: list[str]) -> list[Variable]:
    """Those of "double lr, momentum" or "int64_t shape[8]"."""
    c_type, names = re.sub(r" ?\bconst\b", "", declaration).split(maxsplit=1)
    c_type = "int" if c_type in integers else c_type
    return [Variable(c_type, *each) for each in re.findall(r"(\w+)(?:\[(\w+)\])?", names)]


def read(path: Path) -> Declarations:
    text = re.sub(r"/\*.*?\*/|\\\n", "", path.read_text(), flags=re.S)
    integers = re.findall(r"typedef int (\w+);", text)

    def declared(declarations: str, separator: str) -> list[Variable]:
        parts = [each for each in declarations.split(separator) if each.strip() not in ("", "void")]
        return [variable for each in parts for variable in variables(each, integers)]

    bodies = re.findall(r"typedef struct (\w+) \{([^{}]*)\}", text)
    structs = {name: declared(body, ";") for name, body in bodies}
    for original, alias in re.findall(r"typedef (cohort_\w+) (\w+);", text):
        structs[alias] = structs[original]
    defaults = re.findall(r"_DEFAULTS\s+\{ (sizeof\((\w+)\).*) \}", text)
    prototypes = re.findall(r"^(?:const )?(\S+) cohort_(\w+)\(([^)]*)\)(?:;| \{)", text, flags=re.M)
    if len(prototypes) != len(re.findall(r"^(?:\w[\w *]* )?cohort_\w+\(", text, flags=re.M)):
        raise ValueError(f"{path} has a declaration that {Path(__file__).name} cannot read")
    return Declarations(
        constants=dict(re.findall(r"\b([A-Z][A-Z\d_]+) = ([-\w]+)", text)),
        handles=re.findall(r"typedef struct (\w+) \1;", text),
        structs=structs,
        defaults={name: values.split(", ") for values, name in defaults},
        functions=[
            Function(name, result, declared(rest, ",")) for result, name, rest in prototypes
        ],
    )
