"""The CPU's faster methods at sizes that are chosen at run time, from the least to the most."""

import numpy as np
import pytest

from tool import assert_close, compile_model, inspect, make_model, random, reference, run_bundle

pytestmark = pytest.mark.slow


def check(model, shapes, folder, dims, *options, make=random):
    """Returns the kernels' names. Poison shows a halo that does not follow the run-time end."""
    flags = [word for dim in dims.split() for word in ("--dim", dim)]
    bundle = compile_model(model, folder, *flags, *options)
    for shape in shapes:
        inputs = {"x": make(*shape)}
        alone, shared = (run_bundle(bundle, inputs, "--poison", "--threads", n) for n in (1, 5))
        assert_close(alone, reference(model, inputs), 2e-5)
        for one, other in zip(alone, shared, strict=True):
            np.testing.assert_array_equal(one, other)
    return " ".join(kernel["name"] for kernel in inspect(bundle)["variants"][0]["kernels"])


@pytest.mark.parametrize(
    ("taps", "attributes"),
    [
        (3, "pads=[2,2], dilations=[2]"),
        (7, "pads=[9,9], dilations=[3]"),
        (11, "pads=[5,5]"),
        (6, 'auto_pad="SAME_UPPER"'),
        (9, "pads=[4,4], strides=[2]"),
    ],
)
def test_winograd_serves_a_signal_of_any_length(taps, attributes, tmp_path):
    graph = f"(float[1,48,n] x) => (y) {{ y = Conv<{attributes}>(x, w) }}"
    model = make_model(graph, w=random(64, 48, taps))
    shapes = [(1, 48, n) for n in (1, 2, 17, 700, 2000)]
    assert "winograd" in check(model, shapes, tmp_path, "n=1..2000")


IMAGES = [(1, 32, 1, 1), (3, 32, 2, 9), (2, 32, 23, 1), (1, 32, 30, 37), (3, 32, 41, 40)]


@pytest.mark.parametrize("options", [[], ["--no-winograd"], ["--row-pipelines"]])
def test_windows_follow_a_batch_and_both_sides(options, tmp_path):
    graph = """(float[b,32,h,w] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, square)
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(a, square)
        d = Conv<pads=[2,2,2,2], group=32>(c, depthwise)
        e = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(d)
        y = Conv(e, wide)
    }"""
    model = make_model(
        graph,
        square=random(32, 32, 3, 3),
        depthwise=random(32, 1, 5, 5),
        wide=random(136, 32, 1, 1),
    )
    names = check(model, IMAGES, tmp_path, "b=0..3 h=1..41 w=1..40", *options)
    assert ("rows" in names) == (options == ["--row-pipelines"])
    assert options or "winograd" in names


def test_a_halo_of_zero_points_follows_the_run_time_end(tmp_path):
    graph = """(uint8[b,32,h,w] x) => (y, z) {
        y = ConvInteger<pads=[1,1,1,1]>(x, square, zero)
        z = ConvInteger<pads=[1,1,1,1], group=32>(x, depthwise, zero)
    }"""
    dice = np.random.default_rng(0)
    model = make_model(
        graph,
        square=dice.integers(0, 256, (24, 32, 3, 3), np.uint8),
        depthwise=dice.integers(0, 256, (32, 1, 3, 3), np.uint8),
        zero=np.uint8(77),
    )

    def make(*shape):
        return dice.integers(0, 256, shape, np.uint8)

    check(model, IMAGES, tmp_path, "b=1..3 h=1..41 w=1..40", make=make)


def test_padding_to_a_fixed_length_is_no_part_of_a_narrow_halo(tmp_path):
    graph = """(float[1,16,n] x) => (y, z) {
        a = Conv(x, point)
        y = Conv<pads=[1,1]>(a, w)
        length = Shape<start=2>(x)
        missing = Sub(full, length)
        pads = Concat<axis=0>(none, missing)
        padded = Pad(a, pads)
        z = Conv(padded, w)
    }"""
    model = make_model(
        graph,
        point=random(16, 16, 1),
        w=random(16, 16, 3),
        full=np.int64([48]),
        none=np.zeros(5, np.int64),
    )
    check(model, [(1, 16, n) for n in (1, 20, 47)], tmp_path, "n=1..47")


@pytest.mark.parametrize("shape", [(96, 200), (12548, 70)])
def test_any_number_of_rows_may_be_left_over(shape, tmp_path):
    """The deeper product outgrows the cache, and is taken in chunks."""
    model = make_model(f"(float[n,{shape[0]}] x) => (y) {{ y = MatMul(x, w) }}", w=random(*shape))
    shapes = [(n, shape[0]) for n in (1, 2, 5, 7, 15, 300)]
    check(model, shapes, tmp_path, "n=0..300")


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_single_row_has_a_version_of_its_own_over_the_same_weights(is_quantized, tmp_path):
    if is_quantized:
        values = np.random.default_rng(0).integers(-128, 128, (256, 200), np.int8)
        weights = {"q": values, "scales": random(200)}
    else:
        weights = {"w": random(256, 200)}
    source = "w = DequantizeLinear(q, scales)" if is_quantized else ""
    model = make_model(f"(float[n,256] x) => (y) {{ {source} y = MatMul(x, w) }}", **weights)
    assert "_or_" in check(model, [(n, 256) for n in (1, 2, 8)], tmp_path, "n=0..8")
    stored = inspect(tmp_path / "model.bundle")["variants"][0]["weight_bytes"]
    assert stored < 1.2 * sum(array.nbytes for array in weights.values())


def test_a_transpose_has_whole_squares_and_edges(tmp_path):
    model = make_model("(float[2,h,w] x) => (y) { r = Relu(x) y = Transpose<perm=[0,2,1]>(r) }")
    shapes = [(2, 1, 1), (2, 16, 32), (2, 3, 50), (2, 37, 21), (2, 70, 50)]
    assert "transpose" in check(model, shapes, tmp_path, "h=1..70 w=1..50")


@pytest.mark.parametrize(
    ("filters", "attributes"),
    [
        ((24, 1, 9, 9), "strides=[3,3], pads=[4,4,4,4], output_padding=[2,2]"),
        ((24, 20, 2, 2), "strides=[2,2]"),
        ((24, 1, 3, 3), "strides=[2,2], pads=[1,1,1,1]"),
        ((24, 3, 5, 5), "strides=[4,4], group=2"),
    ],
)
def test_a_transposed_convolution_of_any_size(filters, attributes, tmp_path):
    graph = f"(float[1,24,h,w] x) => (y) {{ y = ConvTranspose<{attributes}>(x, v) }}"
    shapes = [(1, 24, 1, 1), (1, 24, 7, 20), (1, 24, 20, 3)]
    check(make_model(graph, v=random(*filters)), shapes, tmp_path, "h=1..20 w=1..20")
