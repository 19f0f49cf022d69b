"""OpenCL kernels reach their barriers unconditionally, since PoCL may hang on any other."""

import re

import numpy as np
import pytest

from tool import (
    assert_close,
    compile_model,
    ingot,
    make_model,
    random,
    reference,
    require_driver,
    run_bundle,
)

ROWS = make_model("(float[n, 300] x) => (float[n, 300] y) { y = Softmax(x) }")
PRODUCT = make_model("(float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }")
ATTENTION = make_model(
    """(float[n, 16] x) => (float[n, 16] y) {
        t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)
    }"""
)
BRANCHES = make_model(
    """(float[n, 300] x, bool c) => (float[n, 300] y) {
        y = If(c) <
            then_branch = yes() => (float[n, 300] a) { p = MatMul(x, w) a = Softmax(p) },
            else_branch = no() => (float[n, 300] b) { b = LogSoftmax(x) }>
    }""",
    w=random(300, 300) / 16,
)
LENGTHS = ["--dim", "n=1..200"]


def blocks_around_barriers(source):
    """The opening lines of all blocks that hold a barrier."""
    open_blocks, found = [], set()
    for line in map(str.strip, source.splitlines()):
        if line.startswith("barrier("):
            found.update(open_blocks)
        if line.startswith("}"):
            open_blocks.pop()
        if line.endswith("{"):
            open_blocks.append(line)
    return found


@pytest.mark.parametrize("target", ["opencl", "opencl:expanded-mma"])
@pytest.mark.parametrize(
    "model", [ROWS, PRODUCT, ATTENTION, BRANCHES], ids=["rows", "product", "attention", "branches"]
)
def test_no_barrier_can_be_skipped(model, target, tmp_path):
    bundle = compile_model(model, tmp_path, "--target", target, "--precision=f16", *LENGTHS)
    ingot("inspect", bundle, "--extract", tmp_path)
    blocks = blocks_around_barriers(next(tmp_path.glob("*.cl")).read_text())
    assert blocks
    kernel, fixed_loop = r".*(offset|counter)\d+\) \{", r"for \(int i\d+ = \d+; i\d+ < \d+; .*"
    always_entered = rf"{kernel}|{fixed_loop}|do \{{"
    assert [line for line in blocks if not re.fullmatch(always_entered, line)] == []


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (ROWS, [{"x": random(3, 300)}]),
        (PRODUCT, [{"x": random(n, n)} for n in (5, 150)]),
        (BRANCHES, [{"x": random(37, 300), "c": np.array(c)} for c in (True, False)]),
    ],
    ids=["rows", "product", "branches"],
)
def test_idle_work_groups_end_under_pocls_loops(model, inputs, request, monkeypatch, tmp_path):
    require_driver("opencl")
    if model is not ROWS and not request.config.getoption("--corpus"):
        pytest.skip("slow, so it runs only with --corpus")
    monkeypatch.setenv("POCL_WORK_GROUP_METHOD", "loops")
    bundle = compile_model(model, tmp_path, "--target=opencl", *LENGTHS)
    for given in inputs:
        assert_close(run_bundle(bundle, given, "--poison"), reference(model, given))
