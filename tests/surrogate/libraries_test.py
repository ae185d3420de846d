"""Checks the predictor's engines that are libraries: ONNX Runtime, TorchScript and AOTInductor."""

import json
import logging
import os
import subprocess
import unittest
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx_test import FOLDER, RefusedError, ask, assert_close, load, parsed, predict
from onnx_test import tearDownModule as tearDownModule
from safetensors.numpy import load_file, save_file
from torch import Tensor, nn

Array = Any


def setUpModule() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)


def stored(**lists: Sequence[Array]) -> Path:
    """A file of the arrays, each in its own type."""
    path = FOLDER / "typed.safetensors"
    named = {f"{key}{i}": a for key, arrays in lists.items() for i, a in enumerate(arrays)}
    save_file({key: np.asarray(a).copy(order="C") for key, a in named.items()}, path)
    return path


def results_of(model: Any, x: Sequence[Tensor]) -> list[Array]:
    y = model(*(tensor.clone() for tensor in x))
    parts = y.values() if isinstance(y, dict) else [y] if isinstance(y, Tensor) else y
    return [part.detach().numpy() for part in parts]


def check(x: Sequence[Array], expected: Sequence[Array], sample_dim: object = 0) -> None:
    path = stored(x=x, y=[np.full_like(y, 99) for y in expected])
    ask("fill", path, sample_dim)
    found = load_file(path)
    assert_close([found[f"y{i}"] for i in range(len(expected))], expected, 1e-5)


def check_layouts(model: Any, x: Sequence[Tensor]) -> None:
    """With the samples first, with them last in float64, with one alone, and on grids."""
    arrays, y = [tensor.numpy() for tensor in x], results_of(model, x)
    check(arrays, y)
    moved = [np.moveaxis(a.astype(float) if a.dtype == "f" else a, 0, -1) for a in arrays]
    check(moved, [np.moveaxis(a.astype(float), 0, -1) for a in y], -1)
    check([a[1] for a in arrays], [a[1] for a in y], "one")
    for grid in (np.array([[0, 1, 1], [1, 0, 0]]), np.array([[1]])):
        on_grid = [[np.moveaxis(a[grid], (0, 1), (-2, -1)) for a in side] for side in (arrays, y)]
        check(on_grid[0], on_grid[1], "grid")


def exported(model: nn.Module, x: Sequence[Tensor], dynamic: dict[int, str], name: str) -> Path:
    names = [f"x{i}" for i in range(len(x))]
    axes = dict.fromkeys(names, dynamic)
    path = FOLDER / name
    torch.onnx.export(model, tuple(x), path, input_names=names, dynamic_axes=axes, dynamo=False)
    return path


def saved(script: Any, name: str = "script.pt") -> Path:
    script.save(str(FOLDER / name))
    return FOLDER / name


def convolutional() -> nn.Module:
    layers = [nn.Conv1d(2, 3, 3), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(9, 4)]
    return nn.Sequential(*layers).eval()


def dense() -> nn.Module:
    return nn.Sequential(nn.Linear(3, 7), nn.Tanh(), nn.Dropout(), nn.Linear(7, 2)).eval()


def refusal_without_libraries(path: Path) -> str:
    program = [os.environ["PLAIN"]]
    return subprocess.check_output(program, input=f"load\t{path}\n", text=True, timeout=60)


class Surfaces(nn.Module):
    """Integers in and out, several fields, a write to an input, and a default."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(5, 3)

    def forward(self, x: Tensor, kind: Tensor, scale: float = 2.0) -> tuple[Tensor, Tensor]:
        x += self.table(kind)
        return x * scale, x.argmax(1)


class PureSurfaces(Surfaces):
    """Inductor 2.10 compiles the write to the input wrongly: the argmax sees it applied twice."""

    def forward(self, x: Tensor, kind: Tensor, scale: float = 2.0) -> tuple[Tensor, Tensor]:
        return super().forward(x.clone(), kind, scale)


class Squeezing(nn.Module):
    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return {"sum": x.sum(1, keepdim=True).squeeze(), "view": x.transpose(1, 0).sin().t()}


class Forces(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.energy = dense()

    def forward(self, x: Tensor) -> Tensor:
        x.requires_grad_(True)
        gradient = torch.autograd.grad([self.energy(x).sum()], [x])[0]
        assert gradient is not None
        return -gradient


class Counting(nn.Module):
    """Changes a buffer in each call."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = nn.Buffer(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        self.calls.add_(1)
        return x * self.calls.clone()


class Centred(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        h = nn.functional.max_pool1d(x, 2)
        return h - h.mean(0, keepdim=True)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(2, 3, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.lstm(x)[0]
        return y


class OnnxRuntime(unittest.TestCase):
    def test_a_convolution_with_any_batch(self) -> None:
        model, x = convolutional(), torch.randn(7, 2, 8)
        for batch, dynamic in [(2, {0: "n"}), (1, {}), (3, {})]:
            with self.subTest(batch=batch):
                fields = ask("load", exported(model, [x[:batch]], dynamic, "conv.onnx"))
                self.assertRegex(fields, r"^onnxruntime\tx0 float32 \[2, 8\];\t\w+ float32 \[4\];")
                self.assertRegex(ask("reason"), "Conv node.*lacks")
                check_layouts(model, [x])
        with self.assertRaisesRegex(RefusedError, "^Arg.*onnxruntime.*no gradients"):
            predict([x.numpy()], [np.ones((7, 4))])
        refusal = refusal_without_libraries(FOLDER / "conv.onnx")
        self.assertRegex(refusal, "^Arg.*Conv node '/0/Conv'.*cohort::onnxruntime")

    def test_sequences_of_any_length(self) -> None:
        model = Recurrent().eval()
        ask("load", exported(model, [torch.randn(1, 4, 2)], {0: "n", 1: "t"}, "lstm.onnx"))
        for length in (3, 6):
            check_layouts(model, [torch.randn(2, length, 2)])

    def test_a_batch_that_mixes_stays_whole(self) -> None:
        x = torch.randn(6, 2, 4)
        ask("load", exported(Centred(), [x], {0: "n"}, "centred.onnx"))
        check([x.numpy()], results_of(Centred(), [x]))
        ask("load", exported(Centred(), [x[:3]], {}, "centred.onnx"))
        check([x[:3].numpy()], results_of(Centred(), [x[:3]]))
        for count in (1, 6):
            with self.assertRaisesRegex(RefusedError, "^Arg.*exactly 3.*may mix"):
                predict([x[:count].numpy()])
        load(parsed("(float[1, 4] x) => (float[1, 4] y) { y = Softmax<axis = 0>(x) }"))
        with self.assertRaisesRegex(RefusedError, "^Arg.*exactly 1.*It mixes"):
            predict([np.ones((2, 4))])

    def test_a_fixed_batch_is_split_only_if_every_node_allows_it(self) -> None:
        constants = "<float[2, 1, 1] rows = {1, 2}, float[1, 2, 1] channels = {1, 2}>"
        for node, is_split in [
            ("Mul(h, channels)", True),
            ("Transpose<perm = [0, 2, 1]>(h)", True),
            ("Softmax<axis = -2>(h)", True),
            ("Mul(h, rows)", False),
            ("Transpose<perm = [1, 0, 2]>(h)", False),
            ("Softmax<axis = -3>(h)", False),
            ("Hardmax<axis = 0>(h)", False),
        ]:
            body = f"{{ h = MaxPool<kernel_shape = [1]>(x)  y = {node} }}"
            load(parsed(f"(float[2, 2, 2] x) => (float[2, 2, 2] y) {constants} {body}"))
            x = np.random.rand(3, 2, 2)
            with self.subTest(node):
                if is_split:
                    assert_close([predict([x])[0][0][1:]], predict([x[1:]])[0], 1e-6)
                else:
                    self.assertRaisesRegex(RefusedError, "exactly 2", predict, [x])

    def test_a_later_batch_axis_a_shared_input_and_integers(self) -> None:
        body = "{ t = Cast<to = 1>(k)  h = Hardmax<axis = 0>(x)  s = Add(h, t)  y = Mul(s, a) }"
        load(parsed(f"(float[3, N] x, int32[N] k, float a) => (float[3, N] y) {body}"))
        x, k, a = np.random.rand(4, 3), np.arange(4), np.full(4, 2.0)
        y = (np.eye(3)[x.argmax(1)] + k[:, None]) * 2
        check([x, k, a], [y])
        check([x, k.astype(float), a], [y])
        for bad in (k + 0.5, k + 2**40):
            with self.assertRaisesRegex(RefusedError, "^Arg.*'k'.*no int32"):
                check([x, bad, a], [y])
        with self.assertRaisesRegex(RefusedError, "^Arg.*'a'.*same for every sample"):
            check([x, k, a + k], [y])

    def test_what_no_engine_runs(self) -> None:
        with self.assertRaisesRegex(RefusedError, "^Arg.*Odd node 'odd'.*cannot run it either"):
            load(parsed('(float[N] x) => (float[N] y) { ["odd"] y = local.Odd(x) }'))
        model = parsed("(float[N, 2] x) => (float[N, 2] y) { h = Hardmax(x)  y = Add(h, w) }")
        weight = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=1)
        weight.external_data.add(key="location", value="absent.data")
        (FOLDER / "lonely.onnx").write_bytes(model.SerializeToString())
        with self.assertRaisesRegex(RefusedError, "^IoError.*absent.data' is missing"):
            ask("load", FOLDER / "lonely.onnx")

    def test_swapping_under_threads(self) -> None:
        x = torch.randn(5, 2, 8)
        paths = [exported(convolutional(), [x], {0: "n"}, f"{i}.onnx") for i in range(2)]
        onnx.save(onnx.load(paths[1]), paths[1], save_as_external_data=True, size_threshold=0)
        self.assertEqual(ask("swap", stored(x=[x], y=[np.zeros((5, 4))]), *paths), "0")


class TorchScript(unittest.TestCase):
    def test_scripted_traced_and_frozen_with_gradients(self) -> None:
        for dtype in (torch.float32, torch.float64):
            model, x = dense().to(dtype), torch.randn(5, 3, dtype=dtype)
            dy = torch.randn(5, 2, dtype=dtype)
            dx = torch.autograd.functional.vjp(model, x, dy)[1]
            traced = torch.jit.trace(model, x)
            scripts = [torch.jit.script(model.train()), traced, torch.jit.freeze(traced)]
            model.eval()
            for script in scripts:
                self.assertRegex(ask("load", saved(script)), r"^torchscript\tinput\S* .*\[-1\];")
                check_layouts(model, [x])
                path = stored(x=[x], y=[dy], dy=[dy], dx=[x * 0])
                ask("fill", path, 0)
                assert_close([load_file(path)["dx0"]], [dx.numpy()], 1e-5)
        self.assertRegex(refusal_without_libraries(saved(traced)), "TorchScript.*cohort::libtorch")

    def test_several_fields_and_integers(self) -> None:
        model, x = Surfaces(), [torch.randn(4, 3), torch.tensor([4, 0, 2, 2], dtype=torch.int32)]
        ask("load", saved(torch.jit.script(model)))
        check_layouts(model, x)
        with self.assertRaisesRegex(RefusedError, "^Arg.*'output0'.*cannot hold"):
            check(x, [np.zeros((4, 3), int), np.zeros(4)])
        with self.assertRaisesRegex(RefusedError, r"^Arg.*'output0' is float32\[4, 3\].*\[4, 2\]"):
            check(x, [np.zeros((4, 2)), np.zeros(4)])
        with self.assertRaisesRegex(RefusedError, r"^Error.*float32\[4, 3\] int64\[4\].*of range"):
            check([x[0], x[1] + 1], results_of(model, x))

    def test_squeezed_outputs_in_a_dict(self) -> None:
        ask("load", saved(torch.jit.script(Squeezing())))
        check_layouts(Squeezing(), [torch.randn(4, 3)])
        with self.assertRaisesRegex(RefusedError, "^Arg.*1 output arrays.*gives 2"):
            check([np.ones((4, 3))], [np.ones(4)])

    def test_a_script_with_state(self) -> None:
        ask("load", saved(torch.jit.script(Counting())))
        x = np.ones((2, 3))
        check([x], [x])
        path = stored(x=[x], y=[x], dy=[x], dx=[x])
        ask("fill", path, 0)
        assert_close([load_file(path)["dx0"], load_file(path)["y0"]], [2 * x, 3 * x], 0)

    def test_autograd_inside(self) -> None:
        model, x = Forces().eval(), torch.randn(4, 3)
        for script in (torch.jit.script(model), torch.jit.freeze(torch.jit.script(model))):
            ask("load", saved(script))
            check_layouts(model, [x])
        with self.assertRaisesRegex(RefusedError, "^Arg.*create_graph"):
            ask("fill", stored(x=[x], y=[x], dy=[x], dx=[x]), 0)

    def test_swapping_under_threads(self) -> None:
        paths = [saved(torch.jit.script(dense()), f"{i}.pt") for i in range(2)]
        arrays = stored(x=[torch.randn(1, 3)], y=[np.zeros((1, 2))])
        self.assertEqual(ask("swap", arrays, *paths), "0")


class Packages(unittest.TestCase):
    def test_a_compiled_package(self) -> None:
        model, x = PureSurfaces().eval(), (torch.randn(4, 3), torch.tensor([4, 0, 2, 2]))
        batch = {0: torch.export.Dim("n", max=50)}
        program = torch.export.export(model, x, dynamic_shapes=[batch, batch])
        path = FOLDER / "compiled.pt2"
        # One small model is compiled faster without these.
        options = {"aot_inductor.precompile_headers": False, "cpp.vec_isa_ok": False}
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(path), inductor_configs=options
        )
        self.assertRegex(ask("load", path), r"^aotinductor\tinput0 float32 \[3\];input1 int64 \[\]")
        check_layouts(model, x)
        self.assertEqual(ask("swap", stored(x=x, y=results_of(model, x)), path, path), "0")
        with self.assertRaisesRegex(RefusedError, r"^Arg.*'input0' has the shape \[3\]"):
            check([np.ones((4, 2)), x[1]], results_of(model, x))
        with self.assertRaisesRegex(RefusedError, "^Arg.*from 1 to 50"):
            check([np.ones((51, 3)), np.zeros(51)], [np.ones((51, 3)), np.ones(51)])
        self.assertRegex(refusal_without_libraries(path), "AOTInductor.*cohort::libtorch")


class OtherFiles(unittest.TestCase):
    def test_they_are_called_what_they_are(self) -> None:
        torch.save(dense().state_dict(), FOLDER / "state")
        (FOLDER / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
        (FOLDER / "cut").write_bytes(saved(torch.jit.script(dense())).read_bytes()[:-100])
        torch.export.save(torch.export.export(dense(), (torch.ones(2, 3),)), FOLDER / "plain.pt2")
        for name, message in [
            ("state", "state dict"),
            ("pointer", "Git LFS pointer"),
            ("cut", "truncated"),
            ("plain.pt2", "torch.export.save.*aoti_compile_and_package"),
        ]:
            with self.assertRaisesRegex(RefusedError, f"^IoError.*{message}"):
                ask("load", FOLDER / name)
            for kind in ("onnx", "torchscript"):
                fields = {"inputs": [{"name": "x"}], "outputs": [{"name": "y"}]}
                description = FOLDER / "description.json"
                description.write_text(
                    json.dumps({**fields, "model": {"kind": kind, "file": name}})
                )
                with self.assertRaisesRegex(RefusedError, message):
                    ask("train", description)


if __name__ == "__main__":
    unittest.main()
