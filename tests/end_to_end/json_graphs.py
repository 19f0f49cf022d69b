"""Writes JSON graphs for the tests."""

import json
import math
import re

import numpy as np

from tool import ROOT, ingot

MANUAL = (ROOT / "docs/json-graphs.md").read_text()
EXAMPLE = re.search(r"```json\n(.*?)```", MANUAL, re.DOTALL)[1]


def op(operator, *args, **attributes):
    return {"op": operator, "args": list(args), **attributes}


def tensor(values=None, shape=None, dtype="f32"):
    fields = {"dtype": dtype, "shape": shape, "values": values}
    return {key: value for key, value in fields.items() if value is not None}


def write_graph(folder, **fields):
    path = folder / "graph.json"
    path.write_text(json.dumps({"ingot": 1, **fields}, indent=1))
    return path


def compile_graph(folder, *options, **fields):
    bundle = folder / "graph.bundle"
    ingot("compile", write_graph(folder, **fields), "-o", bundle, *options)
    return bundle


def operator_cases(x, w):
    """Expressions over the input x[2, 3, 4], the constant w[4, 4] and k = 5, with their values."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 0)]), 2, 2)
    taps = w[:3, :2]
    exponentials = np.exp(x)
    centred = x - x.mean(-1, keepdims=True)
    return [
        ("x[1, ::-1, -3:9:2]", x[1, ::-1, -3:9:2]),
        (
            op("select", op("greater", "x", 0), op("sqrt", "x"), -1),
            np.where(x > 0, abs(x) ** 0.5, -1),
        ),
        (op("clip", "x", -0.5, "w[0]"), np.minimum(np.maximum(x, -0.5), w[0])),
        (op("gelu", "x"), x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
        (op("matmul", "x", op("transpose", "w")), x @ w.T),
        (op("einsum", "x", "w", equation="abc,cd->da"), np.einsum("abc,cd->da", x, w)),
        (
            op(
                "conv",
                "x",
                op("reshape", "w[:3, :2]", shape=[3, 1, -1]),
                "w[3, :3]",
                before=[1],
                groups=3,
            ),
            np.einsum("nclk,ck->ncl", windows, taps) + w[3, :3, None],
        ),
        (
            op("conv_transpose", "x", op("unsqueeze", "w[:3, :2]", axes=[1]), strides=[2]),
            np.einsum("ncl,ck->nlk", x, taps).reshape(2, 1, 8),
        ),
        (op("max_pool", "x", kernel=[2], strides=[2]), x.reshape(2, 3, 2, 2).max(-1)),
        (op("average_pool", "x", kernel=[2], before=[1], count_padding=True), windows.mean(-1)),
        (
            op("pad", "w", before=[1, 0], after=[0, 2], mode="reflect"),
            np.pad(w, [(1, 0), (0, 2)], "reflect"),
        ),
        (
            op("pad", "w", 7, before=[0, 1], after=[0, 0]),
            np.pad(w, [(0, 0), (1, 0)], constant_values=7),
        ),
        (
            op("stack", "w", op("iota", dtype="f32", shape=[4, 4], axis=0), axis=1),
            np.stack([w, np.indices([4, 4])[0]], 1),
        ),
        (
            op("take_along", "x", op("argsort", "x", descending=True, count=2), axis=2),
            -np.sort(-x)[..., :2],
        ),
        (op("take", "w", op("argmin", "x", axis=2), axis=0), w[x.argmin(2)]),
        (op("mean", "x", axes=[0, -1], keep_axes=True), x.mean((0, -1), keepdims=True)),
        (op("cumsum", "x", axis=1), x.cumsum(1)),
        (op("softmax", "x"), exponentials / exponentials.sum(-1, keepdims=True)),
        (
            op("layer_norm", "x", "w[0]", "w[1]"),
            centred / (x.var(-1, keepdims=True) + 1e-5) ** 0.5 * w[0] + w[1],
        ),
        (
            op("dequantize", op("quantize", "x", 0.25, 3, dtype="u8"), 0.25, 3),
            np.maximum(np.round(x * 4), -3) / 4,
        ),
        (op("full", dtype="f32", shape=["2 * (k + 1) / 3"], value=2.5), [2.5] * 4),
    ]
