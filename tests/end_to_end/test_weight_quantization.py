"""--weights, and --precision int8 with no table."""

import numpy as np
import pytest

from gguf_models import Model
from tool import (
    TARGETS,
    call,
    compile_model,
    ingot,
    inspect,
    make_model,
    product,
    random,
    reference,
    refusal,
    run_bundle,
    save,
)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def distance(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def constant_bytes(bundle):
    return inspect(bundle)["variants"][0]["weight_bytes"]


def rounded(weights, folder, *options):
    """The weights as the bundle has them."""
    bundle = compile_model(product(weights, len(weights)), folder, *options)
    return run_bundle(bundle, {"x": np.eye(len(weights), dtype=np.float32)})[0]


def test_int4_is_closer_than_q4_0_at_the_same_size(tmp_path):
    weights = normal(512, 32) * np.geomspace(1e-6, 1e6, 32, dtype=np.float32)
    blocks = weights.T.reshape(-1, 32)
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    q4_0 = (np.minimum(np.rint(blocks / steps), 7) * steps).reshape(32, -1).T
    ours = rounded(weights, tmp_path, "--weights=int4")
    sizes = weights.std(0)
    assert distance(ours / sizes, weights / sizes) < 0.9 * distance(q4_0 / sizes, weights / sizes)
    assert constant_bytes(tmp_path / "model.bundle") <= weights.size * 4.5 / 8 + 32 * 8


def test_int8_rounds_each_column_by_its_own_scale(tmp_path):
    weights = normal(75, 19) * np.geomspace(1e-6, 1e6, 19, dtype=np.float32)
    weights[:, 3] = 0
    errors = np.abs(rounded(weights, tmp_path, "--weights=int8") - weights)
    assert (errors <= np.abs(weights).max(0) / 254 * 1.001).all()
    assert errors.any()


def test_int4_takes_ragged_constant_and_one_sided_blocks(tmp_path):
    weights = normal(75, 19)
    weights[:, 0], weights[:, 1], weights[:, 2] = 0, -3, weights[:, 2] + 20
    ours = rounded(weights, tmp_path, "--weights=int4")
    np.testing.assert_allclose(ours[:, :2], weights[:, :2], rtol=1e-6, atol=1e-30)
    assert np.abs(ours - weights).max() < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["int4", "int8"])
def test_each_back_end_computes_with_the_rounded_weights(weights, backend, tmp_path):
    model = save(product(normal(160, 48), "n"), tmp_path / "model.onnx")
    for flags in ["--dim=n=1"], ["--dim=n=20", "--precision=int8"]:
        ingot("verify", model, "--target", TARGETS[backend], f"--weights={weights}", *flags)


def test_exempt_and_infinite_weights_stay_as_they_are(tmp_path):
    weights = normal(64, 32)
    assert (rounded(weights, tmp_path, "--weights=int4", "--precision=*_y=f32") == weights).all()
    weights[5, 7] = np.inf
    assert (rounded(weights, tmp_path, "--weights=int8")[:, :7] == weights[:, :7]).all()


def test_weights_that_are_quantized_already_are_left_and_that_is_said(tmp_path):
    graph = """(float[1, 64] x) => (float[1, 32] y) {
        w = DequantizeLinear(bytes, scale)
        y = MatMul(x, w)
    }"""
    model = make_model(graph, bytes=np.int8(normal(64, 32) * 30), scale=np.float32(0.5))
    bundle, x = tmp_path / "model.bundle", {"x": random(1, 64)}
    result = call("compile", save(model, tmp_path / "m.onnx"), "-o", bundle, "--weights=int4")
    assert "nothing was quantized" in result.stderr
    assert distance(run_bundle(bundle, x)[0], reference(model, x)[0]) < 1e-5


def test_a_pattern_must_match_a_node(tmp_path):
    model = save(product(normal(8, 8), 1), tmp_path / "model.onnx")
    command = "compile", model, "-o", tmp_path / "model.bundle"
    message = refusal(*command, "--precision=Conv*=f32")
    assert "no node's name matches 'Conv*'" in message
    assert "'MatMul_y'" in message
    for flags in ["*=f64"], ["=f32"], ["f16", "--precision=int8"]:
        assert call(*command, "--precision", *flags).returncode == 2


CONVOLUTION = """(float[2, 16, 6, 6] x) => (float[2, 16, 6, 6] y) {{
    active = {}(x)
    y = Conv<pads = [1, 1, 1, 1]>(active, w)
}}"""


def test_weights_leaves_a_window_in_float_and_says_so(tmp_path):
    model = save(make_model(CONVOLUTION.format("Relu"), w=normal(16, 16, 3, 3)), tmp_path / "m")
    result = call("compile", model, "-o", tmp_path / "model.bundle", "--weights=int8")
    assert result.returncode == 0
    assert "'Conv_y', which stays in float" in result.stderr


@pytest.mark.parametrize("activation", ["Relu", "Neg"])
def test_with_no_table_each_image_is_scaled_by_itself(activation, tmp_path):
    model = make_model(CONVOLUTION.format(activation), w=normal(16, 16, 3, 3))
    bundle = compile_model(model, tmp_path, "--precision=int8")
    x = random(2, 16, 6, 6) * np.float32([1e-6, 1e6])[:, None, None, None]
    for got, want in zip(
        run_bundle(bundle, {"x": x})[0], reference(model, {"x": x})[0], strict=True
    ):
        assert 1e-4 < distance(got, want) < 0.012
    x[0], x[1, 0, 0, 0] = 0, np.nan
    (y,) = run_bundle(bundle, {"x": x})
    assert not y[0].any()
    assert np.isnan(y[1, :, 0, 0]).all()


@pytest.mark.slow
def test_entry_points_and_a_tied_embedding_share_the_rounded_weights(tmp_path):
    model = Model("llama", "F16", layers=1, width=256, vocabulary=512, tied=True)
    file = model.save(tmp_path / "model.gguf")
    flags = "--weights=int4", "--dim=n=1..4", "--dim=context=8"
    ingot("compile", file, "-o", tmp_path / "model.bundle", *flags)
    vocabulary, layer = 512 * 256, 6 * 256 * 256
    least = vocabulary + layer * 4.5 / 8
    assert least < constant_bytes(tmp_path / "model.bundle") < 1.1 * least
    ingot("verify", file, *flags)
