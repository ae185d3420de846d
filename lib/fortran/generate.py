#!/usr/bin/env python3
"""Writes cohort_f08.f90 from cohort_f08.f90.in and the C declarations of cohort.h and the glue.

The result is committed, so that building the module needs no Python.
"""

import argparse
import itertools
import re
import sys
import textwrap
from pathlib import Path

import arguments as rules
import c_declarations
from arguments import NUMBERS, SCALARS, Argument, Parameter
from c_declarations import Declarations, Function, Variable

HERE = Path(__file__).resolve().parent
# Functions that Fortran has no use for.
C_ONLY = {
    *("vector", "matrix", "ndarray", "on_gpu", "no_array", "check", "sample_dims"),
    *("comm_from_fortran", "comm_to_fortran", "trainer_create_in_group", "stop_create_unchained"),
}
# Functions that get only an interface to C. The template calls it.
IN_TEMPLATE = {
    *("abort", "version", "last_error", "destroy", "wait", "reducer_gradient", "blobs_get"),
    *("wait_any", "broadcast_object", "broadcast_object_list"),
    *("sample_dims_from_fortran", "trainer_fields", "predictor_fields", "predictor_engine"),
}
GLUE_STRUCTS = ("Operand", "List", "Facts")
OTHER_TYPES = {
    "char": "character(kind=c_char)",
    "cohort_status": "integer(c_int)",
    "Future": "type(cohort_future)",
    "Procedure": "type(c_funptr)",
}
MAX_RANK = 8

Lines = list[str]


def block(first: str, body: Lines, last: str) -> Lines:
    return [first, *(f"  {line}" for line in body), last]


def paragraphs(blocks: list[Lines]) -> Lines:
    return [line for each in blocks for line in ["", *each]][1:]


def any_type(names: list[str]) -> Lines:
    """Declares them type(*), or class(*) for Intel's compiler. The template says why."""
    if not names:
        return []
    return [
        f"implicit class(*) ({', '.join(sorted({name[0] for name in names}))})",
        "!DEC$ IF .NOT. DEFINED(__INTEL_COMPILER)",
        f"type(*) :: {', '.join(names)}",
        "!DEC$ ENDIF",
    ]


def constant(name: str, value: str) -> str:
    value = value.replace("INT32_MIN", "-huge(0_c_int)")  # Fortran's range is symmetric.
    access = ", public" * name.startswith("COHORT_")
    return f"integer(c_int), parameter{access} :: {name.lower()} = {value}"


def handle_type(name: str) -> Lines:
    members = ["handle", *["input_copy"] * (name == "cohort_future")]
    body = [f"type(c_ptr), private :: {member} = c_null_ptr" for member in members]
    return block(
        f"type, bind(C){', public' * (name != 'cohort_blobs')} :: {name}", body, "end type"
    )


def mirror(struct: str) -> str:
    return f"c_{struct.removeprefix('cohort_').lower()}"


def interoperable(c_type: str) -> str:
    if c_type.endswith("*"):
        return "type(c_ptr)"
    return (SCALARS | OTHER_TYPES).get(c_type, f"type({mirror(c_type)})")


def c_struct(name: str, members: list[Variable]) -> Lines:
    body = [
        f"{interoperable(each.type)} :: {each.name}"
        + f"({each.length.lower()})" * bool(each.length)
        for each in members
    ]
    return block(f"type, bind(C) :: {mirror(name)}", body, "end type")


def option(member: Variable, default: str) -> str:
    if member.type == "bool":
        return f"logical(c_bool) :: {member.name} = .{default}."
    value = f"{float(default)}_c_double" if member.type == "double" else default
    return f"{SCALARS[member.type]} :: {member.name} = {value.replace(' << ', ' * 2**')}"


def options_type(name: str, header: Declarations) -> Lines:
    pairs = list(zip(header.structs[name], header.defaults[name], strict=True))[1:]
    body = [option(member, default) for member, default in pairs if member.type in SCALARS]
    return block(f"type, bind(C), public :: {name}", body, "end type")


def c_dummy(parameter: Parameter, header: Declarations) -> str:
    c_type, name = parameter.variable.type, parameter.variable.name
    target = c_type.removesuffix("*")
    if c_type == "Descriptor":  # Even if the glue writes to it: ifx passes class(*) to no other.
        return f"type(*), intent(in), target :: {name}(..)"
    is_opaque = target in ("void", *header.handles)
    if c_type == target or is_opaque or (parameter.count and c_type in rules.ARRAY_LISTS):
        return f"{interoperable(c_type)}, value :: {name}"
    if parameter.count or target == "char":
        return f"{interoperable(target)}, intent(in), optional :: {name}(*)"
    handle = target.removesuffix("*")
    declared = f"type({handle})" if handle in header.handles else interoperable(target)
    return f"{'type(*)' if target == 'Operand' else declared}, target, optional :: {name}"


def c_interface(function: Function, header: Declarations) -> Lines:
    body = ["import"]
    for each in rules.parameters_of(function):
        body.append(c_dummy(each, header))
        if each.count:
            body.append(f"{SCALARS[each.count.type]}, value :: {each.count.name}")
    unit = "subroutine" if function.result == "void" else "function"
    result = f"{interoperable(function.result)} "
    names = ", ".join(each.name for each in function.parameters)
    name = function.name.removeprefix("f08_")
    first = f"{unit} c_{name}({names}) bind(C, name='cohort_{function.name}')"
    return block(result * (unit == "function") + first, body, f"end {unit}")


def procedure(name: str, function: Function, arguments: list[Argument]) -> Lines:
    call = f"c_{function.name}({', '.join(each.actual for each in arguments)})"
    if function.result != "cohort_status":
        first = f"recursive {SCALARS[function.result]} function {name}()"
        return block(first, [f"{name} = {call}"], "end function")
    if any(each.type == "cohort_samples*" for each in function.parameters):
        declared = [
            "integer(c_int), intent(in) :: sample_dim(..)",
            "integer(c_int) :: sample_dim_c",
        ]
        pack = ["sample_dim_c = packed_dims(sample_dim)"]
        arguments = [Argument("sample_dim", declared, "", pack, position=rules.MIDDLE), *arguments]
    errmsg, finish = "errmsg", ["call finish(status, stat, errmsg)"]
    if any(each.name == "output" for each in arguments):  # See cohort_f08_set_errmsg.
        errmsg = "errmsg(..)"
        finish = [
            "call finish(status, stat)",
            "if (present(errmsg) .and. status /= 0) call set_errmsg(errmsg, input_c, output_c)",
        ]
    body = [
        *any_type([each.name for each in arguments if each.is_any_type]),
        *(line for each in arguments for line in each.declarations),
        "integer(c_int), intent(out), optional :: stat",
        f"character(len=*), intent(inout), optional :: {errmsg}",
        "integer(c_int) :: status",
        *(line for each in arguments for line in each.before),
        f"status = {call}",
        *(line for each in arguments for line in each.after),
        *finish,
    ]
    ordered = sorted(arguments, key=lambda each: each.position)
    result = ordered.pop().name if ordered and ordered[-1].position == rules.RESULT else ""
    head = f"{name}({', '.join([*(each.name for each in ordered), 'stat', 'errmsg'])})"
    if result:
        return block(f"recursive function {head} result({result})", body, "end function")
    return block(f"recursive subroutine {head}", body, "end subroutine")


def specifics(function: Function, header: Declarations) -> dict[str, Lines]:
    """The procedures for a C function by name: one, or one for each type of its typed arrays."""
    parameters = rules.parameters_of(function)
    typed = {each.variable.name: of for each in parameters if (of := rules.suffixes_of(each))}
    procedures = {}
    for choice in itertools.product(*typed.values()):
        name = "_".join([function.name, *choice]) if choice else f"cohort_{function.name}"
        suffixes = dict(zip(typed, choice, strict=True))
        arguments = [rules.argument_for(each, suffixes, header) for each in parameters]
        procedures[name] = procedure(name, function, arguments)
    return procedures


def array_function(name: str, dummies: str, body: Lines) -> dict[str, Lines]:
    first = f"recursive type(cohort_array) function {name}({dummies}) result(array)"
    return {name: block(first, body, "end function")}


def array_constructor(suffix: str) -> dict[str, Lines]:
    body = [
        rules.declare_array("x", "kept", suffix),
        "integer(c_int), intent(in), optional :: sample_dim(..), device",
        "type(c_ptr), intent(in), optional :: stream",
        "integer(c_int) :: sample_dim_c",
        "sample_dim_c = 0",
        "if (present(sample_dim)) sample_dim_c = packed_dims(sample_dim)",
        rules.describe("x", "kept", suffix, "array"),
        "call c_make_array(array, sample_dim_c, device, stream)",
    ]
    return array_function(f"array_{suffix}", "x, sample_dim, device, stream", body)


def component_constructor(name: str, suffix: str) -> dict[str, Lines]:
    parts = ["first"]
    if name == "class_component":
        parts.append("last")
        parent = ["class(*), intent(in), target :: x(..)"]
        how = "as_bytes, 0, storage_size(x, c_int64_t)"
    else:
        parent = [*any_type(["x"]), "target :: x(..); intent(in) :: x"]
        how = "as_plain_parent, 0, -1_c_int64_t"
    operands = ", ".join(f"{part}_c" for part in parts)
    body = [
        *parent,
        *(rules.declare_array(part, "kept", suffix) for part in parts),
        f"type(c_operand) :: {operands}",
        f"call describe(x, {how}, array)",
        *(rules.describe(part, "kept", suffix, f"{part}_c") for part in parts),
        f"call c_select_component(array, {operands})",
    ]
    return array_function(f"{name}_{suffix}", ", ".join(["x", *parts]), body)


def rank_case(rank: int) -> Lines:
    types = [f"type is ({declared}); facts%dtype = {dtype}" for declared, dtype in NUMBERS.values()]
    return [f"rank ({rank})", *(f"  {line}" for line in ["select type (x)", *types, "end select"])]


def sections(header: Declarations, glue: Declarations) -> dict[str, Lines]:
    """What replaces each line @name@ of the template."""
    functions = [each for each in header.functions if each.name not in C_ONLY]
    procedures = {f.name: specifics(f, header) for f in functions if f.name not in IN_TEMPLATE}
    public = ", ".join(f"cohort_{name}" for name in procedures)
    procedures |= {"array": {}, "component": {}, "class_component": {}}
    for suffix in rules.ELEMENTS:
        procedures["array"] |= array_constructor(suffix)
    for name, suffix in itertools.product(("component", "class_component"), NUMBERS):
        procedures[name] |= component_constructor(name, suffix)
    generics = [
        block(f"interface cohort_{name}", [f"module procedure {', '.join(of)}"], "end interface")
        for name, of in procedures.items()
        if len(of) > 1
    ]
    # A function of the glue takes the place of its namesake in cohort.h.
    in_c = {each.name.removeprefix("f08_"): each for each in [*functions, *glue.functions]}
    structs = header.structs | {name: glue.structs[name] for name in GLUE_STRUCTS}
    return {
        "public": [f"public :: {public}"],
        "constants": [constant(*each) for each in (header.constants | glue.constants).items()],
        "handles": paragraphs([handle_type(name) for name in header.handles]),
        "options": paragraphs([options_type(name, header) for name in header.defaults]),
        "generics": paragraphs(generics),
        "c_structs": paragraphs([c_struct(*each) for each in structs.items()]),
        "c_interfaces": paragraphs([c_interface(each, header) for each in in_c.values()]),
        "procedures": paragraphs([lines for of in procedures.values() for lines in of.values()]),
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
    header = c_declarations.read(HERE.parents[1] / "include" / "cohort" / "cohort.h")
    parts = sections(header, c_declarations.read(HERE / "cohort_f08_glue.c"))

    def expand(match: re.Match[str]) -> str:
        return "\n".join(fold(match[1] + line) if line else "" for line in parts[match[2]])

    text = re.sub(r"^( *)@(\w+)@$", expand, (HERE / "cohort_f08.f90.in").read_text(), flags=re.M)
    return f"! Generated by generate.py from cohort_f08.f90.in, cohort.h and the glue.\n!\n{text}"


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
