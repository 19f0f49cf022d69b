"""Sizes that the data decides and products of lengths, against ONNX Runtime."""

import numpy as np
import pytest

from tool import (
    TARGETS,
    assert_close,
    compile_model,
    input_options,
    inspect,
    make_model,
    random,
    reference,
    refusal,
    run_bundle,
    save,
)

# Nodes may use these by name: `i3` is [3], `m1` is [-1], `s3` is 3 and `f3` is 3.0.
NUMBERS = {
    **{f"i{k}": np.int64([k]) for k in range(5)},
    **{f"s{k}": np.int64(k) for k in range(10)},
    **{f"f{k}": np.float32(k) for k in range(5)},
    "m1": np.int64([-1]),
    "far": np.int64([1000]),
    "half": np.float32([0.5]),
    "yes": np.bool_(True),
    "endless": np.int64(2**63 - 1),
    "no_rows": np.zeros((0, 4), np.float32),
    "square": random(4, 4),
    "taps": random(4, 4, 3),
}
# From the rows of x: a whole number for each, with a bound or without; and some of the rows.
COLUMN = "column = Gather<axis = 1>(x, s0) "
FREE = COLUMN + "size = Abs(column) long = Mul(size, f4) d = Cast<to = 7>(long) "
BOUNDED = FREE.replace("d = Cast<to = 7>(long)", "cut = Clip(long, f0, f3) d = Cast<to = 7>(cut)")
TOTAL = "total = ReduceSum<keepdims = 0>(d) "
ROWS = COLUMN + "mask = Greater(column, f0) rows = Compress<axis = 0>(x, mask) "
LENGTH = "shape = Shape(x) n = Gather(shape, s0) "
REGULATOR = """ends = CumSum(d, s0) starts = Sub(ends, d) t = Range(s0, total, s1)
    frame = Unsqueeze(t, i1) before = Less(frame, ends) after = GreaterOrEqual(frame, starts)
    both = And(before, after) path = Cast<to = 1>(both) y = MatMul(path, x)"""


def loop(trips, initial, nodes, kind="float[a, 4]", result="y"):
    """The body turns `old` into `new`, and may set `more`."""
    more = "" if "more =" in nodes else "more = Identity(on)"
    return f"""{result} = Loop({trips}, yes, {initial}) <body = b (int64 trip, bool on, {kind} old)
        => (bool more, {kind.replace("[a", "[b")} new) {{ {nodes} {more} }}> """


def list_loop(nodes, join):
    start = LENGTH + "none = SequenceEmpty<dtype = 1>() "
    body = loop("n", "none", nodes, "seq(float)", "list").replace("seq(float)", "seq(float[])")
    return start + body + f"y = ConcatFromSequence<{join}>(list)"


def stacked_slices(start):
    """Each slice ends with its trip's row, and one whose sum is not negative ends the loop."""
    return f"""y = Loop(n, yes) <body = b (int64 trip, bool on) => (bool more, float[p, 4] part) {{
        at = Unsqueeze(trip, i0) end = Add(at, i1) part = Slice(x, {start}, end, i0)
        sum = ReduceSum<keepdims = 0>(part) more = Less(sum, f0) }}>"""


def branches(if_true, if_false):
    return f"""first = Gather(column, s0) c = Greater(first, f0) y = If(c) <
        then_branch = t () => (float[p, q] u) {{ {if_true} }},
        else_branch = e () => (float[r, s] v) {{ {if_false} }}>"""


CASES = {
    "length_regulator": BOUNDED + TOTAL + REGULATOR,
    "a_size_and_its_multiple": BOUNDED
    + TOTAL
    + """a = Range(s0, total, s1) twice = Mul(total, s2) b = Range(s0, twice, s2) c = Add(a, b)
        y = Cast<to = 1>(c)""",
    "positions_from_an_offset": FREE
    + TOTAL
    + LENGTH
    + "end = Add(total, n) at = Range(total, end, s1) y = Cast<to = 1>(at)",
    "slice": FREE + "from = Slice(d, i0, i1) to = Neg(from) y = Slice(x, from, to, i0)",
    "top_k": BOUNDED + "k = Slice(d, i0, i1) y, places = TopK(x, k)",
    "split": BOUNDED
    + """a = Slice(d, i0, i1) b = Sub(i4, a) sizes = Concat<axis = 0>(a, b)
        left, right = Split<axis = 1>(x, sizes) y = Concat<axis = 1>(right, left, left)""",
    "pad": BOUNDED + "a = Slice(d, i0, i1) pads = Concat<axis = 0>(a, i0, i1, a) y = Pad(x, pads)",
    "tile": BOUNDED + "a = Slice(d, i0, i1) times = Concat<axis = 0>(a, i2) y = Tile(x, times)",
    "resize": BOUNDED
    + """a = ReduceSum(d) b = Add(a, i1) sizes = Concat<axis = 0>(b, i4)
        y = Resize<mode = "linear">(x, , , sizes)""",
    "resize_by_scales": BOUNDED
    + """a = Slice(cut, i0, i1) b = Add(a, f1) one = Cast<to = 1>(i1)
        scales = Concat<axis = 0>(b, one) y = Resize<mode = "linear">(x, , scales)""",
    "range_by_a_step": BOUNDED
    + TOTAL
    + "a = Gather(d, s0) step = Add(a, s1) t = Range(s1, total, step) y = Cast<to = 1>(t)",
    "reshape": ROWS
    + """ones = Cast<to = 7>(mask) count = ReduceSum(ones) halves = Mul(count, i2)
        shape = Concat<axis = 0>(halves, i2) y = Reshape<allowzero = 1>(rows, shape)""",
    "pairs": ROWS
    + """turned = Transpose(rows) all = MatMul(rows, turned) flat = Flatten<axis = 0>(all)
        y = Softmax(flat)""",
    "convolution": ROWS
    + """some = Concat<axis = 0>(rows, square) turned = Transpose(some)
        image = Unsqueeze(turned, i0) c = Conv<pads = [1, 1]>(image, taps)
        y = ConvTranspose<strides = [2]>(c, taps)""",
    "many_parts": COLUMN
    + " ".join(
        f"c{k} = Gather<axis = 1>(x, s{k % 4}) k{k} = Greater(c{k}, f0) "
        f"r{k} = Compress<axis = 0>(x, k{k})"
        for k in range(10)
    )
    + f" y = Concat<axis = 0>({', '.join(f'r{k}' for k in range(10))})",
    "light_branches": ROWS + branches("u = Neg(rows)", "v = Slice(x, i0, i2, i1)"),
    "heavy_branches": COLUMN
    + branches(
        """w = MatMul(x, square) k = Gather<axis = 1>(w, s1) m = Greater(k, f0)
            u = Compress<axis = 0>(w, m)""",
        "v = Identity(x)",
    ),
    "branches_of_lists": COLUMN
    + """first = Gather(column, s0) c = Greater(first, f0) list = If(c) <
        then_branch = t () => (seq(float[]) u) { u = SequenceConstruct(x, column) },
        else_branch = e () => (seq(float[]) v) { a = Neg(column) v = SequenceConstruct(x, a) }>
        y = SequenceAt(list, s1)""",
    "loop_that_stacks_slices": LENGTH + stacked_slices("at"),
    "loop_that_appends": ROWS
    + "shape = Shape(rows) n = Gather(shape, s0) "
    + loop(
        "n",
        "no_rows",
        "at = Unsqueeze(trip, i0) row = Gather(rows, at) new = Concat<axis = 0>(old, row)",
    ),
    "loop_that_filters": loop(
        "s3",
        "x",
        "c = Gather<axis = 1>(old, trip) m = Less(c, f0) new = Compress<axis = 0>(old, m)",
    ),
    "loop_that_feeds_on_its_result": loop(
        "s9",
        "x",
        """mean = ReduceMean<axes = [0]>(old) row = MatMul(mean, square)
            new = Concat<axis = 0>(old, row) sum = ReduceSum<keepdims = 0>(row)
            more = Less(sum, f0)""",
    ),
    "list_of_rows": list_loop(
        "row = Gather(x, trip) new = SequenceInsert(old, row)", "axis = 1, new_axis = 1"
    ),
    "list_of_repeats": BOUNDED
    + list_loop(
        """row = Gather(x, trip) at = Unsqueeze(trip, i0) k = Gather(d, at)
            size2 = Concat<axis = 0>(k, i4) copies = Expand(row, size2)
            new = SequenceInsert(old, copies)""",
        "axis = 0",
    ),
}
ON_GPUS = ["length_regulator", "heavy_branches", "loop_that_appends", "pairs"]


def model_of(nodes, inputs="float[n, 4] x"):
    used = {name: value for name, value in NUMBERS.items() if name in nodes}
    model = make_model(f"({inputs}) => (float y) {{ {nodes} }}", 17, **used)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def check_call(bundle, model, x):
    """The result lies in a corner of the output, with zeros around it, and the counts say where."""
    (expected,) = reference(model, {"x": x})
    got, *counts = run_bundle(bundle, {"x": x}, "--poison")
    corner = tuple(map(slice, expected.shape))
    if expected.size:
        assert_close([got[corner]], [expected])
    got[corner] = 0
    assert not got.any()
    sizes = iter(expected.shape)
    assert all(count in sizes for count in np.ravel(counts))
    assert counts or got.shape == expected.shape


def check_case(name, folder, target):
    model = model_of(CASES[name])
    bundle = compile_model(model, folder, "--dim=n=1..9", "--target", target)
    for x in (random(9, 4), random(5, 4, seed=1), -abs(random(1, 4)) / 8, abs(random(2, 4))):
        check_call(bundle, model, x)


@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(name, tmp_path):
    check_case(name, tmp_path, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_on_gpus(name, backend, tmp_path):
    if backend == "cpu" or (backend == "opencl" and name not in ON_GPUS):
        pytest.skip("the CPU has its own test, and an OpenCL driver is slow to build kernels")
    check_case(name, tmp_path, TARGETS[backend])


def test_a_size_without_a_bound_needs_a_limit_and_never_passes_it(backend, tmp_path):
    model = model_of(FREE + TOTAL + REGULATOR)
    path = save(model, tmp_path / "model.onnx")
    message = refusal("compile", path, "--dim=n=1..9", "-o", tmp_path / "bundle")
    assert "--limit Range_t=N" in message
    assert "--bind" not in message
    bundle = compile_model(
        model, tmp_path, "--dim=n=1..9", "--limit=Range_t=12", "--target", TARGETS[backend]
    )
    x = np.ones((3, 4), np.float32)
    check_call(bundle, model, x)
    x[0, 0] = 1.25
    message = refusal("run", bundle, *input_options(tmp_path, {"x": x}))
    assert "node 'Range_t': a size that the data decides is outside its limits, 0 to 12" in message


def test_a_limit_lowers_a_capacity_only_by_name(tmp_path):
    model = model_of(ROWS + "y = Neg(rows)")

    def capacity(limit):
        bundle = compile_model(model, tmp_path, "--dim=n=1..9", f"--limit={limit}")
        return inspect(bundle)["outputs"][0]["shape"]

    assert capacity("2") == [9, 4]
    assert capacity("Compress_rows=2") == [2, 4]
    inputs = input_options(tmp_path, {"x": np.ones((3, 4), np.float32)})
    assert "outside its limits" in refusal("run", tmp_path / "model.bundle", *inputs)
    arguments = ["compile", tmp_path / "model.onnx", "--dim=n=1..9", "-o", tmp_path / "other"]
    assert "those that have one are: Compress_rows" in refusal(*arguments, "--limit=typo=2")


def test_a_loop_that_stacks_results_fails_rather_than_stop_at_its_limit(tmp_path):
    nodes = """start = ReduceSum<keepdims = 0>(x) last, y = Loop(endless, yes, start) <body = b
        (int64 trip, bool on, float old) => (bool more, float new, float each) {
            new = Add(old, f1) each = Identity(new) more = Less(new, f0) }>"""
    model = model_of(nodes, "float[1] x")
    bundle = compile_model(model, tmp_path, "--limit=4")
    check_call(bundle, model, np.float32([-3.5]))
    inputs = input_options(tmp_path, {"x": np.float32([-4.5])})
    assert "has not ended within its limit of 4 trips" in refusal("run", bundle, *inputs)


def test_the_limit_of_a_loop_counts_its_trips_and_not_its_rows(tmp_path):
    nodes = """new = Concat<axis = 0>(old, square) top = ReduceMax<keepdims = 0>(x)
        done = Cast<to = 1>(trip) more = Less(done, top)"""
    model = model_of(loop("endless", "x", nodes))
    bundle = compile_model(model, tmp_path, "--dim=n=1..9", "--limit=Loop_y=2")
    check_call(bundle, model, abs(random(5, 4)))


def test_a_limit_in_a_branch_that_is_not_taken_fails_nothing(tmp_path):
    long = "t = Range(s0, total, s1) f = Cast<to = 1>(t) u = Unsqueeze(f, i1)"
    model = model_of(FREE + TOTAL + branches(long, "v = Identity(x)"))
    bundle = compile_model(model, tmp_path, "--dim=n=1..9", "--limit=5")
    check_call(bundle, model, np.full((3, 4), -1, np.float32))
    inputs = input_options(tmp_path, {"x": np.ones((3, 4), np.float32)})
    assert "outside its limits" in refusal("run", bundle, *inputs)


def test_trips_whose_results_differ_in_shape_are_not_stacked(tmp_path):
    model = model_of(LENGTH + stacked_slices("i0"))
    bundle = compile_model(model, tmp_path, "--dim=n=1..9")
    check_call(bundle, model, abs(random(3, 4)))
    inputs = input_options(tmp_path, {"x": -abs(random(3, 4))})
    assert "give shapes that do not fit" in refusal("run", bundle, *inputs)


def test_a_negative_size_fails_the_call(tmp_path):
    model = model_of("a = Cast<to = 7>(x) y = ConstantOfShape(a)", "float[1] x")
    bundle = compile_model(model, tmp_path, "--limit=5")
    check_call(bundle, model, np.float32([3]))
    inputs = input_options(tmp_path, {"x": np.float32([-1])})
    assert "a size is negative" in refusal("run", bundle, *inputs)


def test_all_shape_problems_are_reported_at_once_with_advice_that_fits(tmp_path):
    nodes = f"""{FREE}{TOTAL} t = Range(s0, total, s1) a = Cast<to = 1>(t) later = Squeeze(a, axes)
        first = Slice(d, i0, i1) b = ReduceSum(x, first) c = ConstantOfShape(size2)
        y = Sum(later, b, c)"""
    model = model_of(nodes, "float[3, 4] x, int64[1] axes, int64[2] size2")
    message = refusal("compile", save(model, tmp_path / "model.onnx"), "-o", tmp_path / "bundle")
    problems = {text.split("'")[0]: text for text in message.split("node '")[1:]}
    assert set(problems) == {"Range_t", "Squeeze_later", "ReduceSum_b", "ConstantOfShape_c"}
    assert "--bind axes=VALUE" in problems["Squeeze_later"]
    assert "--bind size2=VALUE" in problems["ConstantOfShape_c"]
    assert "--limit" in problems["ConstantOfShape_c"]
    assert "--bind" not in problems["Range_t"] + problems["ReduceSum_b"]


def test_a_layer_between_two_reshapes_of_variable_lengths_copies_nothing(tmp_path):
    nodes = """rows = Flatten<axis = 2>(x) product = Gemm(rows, square) positive = Relu(product)
        shape = Shape(x) y = Reshape(positive, shape)"""
    model = model_of(nodes, "float[b, n, 4] x")
    bundle = compile_model(model, tmp_path, "--dim=b=1..3", "--dim=n=1..9")
    assert len(inspect(bundle)["variants"][0]["kernels"]) == 1
    check_call(bundle, model, random(2, 5, 4))


@pytest.mark.slow
def test_an_output_may_be_a_product_of_lengths(backend, tmp_path):
    nodes = """flat = Flatten<axis = 1>(x) turned = Transpose<perm = [0, 2, 1]>(x)
        other = Flatten<axis = 1>(turned) y = Concat<axis = 1>(flat, other)"""
    model = model_of(nodes, "float[2, h, w] x")
    dims = ["--dim=h=1..5", "--dim=w=0..7", "--target", TARGETS[backend]]
    bundle = compile_model(model, tmp_path, *dims)
    assert [output["name"] for output in inspect(bundle)["outputs"]] == ["y"]
    for shape in [(2, 5, 7), (2, 3, 2), (2, 1, 1), (2, 4, 0)]:
        check_call(bundle, model, random(*shape))


def repeated(step, count):
    """In `step`, # is the step's number, @ is the next one's, and k# is the number of row #."""
    step = "at# = Constant<value_ints = [#]>() k# = Gather(d, at#) " + step + " "
    steps = (step.replace("#", str(k)).replace("@", str(k + 1)) for k in range(count))
    return BOUNDED + "".join(steps)


COUNTED = "n# = Squeeze(k#) r# = Range(s0, n#, s1) "
SUPPRESSED = """boxes# = Unsqueeze(x, i0) shift# = Cast<to = 1>(k#) c# = Add(column, shift#)
    e# = Unsqueeze(c#, i0) scores# = Unsqueeze(e#, i0)
    r# = NonMaxSuppression(boxes#, scores#, i4, half, half) """


@pytest.mark.slow
@pytest.mark.parametrize(
    ("term", "result"),
    [
        (COUNTED + "u# = ReduceSum<keepdims = 0>(r#)", "y = Cast<to = 1>(t80)"),
        (SUPPRESSED + "u# = ReduceSum<keepdims = 0>(r#)", "y = Cast<to = 1>(t80)"),
        (COUNTED + "u# = Size(r#)", "y = Cast<to = 1>(t80)"),
        (COUNTED + "u# = Size(r#)", "steps = Range(s0, t80, s1) y = Cast<to = 1>(steps)"),
    ],
    ids=["sums", "suppressions", "sizes", "length"],
)
def test_a_result_may_depend_on_more_sizes_than_a_kernel_has_arguments(term, result, tmp_path):
    nodes = "t0 = Identity(s0) " + repeated(term + " t@ = Add(t#, u#)", 80) + result
    model = model_of(nodes, "float[200, 4] x")
    check_call(compile_model(model, tmp_path), model, random(200, 4))


@pytest.mark.parametrize(
    ("step", "count"),
    [
        ("end# = Sub(m1, k#) x@ = Slice(x#, k#, end#, i0)", 12),
        ("start# = Div(k#, i3) x@ = Slice(x#, start#, far, i0)", 20),
        ("edges# = Concat<axis = 0>(i0, i0, k#, i0) x@ = Pad(x#, edges#, f1)", 80),
    ],
    ids=["both ends", "one end", "padding"],
)
def test_a_length_may_be_cut_or_padded_many_times(step, count, tmp_path):
    nodes = "x0 = Identity(x) " + repeated(step, count) + f"y = Identity(x{count})"
    model = model_of(nodes, "float[100, 4] x")
    bundle = compile_model(model, tmp_path)
    for seed in range(2):
        check_call(bundle, model, random(100, 4, seed=seed))
