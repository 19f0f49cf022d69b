"""A model that allows int8 activations keeps the range of f32 on a GPU, which multiplies in f16."""

import numpy as np
import onnx
import pytest

from gguf_models import Model, compile_gguf, make_calls
from gguf_reference import Reference
from tool import (
    TENSOR_CORES,
    assert_close,
    compile_model,
    inspect,
    make_model,
    packed_nibbles,
    random,
    require_driver,
    run_bundle,
)

WIDTH = 64
GPUS = [("opencl", "opencl"), ("opencl", "opencl:images"), *TENSOR_CORES]
PRODUCT = f"""com.microsoft.MatMulNBits<K = {WIDTH}, N = {WIDTH}, bits = 4, block_size = 32,
    accuracy_level = 4>"""


def four_bit_model(nodes, rows, values, **weights):
    """All products share the 4-bit `values`, of [columns, depth]. Gives those as a matrix too."""
    blocks = values.astype(np.uint8).reshape(WIDTH, -1, 32)
    weights |= {"w": packed_nibbles(blocks), "s": np.full(blocks.shape[:2], 1 / 8, np.float32)}
    shape = f"float[{rows}, {WIDTH}]"
    model = make_model(f"({shape} x) => ({shape} y) {{ {nodes} }}", 23, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model, (values.T - 8) / 8


@pytest.mark.parametrize(("backend", "target"), GPUS)
def test_each_row_of_an_input_has_a_range_of_its_own(backend, target, tmp_path):
    require_driver(backend, target)
    values = np.random.default_rng(0).integers(0, 16, (WIDTH, WIDTH))
    model, matrix = four_bit_model(f"y = {PRODUCT}(x, w, s)", "n", values)
    bundle = compile_model(model, tmp_path, "--target", target, "--dim=n=1..12")
    sizes = np.float32([1e30, 1e5, 1, 1e-7, 1e-30, 0, 1, 1])
    x = random(len(sizes), WIDTH) * sizes[:, None]
    x[-2, 3], x[-1, -1] = np.nan, -np.inf
    (y,) = run_bundle(bundle, {"x": x}, "--poison")
    assert_close(y[:-2], np.float32(x[:-2] @ matrix), 1e-3)
    assert not np.isfinite(y[-2:]).any()


def squared_unit(gain, rows):
    """Every weight is -1, so a row of equal elements reaches the greatest value that there is."""
    nodes = f"""n = RMSNormalization(x, gain) a = {PRODUCT}(n, w, s) h = Mul(a, a)
        y = {PRODUCT}(h, w, s)"""
    gains = np.full(WIDTH, gain, np.float32)
    return four_bit_model(nodes, rows, np.zeros((WIDTH, WIDTH)), gain=gains)[0]


@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
@pytest.mark.parametrize(("gain", "rows"), [(4.1, 1), (63, 20), (65, 1)])
def test_the_greatest_value_after_a_norm_does_not_overflow(gain, rows, backend, target, tmp_path):
    require_driver(backend, target)
    bundle = compile_model(squared_unit(gain, rows), tmp_path, "--target", target)
    x = np.full((rows, WIDTH), 1e6, np.float32)
    expected = np.full_like(x, -WIDTH * (WIDTH * gain) ** 2)
    assert_close(run_bundle(bundle, {"x": x}), [expected], 2e-3)


@pytest.mark.parametrize("rows", [1, 20])
def test_only_a_unit_for_each_row_costs_a_launch(rows, tmp_path):
    def launches(gain, *options):
        bundle = compile_model(squared_unit(gain, rows), tmp_path, "-t", "ptx:sm_90a", *options)
        return len(inspect(bundle)["variants"][0]["kernels"])

    plain = launches(1, "--precision=f16")
    assert [launches(gain) - plain for gain in (1, 63, 65)] == [0, 0, 1]


def test_a_convolution_with_no_bound_stays_in_f32(tmp_path):
    require_driver("opencl")
    graph = "(float[1, 8, 6, 6] x, float[8, 8, 3, 3] w) => (float[1, 8, 4, 4] y) { y = Conv(x, w) }"
    bundle = compile_model(make_model(graph), tmp_path, "--target=opencl", "--precision=int8")
    x, w = np.full((1, 8, 6, 6), 1e6, np.float32), np.ones((8, 8, 3, 3), np.float32)
    outputs = run_bundle(bundle, {"x": x, "w": w})
    assert_close(outputs, [np.full((1, 8, 4, 4), 72e6, np.float32)], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
@pytest.mark.parametrize("kind", ["F16", "Q4_K"])
def test_a_gguf_model_whose_activations_outgrow_f16(kind, backend, target, tmp_path):
    """So do the residual stream and the gated units of trained Gemma 3 and Qwen3 models."""
    require_driver(backend, target)
    model = Model("gemma3", kind, width=256, features=64, tied=True)
    model.add_vector("blk.0.post_attention_norm.weight", 256, 1e5, 3e5)
    model.add_vector("blk.0.ffn_norm.weight", 256, 100, 300)
    model.add_vector("blk.0.post_ffw_norm.weight", 256, 1e5, 3e5)
    bundle = compile_gguf(model, tmp_path, "--target", target, "--dim=n=1..16")
    tokens = list(range(14))
    logits, errors = make_calls(bundle, [("prefill", 0, tokens[:13]), ("decode", 13, tokens[13:])])
    assert not errors
    expected = Reference(tmp_path / "model.gguf").logits([(tokens, 0)], [12, 13])
    assert_close([logits.reshape(2, -1)], [expected], 4e-3)
