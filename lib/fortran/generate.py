#!/usr/bin/env python3
"""Writes cohort_f08.f90 from cohort_f08.f90.in and the table in procedures.txt.

The result is committed, so that building the module needs nothing but a Fortran compiler.
"""

import argparse
import itertools
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
HANDLES = "runtime group memory reducer optimizer checkpointer stop trainer predictor"
SCALARS = {
    "int": "integer(c_int)",
    "int64": "integer(c_int64_t)",
    "double": "real(c_double)",
    "text": "character(kind=c_char, len=*)",
    "address": "type(c_ptr)",
}
# The types of elements, and the dtype that each has in cohort.h. The negative ones are the glue's.
REALS = {"r8": ("real(c_double)", 13), "r4": ("real(c_float)", 12)}
NUMBERS = REALS | {
    "c8": ("complex(c_double)", 15),
    "c4": ("complex(c_float)", 14),
    "i1": ("integer(c_int8_t)", 2),
    "i2": ("integer(c_int16_t)", 4),
    "i4": ("integer(c_int32_t)", 6),
    "i8": ("integer(c_int64_t)", 8),
    "l1": ("logical(c_bool)", 1),
    "l2": ("logical(2)", 4),
    "l4": ("logical(4)", 6),
    "l8": ("logical(8)", 8),
    "string": ("character(len=*)", -1),
}
TYPED = {"reals": REALS, "numbers": NUMBERS}
LIST_DTYPE = -2
MAX_RANK = 8


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str
    intent: str = "in"
    optional: bool = False

    @property
    def is_array(self) -> bool:
        return self.kind in ("array", "list", *TYPED, *NUMBERS)


@dataclass(frozen=True)
class Procedure:
    name: str
    arguments: list[Argument]
    result: str | None
    comment: list[str]

    @property
    def is_wrapped(self) -> bool:
        return any(each.is_array or each.kind in ("ints", "comm") for each in self.arguments)


def parse_argument(text: str) -> Argument:
    name, _, kind = text.strip().removesuffix("?").partition(": ")
    intent, _, kind = (kind or name).rpartition(" ")
    return Argument(name, kind, intent or "in", text.endswith("?"))


def parse_table(text: str) -> Iterator[Procedure]:
    comment = []
    for row in re.sub(r"\n +", " ", text).splitlines():
        if row.startswith("!"):
            comment.append(row)
        elif row and not row.startswith("#"):
            match = re.fullmatch(r"(\w+)\((.*)\)(?: -> (\w+))?", row)
            if not match:
                sys.exit(f"procedures.txt: cannot read the row: {row}")
            arguments = [parse_argument(each) for each in match[2].split(",") if each]
            arguments.append(Argument("stat", "int", "out", optional=True))
            arguments.append(Argument("errmsg", "errmsg", "inout", optional=True))
            yield Procedure(match[1], arguments, match[3], comment)
            comment = []


def indent(lines: list[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


def declare(argument: Argument, head: str, shape: str = "") -> str:
    return f"{head}{', optional' * argument.optional} :: {argument.name}{shape}"


def declare_for_c(argument: Argument) -> str:
    intent = f"intent({argument.intent})"
    if argument.is_array:
        return f"type(operand), intent(in) :: {argument.name}"
    if argument.kind in ("any", "comm", "errmsg"):
        return declare(argument, f"type(*), {intent}", "(..)")
    if argument.kind == "ints":
        return declare(argument, f"integer(c_int), {intent}", "(*)")
    declared = SCALARS.get(argument.kind, f"type(cohort_{argument.kind})")
    return declare(argument, f"{declared}, {intent}")


def declare_for_fortran(argument: Argument) -> str:
    """The declaration in a wrapper, for an argument whose kind is not in TYPED."""
    if argument.kind == "errmsg":
        return declare(argument, "character(len=*), intent(inout)")
    if argument.kind == "ints":
        return declare(argument, "integer(c_int), intent(in), contiguous", "(:)")
    if argument.kind == "comm":
        return f"dimension :: {argument.name}(..); intent(in) :: {argument.name}"
    if argument.kind == "list":
        return declare(argument, "type(cohort_array), intent(in), target", "(..)")
    if argument.kind == "array":
        attributes = [
            f"intent({argument.intent})",
            "asynchronous",
            *["optional"] * argument.optional,
        ]
        statements = [f"{each} :: {argument.name}" for each in attributes]
        return "; ".join([f"target :: {argument.name}(..)", *statements])
    if argument.kind in NUMBERS:
        how = "intent(in), target" if argument.intent in ("in", "mold") else "intent(inout), target"
        # gfortran lets no string of deferred length be the target of a pointer argument.
        if argument.intent == "kept" and argument.kind != "string":
            how = "pointer, intent(in)"
        return declare(argument, f"{NUMBERS[argument.kind][0]}, {how}, asynchronous", "(..)")
    return declare_for_c(argument)


def any_type(names: list[str]) -> list[str]:
    """Declares them type(*), or class(*) for Intel's compiler. The module's header says why."""
    if not names:
        return []
    return [
        f"implicit class(*) ({', '.join(sorted({name[0] for name in names}))})",
        "!DEC$ IF .NOT. DEFINED(__INTEL_COMPILER)",
        f"type(*) :: {', '.join(names)}",
        "!DEC$ ENDIF",
    ]


def actual(argument: Argument) -> str:
    name = argument.name
    if argument.kind == "ints":
        return f"{name}, length_of({name})"
    if argument.kind == "array":
        return f"untyped({name})"
    if argument.kind == "list":
        return f"typed({name}, as_array, {LIST_DTYPE}, storage_size({name}, c_int64_t))"
    if argument.kind in NUMBERS:
        role = argument.intent if argument.intent in ("kept", "mold") else "array"
        dtype = NUMBERS[argument.kind][1]
        bits = f"8 * len({name}, " if argument.kind == "string" else f"storage_size({name}, "
        return f"typed({name}, as_{role}, {dtype}, {bits}c_int64_t))"
    return name


def c_interface(procedure: Procedure) -> list[str]:
    arguments = []
    for each in procedure.arguments:
        arguments.append(each)
        if each.kind == "ints":
            arguments.append(Argument("length", "int"))
    unit = "function" if procedure.result else "subroutine"
    result = f"{SCALARS[procedure.result]} " if procedure.result else ""
    prefix = "c" if procedure.is_wrapped else "cohort"
    names = ", ".join(each.name for each in arguments)
    return [
        *([] if procedure.is_wrapped else procedure.comment),
        f"{result}{unit} {prefix}_{procedure.name}({names}) "
        f"bind(C, name='cohort_f08_{procedure.name}')",
        *indent(["import", *map(declare_for_c, arguments)]),
        f"end {unit}",
    ]


def choices(argument: Argument) -> list[Argument]:
    if argument.kind not in TYPED:
        return [argument]
    return [replace(argument, kind=kind) for kind in (*TYPED[argument.kind], "list")]


def specifics(procedure: Procedure) -> dict[str, tuple[Argument, ...]]:
    """The wrappers of a procedure by name: itself, or one for each type if it is generic."""
    wrappers = {}
    for arguments in itertools.product(*map(choices, procedure.arguments)):
        kinds = [each.kind for each in arguments if each.is_array and each.kind != "array"]
        if len(set(kinds)) > 1:  # Only one specific may fit a call that leaves an array out.
            arguments = tuple(replace(a, optional=a.optional and not a.is_array) for a in arguments)
        name = "_".join([procedure.name, *kinds]) if kinds else f"cohort_{procedure.name}"
        wrappers[name] = arguments
    return wrappers


def wrapper(procedure: Procedure, name: str, arguments: tuple[Argument, ...]) -> list[str]:
    untyped = [each for each in arguments if each.kind in ("array", "comm")]
    body = any_type([each.name for each in untyped])
    body += [declare_for_fortran(each) for each in arguments]
    actuals = {each.name: actual(each) for each in arguments}
    # ifx crashes if it passes on a class(*) that is absent.
    optional = [each.name for each in arguments if each.is_array and each.optional]
    body += [f"type(operand) :: c_{each}" for each in optional]
    for each in optional:
        body += [f"c_{each} = absent", f"if (present({each})) c_{each} = {actuals[each]}"]
        actuals[each] = f"c_{each}"
    afterwards = []
    if {"input", "output"} <= actuals.keys():  # They may be strings: see cohort_f08_set_errmsg.
        body = [line.replace(":: errmsg", ":: errmsg(..)") for line in body]
        del actuals["errmsg"]
        operands = f"{actuals['input']}, {actuals['output']}"
        afterwards = [f"if (present(errmsg)) call set_errmsg(errmsg, {operands}, stat)"]
    body += [f"call c_{procedure.name}({', '.join(actuals.values())})", *afterwards]
    names = ", ".join(each.name for each in arguments)
    return [
        *procedure.comment,
        f"recursive subroutine {name}({names})",
        *indent(body),
        "end subroutine",
    ]


def generic(name: str, members: list[str]) -> list[str]:
    return [f"interface {name}", f"  module procedure {', '.join(members)}", "end interface"]


def reference(name: str, first: Argument) -> list[str]:
    """A specific of cohort_array, or of cohort_component if `name` is "component"."""
    names, value, parent = first.name, actual(first), []
    if name == "component":
        names = f"x, {names}"
        value = f"c_component(typed(x, as_plain_parent, 0, -1_c_int64_t), {value})"
        parent = [*any_type(["x"]), "target :: x(..); intent(in) :: x"]
    elif name == "component_to_last":
        last = replace(first, name="last")
        names = f"x, {names}, last"
        whole = "typed(x, as_bytes, 0, storage_size(x, c_int64_t))"
        value = f"c_component({whole}, {value}, {actual(last)})"
        parent = ["class(*), intent(in), target :: x(..)", declare_for_fortran(last)]
    body = [*parent, declare_for_fortran(first)]
    if name == "array":
        names += ", sample_dim, device, stream"
        value += ", sample_dim, device, stream"
        body.append("integer(c_int), intent(in), optional :: sample_dim, device")
        body.append("type(c_ptr), intent(in), optional :: stream")
    body.append(f"array = c_array({value})")
    head = f"{name}_{first.kind}({names})"
    return [
        f"recursive type(cohort_array) function {head} result(array)",
        *indent(body),
        "end function",
    ]


def rank_case(rank: int) -> list[str]:
    types = [f"type is ({declared}); facts%dtype = {dtype}" for declared, dtype in NUMBERS.values()]
    return [f"rank ({rank})", *indent(["select type (x)", *types, "end select"])]


def paragraphs(blocks: list[list[str]]) -> list[str]:
    return [line for block in blocks for line in ["", *block]][1:]


def sections(procedures: list[Procedure]) -> dict[str, list[str]]:
    """What replaces each line @name@ of the template."""
    wrapped = [(each, specifics(each)) for each in procedures if each.is_wrapped]
    references = {
        "array": choices(Argument("x", "numbers", "kept")),
        "component": [Argument("first", kind, "kept") for kind in NUMBERS],
        "component_to_last": [Argument("first", kind, "kept") for kind in NUMBERS],
    }
    generics = {each.name: list(names) for each, names in wrapped if len(names) > 1}
    for name, firsts in references.items():
        generics[name] = [f"{name}_{first.kind}" for first in firsts]
    generics["component"] += generics.pop("component_to_last")
    handle = ["  type(c_ptr), private :: handle = c_null_ptr", "end type"]
    return {
        "public": [f"public :: {', '.join(f'cohort_{each.name}' for each in procedures)}"],
        "handles": [
            line
            for name in HANDLES.split()
            for line in (f"type, bind(C), public :: cohort_{name}", *handle)
        ],
        "generics": paragraphs([generic(f"cohort_{name}", of) for name, of in generics.items()]),
        "direct": paragraphs([c_interface(each) for each in procedures if not each.is_wrapped]),
        "behind_wrappers": paragraphs([c_interface(each) for each, _ in wrapped]),
        "wrappers": paragraphs(
            [wrapper(each, *pair) for each, names in wrapped for pair in names.items()]
            + [reference(name, first) for name, firsts in references.items() for first in firsts]
        ),
        "any_type_x": any_type(["x"]),
        "any_type_handle": any_type(["handle"]),
        "rank_cases": [line for rank in range(MAX_RANK + 1) for line in rank_case(rank)],
    }


def fold(line: str) -> str:
    """Continues a statement that has more than 100 columns."""
    if len(line) <= 100:
        return line
    margin = " " * (len(line) - len(line.lstrip()) + 4)
    joined = line.replace("bind(C, name", "bind(C,\0name")
    return " &\n".join(textwrap.wrap(joined, 98, subsequent_indent=margin)).replace("\0", " ")


def generate() -> str:
    parts = sections(list(parse_table((HERE / "procedures.txt").read_text())))

    def expand(match: re.Match[str]) -> str:
        return "\n".join(fold(match[1] + line) if line else "" for line in parts[match[2]])

    text = re.sub(r"^( *)@(\w+)@$", expand, (HERE / "cohort_f08.f90.in").read_text(), flags=re.M)
    return f"! Generated by generate.py from cohort_f08.f90.in and procedures.txt.\n!\n{text}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if it is out of date")
    module = HERE / "cohort_f08.f90"
    if not parser.parse_args().check:
        module.write_text(generate())
    elif module.read_text() != generate():
        sys.exit(f"{module} is out of date; run {HERE / 'generate.py'}")


if __name__ == "__main__":
    main()
