"""Products of dequantized bytes are computed on the bytes, whichever format the model is in."""

import numpy as np

from json_graphs import compile_graph, op, tensor
from tool import assert_close, compile_model, inspect, make_model, run_bundle

ROWS, DEPTH, COLUMNS = 6, 48, 20
SCALES = np.float32(2.0 ** -(np.arange(COLUMNS) % 5))


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def assert_exact_and_in_bytes(bundle, x, w):
    """The scales are powers of two, and the sums short, so that floats hold every result."""
    sums = (x.reshape(ROWS, DEPTH).astype(np.int64) - 90) @ w.astype(np.int64)
    assert_close(run_bundle(bundle, {"x": x}), [np.float32(sums * 0.25 * SCALES)], 0)
    assert inspect(bundle)["variants"][0]["weight_bytes"] < 4 * w.size


def test_a_json_graph_multiplies_bytes(tmp_path):
    x, w = integers(np.uint8, ROWS, DEPTH), integers(np.int8, DEPTH, COLUMNS)
    bundle = compile_graph(
        tmp_path,
        constants={"w": tensor(w.tolist(), dtype="i8"), "scales": tensor(SCALES.tolist())},
        inputs={"x": tensor(shape=[ROWS, DEPTH], dtype="u8")},
        outputs={
            "y": op("matmul", op("dequantize", "x", 0.25, 90), op("dequantize", "w", "scales"))
        },
    )
    assert_exact_and_in_bytes(bundle, x, w)


def test_a_reshape_and_a_transpose_do_not_hide_the_bytes(tmp_path):
    x, w = integers(np.uint8, ROWS, 4, DEPTH // 4), integers(np.int8, DEPTH, COLUMNS)
    graph = f"""(uint8[{ROWS}, 4, {DEPTH // 4}] x) => (float[{ROWS}, {COLUMNS}] y) {{
        real = DequantizeLinear(x, scale, zero) flat = Flatten(real)
        weights = DequantizeLinear<axis = 0>(w, scales) turned = Transpose(weights)
        y = MatMul(flat, turned) }}"""
    numbers = {"scale": np.float32(0.25), "zero": np.uint8(90), "scales": SCALES}
    bundle = compile_model(make_model(graph, w=w.T.copy(), **numbers), tmp_path)
    assert_exact_and_in_bytes(bundle, x, w)


def test_a_sum_too_long_for_i32_is_taken_in_floats(tmp_path):
    depth = 70_000
    graph = f"""(uint8[1, {depth}] x) => (float[1, 2] y) {{
        real = DequantizeLinear(x, one) weights = DequantizeLinear(w, one)
        y = MatMul(real, weights) }}"""
    model = make_model(graph, w=np.full((depth, 2), 127, np.int8), one=np.float32(1))
    outputs = run_bundle(compile_model(model, tmp_path), {"x": np.full((1, depth), 255, np.uint8)})
    assert_close(outputs, [np.full((1, 2), 255 * 127 * depth, np.float32)])
