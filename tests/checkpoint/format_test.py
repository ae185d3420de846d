"""Reads checkpoints as docs/checkpoints.md describes them, with none of Cohort's code."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
from launching import launch, main
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[2]


def documented_reader():
    page = (ROOT / "docs" / "checkpoints.md").read_text()
    (code,) = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    names = {}
    exec(code, names)
    return names["read"]


def xxh3(data):
    output = subprocess.run(["xxhsum", "-H3"], input=data, capture_output=True, check=True).stdout
    return re.search(r"[0-9a-f]{16}", output.decode())[0]


class Format(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        job = launch(os.environ["PROGRAM"], "large", scratch.name)
        assert job.code == 0, job.output
        cls.folder = Path(scratch.name) / "a"
        cls.shards = json.loads((cls.folder / "manifest.json").read_text())["shards"]

    def test_pieces_join_to_the_array(self):
        for shard in self.shards:
            self.assertLess(load_file(self.folder / shard["file"])["large"].numel(), 400_000)
        expected = torch.arange(1e6).reshape(1000, 1000)
        self.assertTrue(torch.equal(documented_reader()(self.folder, "large"), expected))

    def test_the_fixture_has_the_weights_and_the_sharded_state(self):
        read, folder = documented_reader(), ROOT / "tests/fixtures/checkpoint/version-1"
        gradient = torch.arange(40.0).reshape(1, 40)
        self.assertTrue(torch.equal(read(folder, "model/weight"), 1 - gradient / 2))
        self.assertTrue(torch.equal(read(folder, "optimizer/state.0.momentum_buffer"), gradient))

    @unittest.skipUnless(shutil.which("xxhsum"), "needs xxhsum")
    def test_xxhsum_gives_the_checksums(self):
        shard = self.shards[1]
        data = (self.folder / shard["file"]).read_bytes()
        self.assertEqual((len(data), xxh3(data)), (shard["bytes"], shard["xxh3"]))
        rows = load_file(self.folder / shard["file"])[".checksums"].tolist()
        table = [bytes(row) for row in rows]
        self.assertEqual(xxh3(b"".join(table)), shard["table_xxh3"])
        covered = data[: -8 * len(table)]
        blocks = [covered[at : at + 2**18] for at in range(0, len(covered), 2**18)]
        self.assertEqual([xxh3(block) for block in blocks], [row[::-1].hex() for row in table])


if __name__ == "__main__":
    main()
