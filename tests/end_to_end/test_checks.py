"""An index out of range fails the call and names the node, unless nothing depends on it."""

import json

import numpy as np
import pytest

from tool import (
    TARGETS,
    assert_close,
    compile_model,
    ingot,
    input_options,
    make_model,
    random,
    reference,
    refusal,
    run_bundle,
    save,
)

TABLE = random(10, 4)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def model_of(graph, opset=17, **weights):
    model = make_model(graph, opset, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def failure(bundle, inputs, *options):
    folder = bundle.parent
    return refusal("run", bundle, *input_options(folder, inputs), *options)


def lookup(rows=10, dtype="int64"):
    graph = f"({dtype}[3] i) => (float[3, 4] y) {{ [it] y = Gather(table, i) }}"
    return model_of(graph, table=TABLE[:rows])


def attention_with_a_cache():
    graph = """(int32[1] i) => (float[1, 1, 16] y) { [it] y, k, v =
        com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
            q, q, q, past, past, i, total) }"""
    return model_of(graph, q=random(1, 1, 16), past=random(1, 1, 4, 16), total=np.int32(4))


def unary(signature, node, opset=17, **weights):
    return model_of(f"({signature} i) => (float y) {{ [it] y = {node} }}", opset, **weights)


# A model with one input, values that are just inside the range, and values that are outside.
CASES = {
    "gather": (lookup(), ints(-10, 0, 9), [ints(1, 50_000, 2), ints(10, 0, 0), ints(0, 0, -11)]),
    "index that wraps to 32 bits": (lookup(), ints(1, 2, 3), [ints(0, 2**32, 0)]),
    "table of one row": (lookup(rows=1), ints(0, -1, 0), [ints(0, 1, 0)]),
    "gather elements": (
        unary("int64[1, 2]", "GatherElements<axis = 1>(table, i)", table=TABLE),
        ints([3, -4]),
        [ints([4, 0])],
    ),
    "gather nd": (
        unary("int64[1, 2]", "GatherND(table, i)", table=TABLE),
        ints([9, -4]),
        [ints([0, 4]), ints([-11, 0])],
    ),
    "scatter nd": (
        unary("int64[1, 1]", "ScatterND(table, i, row)", table=TABLE, row=random(1, 4)),
        ints([9]),
        [ints([10])],
    ),
    "scatter elements": (
        unary("int64[1, 1]", "ScatterElements(table, i, one)", table=TABLE, one=random(1, 1)),
        ints([-10]),
        [ints([10])],
    ),
    "full cache": (
        unary("int64[1]", "TensorScatter(c, new, i)", 24, c=random(1, 4, 2), new=random(1, 2, 2)),
        ints(2),
        [ints(3), ints(-1)],
    ),
    "full cache in attention": (
        attention_with_a_cache(),
        ints(3, dtype=np.int32),
        [ints(4, dtype=np.int32), ints(-7, dtype=np.int32)],
    ),
    "rotary positions": (
        unary(
            "int64[1, 1]",
            "RotaryEmbedding(x, table, table, i)",
            23,
            x=random(1, 1, 1, 8),
            table=TABLE,
        ),
        ints([9]),
        [ints([10]), ints([-1])],
    ),
    "sequence lengths": (
        unary(
            "int32[1]", "RNN<hidden_size = 2>(x, w, w, , i)", x=random(3, 1, 2), w=random(1, 2, 2)
        ),
        ints(3, dtype=np.int32),
        [ints(4, dtype=np.int32)],
    ),
    "reversed lengths": (
        unary("int64[4]", "ReverseSequence(table, i)", table=TABLE),
        ints(1, 10, 2, 3),
        [ints(1, 11, 2, 3)],
    ),
    "labels": (
        unary("int64[2]", "NegativeLogLikelihoodLoss<ignore_index = -100>(p, i)", p=random(2, 3)),
        ints(-100, 2),
        [ints(3, 0), ints(-1, 0)],
    ),
    "image of a region": (
        unary(
            "int64[1]", "RoiAlign(x, box, i)", x=random(2, 1, 4, 4), box=np.float32([[0, 0, 3, 3]])
        ),
        ints(1),
        [ints(2)],
    ),
    "unpooled positions": (
        unary(
            "int64[1, 1, 1, 1]",
            "MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(x, i)",
            x=random(1, 1, 1, 1),
        ),
        ints([[[3]]]),
        [ints([[[4]]])],
    ),
    "many indices": (
        unary("int64[9001]", "Gather(table, i)", table=TABLE),
        np.arange(9001) % 10,
        [np.where(np.arange(9001) == 9000, 10, 0)],
    ),
}


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("case", CASES)
def test_the_last_index_works_and_the_next_fails(case, backend, tmp_path):
    model, inside, outside = CASES[case]
    bundle = compile_model(model, tmp_path, "--target", TARGETS[backend])
    assert_close(run_bundle(bundle, {"i": inside}, "--poison"), reference(model, {"i": inside}))
    for indices in outside:
        assert "node 'it': a" in failure(bundle, {"i": indices})


@pytest.mark.parametrize("options", [[], ["--device-io"]])
def test_the_first_node_to_fail_is_named(backend, options, tmp_path):
    graph = """(int64[n] a, int64[n] b) => (float[n, 4] y) {
        [words] w = Gather(table, a) [types] t = Gather(table, b) y = Add(w, t) }"""
    model = model_of(graph, table=TABLE)
    bundle = compile_model(model, tmp_path, "--dim=n=1..40", "--target", TARGETS[backend])
    good, bad = ints(1, 2, 3), ints(1, 2, 10)
    inputs = {"a": good, "b": good}
    assert_close(run_bundle(bundle, inputs, "--poison", *options), reference(model, inputs))
    assert "'types'" in failure(bundle, {"a": good, "b": bad}, *options)
    message = failure(bundle, {"a": bad, "b": bad}, *options)
    assert "node 'words': an index is out of range for an axis of 10 positions" in message


def test_a_variable_length_is_the_limit_rather_than_its_bound(tmp_path):
    model = model_of("(float[n] x, int64[1] i) => (float[1] y) { [it] y = Gather(x, i) }")
    bundle = compile_model(model, tmp_path, "--dim=n=1..8")
    assert run_bundle(bundle, {"x": random(3), "i": ints(2)})[0] == random(3)[2]
    assert "'it'" in failure(bundle, {"x": random(3), "i": ints(3)})


POSITIONS = """(float[past] old, float[n, 4] x) => (float[n, 4] y) {
    a = Shape(old) b = Shape<end = 1>(x) first = Squeeze(a) count = Squeeze(b)
    end = Add(first, count) positions = Range(first, end, one)
    [it] p = Gather(table, positions) y = Add(x, p) }"""


def test_a_declared_size_that_can_never_work_is_refused(tmp_path):
    path = save(model_of(POSITIONS, table=TABLE, one=np.int64(1)), tmp_path / "model.onnx")
    message = refusal("compile", path, "--dim=past=2", "--dim=n=1..16", "-o", tmp_path / "bundle")
    assert "node 'it'" in message
    assert "--dim n=1..8" in message
    assert "'it'" in refusal(
        "compile", path, "--dim=past=2", "--dim=n=9", "-o", tmp_path / "bundle"
    )


def test_sizes_that_fail_only_together_are_checked_in_the_call(tmp_path):
    model = model_of(POSITIONS, table=TABLE, one=np.int64(1))
    bundle = compile_model(model, tmp_path, "--dim=past=0..9", "--dim=n=1..10")
    inputs = {"old": random(6), "x": random(4, 4)}
    assert_close(run_bundle(bundle, inputs), reference(model, inputs))
    assert "'it'" in failure(bundle, {"old": random(7), "x": random(4, 4)})


def test_a_constant_out_of_range_is_refused(tmp_path):
    graph = "(float[10, 4] x) => (float y) { [it] y = GatherElements(x, i) }"
    path = save(model_of(graph, i=ints([3, 10, 0])), tmp_path / "model.onnx")
    assert "node 'it'" in refusal("compile", path, "-o", tmp_path / "bundle")


@pytest.mark.parametrize(
    "indices",
    [
        "i = ArgMax(x)",
        "v, i = TopK(x, two)",
        "c = Cast<to = 7>(x) i = Clip(c, zero, nine)",
        "s = Shape(x) n = Squeeze(s) i = Range(zero, n, one)",
    ],
)
def test_an_index_that_cannot_be_out_of_range_is_not_checked(indices, tmp_path):
    numbers = {"zero": np.int64(0), "one": np.int64(1), "nine": np.int64(9), "two": ints(2)}
    graph = f"(float[n] x) => (float y) {{ {indices} y = Gather(table, i) }}"
    bundle = compile_model(model_of(graph, table=TABLE, **numbers), tmp_path, "--dim=n=2..10")
    assert b"out of range" not in bundle.read_bytes()


@pytest.mark.parametrize("work", ["Neg(row)", "MatMul(row, square)"])
@pytest.mark.parametrize("index", ["i", "ten"])
def test_a_branch_that_is_not_taken_raises_nothing(work, index, tmp_path):
    graph = f"""(bool outer, bool inner, int64[1] i) => (float[1, 4] y) {{
        y = If(outer) <else_branch = e () => (float[1, 4] c) {{ c = Identity(other) }},
            then_branch = t () => (float[1, 4] d) {{
                d = If(inner) <then_branch = tt () => (float[1, 4] a) {{ a = Abs(other) }},
                    else_branch = te () => (float[1, 4] b) {{
                        [it] row = Gather(table, {index}) b = {work} }}> }}> }}"""
    model = model_of(graph, table=TABLE, other=random(1, 4), square=random(4, 4), ten=ints(10))
    bundle = compile_model(model, tmp_path)
    for outer, inner in [(False, False), (False, True), (True, True)]:
        inputs = {"outer": np.bool_(outer), "inner": np.bool_(inner), "i": ints(10)}
        assert_close(run_bundle(bundle, inputs), [random(1, 4) if not outer else abs(random(1, 4))])
    assert "it'" in failure(bundle, {"outer": np.True_, "inner": np.False_, "i": ints(10)})


def test_the_padding_of_a_size_that_the_data_decides_raises_nothing(tmp_path):
    graph = """(int64[6] i) => (float[4] y) { keep = Less(i, hundred) kept = Compress(i, keep)
        shifted = Sub(kept, twenty) [it] rows = Gather(table, shifted)
        y = ReduceSum<keepdims = 0>(rows, first) }"""
    numbers = {"hundred": np.int64(100), "twenty": np.int64(20), "first": ints(0)}
    model = model_of(graph, table=TABLE, **numbers)
    bundle = compile_model(model, tmp_path)
    for indices in [ints(500, 21, 500, 29, 500, 500), ints(*[500] * 6)]:
        assert_close(run_bundle(bundle, {"i": indices}), reference(model, {"i": indices}))
    assert "'it'" in failure(bundle, {"i": ints(500, 21, 500, 30, 500, 500)})


def test_only_the_trips_that_a_loop_makes_are_checked(backend, tmp_path):
    graph = """(int64 trips) => (float[4] y) { y = Loop(trips, , start) <body = b
        (int64 t, bool on, float[4] sum) => (bool still, float[4] next) {
            still = Identity(on) [it] row = Gather(table, t) next = Add(sum, row) }> }"""
    model = model_of(graph, table=TABLE, start=random(4))
    bundle = compile_model(model, tmp_path, "--target", TARGETS[backend])
    assert_close(run_bundle(bundle, {"trips": np.int64(10)}), [random(4) + TABLE.sum(0)])
    assert "it'" in failure(bundle, {"trips": np.int64(11)})


def test_a_region_with_too_many_samples_fails(tmp_path):
    graph = "(float[1, 4] box) => (float y) { [it] y = RoiAlign(x, box, first) }"
    bundle = compile_model(model_of(graph, x=random(1, 1, 4, 4), first=ints(0)), tmp_path)
    assert "more than 1048576 samples" in failure(bundle, {"box": np.float32([[0, 0, 2e3, 2e3]])})


def test_each_device_checks_its_own_share(tmp_path):
    bundle = compile_model(lookup(), tmp_path, "--devices=2", "--shard=i=0")
    assert_close(run_bundle(bundle, {"i": ints(1, 2, 9)}), [TABLE[[1, 2, 9]]])
    for indices in [ints(10, 2, 9), ints(1, 2, 10)]:
        assert "'it'" in failure(bundle, {"i": indices})


def test_made_up_inputs_are_not_held_to_the_checks(tmp_path):
    bundle = compile_model(lookup(rows=1), tmp_path)
    ingot("bench", bundle, "--steps=2")
    assert "WRONG" not in ingot("verify", tmp_path / "model.onnx")
    assert "'it'" in refusal("bench", bundle, *input_options(tmp_path, {"i": ints(0, 1, 0)}))


def test_take_in_a_json_graph_clamps_to_the_length(backend, tmp_path):
    graph = {
        "ingot": 1,
        "dims": {"n": [1, 100_000]},
        "inputs": {"x": {"dtype": "f32", "shape": ["n"]}, "i": {"dtype": "i64", "shape": [2]}},
        "outputs": {"y": {"op": "take", "args": ["x", "i"], "axis": 0}},
    }
    (tmp_path / "model.json").write_text(json.dumps(graph))
    ingot(
        "compile", tmp_path / "model.json", "--target", TARGETS[backend], "-o", tmp_path / "bundle"
    )
    outputs = run_bundle(tmp_path / "bundle", {"x": random(4), "i": ints(99, -99)})
    assert_close(outputs, [random(4)[[3, 0]]])


@pytest.mark.parametrize(
    ("operator", "inside", "outside"),
    [
        ("GATHER", [9, 0], [[10, 0], [-1, 0]]),
        ("GATHER_ND", [9, 3], [[0, 4]]),
        ("EMBEDDING_LOOKUP", [9, 0], [[0, 10]]),
        ("SLICE", [8, 0], [[9, 0], [0, 1], [-1, 0]]),
    ],
)
def test_tflite_indices(operator, inside, outside, tmp_path):
    models = pytest.importorskip("tflite_models")
    net = models.Net()
    operands = [net.constant(TABLE, models.FLOAT), net.input(models.INT, [2])]
    if operator == "EMBEDDING_LOOKUP":
        operands.reverse()
    if operator == "SLICE":
        operands.append(net.constant([2, 4]))
    settings = models.options("Gather") if operator == "GATHER" else None
    net.check(operator, operands, settings, models.FLOAT)
    (tmp_path / "model.tflite").write_bytes(net.serialize())
    ingot("compile", tmp_path / "model.tflite", "-o", tmp_path / "bundle")
    (name,) = net.random_inputs()
    inputs = {name: np.int32(inside)}
    expected = models.reference(net.serialize(), inputs, 1, net.resolver)
    assert_close(run_bundle(tmp_path / "bundle", inputs), list(expected.values()))
    for indices in outside:
        assert operator in failure(tmp_path / "bundle", {name: np.int32(indices)})
