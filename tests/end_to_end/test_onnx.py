"""The ONNX importer: operators against ONNX Runtime, variable lengths, entry points and limits."""

import numpy as np
import onnx
import onnx.parser
import pytest

from onnx_cases import CASES, bytes_of, ints, model_of
from tool import (
    ROOT,
    assert_close,
    compile_model,
    ingot,
    input_options,
    inspect,
    make_model,
    random,
    reference,
    refusal,
    run_bundle,
    save,
)


def refused(model, folder, *options):
    return refusal("compile", save(model, folder / "model.onnx"), "-o", folder / "out", *options)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name, tmp_path):
    model, inputs = CASES[name]()
    assert_close(run_bundle(compile_model(model, tmp_path), inputs), reference(model, inputs))


def test_the_table_of_operators_is_current():
    assert (ROOT / "docs/onnx-operators.md").read_text() == ingot("operators")


def test_a_local_function_takes_its_attributes_and_opset(tmp_path):
    model = make_model(
        "(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = custom.Twice<along = 1>(x) }"
    )
    function = """<domain: "custom", opset_import: ["" : 11]>
        Twice <along> (a) => (b) { s = Softmax<axis: int = @along>(a) b = Add(s, s) }"""
    model.functions.append(onnx.parser.parse_function(function))
    x = random(2, 3, 4)
    expected = 2 * np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    assert_close(run_bundle(compile_model(model, tmp_path), {"x": x}), [expected])


def test_a_size_that_the_data_decides_is_a_capacity_and_a_count(tmp_path):
    boxes = np.array([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6], [8, 8, 9, 9]]], np.float32)
    scores = np.array([[[0.6, 0.9, 0.7, 0.1]]], np.float32)
    nodes = """picks = NonMaxSuppression(boxes, scores, most, half, half)
        numbers = Gather<axis = 1>(picks, two) kept = Gather<axis = 1>(boxes, numbers)"""
    model, inputs = model_of(
        nodes,
        {"boxes": boxes, "scores": scores},
        "kept",
        most=ints(3),
        half=np.float32([0.5]),
        two=2,
    )
    bundle = compile_model(model, tmp_path)
    assert [output["name"] for output in inspect(bundle)["outputs"]] == ["kept", "kept.count"]
    kept, count = run_bundle(bundle, inputs)
    assert count == 2
    assert kept.tolist() == [[boxes[0, 1].tolist(), boxes[0, 2].tolist(), [0, 0, 0, 0]]]


def test_shape_arithmetic_follows_variable_lengths(tmp_path):
    model = make_model(
        """(float[3, n, 4] x, float[m] w, float[total] mask) => (float[?, 2, 2] y, float[?] z) {
        size = Shape<start = 1, end = 2>(x) rows = Mul(size, three)
        shape = Concat<axis = 0>(rows, tail) folded = Reshape(x, shape)
        reversed = Slice(folded, minus_one, least, zero, minus_one)
        y = Softmax<axis = 0>(reversed)
        column = ReduceMean<axes = [0, 2], keepdims = 0>(x) both = Concat<axis = 0>(w, column)
        z = Mul(both, mask) }""",
        three=ints(3),
        tail=ints(-1, 2),
        minus_one=ints(-1),
        least=ints(-(2**63)),
        zero=ints(0),
    )
    bundle = compile_model(model, tmp_path, "--dim=n=1..9", "--dim=m=0..5", "--dim=total=n+m")
    for n, m in [(1, 0), (4, 3), (9, 5)]:
        inputs = {"x": random(3, n, 4), "w": random(m), "mask": random(n + m)}
        assert_close(run_bundle(bundle, inputs), reference(model, inputs))


def decoder_step():
    """Attention over a cache that grows."""
    return make_model(
        """(float[new, 4] x, float[past, 4] "past.0")
        => (float[new, 4] y, float[?, 4] "present.0") {
        k = MatMul(x, w) "present.0" = Concat<axis = 0>("past.0", k)
        s = Gemm<transB = 1>(x, "present.0") p = Softmax(s) y = MatMul(p, "present.0") }""",
        w=random(4, 4),
    )


ENTRIES = [
    "--state=past.*=present.*",
    "--entry=prefill",
    "--dim=new=1..6",
    "--dim=past=0",
    "--entry=decode",
    "--dim=new=1",
    "--dim=past=0..7",
]


def test_entry_points_share_a_growing_cache(tmp_path):
    model = decoder_step()
    bundle = compile_model(model, tmp_path, *ENTRIES)
    ingot("verify", tmp_path / "model.onnx", *ENTRIES)
    # Every call writes row 2, and rows 0 and 1 are still zero.
    x = random(1, 4)
    options = ["--entry=decode", "--dim=past=2", "--steps=2", "--output-dir", tmp_path]
    ingot("run", bundle, *input_options(tmp_path, {"x": x}), *options)
    expected = reference(model, {"x": x, "past.0": np.zeros((2, 4), np.float32)})
    assert_close([np.load(tmp_path / "output_0.npy")], expected[:1])

    # Only the entry point that reads the cache needs to be told its length.
    options = [*input_options(tmp_path, {"x": x}), "--output-dir", tmp_path]
    ingot("run", bundle, "--entry=prefill", *options)
    assert "'past' has no value" in refusal("run", bundle, "--entry=decode", *options)


def test_a_dimension_has_one_range_in_a_bundle(tmp_path):
    options = ["--dim=past=0", "--entry=a", "--dim=new=1..4", "--entry=b", "--dim=new=1..5"]
    assert "--entry b" in refused(decoder_step(), tmp_path, *options)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("(float[4] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }", "--bind s="),
        ("(float[4] x) => (float[4] y) { y = Relu<leak = 0.1>(x) }", "Relu with attribute 'leak'"),
        ("(float[4] x, float[3] z) => (float[4] y) { [sum] y = Add(x, z) }", "node 'sum' (Add)"),
        ("(float[4] x) => (float[4] y) { a = Relu(y) y = Add(a, x) }", "nothing computes"),
        ("(string[4] x) => (string[4] y) { y = Identity(x) }", "string is not supported"),
        ("(float[1] x) => (float[?] y) { y = Expand(x, huge) }", "limit"),
        (f"(float[{','.join('1' * 17)}] x) => (float y) {{ y = Relu(x) }}", "limits of rank 16"),
    ],
)
def test_a_refusal_names_its_cause(graph, cause, tmp_path):
    assert cause in refused(make_model(graph, huge=ints(2**40)), tmp_path)


def test_a_function_that_calls_itself_meets_the_limit(tmp_path):
    model = make_model("(float[2] x) => (float[2] y) { y = custom.Again(x) }")
    function = """<domain: "custom", opset_import: ["custom" : 1]>
        Again (a) => (b) { b = custom.Again(a) }"""
    model.functions.append(onnx.parser.parse_function(function))
    assert "nest deeper than the limit" in refused(model, tmp_path)


def with_external_weights(location):
    model = make_model("(float[4] x) => (float[4] y) { y = Add(x, w) }")
    weights = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[4])
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=str(location))
    return model.SerializeToString()


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_models_folder(way, tmp_path):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(random(4).tobytes())
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "link.bin").symlink_to(outside)
    location = {"relative": "../outside.bin", "absolute": outside, "link": "link.bin"}[way]
    (folder / "model.onnx").write_bytes(with_external_weights(location))
    assert "outside the model's folder" in refusal(
        "compile", folder / "model.onnx", "-o", folder / "out"
    )


def cached_model(cache, weights_at):
    """A snapshot whose files link to blobs. The blob of the weights may be a link in turn."""
    snapshot, blobs = cache / "models--a--b/snapshots/0123/onnx", cache / "models--a--b/blobs"
    for folder in snapshot, blobs, (cache / weights_at).parent:
        folder.mkdir(parents=True, exist_ok=True)
    (blobs / "m").write_bytes(with_external_weights("w.bin"))
    (cache / weights_at).write_bytes(random(4).tobytes())
    if not (blobs / "w").exists():
        (blobs / "w").symlink_to(f"../../{weights_at}")
    for name in "model.onnx", "w.bin":
        (snapshot / name).symlink_to(f"../../../blobs/{name[0]}")
    return snapshot / "model.onnx"


@pytest.mark.parametrize("weights_at", ["models--a--b/blobs/w", "blobs/0a/0a1b"])
def test_external_data_in_a_hugging_face_cache(weights_at, tmp_path):
    model = cached_model(tmp_path / "hub", weights_at)
    # A build sandbox adds links of its own.
    (tmp_path / "sandbox").mkdir()
    for file in model.parent.iterdir():
        (tmp_path / "sandbox" / file.name).symlink_to(file)
    for path in model, tmp_path / "sandbox/model.onnx":
        ingot("compile", path, "-o", tmp_path / "model.bundle")
        assert_close(run_bundle(tmp_path / "model.bundle", {"x": random(4)}), [2 * random(4)])


@pytest.mark.parametrize("weights_at", ["notes", "models--c--d/blobs/w", "../blobs/0a/0a1b"])
def test_a_blob_may_lead_only_to_the_shared_ones(weights_at, tmp_path):
    model = cached_model(tmp_path / "hub", weights_at)
    assert "outside the model's folder" in refusal("compile", model, "-o", tmp_path / "out")


def test_two_variable_lengths_may_be_merged_on_the_way_into_a_layer(tmp_path):
    model = make_model(
        """(float[b, n, 4] x, int64[2] picks) => (float[b, n, 4] y, float[2, 4] z) {
        rows = Flatten<axis = 2>(x) product = Gemm(rows, w, bias) shape = Shape(x)
        back = Reshape(product, shape) grouped = Reshape(back, one_group)
        normal = InstanceNormalization(grouped, one, one) y = Reshape(normal, shape)
        z = Gather(rows, picks) }""",
        w=random(4, 4),
        bias=random(4),
        one_group=ints(1, 1, -1),
        one=np.float32([1]),
    )
    bundle = compile_model(model, tmp_path, "--dim=b=1..3", "--dim=n=1..5")
    inputs = {"x": random(2, 3, 4), "picks": ints(4, -3)}
    assert_close(run_bundle(bundle, inputs), reference(model, inputs))


def test_a_length_may_be_a_multiple(tmp_path):
    model = make_model(
        """(float[1, 1, w] x) => (float[1, 1, w] y) {
        half = MaxPool<kernel_shape = [2], strides = [2]>(x) whole = Resize(half, , twice)
        y = Add(x, whole) }""",
        twice=np.float32([1, 1, 2]),
    )
    bundle = compile_model(model, tmp_path, "--dim=w=2*k", "--dim=k=1..8")
    inputs = {"x": random(1, 1, 6)}
    assert_close(run_bundle(bundle, inputs), reference(model, inputs))
    assert "has shape [1, 1, 7]" in refusal(
        "run", bundle, *input_options(tmp_path, {"x": random(1, 1, 7)})
    )


def test_a_convolution_between_quantizers_keeps_its_weights_in_bytes(tmp_path):
    nodes = """q = QuantizeLinear(x, step, zero) real = DequantizeLinear(q, step, zero)
        weights = DequantizeLinear<axis = 0>(w, scales)
        y = Conv<pads = [1, 1, 1, 1]>(real, weights, bias)"""
    w = bytes_of(np.int8, 64, 32, 3, 3)
    numbers = {"step": np.float32(0.01), "zero": np.uint8(90), "scales": abs(random(64)) / 99}
    model, inputs = model_of(
        nodes, {"x": random(1, 32, 5, 5)}, "y", w=w, bias=random(64), **numbers
    )
    bundle = compile_model(model, tmp_path)
    assert inspect(bundle)["variants"][0]["weight_bytes"] < 3 * w.size
    assert_close(run_bundle(bundle, inputs), reference(model, inputs))
