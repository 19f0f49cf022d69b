"""Integer layers on tensor cores, and the rescales between them."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from test_fixed_point import LAYERS, quantized, random_layer
from tool import (
    TENSOR_CORES,
    compile_model,
    ingot,
    kernels_of,
    make_model,
    reference,
    require_driver,
    run_bundle,
)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def zero_of(dtype, unsigned):
    return dtype(unsigned - (128 if dtype == np.int8 else 0))


def residual_layer(dtype, channels, side=20):
    """A padded convolution, rounded, added to a second input and rounded again."""
    name = np.dtype(dtype).name
    graph = f"""({name}[2, {channels}, {side}, {side}] x, {name}[2, 72, {side}, {side}] r)
            => ({name}[2, {side}, {side}, 72] y) {{
        real = DequantizeLinear(x, given, given_zero)
        quantized = QuantizeLinear(real, first, first_zero)
        a = DequantizeLinear(quantized, first, first_zero)
        weights = DequantizeLinear<axis = 0>(w, scales)
        b = Conv<pads = [1, 1, 1, 1]>(a, weights, bias)
        c = QuantizeLinear(b, middle, middle_zero)
        d = DequantizeLinear(c, middle, middle_zero)
        e = DequantizeLinear(r, given, given_zero)
        f = Add(d, e)
        g = Relu(f)
        h = QuantizeLinear(g, last, last_zero)
        y = Transpose<perm = [0, 2, 3, 1]>(h)
    }}"""
    numbers = np.random.default_rng(1)
    model = make_model(
        graph,
        w=integers(np.int8, 72, channels, 3, 3),
        scales=np.float32(numbers.uniform(1, 2, 72) / 300 / np.sqrt(channels)),
        bias=np.float32(numbers.normal(size=72)),
        given=np.float32(0.0213),
        given_zero=zero_of(dtype, 120),
        first=np.float32(0.0237),
        first_zero=zero_of(dtype, 101),
        middle=np.float32(0.0411),
        middle_zero=zero_of(dtype, 131),
        last=np.float32(0.0433),
        last_zero=zero_of(dtype, 7),
    )
    shape = (side, side)
    return model, {"x": integers(dtype, 2, channels, *shape), "r": integers(dtype, 2, 72, *shape)}


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
@pytest.mark.parametrize(
    ("dtype", "channels", "rank"),
    [(np.uint8, 3, 0), (np.int8, 40, 1), (np.uint8, 64, 0)],
)
def test_a_layer_with_zero_points_rounds_as_the_model_says(
    tmp_path, backend, target, dtype, channels, rank
):
    model, inputs = residual_layer(dtype, channels)
    bundle = compile_model(model, tmp_path, "--target", target, "--rank", rank)
    assert "mma_" in kernels_of(bundle)[-1]
    require_driver(backend, target)
    difference = run_bundle(bundle, inputs)[0].astype(int) - reference(model, inputs)[0]
    assert np.abs(difference).max() <= 1
    assert np.mean(difference != 0) < 1e-3


@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
@pytest.mark.parametrize("right", [np.uint8, np.int8])
def test_products_of_two_inputs_with_zero_points_are_exact(tmp_path, backend, target, right):
    graph = f"""(uint8[3, 70, 200] a, {np.dtype(right).name}[3, 200, 48] b)
        => (int32[3, 70, 48] y) {{ y = MatMulInteger(a, b, a_zero, b_zero) }}"""
    model = make_model(graph, a_zero=np.uint8(3), b_zero=zero_of(right, 250))
    inputs = {"a": integers(np.uint8, 3, 70, 200), "b": integers(right, 3, 200, 48)}
    bundle = compile_model(model, tmp_path, "--target", target)
    assert any("mma_" in name for name in kernels_of(bundle))
    require_driver(backend, target)
    exact = (inputs["a"].astype(int) - 3) @ (inputs["b"].astype(int) - int(zero_of(right, 250)))
    assert np.array_equal(run_bundle(bundle, inputs)[0], exact)


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "target"), [("opencl", "opencl"), ("cuda", "ptx:sm_90a")])
@pytest.mark.parametrize(("seed", "dtype"), [(0, np.int8), (1, np.uint8)])
def test_folded_rescales_move_few_values_and_by_a_step(tmp_path, backend, target, seed, dtype):
    require_driver(backend, target)
    generator = np.random.default_rng(seed)
    layers = [*list(LAYERS.values())[seed::2], *(random_layer(generator) for _ in range(6))]
    model, inputs = quantized(layers, dtype)
    outputs = run_bundle(compile_model(model, tmp_path, "--target", target), inputs)
    for layer, got, want in zip(layers, outputs, reference(model, inputs), strict=True):
        assert np.abs(got.astype(int) - want).max() <= 1, layer
        assert np.count_nonzero(got != want) <= max(1, 0.02 * want.size), layer


def test_f32_keeps_a_models_own_divisions(tmp_path):
    options = ["--target=ptx:sm_80", "--precision=f32"]
    bundle = compile_model(residual_layer(np.uint8, 16)[0], tmp_path, *options)
    ingot("inspect", bundle, "--extract", tmp_path)
    assert "div.rn" in (tmp_path / "ptx-sm_80.ptx").read_text().split(".entry")[-1]


def test_sums_that_f32_would_round_stay_integers(tmp_path):
    graph = """(uint8[32, 999] a, uint8[999, 32] b) => (int32[32, 32] y) {
        y = MatMulInteger(a, b, one, two) }"""
    model = make_model(graph, one=np.uint8(2), two=np.uint8(4))
    inputs = {"a": np.full((32, 999), 255, np.uint8), "b": np.full((999, 32), 255, np.uint8)}
    bundle = compile_model(model, tmp_path, "--target=opencl:expanded-mma")
    require_driver("opencl")
    assert np.all(run_bundle(bundle, inputs)[0] == 253 * 251 * 999)


@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
@pytest.mark.parametrize("scale", [2.0, 0.5])
def test_ties_go_to_even_whatever_the_zero_point(tmp_path, backend, target, scale):
    graph = """(int8[40, 32] x, float[8] z) => (uint8[40, 32] y, int8[8] q) {
        a = DequantizeLinear(x, one) b = DequantizeLinear(w, one) c = MatMul(a, b)
        y = QuantizeLinear(c, scale, odd) q = QuantizeLinear(z, one, signed) }"""
    numbers = {"one": np.float32(1), "scale": np.float32(scale), "odd": np.uint8(101)}
    model = make_model(graph, w=np.eye(32, dtype=np.int8), signed=np.int8(-3), **numbers)
    z = np.float32([0.5, 1.5, -2.5, 1e9, -1e30, np.inf, -np.inf, np.nan])
    inputs = {"x": integers(np.int8, 40, 32), "z": z}
    bundle = compile_model(model, tmp_path, "--target", target)
    require_driver(backend, target)
    y, q = run_bundle(bundle, inputs)
    assert np.array_equal(y, np.clip(np.round(inputs["x"] / scale) + 101, 0, 255))
    assert q.tolist() == [-3, -1, -5, 127, -128, 127, -128, 0]


@pytest.mark.parametrize(
    ("chip", "dtype", "form", "version"),
    [
        ("sm_80", np.uint8, r"m16n8k32\.row\.col\.s32\.u8\.s8", "7.4"),
        ("sm_90a", np.int8, r"wgmma\S*k32\.s32\.s8\.s8", "8.0"),
        ("sm_90a", np.uint8, r"wgmma\S*k32\.s32\.u8\.s8", "8.4"),
    ],
)
def test_a_layer_copies_its_bytes_and_never_divides(tmp_path, chip, dtype, form, version):
    bundle = compile_model(residual_layer(dtype, 128, 112)[0], tmp_path, f"--target=ptx:{chip}")
    ingot("inspect", bundle, "--extract", tmp_path)
    ptx = tmp_path / f"ptx-{chip}.ptx"
    layer = ptx.read_text().split(".entry")[-1]
    assert f".version {version}" in ptx.read_text()
    assert re.search(form, layer)
    assert "cp.async.cg" in layer
    assert "div." not in layer
    if not shutil.which("ptxas"):
        pytest.skip("no ptxas")
    subprocess.run(["ptxas", f"-arch={chip}", ptx, "-o", tmp_path / "cubin"], check=True)
