"""Arithmetic on variable lengths, against ONNX Runtime at every length of a range."""

import itertools

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from tool import (
    TARGETS,
    assert_close,
    compile_model,
    input_options,
    make_model,
    random,
    reference,
    refusal,
    run_bundle,
    save,
)

# Nodes may use these by name: `i3` is [3], `m3` is [-3], `s3` is 3 and `f3` is 3.0.
NUMBERS = {
    **{f"i{k}": np.int64([k]) for k in range(13)},
    **{f"m{k}": np.int64([-k]) for k in range(1, 6)},
    **{f"s{k}": np.int64(k) for k in range(2)},
    **{f"f{k}": np.float32(k) for k in range(8)},
}


def model_of(nodes, shapes, **weights):
    """The inputs are x and z. The nodes give y, and find the shape of x in `size`."""
    inputs = ", ".join(f"float[{s}] {name}" for name, s in zip("xz", shapes, strict=False))
    used = {name: value for name, value in NUMBERS.items() if name in nodes}
    model = make_model(
        f"({inputs}) => (float y) {{ size = Shape(x) {nodes} }}", 19, **used, **weights
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def check(folder, nodes, shapes, ranges, backend="cpu", **weights):
    """A call must fail where ONNX Runtime's does. Returns the lengths of those that do."""
    model = model_of(nodes, shapes, **weights)
    dims = [f"--dim={name}={values[0]}..{values[-1]}" for name, values in ranges.items()]
    bundle = compile_model(model, folder, *dims, "--target", TARGETS[backend])
    failed = []
    for point in itertools.product(*ranges.values()):
        lengths = dict(zip(ranges, point, strict=True))
        inputs = {
            name: random(*(int(lengths.get(extent, extent)) for extent in shape.split(",")))
            for name, shape in zip("xz", shapes, strict=False)
        }
        try:
            expected = reference(model, inputs)
        except (Fail, InvalidArgument, RuntimeException):
            assert "node '" in refusal("run", bundle, *input_options(folder, inputs)), lengths
            failed.append(point if len(point) > 1 else point[0])
            continue
        (got,) = run_bundle(bundle, inputs, "--poison")
        assert got.shape == expected[0].shape, lengths
        if got.size:
            assert_close([got], expected)
    return failed


ROLL = "at = Mod({}, size) a = Slice(x, i0, at) b = Slice(x, at, size) y = Concat<axis = 0>(b, a)"
WINDOWS = """pads = Concat<axis = 0>(i0, more) padded = Pad(x, pads) whole = Add(size, more)
    count = Div(whole, i4) shape = Concat<axis = 0>(count, i4) windows = Reshape(padded, shape)
    soft = Softmax(windows) flat = Reshape(soft, m1) back = Slice(flat, i0, size)
    y = Add(x, back)"""
ALWAYS_WORK = {
    "roll": ROLL.format("m2"),
    "roll_past_the_length": ROLL.format("i5"),
    "tile": "y = Tile(x, i3)",
    "split": "a, b = Split<num_outputs = 2>(x) c = Neg(b) y = Concat<axis = 0>(c, a)",
    "top_k_by_where": "c = Less(i4, size) k = Where(c, i4, size) y, at = TopK(x, k)",
    "top_k_by_min": "k = Min(size, i4) y, at = TopK(x, k)",
    "top_half": "k = Div(size, i2) y, at = TopK(x, k)",
    "where_that_jumps": "c = Less(size, i5) k = Where(c, size, i3) y = Slice(x, i0, k)",
    "bound_that_changes_sign": "at = Sub(size, i5) y = Slice(x, at, size)",
    "quotient_of_a_negative": "a = Sub(size, i7) k = Div(a, i3) y = Slice(x, i0, k)",
    "quotient_by_a_length": "k = Div(i7, size) y = Slice(x, i0, k)",
    "windows_by_two_remainders": "a = Mod(size, i4) b = Sub(i4, a) more = Mod(b, i4)" + WINDOWS,
    "windows_by_negation": "a = Neg(size) more = Mod(a, i4)" + WINDOWS,
    "windows_by_ceiling": """a = Cast<to = 1>(size) b = Div(a, f4) c = Ceil(b) d = Cast<to = 7>(c)
        e = Mul(d, i4) more = Sub(e, size)"""
    + WINDOWS,
    "share_in_floats": """a = Cast<to = 1>(size) b = Div(a, f7) c = Mul(b, f3) k = Cast<to = 7>(c)
        y = Slice(x, i0, k)""",
    "range_of_centres": """a = Cast<to = 1>(size) end = Squeeze(a) half = Div(f1, f2)
        centres = Range(half, end, f1) y = Mul(x, centres)""",
    "range_of_halves": """a = Cast<to = 1>(size) end = Squeeze(a) half = Div(f1, f2)
        y = Range(f3, end, half)""",
    "wrap": 'pads = Concat<axis = 0>(i2, i3) y = Pad<mode = "wrap">(x, pads)',
    "halves_joined": """evens = Slice(x, i0, size, i0, i2) odds = Slice(x, i1, size, i0, i2)
        both = Concat<axis = 0>(evens, odds) y = Add(x, both)""",
}


@pytest.mark.parametrize("name", ALWAYS_WORK)
@pytest.mark.slow
def test_what_holds_at_every_length(name, tmp_path):
    assert check(tmp_path, ALWAYS_WORK[name], ["n"], {"n": range(2, 12)}) == []


@pytest.mark.parametrize("name", [name for name in ALWAYS_WORK if name != "split"])
def test_a_long_range_needs_no_check_either(name, tmp_path):
    model = model_of(ALWAYS_WORK[name], ["n"])
    bundle = compile_model(model, tmp_path, "--dim=n=2..100000")
    assert b"do not fit" not in bundle.read_bytes()
    inputs = {"x": random(4099)}
    (expected,) = reference(model, inputs)
    np.testing.assert_allclose(run_bundle(bundle, inputs)[0], expected, atol=1e-5, strict=True)


SOMETIMES_WORK = {
    "top_k": ("y, at = TopK(x, i3)", [1, 2]),
    "rows": ("shape = Concat<axis = 0>(m1, i3) y = Reshape(x, shape)", [1, 2, 4, 5, 7]),
    "pairs": (
        "k = Div(size, i2) shape = Concat<axis = 0>(k, i2) y = Reshape(x, shape)",
        [1, 3, 5, 7],
    ),
    "fixed_shape": ("shape = Concat<axis = 0>(i2, i3) y = Reshape(x, shape)", [1, 2, 3, 4, 5, 7]),
    "parts": ("parts = Concat<axis = 0>(i2, i3) a, y = Split(x, parts)", [1, 2, 3, 4, 6, 7]),
    "squeeze": ("y = Squeeze(x, i0)", [2, 3, 4, 5, 6, 7]),
    "halves_multiplied": (
        "a = Slice(x, i0, size, i0, i2) b = Slice(x, i1, size, i0, i2) y = MatMul(a, b)",
        [1, 3, 5, 7],
    ),
}


@pytest.mark.parametrize("name", SOMETIMES_WORK)
def test_what_holds_at_some_lengths_is_checked_in_the_call(name, tmp_path):
    nodes, failing = SOMETIMES_WORK[name]
    assert check(tmp_path, nodes, ["n"], {"n": range(1, 8)}) == failing


def test_a_skip_connection_needs_an_even_length(backend, tmp_path):
    nodes = """half = MaxPool<kernel_shape = [2], strides = [2]>(x) whole = Resize(half, , twice)
        y = Add(x, whole)"""
    twice = np.float32([1, 1, 2])
    assert check(tmp_path, nodes, ["1,1,n"], {"n": range(2, 6)}, backend, twice=twice) == [3, 5]


@pytest.mark.parametrize("node", ["Add", "Concat<axis = 1>"])
def test_two_names_for_one_length(node, tmp_path):
    ranges = {"n": range(2, 4), "k": range(2, 5)}
    failed = check(tmp_path, f"y = {node}(x, z)", ["n,2", "k,2"], ranges)
    assert failed == [(2, 3), (2, 4), (3, 2), (3, 4)]


@pytest.mark.parametrize("least", [0, 1])
@pytest.mark.parametrize(
    "nodes", ["y = Add(x, z)", "s = Shape(z) y = Expand(x, s)", "a = Add(x, z) y = Add(z, a)"]
)
@pytest.mark.slow
def test_a_length_is_broadcast_in_the_calls_where_it_is_one(nodes, least, tmp_path):
    failed = check(tmp_path, nodes, ["n", "k"], {"n": range(least, 4), "k": range(1, 4)})
    assert [point for point in failed if point[0] > 0] == [(2, 3), (3, 2)]


def test_blocks_of_two_variable_sides(tmp_path):
    ranges = {"h": range(2, 5), "w": range(4, 7)}
    failed = check(tmp_path, "y = SpaceToDepth<blocksize = 2>(x)", ["1,2,h,w"], ranges)
    assert failed == [(2, 5), (3, 4), (3, 5), (3, 6), (4, 5)]


@pytest.mark.parametrize("mode", ["wrap", "reflect", "edge"])
def test_padding_longer_than_the_axis(mode, tmp_path):
    model = model_of(f'y = Pad<mode = "{mode}">(x, pads)', ["2,n"], pads=np.int64([0, 5, 0, 3]))
    bundle = compile_model(model, tmp_path, "--dim=n=0..7")
    for n in range(1, 8):
        expected = np.pad(random(2, n), [(0, 0), (5, 3)], mode)
        assert_close(run_bundle(bundle, {"x": random(2, n)}, "--poison"), [expected])
    assert "left to pad" in refusal("run", bundle, *input_options(tmp_path, {"x": random(2, 0)}))


@pytest.mark.parametrize(
    ("scale", "mode"), [(0.4, "linear"), (0.7, "nearest"), (1 / 3, "linear"), (1.7, "nearest")]
)
@pytest.mark.slow
def test_any_scale_gives_onnx_runtimes_size(scale, mode, tmp_path):
    nodes = f'y = Resize<mode = "{mode}">(x, , scales)'
    scales = np.float32([1, 1, 1, scale])
    assert check(tmp_path, nodes, ["1,1,2,n"], {"n": range(3, 22)}, scales=scales) == []


MUST_AGREE = {
    "einsum": ('y = Einsum<equation = "ab,ac->bc">(x, z)', ["n,4", "m,3"]),
    "initial_state": ("y = GRU<hidden_size = 3>(x, w, r, , , z)", ["2,n,4", "1,m,3"]),
    "grid": ("y = GridSample(x, z)", ["n,2,3,3", "m,2,2,2"]),
}


@pytest.mark.parametrize("name", MUST_AGREE)
def test_lengths_that_are_written_differently_are_compared_in_the_call(name, tmp_path):
    weights = {"w": random(1, 9, 4), "r": random(1, 9, 3)} if name == "initial_state" else {}
    ranges = {"n": range(2, 4), "m": range(2, 4)}
    assert check(tmp_path, *MUST_AGREE[name], ranges, **weights) == [(2, 3), (3, 2)]


def test_indices_may_be_shorter_than_the_data_but_not_longer(tmp_path):
    nodes = "at = Cast<to = 7>(z) y = GatherElements<axis = 1>(x, at)"
    assert check(tmp_path, nodes, ["n,3", "m,1"], {"n": range(2, 4), "m": range(2, 4)}) == [(2, 3)]


def test_the_number_of_filters_may_vary(tmp_path):
    ranges = {"n": range(3, 5), "m": range(1, 4)}
    assert check(tmp_path, "y = Conv(x, z)", ["1,2,n", "m,2,3"], ranges) == []


def test_a_transposed_convolution_after_same_padding(tmp_path):
    nodes = """c = Conv<strides = [2], auto_pad = "SAME_UPPER">(x, w)
        y = ConvTranspose<strides = [2], pads = [1, 1]>(c, w)"""
    assert check(tmp_path, nodes, ["1,2,n"], {"n": range(1, 9)}, w=random(2, 2, 3)) == []


def test_sizes_that_the_data_decides_are_compared_too(tmp_path):
    nodes = """mask = Greater(x, f0) found = NonZero(mask) at = Transpose(found)
        values = GatherND(x, at) count = Shape(values) k = Min(count, i3) best, i = TopK(values, k)
        total = ReduceSum(best) source = Add(z, total) updates = Slice(source, i0, count)
        y = ScatterND(x, at, updates)"""
    failed = check(tmp_path, nodes, ["n", "4"], {"n": range(1, 13)})
    assert failed == [n for n in range(1, 13) if (random(n) > 0).sum() > 4] != []


WHILE = """steps = Squeeze(size) starts = Less(s0, steps)
    count, total, y = Loop(steps, starts, s0, f0) <body = b
        (int64 trip, bool on, int64 t, float sum) => (bool more, int64 u, float next, float out) {{
            item = Gather(x, t) next = Add(sum, item) out = Identity(next)
            u = Add(t, s1) more = Less({}, steps) }}>"""


def test_a_while_loop_that_counts_to_a_length_stacks_its_results(tmp_path):
    assert check(tmp_path, WHILE.format("u"), ["n"], {"n": range(1, 6)}) == []


def test_a_while_loop_that_ends_early_is_not_taken_for_a_counted_one(tmp_path):
    nodes = WHILE.format("v").replace("more = ", "v = Add(u, s1) more = ")
    model = model_of(nodes, ["n"])
    y, count = run_bundle(compile_model(model, tmp_path, "--dim=n=1..5"), {"x": random(4)})
    assert count == 3
    assert_close([y[:3]], reference(model, {"x": random(4)}))


def test_a_demand_that_no_length_meets_is_refused(tmp_path):
    nodes = "a = Tile(x, i2) b = Concat<axis = 0>(a, z) y = Add(a, b)"
    path = save(model_of(nodes, ["n", "1"]), tmp_path / "model.onnx")
    assert "broadcast" in refusal("compile", path, "--dim=n=1..9", "-o", tmp_path / "bundle")


GROWING = """y = Loop(many, yes, x) <body = b (int64 trip, bool on, float[a] old)
    => (bool more, float[b] new) {{ new = Concat<axis = 0>(old, {}) more = {} }}>"""


def test_a_loop_past_the_unrolling_limit_is_refused_before_it_is_unrolled(tmp_path):
    # Doubling would meet the limit on elements within 40 trips.
    numbers = {"many": np.int64(100_000), "yes": np.bool_(True)}
    model = model_of(GROWING.format("old", "Identity(on)"), ["1"], **numbers)
    path = save(model, tmp_path / "model.onnx")
    assert "--limit Loop_y=N" in refusal("compile", path, "-o", tmp_path / "bundle")
    assert check(tmp_path, GROWING.format("x", "Less(trip, s1)"), ["1"], {}, **numbers) == []
