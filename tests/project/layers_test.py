"""Checks which folders may include which. docs/architecture.md draws the layers."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# From the bottom up. A folder may include itself and the rows before its own.
ROWS = [
    {"core"},
    {"serial"},
    {"tensor"},
    {"autograd", "comm"},
    {"nn", "optim", "io", "rpc"},
    {"data_parallel", "model_parallel"},
    {"checkpoint", "differentiable"},
    {"surrogate"},
    {"c", "libtorch"},
    {"fortran"},
]
ROW_OF = {layer: number for number, row in enumerate(ROWS) for layer in row}
WITHOUT_MPI = {"core", "serial", "tensor", "autograd", "nn", "optim", "io"}
STRANGERS = {("rpc", "autograd"), ("data_parallel", "rpc")}
PRIVATE_DEPENDENCY = re.compile(r"boost/|fmt/|nlohmann/|cblas|openblas|mkl|cuda|cublas|nccl|xxhash")
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def layer_of(path):
    """The folder of a path below include/cohort or lib, or None for the umbrella header."""
    parts = path.removeprefix("include/").removeprefix("cohort/").removeprefix("lib/").split("/")
    return parts[0] if len(parts) > 1 else None


def objection(path, header):
    """Why the file at `path` may not include `header`, or None if it may."""
    layer, target = layer_of(path), layer_of(header)
    if path.startswith("include/"):
        if PRIVATE_DEPENDENCY.match(header):
            return "a private dependency in a public header"
        if target in ROW_OF and not header.startswith("cohort/"):
            return "a private header in a public one"
    if layer is None:
        return None
    if layer not in ROW_OF:
        return "an unknown layer"
    if header == "cohort/cohort.hpp" or ".." in header:
        return "a way around the layers"
    if layer in WITHOUT_MPI and (header == "mpi.h" or target == "comm"):
        return "MPI in a local layer"
    if target in ROW_OF and target != layer and ROW_OF[target] >= ROW_OF[layer]:
        return "not a lower row"
    if (layer, target) in STRANGERS:
        return "a layer that it must not know"
    return None


def violations(path, text):
    found = [(header, objection(path, header)) for header in INCLUDE.findall(text)]
    return [f"{path} includes {header}: {reason}" for header, reason in found if reason]


class Layers(unittest.TestCase):
    def test_the_library_keeps_to_them(self):
        files = [path for top in ("include", "lib") for path in (ROOT / top).rglob("*.[ch]*")]
        self.assertIn(ROOT / "lib" / "tensor" / "tensor.cpp", files)
        found = [v for f in files for v in violations(str(f.relative_to(ROOT)), f.read_text())]
        self.assertFalse(found, "\n" + "\n".join(found))

    def test_the_backward_coordinator_sees_no_graph(self):
        for stem in ("coordinator", "participant", "pass_share"):
            for suffix in (".hpp", ".cpp"):
                text = (ROOT / "lib" / "model_parallel" / (stem + suffix)).read_text()
                self.assertNotIn("autograd", map(layer_of, INCLUDE.findall(text)), stem + suffix)

    def test_each_rule_catches_a_violation(self):
        for path, line, reason in [
            ("lib/core/a.cpp", "#include <cohort/tensor/tensor.hpp>", "not a lower row"),
            ("lib/comm/mpi/a.cpp", '  # include "autograd/node.hpp"', "not a lower row"),
            ("include/cohort/optim/a.hpp", "#include <cohort/nn/nn.hpp>", "not a lower row"),
            ("lib/tensor/a.cpp", "#include <mpi.h>", "MPI in a local layer"),
            ("lib/nn/a.cpp", "#include <cohort/comm/group.hpp>", "MPI in a local layer"),
            ("lib/rpc/a.cpp", "#include <cohort/autograd/ops.hpp>", "must not know"),
            ("lib/data_parallel/a.cpp", "#include <cohort/rpc/agent.hpp>", "must not know"),
            ("lib/model_parallel/a.cpp", '#include "data_parallel/a.hpp"', "not a lower row"),
            ("include/cohort/io/a.hpp", "#include <nlohmann/json.hpp>", "private dependency"),
            ("include/cohort/cohort.hpp", "#include <fmt/core.h>", "private dependency"),
            ("include/cohort/nn/a.hpp", "#include <cblas.h>", "private dependency"),
            ("include/cohort/nn/a.hpp", '#include "core/array/map.hpp"', "private header"),
            ("lib/core/a.cpp", "#include <cohort/cohort.hpp>", "around the layers"),
            ("lib/core/a.cpp", '#include "../nn/a.hpp"', "around the layers"),
            ("lib/extras/a.cpp", "#include <vector>", "unknown layer"),
        ]:
            with self.subTest(path=path, line=line):
                self.assertIn(reason, "".join(violations(path, f"#pragma once\n{line}\n")))


if __name__ == "__main__":
    unittest.main()
