"""Checks the native ONNX engine against ONNX's own tests, PyTorch and ONNX Runtime."""

import json
import logging
import os
import re
import subprocess
import tempfile
import unittest
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from safetensors.numpy import load_file, save_file
from torch_models import MODELS, Residual

Array = Any
ROOT = Path(__file__).resolve().parents[2]
# The runner saves thousands of small files, and on a disk it would wait for each.
SCRATCH = tempfile.TemporaryDirectory(dir="/dev/shm")
FOLDER = Path(SCRATCH.name)
RUNNER = subprocess.Popen(
    [os.environ["PROGRAM"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, errors="replace"
)


def tearDownModule() -> None:
    RUNNER.communicate()
    SCRATCH.cleanup()
    assert RUNNER.returncode == 0


class RefusedError(Exception):
    pass


def ask(*words: object) -> str:
    assert RUNNER.stdin is not None and RUNNER.stdout is not None
    print(*words, sep="\t", file=RUNNER.stdin, flush=True)
    status, text = RUNNER.stdout.readline().rstrip("\n").split("\t", 1)
    if status != "ok":
        raise RefusedError(f"{status}: {text}")
    return text


def load(model: onnx.ModelProto) -> str:
    onnx.save(model, FOLDER / "model.onnx")
    return ask("load", FOLDER / "model.onnx")


def write_arrays(**lists: Sequence[Array]) -> Path:
    path = FOLDER / "arrays.safetensors"
    named = {f"{key}{i}": a for key, arrays in lists.items() for i, a in enumerate(arrays)}
    save_file({key: np.array(a, np.float64, order="C") for key, a in named.items()}, path)
    return path


def predict(x: Sequence[Array], dy: Sequence[Array] = ()) -> tuple[list[Array], list[Array]]:
    """The outputs of the model that is loaded, and the gradients by its inputs."""
    path = write_arrays(x=x, dy=dy)
    ask("predict", path)
    found = load_file(path)
    return (
        [found[f"y{i}"] for i in range(len(found)) if f"y{i}" in found],
        [found[f"dx{i}"] for i in range(len(x)) if dy],
    )


def assert_close(actual: Sequence[Array], expected: Sequence[Array], tolerance: float) -> None:
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape, f"{ours.shape} instead of {theirs.shape}"
        np.testing.assert_allclose(ours, theirs.astype(np.float64), tolerance, tolerance)


def parsed(graph: str, opset: int = 18, functions: str = "") -> onnx.ModelProto:
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "local" : 1, "ai.onnx.ml" : 3]>'
    return onnx.parser.parse_model(f"{header} model {graph} {functions}")


def tensor_of(value: Array) -> Array:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_constants(model: onnx.ModelProto, arrays: Sequence[Array], fields: Sequence[int]) -> Any:
    """The model with only these inputs, each as one sample, and the others as weights."""
    graph = onnx.GraphProto()
    graph.CopyFrom(model.graph)
    opset = max(9, model.opset_import[0].version)

    def reshape(operator: str, source: str, target: str) -> onnx.NodeProto:
        if opset < 13:
            return helper.make_node(operator, [source], [target], axes=[0])
        return helper.make_node(operator, [source, "first_axis"], [target])

    graph.initializer.append(numpy_helper.from_array(np.array([0]), "first_axis"))
    del graph.input[:], graph.output[:]
    for i, (info, array) in enumerate(zip(model.graph.input, arrays, strict=True)):
        if i in fields:
            kind = info.type.tensor_type.elem_type
            graph.input.append(helper.make_tensor_value_info(f"in{i}", kind, [1, *array.shape]))
            graph.node.insert(0, reshape("Squeeze", f"in{i}", info.name))
        else:
            graph.initializer.append(numpy_helper.from_array(array, info.name))
    graph.input.append(helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, [1, 1]))
    for i, info in enumerate(model.graph.output):
        graph.node.append(reshape("Unsqueeze", info.name, f"wide{i}"))
        graph.node.append(helper.make_node("Cast", [f"wide{i}"], [f"out{i}"], to=11))
        graph.output.append(helper.make_empty_tensor_value_info(f"out{i}"))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def operators_in(graph: onnx.GraphProto) -> set[str]:
    branches = [operators_in(a.g) for node in graph.node for a in node.attribute]
    return {node.op_type for node in graph.node}.union(*branches)


def node_cases(operators: set[str]) -> list[tuple[str, onnx.ModelProto, list[Array], list[Array]]]:
    """ONNX's tests of these operators, on tensors that have elements and ordinary types."""
    cases = []
    for case in load_model_tests(kind="node"):
        if "attention" in case.name:  # These large expansions are no operator's own tests.
            continue
        folder = Path(case.model_dir or "")
        model = case.model or onnx.load(folder / "model.onnx")
        infos = [*model.graph.input, *model.graph.output]
        if not operators_in(model.graph) <= operators or any(
            info.type.tensor_type.elem_type not in {1, 2, 3, 4, 5, 6, 7, 9, 11, 12, 13}
            for info in infos
        ):
            continue
        sets = (
            case.data_sets[0]
            if case.data_sets
            else [
                [onnx.load_tensor(path) for path in sorted(folder.glob(f"*_0/{role}_*.pb"))]
                for role in ("input", "output")
            ]
        )
        inputs, outputs = ([np.asarray(tensor_of(value)) for value in part] for part in sets)
        if all(array.size > 0 for array in [*inputs[:1], *outputs]):
            cases.append((case.name, model, inputs, outputs))
    return cases


class NodeTests(unittest.TestCase):
    # What docs/onnx.md says that the operators lack.
    LACKING = re.compile(
        "training_mode|training_dropout(?!_zero)|einsum_batch_diagonal|batch_dim|selected_kv"
        "|scatter.*_mean"
    )

    @classmethod
    def setUpClass(cls) -> None:
        cls.operators = set(ask("operators").split())
        cls.cases = [c for c in node_cases(cls.operators) if not cls.LACKING.search(c[0])]

    operators: set[str]
    cases: list[tuple[str, onnx.ModelProto, list[Array], list[Array]]]

    def test_the_manual_lists_the_operators(self) -> None:
        section = (ROOT / "docs/onnx.md").read_text().split("## Operators")[1].split("\n## ")[0]
        table = "".join(line for line in section.splitlines() if line.startswith("|"))
        self.assertEqual(set(re.findall(r"`([\w.]+)`", table)), self.operators)

    def test_each_passes_at_load_and_on_a_sample(self) -> None:
        # ONNX's tests of these give sequences, or it has none. The classes below test them.
        tested = {name for name in self.operators if re.search("Sequence|Erfc|ai.onnx.ml", name)}
        for name, model, inputs, outputs in self.cases:
            tested |= {node.op_type for node in model.graph.node}
            reals = [i for i, a in enumerate(inputs) if a.dtype.kind in "fb" and a.size > 0]
            if outputs[0].dtype.kind in "iu":  # Integers are for constants.
                reals = []
            choices = {(), tuple(reals[:1]), tuple(reals)}
            if re.search("range|test_if|_pad|dropout", name):  # Their parameters must be constants.
                choices = {(), tuple(i for i in reals[:1] if inputs[i].ndim > 0)}
            for fields in choices:
                with self.subTest(name=name, fields=fields):
                    load(with_constants(model, inputs, fields))
                    actual, _ = predict([*(inputs[i][None] for i in fields), np.zeros((1, 1))])
                    assert_close(actual, [y[None] for y in outputs], 2e-5)
        self.assertEqual(self.operators - tested, set())

    def test_a_batch_is_refused_or_right(self) -> None:
        """The first axis of each test's input becomes the batch, with its size fixed or not."""
        accepted = 0
        for name, original, inputs, outputs in self.cases:
            if not inputs or inputs[0].dtype.kind != "f" or inputs[0].ndim < 2:
                continue
            model = onnx.ModelProto()
            model.CopyFrom(original)
            for info, array in zip(original.graph.input[1:], inputs[1:], strict=True):
                model.graph.initializer.append(numpy_helper.from_array(array, info.name))
            for _ in ("fixed", "dynamic"):
                try:
                    load(model)
                    actual, _ = predict(inputs[:1])
                except RefusedError:
                    actual = []
                with self.subTest(name=name):
                    for ours, theirs in zip(actual, outputs, strict=False):
                        # The batch may have moved to another axis.
                        moved = [np.moveaxis(theirs, a, 0) for a in range(theirs.ndim)] or [theirs]
                        close = [
                            np.allclose(ours.ravel(), y.ravel(), 2e-5, 2e-5, equal_nan=True)
                            for y in moved
                        ]
                        self.assertTrue(any(close))
                accepted += bool(actual)
                model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
        self.assertGreater(accepted, 400)

    def test_gradients_match_differences(self) -> None:
        random = np.random.default_rng(0)
        for name, model, inputs, outputs in self.cases:
            reals = [i for i, a in enumerate(inputs) if a.dtype == np.float32]
            if not reals or outputs[0].dtype != np.float32:
                continue
            if re.search("range|test_if|_pad|dropout|cast|expanded", name):
                continue
            wide = with_constants(model, inputs, reals)
            for info in wide.graph.input:
                info.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
            x = [*(inputs[i][None] for i in reals), np.zeros((1, 1))]
            x = [a + 1e-3 * random.random(a.shape) for a in x]  # Away from ties.
            step = [1e-8 * random.standard_normal(a.shape) for a in x]
            with self.subTest(name=name):
                load(wide)
                pairs = [np.concatenate([a + d, a - d]) for a, d in zip(x, step, strict=True)]
                y, _ = predict(pairs)
                dy = [random.standard_normal(a[:1].shape) for a in y]
                _, dx = predict(x, dy)
                change = sum(np.sum((a[:1] - a[1:]) * w) for a, w in zip(y, dy, strict=True)) / 2e-8
                slope = sum(np.sum(g * d) for g, d in zip(dx, step, strict=True)) / 1e-8
                scale = max(1, *(np.abs(a).max() for a in y))
                if np.isfinite(change):
                    np.testing.assert_allclose(slope, change, 1e-4, 1e-5 * scale)


def export(
    model: torch.nn.Module, shapes: list[tuple[int, ...]], batch: int, **options: Any
) -> Path:
    """With a batch of 0, its size is not fixed."""
    dtype = next(model.parameters()).dtype
    example = tuple(torch.randn(batch or 4, *shape, dtype=dtype) for shape in shapes)
    names = [f"x{i}" for i in range(len(shapes))]
    if batch == 0 and options["dynamo"]:
        options["dynamic_shapes"] = [{0: torch.export.Dim.DYNAMIC} for _ in shapes]
    elif batch == 0:
        options["dynamic_axes"] = {name: {0: "batch"} for name in names}
    path = FOLDER / "exported.onnx"
    torch.onnx.export(model.eval(), example, path, input_names=names, verbose=False, **options)
    return path


def listed(y: Any) -> list[torch.Tensor]:
    return list(y) if isinstance(y, tuple) else [y]


def run_in_onnxruntime(path: Path, x: Sequence[Array]) -> list[Array]:
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    feeds = {i.name: a.astype(np.float32) for i, a in zip(session.get_inputs(), x, strict=True)}
    return list(session.run(None, feeds))


def train(description: dict[str, Any], x: Sequence[Array], y: Sequence[Array], steps: int) -> Path:
    """Leaves a predictor of the trainer's save loaded, and returns the path of its export."""
    (FOLDER / "description.json").write_text(json.dumps(description))
    paths = FOLDER / "save", FOLDER / "trained.onnx"
    ask("train", FOLDER / "description.json", write_arrays(x=x, y=y), steps, *paths)
    ask("load", paths[0])
    return paths[1]


def fields(prefix: str, arrays: Sequence[Array], **more: str) -> list[dict[str, Any]]:
    return [{"name": f"{prefix}{i}", "shape": a.shape[1:], **more} for i, a in enumerate(arrays)]


class PyTorch(unittest.TestCase):
    def check(self, model: torch.nn.Module, shapes: list[tuple[int, ...]], path: Path) -> None:
        dtype = next(model.parameters()).dtype
        x = [torch.randn(101, *shape, dtype=dtype, requires_grad=True) for shape in shapes]
        y = listed(model(*x))
        dy = [torch.randn_like(a) for a in y]
        dx = torch.autograd.grad(y, x, dy)
        ask("load", path)
        arrays = [a.detach().numpy() for a in x]
        ours, gradients = predict(arrays, [a.numpy() for a in dy])
        # Exporters write attributes and some constants in float32.
        tolerance = 1e-4 if dtype == torch.float32 else 1e-6
        assert_close(ours, [a.detach().numpy() for a in y], tolerance)
        assert_close(gradients, [a.numpy() for a in dx], tolerance)
        alone, by_alone = predict([a[99:100] for a in arrays], [a[99:100].numpy() for a in dy])
        assert_close(alone + by_alone, [a[99:100] for a in ours + gradients], 0)

    def test_both_exporters(self) -> None:
        for kind, shapes in MODELS:
            for dtype, batch, dynamo, opset in [
                (torch.float32, 0, True, None),
                (torch.float32, 1, True, None),
                (torch.float32, 0, False, 12),
                (torch.float32, 1, False, 17),
                (torch.float32, 7, False, 13),
                (torch.float64, 0, False, 20),
            ]:
                with self.subTest(model=kind.__name__, batch=batch, dynamo=dynamo, opset=opset):
                    torch.manual_seed(0)
                    model = kind().to(dtype)
                    path = export(model, shapes, batch, dynamo=dynamo, opset_version=opset)
                    self.check(model, shapes, path)

    def test_opset_9_and_the_fields(self) -> None:
        model = Residual()
        path = export(model, [(9,)], 0, dynamo=False, opset_version=9, output_names=["m", "s"])
        self.check(model, [(9,)], path)
        self.assertEqual(ask("load", path), "native\tx0 float32 [9];\tm float32 [3];s float32 [];")

    def test_training_goes_on_as_in_pytorch_and_is_exported(self) -> None:
        for kind, shapes in MODELS:
            with self.subTest(model=kind.__name__):
                torch.manual_seed(0)
                model = kind()
                path = export(model, shapes, 0, dynamo=False, do_constant_folding=False)
                apart = {"location": "weights", "size_threshold": 0, "convert_attribute": True}
                onnx.save(onnx.load(path), path, save_as_external_data=True, **apart)
                x = [torch.randn(20, *shape) for shape in shapes]
                y = [torch.randn_like(a) for a in listed(model(*x))]
                trained = [p for name, p in model.named_parameters() if name != "token"]
                optimizer = torch.optim.SGD(trained, lr=0.02)
                for _ in range(3):
                    optimizer.zero_grad()
                    errors = [(a - b).flatten() for a, b in zip(listed(model(*x)), y, strict=True)]
                    torch.cat(errors).square().mean().backward()
                    optimizer.step()
                arrays = [a.numpy() for a in x]
                description = {
                    "inputs": fields("x", x),
                    "outputs": fields("y", y),
                    "model": {"file": path.name},
                    "optimizer": {"kind": "sgd", "lr": 0.02},
                }
                written = train(description, arrays, [a.numpy() for a in y], 3)
                (FOLDER / "weights").unlink()
                expected = [a.detach().numpy() for a in listed(model(*x))]
                assert_close(predict(arrays)[0], expected, 1e-4)
                assert_close(run_in_onnxruntime(written, arrays), expected, 1e-4)
                ask("load", written)
                assert_close(predict(arrays)[0], expected, 1e-4)

    def test_training_keeps_a_mask(self) -> None:
        constants = "<float[2, 2] w = {1, 2, 3, 4}, bool[2, 2] m = {1, 0, 1, 1}, float z = {0}>"
        x, y = [np.eye(2)], [np.full((2, 2), 9.0)]
        description = {
            "inputs": fields("x", x, standardize="none"),
            "outputs": fields("y", y, standardize="none"),
            "model": {"file": str(FOLDER / "model.onnx")},
        }
        for masking in ("f = Cast<to = 1>(m)  v = Mul(w, f)", "v = Where(m, w, z)"):
            body = f"{{ {masking}  t = Transpose(v)  y = MatMul(x, t) }}"
            load(parsed(f"(float[N, 2] x) => (float[N, 2] y) {constants} {body}"))
            before = predict(x)[0][0]
            train(description, x, y, 3)
            changed = predict(x)[0][0] != before
            self.assertEqual(changed.tolist(), [[True, True], [False, True]])

    def test_a_dense_model_is_exported_with_its_standardisation(self) -> None:
        random = np.random.default_rng(0)
        x = [random.normal(280, 10, (30, 2, 3)), random.normal(5, 2, 30)]
        y = [random.normal(40, 5, (30, 4)), random.normal(0, 1e-3, 30)]
        for activation in ("relu", "tanh", "sigmoid", "gelu", "silu"):
            description = {
                "inputs": fields("x", x, standardize="element"),
                "outputs": fields("y", y, standardize="field"),
                "model": {"hidden": [7, 5], "activation": activation},
            }
            written = train(description, x, y, 2)
            assert_close(run_in_onnxruntime(written, x), predict(x)[0], 1e-5)


class OtherExporters(unittest.TestCase):
    def check(self, model: onnx.ModelProto, shape: tuple[int, ...]) -> None:
        load(model)
        x = [np.random.default_rng(0).standard_normal((5, *shape))]
        assert_close(predict(x)[0], run_in_onnxruntime(FOLDER / "model.onnx", x), 1e-5)

    def test_a_dense_layer_on_a_sequence_as_tf2onnx_writes_it(self) -> None:
        graph = """(float[N, 2, 3] x) => (float[N, 2, 2] y)
            <float[3, 2] w = {1, 2, 3, 4, 5, 6}, int32[2] free = {0, 1}, int32[1] last = {2}> {
            s = Shape(x)  s32 = Cast<to = 6>(s)  rows = Gather(s32, free)  k = Gather(s32, last)
            n = ReduceProd(rows)  flat32 = Concat<axis = 0>(n, k)  flat = Cast<to = 7>(flat32)
            matrix = Reshape(x, flat)  product = MatMul(matrix, w)
            back32 = Concat<axis = 0>(rows, last)  back = Cast<to = 7>(back32)
            y = Reshape(product, back) }"""
        self.check(parsed(graph, 13), (2, 3))

    def test_functions(self) -> None:
        function = """<domain: "local", opset_import: ["" : 18]>
            Block <slope> (a) => (b) { c = LeakyRelu<alpha: float = @slope>(a)  b = Add(a, c) }"""
        graph = """(float[N, 3] x) => (float[N, 3] y) {
            h = local.Block<slope = 0.3>(x)  y = local.Block<slope = 0.5>(h) }"""
        self.check(parsed(graph, functions=function), (3,))

    def test_gelu_as_keras_writes_it(self) -> None:
        load(parsed("(float[N, 3] x) => (float[N, 3] y) { y = Erfc(x) }"))
        x = torch.linspace(-4, 4, 15).view(5, 3)
        assert_close(predict([x.numpy()])[0], [x.erfc().numpy()], 1e-6)

    def test_a_pipeline_as_scikit_learn_writes_it(self) -> None:
        graph = """(float[N, 3] x) => (float[N, 2] y) <int64[3] columns = {2, 0, 2}> {
            s = ai.onnx.ml.Scaler<offset = [1.0, 2.0, 3.0], scale = [0.5, 2.0, 4.0]>(x)
            f = ai.onnx.ml.ArrayFeatureExtractor(s, columns)
            y = ai.onnx.ml.LinearRegressor<targets = 2, intercepts = [1.0, -1.0],
                                           coefficients = [1.0, 2.0, 3.0, 4.0, 5.0, 7.0]>(f) }"""
        self.check(parsed(graph), (3,))

    def test_updates_of_columns_as_jax_writes_them(self) -> None:
        """Each element has a tuple of indices, and they are added to the samples or to zeros."""
        for batch in ("N", "5"):
            for target in ("Identity(x)", "ConstantOfShape(shape)"):
                graph = f"""(float[{batch}, 5] x) => (float[{batch}, 5] y)
                    <int64 zero = {{0}}, int64 one = {{1}}, int64[1] flat = {{-1}},
                     int64[2] pairs = {{-1, 2}}, int64[3] rows = {{-1, 1, 1}},
                     int64[1, 5, 1] columns = {{3, 1, 3, 0, 3}}, int64[1] last = {{2}}> {{
                    shape = Shape(x)  wide = Unsqueeze(x, last)  all = Shape(wide)
                    n = Gather(shape, zero)  r = Range(zero, n, one)  each = Reshape(r, rows)
                    i = Expand(each, all)  j = Expand(columns, all)  ij = Concat<axis = 2>(i, j)
                    tuples = Reshape(ij, pairs)  updates = Reshape(x, flat)  target = {target}
                    y = ScatterND<reduction = "add">(target, tuples, updates) }}"""
                with self.subTest(batch=batch, target=target):
                    self.check(parsed(graph), (5,))

    def test_columns_written_to_zeros_in_a_batch_as_large_as_they_are(self) -> None:
        for body in [
            "t = Transpose(x)  u = ScatterND(zeros, order, t)  y = Transpose(u)",
            "t = Transpose(order)  i = Expand(t, s)  y = ScatterElements<axis = 1>(zeros, i, x)",
        ]:
            graph = f"""(float[5, 5] x) => (float[5, 5] y)
                <int64[5, 1] order = {{3, 1, 4, 0, 2}}> {{
                s = Shape(x)  zeros = ConstantOfShape(s)  {body} }}"""
            self.check(parsed(graph), (5,))

    def test_operands_mapped_as_in_hstack(self) -> None:
        graph = """(float[N, 3] x) => (float[N, 6] y) <int64 zero = {0}, int64 one = {1}> {
            n = Neg(x)  both = SequenceConstruct(x, n)
            all = SequenceMap<body = each (float[N, 3] a) => (float[N, 3] b) { b = Exp(a) }>(both)
            p = SequenceAt(all, one)  q = SequenceAt(all, zero)  y = Concat<axis = 1>(p, q) }"""
        self.check(parsed(graph), (3,))

    def test_a_quadratic_form(self) -> None:
        graph = """(float[N, 2] x) => (float[N] y) <float[2, 2] q = {1, 2, 3, 5}> {
            y = Einsum<equation = "bi,ij,bj->b">(x, q, x) }"""
        self.check(parsed(graph), (2,))

    def test_counts_of_flags(self) -> None:
        graph = """(float[N, 4] x) => (float[N, 1] y)
            <float zero = {0}, int64[1] one = {1}, int64 factor = {3}> {
            flags = Greater(x, zero)  ones = Cast<to = 7>(flags)  count = ReduceSum(ones, one)
            more = Mul(count, factor)  less = Sub(more, one)  y = Cast<to = 1>(less) }"""
        self.check(parsed(graph), (4,))
        for old, new in [("{3}", "{5000000}"), ("Mul", "Div"), ("7>(flags)", "7>(x)")]:
            with self.assertRaisesRegex(RefusedError, "^Arg.*samples in int64"):
                load(parsed(graph.replace(old, new)))

    def test_the_gradient_of_a_speed_at_rest_is_zero(self) -> None:
        load(parsed("(float[N, 2] x) => (float[N, 1] y) { y = ReduceL2<axes = [1]>(x) }", 13))
        y, dx = predict([np.array([[0, 0], [3, 4]])], [np.ones((2, 1))])
        assert_close(y + dx, [np.array([[0], [5]]), np.array([[0, 0], [0.6, 0.8]])], 1e-6)

    def test_a_model_of_one_vector(self) -> None:
        graph = "(float[2] x) => (float[1] y) <float[1, 2] w = {3, 4}> { y = MatMul(w, x) }"
        load(parsed(graph))
        assert_close(predict([np.eye(2)])[0], [np.array([[3], [4]])], 0)


class BadInput(unittest.TestCase):
    def test_samples_that_meet(self) -> None:
        constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] back = {-1},
            int64[1] far = {-99}, int64 first = {0}, int64[2] turned = {4, -1},
            int64[4] pads = {1, 0, 0, 0}, int64[2] twice = {2, 1},
            float[4, 1] rows = {1, 2, 3, 4}>"""
        combining = ["y = Softmax<axis = 0>(x)", "m = ReduceMean(x, zero)  y = Sub(x, m)"]
        combining += ["y = ReduceMax(x)", "y = CumSum(x, first)"]
        moving = ["y = Slice(x, back, far, zero, back)", "y = Gather(x, zero)", "y = Pad(x, pads)"]
        moving += ["y = Concat<axis = 0>(x, x)", "y = Tile(x, twice)", "y = Gemm<transA = 1>(x, x)"]
        moving += ["t = Transpose(x)  y = MatMul(x, t)", "t = Transpose(x)  y = Add(x, t)"]
        moving += ["y = Mul(x, rows)"]
        counting = ["s = Shape<end = 1>(x)  n = Cast<to = 1>(s)  y = Div(x, n)"]
        counting += ["y = Reshape(x, turned)", "t = Transpose(x)  s = Shape(x)  y = Reshape(t, s)"]
        for batch, bodies in [
            ("N", combining + moving + counting),
            ("4", combining + moving),
            ("1", combining),
        ]:
            for body in bodies:
                graph = f"(float[{batch}, 4] x) => (float[] y) {constants} {{ {body} }}"
                with (
                    self.subTest(graph),
                    self.assertRaisesRegex(RefusedError, "^Arg.* node.*sample"),
                ):
                    load(parsed(graph))

    def test_what_the_engine_lacks(self) -> None:
        for body, message in [
            ('["pool"] y = MaxPool<kernel_shape = [2]>(x)', "MaxPool node 'pool'.*ONNX Runtime"),
            ("y = Relu<leak = 1>(x)", "Relu node that gives 'y'.*attribute 'leak'"),
            ("s = Constant<value_ints = [999999999, 1, 1, 1]>()  y = Expand(x, s)", "limit of"),
        ]:
            with self.assertRaisesRegex(RefusedError, f"^ArgumentError.*{message}"):
                load(parsed(f"(float[N, 1, 4] x) => (float[] y) {{ {body} }}"))
        endless = '<domain: "local", opset_import: ["" : 18]> F (a) => (b) { b = local.F(a) }'
        with self.assertRaisesRegex(RefusedError, "^IoError.*limit of 16"):
            load(parsed("(float[N] x) => (float[N] y) { y = local.F(x) }", functions=endless))

    def test_a_small_file_cannot_ask_for_any_memory(self) -> None:
        constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[2] square = {1000, 1000}>"""
        copies = "w{0} = Identity(w)  y{0} = MatMul(x, w{0})"
        slices = "y{0} = Slice(x, zero, one, one)"
        for width, repeated, message in [(1000, copies, "copies"), (4000000, slices, "values")]:
            body = "  ".join(repeated.format(i) for i in range(200))
            graph = f"""(float[N, {width}] x) => (float[] y0) {constants} {{
                w = ConstantOfShape(square)  {body} }}"""
            with self.assertRaisesRegex(RefusedError, f"^Arg.*{message}.*limit of"):
                load(parsed(graph))

    def test_damaged_files(self) -> None:
        path = FOLDER / "damaged.onnx"
        with self.assertRaisesRegex(RefusedError, "^IoError.*No such file"):
            ask("load", path)
        whole = (ROOT / "tests/fixtures/surrogate/residual.onnx").read_bytes()
        for size in range(1, len(whole), 7):
            path.write_bytes(whole[:size])
            with self.assertRaisesRegex(RefusedError, "^IoError.*truncated"):
                ask("load", path)
        path.write_text("{}")
        with self.assertRaisesRegex(RefusedError, "not an ONNX model"):
            ask("load", path)

    def test_weights_files(self) -> None:
        inner = FOLDER / "inner"
        inner.mkdir()
        (FOLDER / "outside").write_bytes(bytes(8))
        (inner / "short").write_bytes(bytes(7))
        (inner / "link").symlink_to(FOLDER / "outside")
        for location, message in [
            ("absent", "is missing"),
            ("short", "is truncated"),
            ("../outside", "not within"),
            ("link", "not within"),
            ("absent/../link", "not within"),
            (str(FOLDER / "outside"), "not within"),
        ]:
            model = parsed("(float[N, 2] x) => (float[N, 2] y) { y = Add(x, w) }")
            weight = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=1)
            weight.external_data.add(key="location", value=location)
            (inner / "model.onnx").write_bytes(model.SerializeToString())
            with self.assertRaisesRegex(RefusedError, f"^IoError.*weights file.*{message}"):
                ask("load", inner / "model.onnx")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    unittest.main(warnings="ignore")
