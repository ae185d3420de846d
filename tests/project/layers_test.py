"""Checks which folders may include which. docs/architecture.md draws the layers."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# For each folder of lib/, its sub-folders in rows from the bottom up. A sub-folder may include
# itself and the rows before its own. A folder that is not a key may arrange its inside freely.
ORDER = {
    "": [
        "core",
        "gpu",
        "serial",
        "tensor",
        "autograd comm",
        "trace",
        "nn optim io rpc",
        "data_parallel model_parallel",
        "checkpoint differentiable",
        "surrogate",
        "c libtorch onnxruntime",
        "fortran",
    ],
    "core": ["error", "os", "array", "memory", "async", "trace"],
    "comm": ["base", "transport", "p2p", "health", "engine", "collectives", "runtime"],
    "comm/transport": ["shm", "mpi", "nccl", "gpu"],
    "data_parallel": ["reducer", "replica", "checks", "ddp", "sharding"],
    "surrogate": ["graph", "cpu", "onnx", "model", "prediction training", "api"],
}
ROW_OF = {
    folder: {name: number for number, row in enumerate(rows) for name in row.split()}
    for folder, rows in ORDER.items()
}
LAYERS = ROW_OF[""]
COMM_INTERNAL = "comm/internal.hpp"
WITHOUT_MPI = {"core", "gpu", "serial", "tensor", "autograd", "nn", "optim", "io"}
STRANGERS = {("rpc", "autograd"), ("data_parallel", "rpc")}
PRIVATE_DEPENDENCY = re.compile(
    r"boost/|fmt/|nlohmann/|protozero/|cblas|openblas|mkl|cuda|cublas|nccl|xxhash"
)
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
# A private namespace, unless all that it holds is forward declarations.
PRIVATE_NAMESPACE = re.compile(
    r"^\s*namespace (?:cohort::)?detail::(?:inline )?(\w+)[\w: ]* \{"
    r"(?!(?:\s*(?:class|struct) \w+;)*\s*\})",
    re.MULTILINE,
)
# Where a private namespace is opened outside its layer.
OPENED_ELSEWHERE = {
    "lib/core/error/namespaces.hpp": set(LAYERS),  # Lets each see its public namespace.
    "lib/core/trace/": {"trace"},  # Recording, which every layer does.
    "lib/comm/runtime/tracing_hooks.hpp": {"trace"},  # Declares what that layer defines.
}


def folders_of(path):
    """The folders of a path below lib. Of a public header, only its layer counts."""
    inner = path.removeprefix("include/").removeprefix("lib/")
    if inner.startswith("cohort/"):
        return inner.split("/")[1:-1][:1]
    return inner.split("/")[:-1]


def layer_of(path):
    """The first of those, or None for the umbrella header."""
    return next(iter(folders_of(path)), None)


def has_a_row(path):
    """Whether ORDER lists each folder of a private file's path, as far as it goes."""
    folders = [*folders_of(path), None]
    for depth, name in enumerate(folders):
        rows = ROW_OF.get("/".join(folders[:depth]))
        if rows is not None and name not in rows:
            return False
    return True


def is_in_order(path, header):
    """Whether `header` is in a lower row, in the folder where the two paths part."""
    ours, theirs = folders_of(path), folders_of(header)
    for depth, (own, other) in enumerate(zip(ours, theirs, strict=False)):
        if own != other:
            rows = ROW_OF.get("/".join(ours[:depth]), {})
            return other not in rows or rows[other] < rows[own]
    return True


def objection(path, header):
    """Why the file at `path` may not include `header`, or None if it may."""
    layer, target = layer_of(path), layer_of(header)
    is_private = target in LAYERS and not header.startswith("cohort/")
    if path.startswith("include/"):
        if PRIVATE_DEPENDENCY.match(header):
            return "a private dependency in a public header"
        if is_private:
            return "a private header in a public one"
    if layer == "comm" and header == COMM_INTERNAL:
        return "a way around the layers"
    if layer != "comm" and target == "comm" and is_private and header != COMM_INTERNAL:
        return f"not through {COMM_INTERNAL}"
    if layer is None or path.startswith("tools/"):
        return None
    needs_row = path.startswith("lib/") and path != f"lib/{COMM_INTERNAL}"
    if layer not in LAYERS or (needs_row and not has_a_row(path)):
        return "a folder with no row"
    if header == "cohort/cohort.hpp" or ".." in header:
        return "a way around the layers"
    if layer in WITHOUT_MPI and (header == "mpi.h" or target == "comm"):
        return "MPI in a local layer"
    if not is_in_order(path, header):
        return "not a lower row"
    if (layer, target) in STRANGERS:
        return "a layer that it must not know"
    return None


def violations(path, text):
    found = [(header, objection(path, header)) for header in INCLUDE.findall(text)]
    return [f"{path} includes {header}: {reason}" for header, reason in found if reason]


def foreign_namespaces(path: str, text: str) -> list[str]:
    """The other layers whose private namespaces the file at `path` opens."""
    allowed = {layer_of(path)}.union(
        *(layers for place, layers in OPENED_ELSEWHERE.items() if path.startswith(place))
    )
    return sorted(set(PRIVATE_NAMESPACE.findall(text)).intersection(LAYERS) - allowed)


class Layers(unittest.TestCase):
    def test_the_library_keeps_to_them(self):
        tops = ("include", "lib", "tools")
        files = [path for top in tops for path in (ROOT / top).rglob("*.[ch]*")]
        self.assertIn(ROOT / "lib" / "tensor" / "tensor.cpp", files)
        found = [v for f in files for v in violations(str(f.relative_to(ROOT)), f.read_text())]
        self.assertFalse(found, "\n" + "\n".join(found))

    def test_a_file_opens_only_its_own_layers_namespace(self):
        for path in (ROOT / "lib").rglob("*.[ch]*"):
            name = str(path.relative_to(ROOT))
            self.assertEqual(foreign_namespaces(name, path.read_text()), [], name)
        for text, layers in [
            ("namespace cohort::detail::nn {\nint f();\n}", []),
            ("namespace cohort::detail::rpc {\nclass Engine;\n}", []),
            ("namespace cohort::detail::rpc {\nclass Engine;\nint f();\n}", ["rpc"]),
            ("namespace detail::gpu::driver {\nstruct A {};\n}", ["gpu"]),
            ("namespace cohort::detail::inline core {\nint f();\n}", ["core"]),
        ]:
            self.assertEqual(foreign_namespaces("lib/nn/a.cpp", text), layers, text)

    def test_the_backward_coordinator_sees_no_graph(self):
        for stem in ("coordinator", "handler_pass", "local_pass"):
            paths = list((ROOT / "lib" / "model_parallel").glob(stem + ".?pp"))
            self.assertTrue(paths, stem)
            for path in paths:
                self.assertNotIn("autograd", map(layer_of, INCLUDE.findall(path.read_text())), path)

    def test_each_rule_catches_a_violation(self):
        for path, line, reason in [
            ("lib/core/os/a.cpp", "#include <cohort/tensor/tensor.hpp>", "not a lower row"),
            ("lib/comm/base/a.cpp", '  # include "autograd/node.hpp"', "not a lower row"),
            ("include/cohort/optim/a.hpp", "#include <cohort/nn/nn.hpp>", "not a lower row"),
            ("lib/tensor/a.cpp", "#include <mpi.h>", "MPI in a local layer"),
            ("lib/nn/a.cpp", "#include <cohort/comm/group.hpp>", "MPI in a local layer"),
            ("lib/rpc/a.cpp", "#include <cohort/autograd/ops.hpp>", "must not know"),
            ("lib/data_parallel/ddp/a.cpp", "#include <cohort/rpc/agent.hpp>", "must not know"),
            ("lib/model_parallel/a.cpp", '#include "data_parallel/a.hpp"', "not a lower row"),
            ("include/cohort/io/a.hpp", "#include <nlohmann/json.hpp>", "private dependency"),
            ("include/cohort/cohort.hpp", "#include <fmt/core.h>", "private dependency"),
            ("include/cohort/nn/a.hpp", "#include <cblas.h>", "private dependency"),
            ("include/cohort/nn/a.hpp", '#include "core/array/map.hpp"', "private header"),
            ("lib/core/os/a.cpp", "#include <cohort/cohort.hpp>", "around the layers"),
            ("lib/core/os/a.cpp", '#include "../nn/a.hpp"', "around the layers"),
            ("lib/extras/a.cpp", "#include <vector>", "no row"),
            ("lib/comm/a.cpp", "#include <vector>", "no row"),
            ("lib/comm/transport/ucx/a.cpp", "#include <vector>", "no row"),
            ("lib/core/memory/a.cpp", '#include "gpu/gpu.hpp"', "not a lower row"),
            ("lib/core/os/a.cpp", '#include "core/async/task.hpp"', "not a lower row"),
            ("lib/comm/engine/a.cpp", '#include "trace/tracing.hpp"', "not a lower row"),
            ("lib/comm/engine/gpu/a.cpp", '#include "comm/runtime/a.hpp"', "not a lower row"),
            ("lib/comm/transport/shm/a.cpp", '#include "comm/transport/mpi/a.hpp"', "lower row"),
            ("lib/comm/base/a.cpp", '#include "comm/internal.hpp"', "around the layers"),
            ("lib/rpc/a.cpp", '#include "comm/base/bytes.hpp"', "not through"),
            ("tools/cohort-info/a.cpp", '#include "comm/base/bytes.hpp"', "not through"),
        ]:
            with self.subTest(path=path, line=line):
                self.assertIn(reason, "".join(violations(path, f"#pragma once\n{line}\n")))


if __name__ == "__main__":
    unittest.main()
