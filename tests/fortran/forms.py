"""The matrix of argument forms by kinds of call, with what each compiler must make of each cell.

Usage: forms.py COMPILER_ID COMPILER_VERSION OUTPUT writes the program of the cells that compile.
forms_test.py runs it, and checks that the other cells do not compile.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

WORKS, REFUSED, WORKS_OR_REFUSED, NO_COMPILE = "works", "refused", "works_or_refused", "no_compile"


@dataclass(frozen=True)
class Form:
    """An argument of three elements. Variables are declared in forms.f90, or by `local`."""

    argument: str
    element: str  # Element {0} of it, counted from 1.
    traits: str = ""  # What `outcome` goes by.
    setup: str = ""
    local: str = ""
    dummy: str = ""  # If it is declared here, `d` is a dummy argument for `setup`'s `call inner`.
    whole: str = ""  # For cohort_component.
    association: str = ""  # Of an associate construct around the call.


def after(setup, name, traits="untargeted"):
    return Form(name, name + "({0})", traits, setup)


CORES = "type(cell), pointer :: q(:)"
FORMS = [
    Form("fixed", "fixed({0})"),
    Form("grid(2, 3:1:-1)", "grid(2, 4 - {0})"),
    Form("from_zero", "from_zero({0} - 1)"),
    Form("held", "held({0} - 1)", setup="allocate (held(0:2))"),
    Form("p", "fixed({0})", setup="p(0:) => fixed"),
    Form("loose", "loose({0})", "untargeted", "allocate (loose(3))"),
    # Allocated by assignment from an intrinsic function.
    after("loose = reshape(grid, [three])", "loose"),
    after("loose = pack(fixed, fixed == fixed)", "loose"),
    after("loose = matmul([1d0, 1d0], grid(:, :three))", "loose"),
    after("call fill(held)", "held", ""),
    Form("table(2, :)", "table(2, {0})", "untargeted", "table = reshape(grid, [2, three])"),
    *(
        Form(
            "own",
            "own({0})",
            "untargeted garbage",
            f"own = {function}",
            local="real(8), allocatable :: own(:)",
        )
        for function in ("cshift(fixed(:three), 1)", "maxval(grid(:, :three), 1)")
    ),
    Form(
        "own%v",
        "own%v({0})",
        "untargeted garbage",
        "call fill(own%v)",
        local="type(mesh) :: own",
    ),
    Form(
        "own",
        "own({0})",
        setup="own = cshift(fixed(:three), 1)",
        local="real(8), allocatable, target :: own(:)",
    ),
    # Components.
    Form("cells%mass", "cells({0})%mass", "component", whole="cells"),
    Form("cells(:)%mass", "cells({0})%mass", "component"),
    Form("row(4:2:-1)%mass", "row(5 - {0})%mass", "component", whole="row(4:2:-1)"),
    Form("state%cells%mass", "state%cells({0})%mass", "component", whole="state%cells"),
    Form("cells%mass", "cells({0})%mass", "component", "call refill(cells)", whole="cells"),
    Form("ghosts%mass", "ghosts({0})%mass", "component polymorphic", whole="ghosts"),
    Form("ghosts(:)%mass", "ghosts({0})%mass", "component polymorphic", whole="ghosts(1:3)"),
    Form("guests%mass", "guests({0})%mass", "component type_bound", whole="guests"),
    Form("z(:)%re", "z({0})%re", "component part", whole="z"),
    Form("z%im", "z({0})%im", "component part imaginary", whole="z"),
    Form("z(:)%im", "z({0})%im", "component part imaginary"),
    Form("state%z(:)%im", "state%z({0})%im", "component part imaginary nested", whole="state%z"),
    # Pointers to components, which were set here or in another procedure.
    Form("p", "cells({0})%mass", "component", "p => cells%mass"),
    Form("p(2:)", "row(1 + {0})%mass", "component", "p => row%mass"),
    Form("p", "cells({0})%mass", "remote", "call point(p, cells)"),
    Form("p(2:)", "row(1 + {0})%mass", "remote", "call point(p, row)"),
    *(
        Form("q%mass", "q({0})%mass", "component pointer_parent", setup, CORES, whole="q")
        for setup in ("q => shells%core", "call point_at_cores(q)")
    ),
    # Associate names for components.
    Form("m", "cells({0})%mass", "component", association="m => cells%mass"),
    Form("m(2:)", "row(1 + {0})%mass", "component", association="m => row%mass"),
    # Sections of dummy arguments.
    Form("d(:, 1:1)", "d({0}, 1)", "", "call inner(grid)", dummy="real(8), target :: d(3, *)"),
    Form("d(2, 1:3)", "d(2, {0})", "", "call inner(grid)", dummy="real(8), target :: d(2, *)"),
    Form("d", "d({0} - 1)", "", "call inner(grid(1, :))", dummy="real(8), target :: d(0:)"),
    # Temporaries.
    Form("1 * fixed", "fixed({0})", "temporary"),
    Form("fixed([3, 1, 2])", "fixed(1 + modulo({0} + 1, 3))", "temporary"),
]

# Each leaves `stat`, and in `seen` the values that were read or written.
KINDS = {
    "read": "call cohort_all_gather(world, {x}, gathered, stat=stat, errmsg=errmsg)\n"
    "call see_gathered()",
    "write": "call cohort_broadcast(world, {x}, 0, stat=stat, errmsg=errmsg)\nseen = {values}",
    "write_or_list": "call cohort_broadcast_coalesced(world, {x}, 0, stat=stat, errmsg=errmsg)\n"
    "seen = {values}",
    "read_later": "call cohort_all_gather(world, {x}, gathered, future, stat, errmsg)\n"
    "call wait_for_future()\ncall see_gathered()",
    "write_later": "call cohort_recv(world, {x}, other(), future=future, stat=stat, &\n"
    "errmsg=errmsg)\ncall send_to_future()\nseen = {values}",
    "reference": "reference = cohort_array({x})\ncall write_reference()\nseen = {values}",
    "kept": "call cohort_sgd_create({x}, optimizer, cohort_sgd_options(lr=1), stat, errmsg)\n"
    "call step(.{is_matrix}.)\nseen = {values}",
    "component": "reference = cohort_component({whole}, {first})\n"
    "call write_reference()\nseen = {values}",
    "class_component": "reference = cohort_class_component({whole}, {first}, {last})\n"
    "call write_reference()\nseen = {values}",
}


def outcome(form, kind, compiler, version):
    traits = set(form.traits.split())
    reads = kind.startswith("read")
    names_parent = kind.endswith("component")
    keeps = names_parent or kind in ("reference", "kept")
    if ("temporary" in traits and not reads) or ("untargeted" in traits and keeps):
        return NO_COMPILE
    if compiler == "IntelLLVM":
        # It takes the parts of complex numbers for targets nowhere, and some for expressions.
        if ("part" in traits and keeps) or ("nested" in traits and not reads):
            return NO_COMPILE
    elif kind == "component" and "type_bound" in traits:
        return NO_COMPILE
    elif compiler == "GNU" and names_parent:
        if "pointer_parent" in traits or (kind == "component" and "polymorphic" in traits):
            return REFUSED
    elif compiler == "GNU":
        if "imaginary" in traits and not keeps and version < 13:
            return NO_COMPILE
        if "remote" in traits or ("component" in traits and (keeps or kind == "write_later")):
            return REFUSED
        if "garbage" in traits and version > 12:
            return WORKS_OR_REFUSED
    return WORKS


def cells(compiler, version):
    """Yields the description, the outcome and the subroutine of each cell."""
    pairs = [
        (form, kind) for form in FORMS for kind in KINDS if form.whole or "component" not in kind
    ]
    for number, (form, kind) in enumerate(pairs):
        expected = outcome(form, kind, compiler, version)
        if "[" in form.argument and kind.startswith("read"):
            continue  # Compilers differ on a vector subscript for an asynchronous input.
        name = f"{kind}: {form.argument}" + (f" after {form.setup}" if form.setup else "")
        name += f" with {form.association}" if form.association else ""
        elements = [form.element.format(index) for index in (1, 2, 3)]
        values = f"[{', '.join(elements)}]"
        reads = kind.startswith("read")
        fields = {"values": values, "whole": form.whole, "first": elements[0], "last": elements[2]}
        fields["is_matrix"] = ", 1:1" in form.argument
        body = [
            *(f"{each} = initial({i + 1}, .{reads}.)" for i, each in enumerate(elements)),
            KINDS[kind].format(x=form.argument, **fields),
            f"call judge({expected}, &\n'{name}')",
        ]
        if form.association:
            body = [f"associate ({form.association})", *body, "end associate"]
        if form.dummy:
            body = ["contains", "subroutine inner(d)", form.dummy, *body, "end subroutine"]
        head = [f"subroutine cell_{number}()", "use forms", "implicit none", form.local]
        if form.argument.startswith("p"):
            head.append("real(8), pointer :: p(:)")
        yield name, expected, "\n".join([*head, form.setup, *body, "end subroutine\n"])


def program(compiler, version):
    sources = [source for _, expected, source in cells(compiler, version) if expected != NO_COMPILE]
    calls = [f"call reset()\ncall {source.split()[1]}" for source in sources]
    main = ["program main", "use forms", "implicit none", "call begin()", *calls, "call finish()"]
    return "\n".join([*sources, *main, "end program\n"])


def major(version):
    return int(version.partition(".")[0])


if __name__ == "__main__":
    Path(sys.argv[3]).write_text(program(sys.argv[1], major(sys.argv[2])))
