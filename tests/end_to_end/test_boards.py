"""docs/boards.md names only targets that exist, and its commands run."""

import re
import shutil

import pytest

from firmware import output_of
from test_firmware import small_network
from tool import ROOT, SHAPES, ingot

PAGE = (ROOT / "docs/boards.md").read_text()


def test_every_target_on_the_page_exists():
    named = set(re.findall(r"(?:cpu|ptx|opencl):[\w-]+", PAGE))
    assert len(named) > 15
    assert named <= set(ingot("targets").split())


@pytest.mark.slow
def test_the_pages_commands_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(ROOT / "build"), prepend=":")
    shutil.copy(SHAPES / "model.onnx", tmp_path)
    (tmp_path / "model.tflite").write_bytes(small_network().serialize())
    blocks = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    assert len(blocks) == 4
    for block in blocks:
        output_of("sh", "-ec", block, folder=tmp_path)
