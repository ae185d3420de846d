"""How each parameter of a C function becomes a dummy argument of its Fortran procedure.

A parameter's type decides that. The tables add what C cannot say. Their keys are the name of a
parameter, or "function.parameter" for an exception.
"""

from dataclasses import dataclass, field
from typing import TypeVar

from c_declarations import Declarations, Function, Variable

# For each array, its use and its types. The use is an intent, "kept" if the array is used after
# the call, or "mold" if only its type counts. Each set of types in SUFFIXES has a specific
# procedure for each type. Any other array is only read, and may have any type.
ARRAYS = {
    "data": ("inout", "numbers"),
    "send.data": ("in", "numbers"),
    "arrays": ("inout", "numbers"),
    "output": ("inout", "any"),
    "dtype": ("mold", "numbers"),
    "array": ("kept", "numbers"),
    "parameters": ("kept", "reals"),
    "reducer_create.gradients": ("kept", "reals"),
    "clip_grad_norm.gradients": ("inout", "reals"),
    "outputs": ("inout", "reals"),
    "predictor_predict.outputs": ("inout", "predictions"),
    "input_gradients": ("inout", "reals"),
}
# Integers that may be left out, and their values then.
DEFAULTS = {
    "op": "cohort_sum",
    "tag": "0",
    "bucket_bytes": "0",
    "sample_count": "cohort_uncounted",
    "scope": "cohort_replicated",
}
# What else may be left out. C then gets NULL, or no array.
OPTIONAL = {
    *("options", "future", "sender", "loss", "norm", "found", "signals", "predictor_create.path"),
    *("cancelled", "gather.output", "gatherv.output", "gatherv.counts", "scatter_object_list.list"),
    *("scatter.input", "scatterv.input", "scatterv.counts"),
    *("trainer_fit_standardization.targets", "predictor_predict_with_gradient.outputs"),
}
# A result is a function's value, unless it is optional or the call is collective.
COLLECTIVE_RESULTS = {"stopping"}
SINGLE_BLOBS = {"scatter_object_list.received", "recv_object.received"}
RENAMED = {"stop": "request", "blob": "bytes", "dtype": "mold"}

# For each suffix of a specific procedure, the type of the elements and their dtype.
REALS = {"r8": ("real(c_double)", "cohort_float64"), "r4": ("real(c_float)", "cohort_float32")}
NUMBERS = REALS | {
    "c8": ("complex(c_double)", "cohort_complex128"),
    "c4": ("complex(c_float)", "cohort_complex64"),
    "i1": ("integer(c_int8_t)", "cohort_int8"),
    "i2": ("integer(c_int16_t)", "cohort_int16"),
    "i4": ("integer(c_int32_t)", "cohort_int32"),
    "i8": ("integer(c_int64_t)", "cohort_int64"),
    "l1": ("logical(c_bool)", "cohort_bool"),
    "l2": ("logical(2)", "dtype_logical"),
    "l4": ("logical(4)", "dtype_logical"),
    "l8": ("logical(8)", "dtype_logical"),
    "string": ("character(len=*)", "dtype_text"),
}
ELEMENTS = NUMBERS | {"list": ("type(cohort_array)", "dtype_list")}
SUFFIXES = {
    "reals": [*REALS, "list"],
    "predictions": [*REALS, "i4", "i8", "list"],
    "numbers": [*ELEMENTS],
}

# A bool is an integer here, because ifx's .true. is 255.
SCALARS = {
    "bool": "integer(c_int8_t)",
    "int": "integer(c_int)",
    "int64_t": "integer(c_int64_t)",
    "size_t": "integer(c_size_t)",
    "double": "real(c_double)",
}
ARRAY_LISTS = ("cohort_array*", "cohort_samples*")
LISTS = (*ARRAY_LISTS, "cohort_blob*", "cohort_future**", "int*")

# Dummy arguments are sorted by these, and otherwise keep C's order.
LEADING, MIDDLE, TRAILING, RESULT = range(4)


@dataclass
class Argument:
    """A dummy argument, and the statements around the C call that convert it."""

    name: str
    declarations: list[str]
    actual: str  # What C gets. For a list, that includes the count.
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    position: int = LEADING
    is_any_type: bool = False


@dataclass(frozen=True)
class Parameter:
    """A parameter of a C function. A list has its `count`, which Fortran needs no argument for."""

    function: Function
    variable: Variable
    count: Variable | None

    @property
    def keys(self) -> tuple[str, str]:
        return f"{self.function.name}.{self.variable.name}", self.variable.name

    def is_in(self, table: set[str]) -> bool:
        return not table.isdisjoint(self.keys)


Value = TypeVar("Value")


def look_up(table: dict[str, Value], parameter: Parameter, otherwise: Value) -> Value:
    return next((table[key] for key in parameter.keys if key in table), otherwise)


def parameters_of(function: Function) -> list[Parameter]:
    found: list[Parameter] = []
    for each in function.parameters:
        last = found[-1].variable.type if found and not found[-1].count else ""
        if last in LISTS and each.name.endswith("count"):
            found[-1] = Parameter(function, found[-1].variable, each)
        else:
            found.append(Parameter(function, each, None))
    return found


def is_array(parameter: Parameter) -> bool:
    variable = parameter.variable
    return variable.type in ("cohort_array", *ARRAY_LISTS) or variable.name == "dtype"


def suffixes_of(parameter: Parameter) -> list[str]:
    """One for each type that has a specific procedure."""
    types = look_up(ARRAYS, parameter, ("in", "any"))[1]
    return SUFFIXES.get(types, []) if is_array(parameter) else []


def declare(head: str, name: str, optional: bool = False) -> str:
    return f"{head}{', optional' * optional} :: {name}"


def if_present(name: str, optional: bool, statement: str) -> str:
    return f"if (present({name})) " * optional + statement


def declare_array(name: str, use: str, suffix: str | None, optional: bool = False) -> str:
    intent = "intent(inout)" if use == "inout" else "intent(in)"
    if suffix is None:
        attributes = [intent, "asynchronous", *["optional"] * optional]
        return "; ".join([f"target :: {name}(..)", *(f"{each} :: {name}" for each in attributes)])
    if suffix == "list":
        attributes = ["intent(in), target"]
    elif use != "kept":
        attributes = [intent, "target, asynchronous"]
    elif suffix == "string":  # gfortran lets no deferred length be the target of a pointer dummy.
        attributes = ["intent(inout), target, asynchronous"]
    else:
        attributes = ["pointer, intent(in), asynchronous"]
    return declare(", ".join([ELEMENTS[suffix][0], *attributes]), f"{name}(..)", optional)


def describe(name: str, use: str, suffix: str | None, result: str) -> str:
    if suffix is None:
        return f"call describe_any({name}, {result})"
    role = f"as_{use}" if use in ("kept", "mold") and suffix != "list" else "as_array"
    bits = "8 * len" if suffix == "string" else "storage_size"
    dtype = ELEMENTS[suffix][1]
    return f"call describe({name}, {role}, {dtype}, {bits}({name}, c_int64_t), {result})"


def length(expression: str, count: Variable) -> str:
    return expression if count.type == "int" else f"int({expression}, c_int64_t)"


def array_argument(parameter: Parameter, name: str, suffix: str | None, optional: bool) -> Argument:
    use = look_up(ARRAYS, parameter, ("in", "any"))[0]
    operand = f"{name}_c"
    argument = Argument(
        name,
        [declare_array(name, use, suffix, optional), f"type(c_operand), target :: {operand}"],
        f"{operand}%samples%array" + "%dtype" * (use == "mold"),
        [f"call c_set_absent({operand})"] * optional,
        is_any_type=suffix is None,
    )
    argument.before.append(if_present(name, optional, describe(name, use, suffix, operand)))
    others = [each.name for each in parameter.function.parameters]
    if "op" in others and suffix not in REALS and not name.endswith("counts"):
        argument.before.append(f"call c_refuse_logical_arithmetic({operand}, op)")
    if "future" in others and use == "inout":
        argument.before.append(f"if (present(future)) call c_refuse_temporary({operand})")
    elif "future" in others and not name.endswith("counts"):
        argument.before.append(f"if (present(future)) call c_copy_input({operand}, future)")
        argument.after.append("if (present(future)) call c_free_unused_copy(future)")
    if name == "output":
        argument.before.append("call c_refuse_two_strings(input_c, output_c)")
        if parameter.function.name.removeprefix("cohort_") in ("gather", "all_gather"):
            argument.before.append("call c_refuse_lost_length(input_c, output_c)")
    if parameter.count:
        items = f"{name}_list"
        argument.declarations.append(f"type(c_list), target :: {items}")
        if parameter.variable.type == "cohort_samples*":
            argument.before.append(f"call c_list_fields({operand}, sample_dim_c, {items})")
        else:
            argument.before.append(f"call c_list_arrays({operand}, {items})")
        argument.actual = f"{items}%items, {length(f'{items}%count', parameter.count)}"
        argument.after.append(f"if (c_associated({items}%heap)) call c_free({items}%heap)")
    return argument


def list_argument(parameter: Parameter, count: Variable, name: str, optional: bool) -> Argument:
    if parameter.variable.type == "int*":
        declared = declare("integer(c_int), intent(in), contiguous", f"{name}(:)", optional)
        position = TRAILING if optional else LEADING
        return Argument(name, [declared], f"{name}, length_of({name})", position=position)
    declarations = [
        declare("type(cohort_blob), intent(in), target", f"{name}(:)", optional),
        f"type(c_blob), allocatable :: {name}_c(:)",
    ]
    actual = f"{name}_c, {length(f'size({name}_c)', count)}"
    return Argument(name, declarations, actual, [f"call refer_to_blobs({name}, {name}_c)"])


def scalar_argument(parameter: Parameter, name: str) -> Argument:
    c_type = parameter.variable.type
    if parameter.keys[0] == "allocate_shared.count":
        declared = declare("integer(c_int64_t), intent(in)", name)
        return Argument(name, [declared], f"c_count_elements(mold_c, {name})")
    default = look_up(DEFAULTS, parameter, "")
    actual = f"value_or({name}, {default})" if default else name
    if c_type == "int64_t":  # Fortran programs count in default integers, and from 1.
        c_type, actual = "int", f"int({actual}, c_int64_t)" + " - 1" * (name == "index")
    declared = declare(f"{SCALARS[c_type]}, intent(in)", name, bool(default))
    position = TRAILING if default else MIDDLE if name in ("root", "source") else LEADING
    return Argument(name, [declared], actual, position=position)


def result_argument(parameter: Parameter, name: str, optional: bool) -> Argument:
    c_type = parameter.variable.type.removesuffix("*")
    is_value = not optional and not parameter.is_in(COLLECTIVE_RESULTS)
    head = ("logical" if c_type == "bool" else SCALARS[c_type]) + ", intent(out)" * (not is_value)
    argument = Argument(name, [declare(head, name, optional)], name)
    argument.position = RESULT if is_value else TRAILING
    if c_type == "bool":
        argument.declarations.append(f"{SCALARS['bool']} :: {name}_c")
        argument.actual, argument.before = f"{name}_c", [f"{name}_c = 0"]
        argument.after = [if_present(name, optional, f"{name} = {name}_c /= 0")]
    elif is_value:
        argument.before = [f"{name} = -1"]
    return argument


def options_argument(struct: str, members: list[Variable]) -> Argument:
    def value(member: Variable) -> str:
        if member.name == "size":
            return "storage_size(options_c, c_size_t) / 8"
        if member.type == "bool":
            return f"to_bool(options%{member.name})"
        return f"options%{member.name}" if member.type in SCALARS else "c_null_ptr"

    mirror = struct.replace("cohort_", "c_")
    declarations = [
        f"type({struct}), intent(in), optional :: options",
        f"type({mirror}), allocatable :: options_c",
    ]
    convert = f"if (present(options)) options_c = {mirror}({', '.join(map(value, members))})"
    return Argument("options", declarations, "options_c", [convert], position=TRAILING)


def text_argument(name: str, optional: bool) -> Argument:
    declared = declare("character(len=*), intent(in)", name, optional)
    text = f"trim({name})//c_null_char"
    if not optional:
        return Argument(name, [declared], text)
    variable = f"character(kind=c_char), allocatable :: {name}_c(:)"
    convert = f"if (present({name})) allocate ({name}_c, source=transfer({text}, [c_null_char]))"
    return Argument(name, [declared, variable], f"{name}_c", [convert], position=TRAILING)


def blobs_argument(name: str, is_single: bool) -> Argument:
    head, shape = ("character(len=:)", "") if is_single else ("type(cohort_blob)", "(:)")
    declarations = [
        f"{head}, allocatable, intent(inout) :: {name}{shape}",
        f"type(cohort_blobs) :: {name}_c",
    ]
    take = f"call take_blob{'s' * (not is_single)}({name}_c, {name})"
    return Argument(name, declarations, f"{name}_c", after=[take])


def argument_for(parameter: Parameter, suffixes: dict[str, str], header: Declarations) -> Argument:
    """`suffixes` has the type of each typed array in this specific procedure."""
    c_type, target = parameter.variable.type, parameter.variable.type.rstrip("*")
    name = RENAMED.get(parameter.variable.name, parameter.variable.name)
    optional = parameter.is_in(OPTIONAL)
    if is_array(parameter):
        # Only one specific procedure may fit a call that leaves a typed array out.
        optional = optional and len(set(suffixes.values())) <= 1
        return array_argument(parameter, name, suffixes.get(parameter.variable.name), optional)
    if parameter.count:
        return list_argument(parameter, parameter.count, name, optional)
    if c_type in SCALARS:
        return scalar_argument(parameter, name)
    if target in SCALARS:
        return result_argument(parameter, name, optional)
    if target in header.defaults:
        return options_argument(target, header.structs[target])
    if c_type == "char*":
        return text_argument(name, optional)
    if c_type == "cohort_blobs**":
        return blobs_argument(name, parameter.is_in(SINGLE_BLOBS))
    if c_type == "cohort_blob":
        return Argument(name, [f"character(len=*), intent(in), target :: {name}"], f"blob({name})")
    if c_type == "void**":
        return Argument(name, [f"type(c_ptr), intent(out) :: {name}"], name)
    if target == "MPI_Comm":
        intent = "in" if c_type == target else "inout"
        declared = f"dimension :: {name}(..); intent({intent}) :: {name}"
        return Argument(name, [declared], name, is_any_type=True)
    if target in header.handles and c_type.endswith("**"):
        declared = declare(f"type({target}), intent(out)", name, optional)
        return Argument(name, [declared], name, position=TRAILING if optional else LEADING)
    if target in header.handles:
        return Argument(name, [f"type({target}), intent(in) :: {name}"], f"{name}%handle")
    raise ValueError(f"cohort_{parameter.function.name}: no rule converts a {c_type}")
