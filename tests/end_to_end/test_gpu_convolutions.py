"""Convolutions on tensor cores, and the norms and resizes that networks put between them."""

import json

import numpy as np
import pytest

from tool import (
    TENSOR_CORES,
    assert_close,
    compile_model,
    kernels_of,
    make_model,
    random,
    reference,
    require_driver,
    run_bundle,
)

WARPGROUPS = [
    pytest.param("opencl", "opencl:expanded-mma", marks=pytest.mark.slow),
    ("cuda", "ptx:sm_90a"),
]


def with_dear_loads(target, folder):
    """A profile on which even a small convolution slides its window."""
    costs = {"operand_byte": 1e3, "wgmma_operand_byte": 10, "window_byte": 1e3}
    path = folder / "profile.json"
    path.write_text(json.dumps({"base": target, "compute_units": 1, "costs": costs}))
    return path


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(("backend", "target"), WARPGROUPS)
@pytest.mark.parametrize(
    ("shape", "window", "attributes"),
    [
        ((2, 32, 9, 13), (3, 3), "pads = [1, 1, 1, 1]"),
        ((1, 104, 17, 24), (2, 5), "pads = [0, 3, 1, 1], strides = [2, 1]"),
        ((1, 128, 70), (3,), "pads = [0, 0]"),
    ],
)
def test_a_window_slides_over_one_copy_of_its_pixels(
    tmp_path, backend, target, shape, window, attributes
):
    graph = f"(float{list(shape)} x) => (y) {{ a = Abs(x) y = Conv<{attributes}>(a, w) }}"
    model = make_model(graph, w=small_integers(24, shape[1], *window))
    inputs = {"x": small_integers(*shape)}
    profile = with_dear_loads(target, tmp_path)
    bundle = compile_model(model, tmp_path, "--target", profile, "--precision=f16")
    assert "sliding" in kernels_of(bundle)[1]
    require_driver(backend, target)
    assert_close(run_bundle(bundle, inputs), reference(model, inputs), 0)


@pytest.mark.parametrize(("backend", "target"), WARPGROUPS)
def test_a_sliding_window_of_bytes_is_padded_with_the_zero_point(tmp_path, backend, target):
    graph = """(uint8[2, 7, 6, 144] x) => (y) {
        a = BitwiseNot(x) b = Transpose<perm = [0, 3, 1, 2]>(a)
        y = ConvInteger<pads = [1, 1, 1, 1]>(b, w, zero) }"""
    model = make_model(graph, 18, w=np.int8(small_integers(32, 144, 3, 3)), zero=np.uint8(77))
    inputs = {"x": np.uint8(25 * small_integers(2, 7, 6, 144) + 120)}
    bundle = compile_model(model, tmp_path, "--target", with_dear_loads(target, tmp_path))
    assert "sliding" in kernels_of(bundle)[1]
    require_driver(backend, target)
    assert_close(run_bundle(bundle, inputs), reference(model, inputs), 0)


@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
@pytest.mark.parametrize(
    ("channels", "attributes"),
    [(3, "pads = [2, 2, 2, 2], strides = [2, 2]"), (2, "pads = [0, 1, 0, 4], dilations = [2, 1]")],
)
def test_an_image_of_few_channels_is_copied_in_lines(
    tmp_path, backend, target, channels, attributes
):
    graph = f"(float[2, {channels}, 19, 17] x) => (y) {{ a = Neg(x) y = Conv<{attributes}>(a, w) }}"
    model = make_model(graph, w=small_integers(16, channels, 5, 5))
    inputs = {"x": small_integers(2, channels, 19, 17)}
    dump = tmp_path / "dump"
    bundle = compile_model(model, tmp_path, "--target", target, "--precision=f16", "--dump", dump)
    (product,) = [x for x in next(dump.glob("*.stage_operands*")).open() if "contract" in x]
    assert "over [1, 5, " in product
    require_driver(backend, target)
    assert_close(run_bundle(bundle, inputs), reference(model, inputs), 0)


@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
@pytest.mark.parametrize(
    ("channels", "taps", "stride"), [(3, 7, 2), (3, 3, 2), (1, 3, 4), (3, 3, 1)]
)
def test_a_nan_in_a_line_reaches_only_its_own_windows(
    tmp_path, backend, target, channels, taps, stride
):
    graph = f"""(float[1, {channels}, 16, 24] x) => (y) {{
        a = Neg(x) y = Conv<pads = [1, 1, 1, 1], strides = [1, {stride}]>(a, w) }}"""
    model = make_model(graph, w=small_integers(16, channels, 3, taps))
    x = small_integers(1, channels, 16, 24)
    for i in range(4):
        x[0, 0, 4 * i, 8 + i] = np.nan
    bundle = compile_model(model, tmp_path, "--target", target, "--precision=f16")
    require_driver(backend, target)
    np.testing.assert_array_equal(run_bundle(bundle, {"x": x}), reference(model, {"x": x}))


@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
def test_an_infinite_border_is_no_fourth_channel(tmp_path, backend, target):
    graph = "(float[1, 3, 8, 8] x) => (y) { a = Neg(x) b = Pad(a, pads, fill) y = Conv(b, w) }"
    border = {"pads": np.int64([0, 0, 1, 1, 0, 0, 1, 1]), "fill": np.float32(np.inf)}
    model = make_model(graph, w=1 + abs(small_integers(16, 3, 3, 3)), **border)
    inputs = {"x": small_integers(1, 3, 8, 8)}
    bundle = compile_model(model, tmp_path, "--target", target, "--precision=f16")
    require_driver(backend, target)
    np.testing.assert_array_equal(run_bundle(bundle, inputs), reference(model, inputs))


def test_heads_are_not_taken_for_an_images_channels(tmp_path):
    graph = """(float[1, 4, 64, 32] x) => (y) {
        a = Neg(x) b = Transpose<perm = [0, 2, 1, 3]>(a) c = Flatten<axis = 2>(b) y = MatMul(c, w)
    }"""
    options = ["--target=ptx:sm_80", "--precision=f16", "--dump", tmp_path / "dump"]
    compile_model(make_model(graph, w=random(128, 64)), tmp_path, *options)
    graphs = [next(tmp_path.glob(f"dump/*.{x}*")).read_text() for x in ("stage_op", "byte_pr")]
    assert graphs[0] == graphs[1]


def test_a_large_product_copies_the_callers_floats_first(tmp_path):
    graph = "(float[2048, 512] x) => (y, z) { y = MatMul(x, w) z = MatMul(x, v) }"
    model = make_model(graph, w=random(512, 256), v=random(512, 128))
    names = kernels_of(compile_model(model, tmp_path, "--target=ptx:sm_90a", "--precision=f16"))
    assert [name.split("_")[1] for name in names] == ["across", "wgmma"]


@pytest.mark.parametrize("target", ["opencl", "ptx:sm_90a"])
@pytest.mark.parametrize("shape", [(2, 8, 50, 90), (1, 4, 33000)])
def test_a_long_norm_reads_its_input_twice_and_loses_no_digits(tmp_path, target, shape):
    graph = f"""(float{list(shape)} x) => (y) {{
        a = Reshape(x, groups) b = InstanceNormalization(a, scale, bias) y = Reshape(b, whole) }}"""
    numbers = {"groups": np.int64([0, 2, -1]), "whole": np.int64(shape)}
    model = make_model(graph, scale=np.float32([1, 1]), bias=np.float32([0, 0]), **numbers)
    bundle = compile_model(model, tmp_path, "--target", target)
    assert len(kernels_of(bundle)) == 3
    require_driver("opencl" if target == "opencl" else "cuda", target)
    # The mean dwarfs the spread, and moves along each row.
    x = np.float32(1000 + random(*shape) + np.linspace(0, 9, np.prod(shape)).reshape(shape))
    rows = np.float64(x).reshape(shape[0], 2, -1)
    exact = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)
    assert_close(run_bundle(bundle, {"x": x}), [np.float32(exact).reshape(shape)], 1e-4)


@pytest.mark.parametrize("target", ["opencl", "ptx:sm_90a"])
@pytest.mark.parametrize("mode", ["half_pixel", "align_corners"])
def test_bilinear_interpolation_is_one_kernel(tmp_path, target, mode):
    graph = f"""(float[2, 8, 11, 13] x) => (y) {{
        y = Resize<mode = "linear", coordinate_transformation_mode = "{mode}">(x, , factors) }}"""
    model = make_model(graph, factors=np.float32([1, 1, 2, 3]))
    bundle = compile_model(model, tmp_path, "--target", target)
    assert len(kernels_of(bundle)) == 1
    require_driver("opencl" if target == "opencl" else "cuda", target)
    inputs = {"x": random(2, 8, 11, 13)}
    assert_close(run_bundle(bundle, inputs), reference(model, inputs), 1e-5)
