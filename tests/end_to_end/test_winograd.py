"""By default, Winograd's method shows in no result beyond ordinary rounding."""

import itertools

import numpy as np
import pytest

from tool import assert_close, compile_model, inspect, make_model, random, reference, run_bundle

IMAGE, FILTERS, SAME = (1, 16, 24, 24), (16, 16, 3, 3), "pads=[1,1,1,1]"


def uses_winograd(bundle):
    return any("winograd" in kernel["name"] for kernel in inspect(bundle)["variants"][0]["kernels"])


def convolution(image, weights, operator=f"Conv<{SAME}>"):
    return make_model(f"(float{list(image)} x) => (y) {{ y = {operator}(x, w) }}", w=weights)


def hard_inputs(shape):
    """A batch with one kind of trouble in each image, and at many places within a patch."""
    dice = np.random.default_rng(0)
    spots = dice.random(shape[1:]) < 0.015
    spots.flat[[0, -1]] = True
    regions = np.indices(shape[1:]).sum(axis=0) // 19 % 2 == 0
    images = []
    for value in (1e3, 1e6, 1e37, np.inf, -np.inf, np.nan):
        images.append(random(*shape))
        images[-1][1][spots] = value
    images += [random(*shape) * np.where(regions, 1, scale) for scale in (0, 1e-4, 1e-25)]
    images += [random(*shape) * spots, random(*shape) * regions * 1e-25]
    return np.float32(images)


def assert_local(bundle, x, weights, operator):
    """Each result's error is measured against the sum of its own terms' magnitudes."""
    (alone,), (shared,) = (run_bundle(bundle, {"x": x}, "--poison", "--threads", n) for n in (1, 5))
    np.testing.assert_array_equal(alone, shared)
    (want,) = reference(convolution(x.shape, weights, operator), {"x": x})
    (size,) = reference(convolution(x.shape, np.abs(weights), operator), {"x": np.abs(x)})
    finite = np.isfinite(want)
    np.testing.assert_array_equal(alone[~finite], want[~finite])
    np.testing.assert_array_less(np.abs(alone[finite] - want[finite]), 2e-5 * size[finite] + 1e-38)


def weights_away_from_zero(*shape):
    """So that a window with one large term has a known size."""
    weights = random(*shape)
    return weights + np.copysign(np.float32(0.1), weights)


@pytest.mark.parametrize(
    ("shape", "filters", "operator"),
    [
        ((20, 29, 31), (27, 20, 3, 3), f"Conv<{SAME}>"),
        ((48, 201), (64, 48, 5), "Conv<pads=[4,0]>"),
        ((16, 40, 41), (32, 16, 7, 7), "Conv<pads=[3,3,3,3], strides=[2,2]>"),
        ((48, 150), (64, 48, 3), "Conv<pads=[4,0], dilations=[2]>"),
        # These are cut into segments, of which the last lacks a tap.
        ((48, 201), (64, 48, 11), "Conv<pads=[5,5]>"),
        ((48, 201), (64, 48, 7), "Conv<pads=[9,9], dilations=[3]>"),
        # These have so many weights that the direct path recovers them from their transforms.
        ((256, 4, 7), (256, 256, 3, 3), f"Conv<{SAME}>"),
        ((128, 301), (128, 128, 11), "Conv<pads=[5,5]>"),
        ((128, 2, 40), (160, 128, 1, 7), "Conv<pads=[0,3,0,3]>"),
    ],
)
@pytest.mark.slow
def test_a_result_depends_only_on_its_window(shape, filters, operator, tmp_path):
    x, weights = hard_inputs(shape), weights_away_from_zero(*filters)
    bundle = compile_model(convolution(x.shape, weights, operator), tmp_path)
    assert uses_winograd(bundle)
    assert_local(bundle, x, weights, operator)


def test_a_channel_in_large_units_hides_no_outlier(tmp_path):
    x, weights = random(*IMAGE), weights_away_from_zero(*FILTERS)
    x[:, 0] *= 1e6
    weights[:, 0] *= 1e-6
    x[0, 1, 9, 10] = 1e6
    bundle = compile_model(convolution(IMAGE, weights), tmp_path)
    assert uses_winograd(bundle)
    assert_local(bundle, x, weights, f"Conv<{SAME}>")


def test_an_outlier_that_meets_a_zero_weight_leaves_no_trace(tmp_path):
    x, weights = random(*IMAGE), random(*FILTERS)
    x[0, 1, 9, 10] = 1e6
    weights[:, 1, 1, 1] *= np.arange(16) % 2
    bundle = compile_model(convolution(IMAGE, weights), tmp_path)
    assert uses_winograd(bundle)
    assert_local(bundle, x, weights, f"Conv<{SAME}>")


def test_padding_alone_sends_no_patch_down_the_direct_path(tmp_path):
    """Only a transform lets inputs from outside a corner's window change how it rounds."""
    x = np.maximum(random(2, 32, 27, 27), 0)
    other = np.maximum(random(*x.shape, seed=1), 0)
    for rows, columns in itertools.product([slice(2), slice(-2, None)], repeat=2):
        other[..., rows, columns] = x[..., rows, columns]
    bundle = compile_model(convolution(x.shape, random(32, 32, 3, 3)), tmp_path)
    (before,), (after,) = (run_bundle(bundle, {"x": image}) for image in (x, other))
    assert (before != after)[..., ::26, ::26].any(axis=(0, 1)).all()


def with_taps(taps):
    return random(*FILTERS) * np.float32(taps)


def with_one_column_that_copies():
    weights = random(*FILTERS)
    weights[3] = 0
    weights[3, 3, 1, 1] = 1
    return weights


UNSAFE_WEIGHTS = {
    "ones": np.ones(FILTERS, np.float32),
    "non-negative": np.abs(random(*FILTERS)),
    "integers": np.sign(random(*FILTERS)) * np.ceil(4 * np.abs(random(*FILTERS, seed=1))),
    "sparse": random(*FILTERS) * (random(*FILTERS, seed=1) > 0),
    "masked": with_taps([[1, 1, 1], [1, 1, 0], [0, 0, 0]]),
    "a tiny tap": with_taps([[1, 1, 1], [1, 1, 1], [1, 1, 1e-6]]),
    "a copy": with_one_column_that_copies(),
}


@pytest.mark.parametrize("weights", UNSAFE_WEIGHTS.values(), ids=UNSAFE_WEIGHTS)
def test_weights_with_structure_are_summed_directly(weights, tmp_path):
    assert not uses_winograd(compile_model(convolution(IMAGE, weights), tmp_path))


def read_by(readers, image=IMAGE):
    graph = f"(float{list(image)} x) => (y) {{ c = Conv<{SAME}>(x, w) \n {readers} }}"
    return make_model(
        graph,
        w=random(*FILTERS),
        learned=random(16, 16, 1, 1),
        ones=np.ones((16, 16, 1, 1), np.float32),
        gains=random(16),
        zero=np.float32(0),
        half=np.float32(0.5),
        trips=np.int64(3),
    )


def in_loop(body):
    image = f"float{list(IMAGE)}"
    ports = f"(int64 i, bool go, {image} v) => (bool on, {image} next)"
    return f"y = Loop(trips, , x) <body = g {ports} {{ on = Identity(go) \n {body} }}>"


@pytest.mark.parametrize(
    "readers",
    [
        "y = Equal(c, zero)",
        "y = Cast<to=6>(c)",
        "y = Div(x, c)",
        "y = Pow(c, x)",
        "y = ArgMax<axis=1>(c)",
        "y = LpNormalization<axis=1>(c)",
        "y = InstanceNormalization<epsilon=1e-12>(c, gains, gains)",
        "y = ThresholdedRelu(c)",
        "a = Less(c, zero) \n y = Where(a, half, c)",
        "a = Transpose(c) \n b = Mul(a, half) \n y = Floor(b)",
        "a = Concat<axis=1>(x, c) \n b = MaxPool<kernel_shape=[2,2]>(a) \n y = Sqrt(b)",
        "a = Less(x, zero) \n b = Where(a, c, x) \n y = Log(b)",
        "a = Conv(c, ones) \n y = Greater(a, zero)",
        in_loop("a = Add(v, c) \n next = Round(a)"),
        in_loop(f"a = Sqrt(v) \n next = Conv<{SAME}>(a, w)"),
    ],
)
def test_a_result_that_reaches_a_sensitive_reader_is_summed_directly(readers, tmp_path):
    assert not uses_winograd(compile_model(read_by(readers), tmp_path))


def test_continuous_readers_and_learned_layers_keep_the_method(tmp_path):
    readers = """a = LeakyRelu(c) \n b = Elu(a) \n d = Softplus(b) \n e = HardSwish(d)
        f = MaxPool<kernel_shape=[2,2]>(e) \n g = Conv(c, learned) \n h = Sqrt(g)
        i = AveragePool<kernel_shape=[2,2]>(h) \n y = Add(f, i)"""
    assert uses_winograd(compile_model(read_by(readers), tmp_path))


def test_a_norm_with_an_epsilon_keeps_the_method(tmp_path):
    model = read_by("y = InstanceNormalization(c, gains, gains)")
    bundle = compile_model(model, tmp_path)
    assert uses_winograd(bundle)
    x = random(*IMAGE)
    x[:, :8] = 3
    assert_close(run_bundle(bundle, {"x": x}), reference(model, {"x": x}), 2e-5)


def test_a_row_pipeline_respects_later_readers(tmp_path):
    readers = "a = MaxPool<kernel_shape=[2,2]>(c) \n y = Sqrt(a)"
    bundle = compile_model(read_by(readers, (1, 16, 64, 256)), tmp_path, "--row-pipelines")
    names = [kernel["name"] for kernel in inspect(bundle)["variants"][0]["kernels"]]
    assert any("rows" in name for name in names)
    assert not uses_winograd(bundle)


def test_options_overrule_the_analysis(tmp_path):
    model = convolution(IMAGE, UNSAFE_WEIGHTS["ones"])
    assert uses_winograd(compile_model(model, tmp_path, "--winograd"))
    assert not uses_winograd(compile_model(read_by("y = Relu(c)"), tmp_path, "--no-winograd"))
