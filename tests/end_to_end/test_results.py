"""Models go through `compile` and `run`, and must agree with ONNX Runtime or NumPy."""

import numpy as np
import onnx
import pytest

import zoo
from tool import (
    SHAPES,
    TARGETS,
    assert_close,
    call,
    compile_model,
    inspect,
    make_model,
    random,
    reference,
    run_bundle,
    save,
)


def inverted_residual():
    graph = """(float[1,8,15,13] x) => (float[1,8,15,13] y) {
        wide = Conv(x, expand, bias)
        a = Clip(wide, zero, six)
        b = Conv<group=24, pads=[1,1,1,1]>(a, depthwise)
        c = HardSwish(b)
        pooled = GlobalAveragePool(c)
        gate = Sigmoid(pooled)
        d = Mul(c, gate)
        e = Conv(d, project)
        y = Add(x, e)
    }"""
    model = make_model(
        graph,
        expand=random(24, 8, 1, 1),
        bias=random(24),
        depthwise=random(24, 1, 3, 3),
        project=random(8, 24, 1, 1),
        zero=np.float32(0),
        six=np.float32(6),
    )
    return model, {"x": random(1, 8, 15, 13)}


def encoder_layer():
    graph = """(int64[1,7] ids, float[7] mask) => (float[1,7,16] y, int64[1,7] best) {
        x = Gather(table, ids)
        projected = MatMul(x, weights)
        split = Reshape(projected, heads)
        q = Transpose<perm=[0,2,1,3]>(split)
        k = Transpose<perm=[0,2,3,1]>(split)
        scores = MatMul(q, k)
        masked = Add(scores, mask)
        attention = Softmax(masked)
        mixed = MatMul(attention, q)
        gathered = Transpose<perm=[0,2,1,3]>(mixed)
        shape = Shape(x)
        merged = Reshape(gathered, shape)
        residual = Add(x, merged)
        y = LayerNormalization(residual, scale)
        best = ArgMax<axis=2, keepdims=0>(y)
    }"""
    model = make_model(
        graph, table=random(50, 16), weights=random(16, 16), scale=random(16), heads=[0, 0, 2, 8]
    )
    mask = np.array([0, 0, 0, 0, 0, -np.inf, -np.inf], np.float32)
    return model, {"ids": np.array([[3, 49, 0, 17, -1, 0, 0]]), "mask": mask}


def upsampling_decoder():
    graph = """(float[2,5,4,3] x, float[2,2,8,6] skip) => (float[2,10,8,6] y) {
        learned = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, weights)
        resized = Resize<mode="linear">(x, , scales)
        y = Concat<axis=1>(learned, skip, resized)
    }"""
    model = make_model(graph, weights=random(5, 3, 4, 4), scales=np.float32([1, 1, 2, 2]))
    return model, {"x": random(2, 5, 4, 3), "skip": random(2, 2, 8, 6)}


def bidirectional_lstm():
    graph = """(float[6,2,5] x) => (float[6,2,2,4] y, float[2,2,4] last) {
        y, last = LSTM<hidden_size=4, direction="bidirectional">(x, w, r, b)
    }"""
    model = make_model(graph, w=random(2, 16, 5), r=random(2, 16, 4), b=random(2, 32))
    return model, {"x": random(6, 2, 5)}


def integer_convolution():
    graph = """(uint8[1,3,9,9] x) => (int32[1,5,5,5] y) {
        y = ConvInteger<pads=[1,1,1,1], strides=[2,2]>(x, weights, zero)
    }"""
    weights = (random(5, 3, 3, 3) * 127 + 128).astype(np.uint8)
    model = make_model(graph, weights=weights, zero=np.uint8(131))
    return model, {"x": (random(1, 3, 9, 9) * 127 + 128).astype(np.uint8)}


@pytest.mark.parametrize(
    "build",
    [inverted_residual, encoder_layer, upsampling_decoder, bidirectional_lstm, integer_convolution],
)
def test_agrees_with_onnx_runtime(build, backend, tmp_path):
    model, inputs = build()
    bundle = compile_model(model, tmp_path, "--target", TARGETS[backend])
    assert_close(run_bundle(bundle, inputs, "--backend", backend), reference(model, inputs))


def test_one_bundle_classifies_the_shapes_on_every_backend(bundle, backend):
    for label in range(4):
        inputs, expected = zoo.read_data_set(SHAPES, label)
        outputs = run_bundle(bundle, inputs, "--backend", backend)
        assert_close(outputs, expected.values())
        assert outputs[0].argmax() == label


def test_half_precision_keeps_the_interface_in_f32(backend, tmp_path):
    model, inputs = inverted_residual()
    bundle = compile_model(model, tmp_path, "--target", TARGETS[backend], "--precision", "f16")
    assert_close(run_bundle(bundle, inputs), reference(model, inputs), tolerance=1e-2)


def test_the_thread_count_does_not_change_a_bit(tmp_path):
    graph = "(float[1,16,40,40] x) => (float[1,32,38,38] y) { y = Conv(x, weights) }"
    bundle = compile_model(make_model(graph, weights=random(32, 16, 3, 3)), tmp_path)
    inputs = {"x": random(1, 16, 40, 40)}
    alone = run_bundle(bundle, inputs, "--threads", 1)
    for threads in (2, 7):
        assert_close(run_bundle(bundle, inputs, "--threads", threads), alone, tolerance=0)


ROWS = "(float[rows,3] x) => (float[rows,3] y) { y = Softmax<axis=0>(x) }"


@pytest.mark.parametrize("option", ["--shape=x=5,3", "--dim=rows=5"])
def test_a_flag_pins_a_symbolic_dimension(option, tmp_path):
    model, inputs = make_model(ROWS), {"x": random(5, 3)}
    bundle = compile_model(model, tmp_path, option)
    assert_close(run_bundle(bundle, inputs), reference(model, inputs))


def test_a_bounded_dimension_takes_its_length_from_the_input(backend, tmp_path):
    model = make_model(ROWS)
    bundle = compile_model(model, tmp_path, "--target", TARGETS[backend], "--dim", "rows=1..37")
    for rows in (1, 18, 37):
        inputs = {"x": random(rows, 3)}
        assert_close(run_bundle(bundle, inputs), reference(model, inputs))


def test_a_bound_input_leaves_the_interface(tmp_path):
    graph = "(float[6] x, int64[2] shape) => (float[a,b] y) { y = Reshape(x, shape) }"
    bundle = compile_model(make_model(graph), tmp_path, "--bind", "shape=2,3")
    assert_close(run_bundle(bundle, {"x": random(6)}), [random(6).reshape(2, 3)])


def test_state_carries_over_between_steps(backend, tmp_path):
    graph = """(float[4] x, float[4] total) => (float[4] y, float[4] new_total) {
        new_total = Add(total, x)
        y = Neg(total)
    }"""
    options = ["--target", TARGETS[backend], "--state", "total=new_total"]
    bundle = compile_model(make_model(graph), tmp_path, *options)
    assert_close(run_bundle(bundle, {"x": random(4)}, "--steps", 4), [-3 * random(4)])


ODD_NAMES = ["a b", "x=y", 'say "*/ \\', "/enc/0:1", "größe 图", "%s{}\n#error", "kernel"]


def test_names_and_paths_are_only_text(backend, tmp_path):
    model = make_model("() => () {}")
    for number, name in enumerate(ODD_NAMES):
        for ports, port in ((model.graph.input, name), (model.graph.output, name + "'")):
            ports.append(
                onnx.helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, [number + 1])
            )
        model.graph.node.append(onnx.helper.make_node("Neg", [name], [name + "'"], name=name))
    folder = tmp_path / 'a folder\'s "näme"=$HOME'
    bundle = compile_model(model, folder, "--target", TARGETS[backend])
    assert [port["name"] for port in inspect(bundle)["inputs"]] == ODD_NAMES
    inputs = {name: random(number + 1) for number, name in enumerate(ODD_NAMES)}
    assert_close(run_bundle(bundle, inputs), [-array for array in inputs.values()])


def test_halves_are_rounded_before_they_are_compared(tmp_path):
    graph = """(float[3] x) => (bool[3] same, float16[3] whole) {
        half = Cast<to=10>(x)
        same = Equal(half, tenth)
        whole = Floor(half)
    }"""
    bundle = compile_model(make_model(graph, tenth=np.float16(0.1)), tmp_path)
    same, whole = run_bundle(bundle, {"x": np.array([0.1, 0.2, 2.9999], np.float32)})
    assert same.tolist() == [True, False, False]
    assert whole.tolist() == [0, 0, 3]


def test_verify_goes_on_after_a_model_that_fails(tmp_path):
    result = call("verify", tmp_path / "missing.onnx", SHAPES)
    assert result.returncode == 1
    assert "missing.onnx" in result.stdout and "\nok " in result.stdout
    assert "1 of 2 models" in result.stderr


def test_verify_names_the_first_node_that_differs(tmp_path):
    graph = "(float[4,32] x) => (float[4,32] y) { a = Neg(x) b = MatMul(a, w) y = Abs(b) }"
    model = make_model(graph, w=random(32, 32))
    model.graph.node[1].name = "rounded"
    path = save(model, tmp_path / "model.onnx")
    result = call("verify", path, "--precision=f16", "--tolerance=1e-6")
    assert result.returncode == 1
    assert "the first node that is wrong is 'rounded'" in result.stdout


def test_verify_reads_a_stored_sequence(tmp_path):
    graph = "(float[2,3] x) => (seq(float[1,3]) y) { y = SplitToSequence(x) }"
    save(make_model(graph), tmp_path / "model.onnx")
    x, data = random(2, 3), tmp_path / "test_data_set_0"
    data.mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(x), data / "input_0.pb")
    for rows, code in (([x[:1], x[1:]], 0), ([x[:1], x[:1]], 1)):
        stored = onnx.numpy_helper.from_list(rows, "y")
        (data / "output_0.pb").write_bytes(stored.SerializeToString())
        assert call("verify", tmp_path).returncode == code
