"""Attention as one GPU kernel: when it is recognised, and what it makes of special values."""

import numpy as np
import pytest

from onnx_cases import model_of
from tool import (
    TENSOR_CORES,
    assert_close,
    compile_model,
    inspect,
    make_model,
    random,
    reference,
    require_driver,
    run_bundle,
)

SCORES = "t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t)"
PLAIN = f"{SCORES} p = Softmax(s) y = MatMul(p, v)"
MASKED = f"{SCORES} l = Add(s, mask) p = Softmax(l)"


FORMS = [
    *((*place, "f16") for place in TENSOR_CORES),
    ("opencl", "opencl", "f32"),
    ("cuda", "ptx:sm_80", "f32"),
    ("cuda", "ptx:sm_80", "tf32"),
]


def heads(queries=20, keys=50, features=16):
    return {
        "q": random(2, queries, features),
        "k": random(2, keys, features, seed=1),
        "v": random(2, keys, features, seed=2),
    }


def kernels(model, folder, target="ptx:sm_80", precision="f16", *options):
    bundle = compile_model(model, folder, "--target", target, "--precision", precision, *options)
    return [kernel["name"] for kernel in inspect(bundle)["variants"][0]["kernels"]]


def is_fused(names):
    return any("attention" in name for name in names)


@pytest.mark.parametrize(
    "nodes",
    [
        PLAIN,
        f"{SCORES} c = Tanh(s) l = Mul(c, s) p = Softmax(l) y = MatMul(p, v)",
        f"""{SCORES} m = ReduceMax(s, last) d = Sub(s, m) e = Exp(d) z = ReduceSum(e, last)
            p = Div(e, z) y = MatMul(p, v)""",
    ],
)
def test_each_spelling_of_attention_is_one_kernel(nodes, tmp_path):
    names = kernels(model_of(nodes, heads(), "y", last=np.array([-1]))[0], tmp_path)
    assert len(names) == 1
    assert is_fused(names)


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        (PLAIN, "y p"),
        (PLAIN, "y s"),
        (f"{SCORES} p = Softmax<axis = 1>(s) y = MatMul(p, v)", "y"),
        (f"{SCORES} p = Softmax(s) y = MatMul(p, s)", "y"),
        (f"{SCORES} p = Softmax(s) r = Transpose<perm = [0, 2, 1]>(p) y = MatMul(r, v)", "y"),
        (
            f"""{SCORES} m = ReduceMax(s, last) d = Sub(s, m) e = Exp(d) z = ReduceSum(e, middle)
                p = Div(e, z) y = MatMul(p, v)""",
            "y",
        ),
    ],
)
def test_what_only_resembles_attention_is_left_alone(nodes, outputs, tmp_path):
    axes = {"last": np.array([-1]), "middle": np.array([1])}
    assert not is_fused(kernels(model_of(nodes, heads(32, 32), outputs, **axes)[0], tmp_path))


@pytest.mark.parametrize(
    ("target", "precision"),
    [("ptx:sm_75", "f16"), ("ptx:sm_80", "tf32"), ("ptx:sm_80", "f16"), ("opencl", "f32")],
)
def test_a_head_of_256_fits_every_kind_of_target(target, precision, tmp_path):
    assert is_fused(
        kernels(model_of(PLAIN, heads(features=256), "y")[0], tmp_path, target, precision)
    )


@pytest.mark.parametrize("target", ["ptx:sm_75", "opencl", "opencl:adreno-630", "opencl:mali-g76"])
def test_memory_is_linear_in_the_length(target, tmp_path):
    shape = "float[12, n, 64]"
    model = make_model(f"({shape} q, {shape} k, {shape} v) => (y) {{ {PLAIN} }}")
    assert is_fused(kernels(model, tmp_path, target, "f32", "--dim=n=1..8192"))
    assert len(inspect(tmp_path / "model.bundle")["variants"][0]["kernels"]) == 1


@pytest.mark.parametrize(("features", "fits"), [(32, True), (256, False)])
def test_attention_is_one_kernel_only_where_a_tile_fits(features, fits, tmp_path):
    profile = tmp_path / "small.json"
    profile.write_text('{"base": "ptx:sm_80", "shared_bytes": 16384}')
    model, _ = model_of(PLAIN, heads(features=features), "y")
    assert is_fused(kernels(model, tmp_path, profile)) == fits


def test_a_profile_without_room_for_a_warp_gets_separate_kernels(tmp_path):
    profile = tmp_path / "narrow.json"
    profile.write_text('{"base": "ptx:sm_80", "max_global": [16, 1024, 1024]}')
    assert not is_fused(kernels(model_of(PLAIN, heads(), "y")[0], tmp_path, profile))


def test_weights_that_the_model_rounds_to_eight_bits_stay_rounded(tmp_path):
    nodes = f"{SCORES} p = Softmax(s) r = Cast<to = 17>(p) w = Cast<to = 1>(r) y = MatMul(w, v)"
    assert not is_fused(kernels(model_of(nodes, heads(), "y")[0], tmp_path))


@pytest.mark.parametrize(("backend", "target", "precision"), FORMS)
@pytest.mark.parametrize(
    "ending", ["y = MatMul(p, v)", "n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"]
)
def test_masks_of_any_size_mean_what_the_softmax_says(backend, target, precision, ending, tmp_path):
    require_driver(backend, target)
    mask = np.zeros((20, 50), np.float32)
    mask[0, :-1] = mask[1] = -np.inf
    mask[2] = mask[3, :40] = np.finfo(np.float32).min
    mask[4], mask[5, 7] = -1e4, 1e9
    mask[6, 3], mask[7, 45] = np.inf, np.nan
    model, inputs = model_of(
        f"{MASKED} {ending}", heads() | {"mask": mask}, "y", zero=np.float32(0)
    )
    assert is_fused(kernels(model, tmp_path, target, precision))

    logits = inputs["q"] @ inputs["k"].transpose(0, 2, 1) + mask
    with np.errstate(invalid="ignore"):
        exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    weights = exponentials / exponentials.sum(axis=-1, keepdims=True)
    expected = (np.nan_to_num(weights) if "IsNaN" in ending else weights) @ inputs["v"]
    (result,) = run_bundle(tmp_path / "model.bundle", inputs, "--poison")
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4 if precision == "f32" else 2e-3)


@pytest.mark.parametrize(
    ("backend", "target", "precision"), [*FORMS[1:], ("opencl", "opencl:images", "f32")]
)
def test_keys_outside_a_window_are_never_read(backend, target, precision, tmp_path):
    """NaNs among the hidden values would reach the result, even with a weight of zero."""
    require_driver(backend, target)
    inputs = heads(70, 2000, 4)
    behind = np.arange(1100, 1170)[:, None] - np.arange(2000)
    inputs["mask"] = np.float32(np.where((behind >= 0) & (behind < 50), 0, -np.inf))
    model, inputs = model_of(f"{MASKED} y = MatMul(p, v)", inputs, "y")
    assert is_fused(kernels(model, tmp_path, target, precision))
    expected = reference(model, inputs)
    inputs["v"][:, :1024] = inputs["v"][:, 1536:] = np.nan
    result = run_bundle(tmp_path / "model.bundle", inputs, "--poison")
    assert_close(result, expected, 1e-5 if precision == "f32" else 1e-2)


@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
def test_blocks_share_the_keys_of_a_long_cache_as_it_fills(backend, target, tmp_path):
    require_driver(backend, target)
    model, _ = model_of(PLAIN, heads(1), "y")
    for tensor in model.graph.input[1:]:
        tensor.type.tensor_type.shape.dim[1].dim_param = "keys"
    (name,) = kernels(model, tmp_path, target, "f16", "--dim=keys=1..8000")
    assert is_fused([name])
    assert not name.endswith("split1")
    for keys in 1, 2500, 8000:
        inputs = heads(1, keys) | {"q": 8 * random(2, 1, 16)}
        first = run_bundle(tmp_path / "model.bundle", inputs, "--poison")
        assert_close(first, reference(model, inputs), 1e-2)
        assert_close(run_bundle(tmp_path / "model.bundle", inputs, "--steps=3"), first, 0)
