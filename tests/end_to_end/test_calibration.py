"""`ingot calibrate`, and what `compile` does with its table."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest

import zoo
from tool import (
    SHAPES,
    call,
    ingot,
    inspect,
    kernels_of,
    make_model,
    product,
    random,
    reference,
    refusal,
    require_driver,
    run_bundle,
    save,
)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def write_samples(folder, samples):
    folder.mkdir()
    for number, sample in enumerate(samples):
        (np.savez_compressed if number % 2 else np.savez)(folder / f"{number}.npz", **sample)
    return folder


class Calibrated:
    def __init__(self, model, samples, folder, *options):
        self.model, self.folder, self.table = model, folder, folder / "table.json"
        self.file = save(model, folder / "model.onnx")
        self.samples = write_samples(folder / "samples", samples)
        self.summary = ingot(
            "calibrate", self.file, "--samples", self.samples, "-o", self.table, *options
        )

    def read(self):
        return json.loads(self.table.read_text())

    def compile(self, *options, precision="int8"):
        """Returns the notes."""
        self.bundle = self.folder / "model.bundle"
        flags = [f"--precision={precision}", f"--calibration={self.table}", *options]
        result = call("compile", self.file, "-o", self.bundle, *flags)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def error(self, inputs):
        """Of the first output, against ONNX Runtime's of the float model."""
        got, want = run_bundle(self.bundle, inputs)[0], reference(self.model, inputs)[0]
        return np.linalg.norm(got - want) / np.linalg.norm(want)

    def integer_products(self, *options):
        self.compile("--dump", self.folder / "dump", *options)
        lines = next((self.folder / "dump").glob("*.integers.txt")).read_text().splitlines()
        shutil.rmtree(self.folder / "dump")
        return sum(": i32[" in line and "= contract" in line for line in lines)


LAYERS = {
    "padded": ("Conv<pads = [1, 1, 1, 1]>(x, w, b)", (8, 8, 3, 3)),
    "grouped": ("Conv<group = 2, strides = [2, 2]>(x, w, b)", (8, 4, 3, 3)),
    "depthwise": ("Conv<group = 8, pads = [1, 0, 1, 2]>(x, w, b)", (8, 1, 3, 3)),
    "transposed": ("ConvTranspose<strides = [2, 2]>(x, w, b)", (8, 8, 4, 4)),
    "weights first": ("MatMul(w, x)", (5, 9)),
    "weights by head": ("MatMul(x, w)", (8, 9, 4)),
    "after a pad": ("Conv(padded, w, b)", (8, 8, 3, 3)),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_each_kind_of_layer_multiplies_bytes(kind, tmp_path):
    operator, shape = LAYERS[kind]
    graph = f"""(float[1, 8, 9, 9] x) => (float[?, ?, ?, ?] y) {{
        padded = Pad(x, pads)
        y = {operator}
    }}"""
    pads = np.array([0, 0, 1, 2, 0, 0, 2, 1])
    model = make_model(graph, w=normal(*shape), b=normal(8), pads=pads)
    # The zero point is far from both ends, and each channel has a range of its own.
    sizes = np.geomspace(0.5, 2, 8, dtype=np.float32)[:, None, None]
    samples = [{"x": (random(1, 8, 9, 9, seed=seed) + 0.5) * sizes} for seed in range(9)]
    calibrated = Calibrated(model, samples[:8], tmp_path)
    assert calibrated.integer_products() == 1
    assert 1e-4 < calibrated.error(samples[8]) < 0.01


def test_equalization_saves_a_quiet_channel_with_large_weights(tmp_path):
    """With one step for all channels, the quietest would round to zero."""
    sizes = np.geomspace(1, 500, 16, dtype=np.float32)
    samples = [{"x": random(32, 16, seed=seed) * sizes} for seed in range(5)]
    calibrated = Calibrated(product(normal(16, 8) / sizes[:, None]), samples[:4], tmp_path)
    assert calibrated.compile() == ""
    assert calibrated.error(samples[4]) < 0.01


def test_bias_correction_removes_the_weights_mean_error(tmp_path):
    """All weights but the first lie 0.4 of a step above a level, and the inputs' mean is 1."""
    weights = np.full((64, 8), 1.4, np.float32)
    weights[0] = 127
    samples = [{"x": random(32, 64, seed=seed) + 1} for seed in range(2)]
    calibrated = Calibrated(product(weights), samples[:1], tmp_path)
    calibrated.compile()
    (y,) = run_bundle(calibrated.bundle, samples[1])
    assert abs((y - samples[1]["x"] @ weights).mean()) < 0.1 * 63 * 0.4


def test_a_filters_rounding_errors_cancel_on_a_smooth_input(tmp_path):
    """Eight taps lie 0.4 of a step above a level, so the nearest levels would be 3.2 steps out."""
    weights = np.full((1, 1, 3, 3), 1.4, np.float32)
    weights[0, 0, 0, 0] = 127
    graph = "(float[1, 1, 3, 3] x) => (float[1, 1, 2, 2] y) { y = Conv<pads = [0, 0, 1, 1]>(x, w) }"
    x = np.ones((1, 1, 3, 3), np.float32)
    calibrated = Calibrated(
        make_model(graph, w=weights),
        [{"x": np.float32(np.linspace(-2, 2, 9)).reshape(x.shape)}],
        tmp_path,
    )
    calibrated.compile()
    (y,), (zero,) = (run_bundle(calibrated.bundle, {"x": each}) for each in (x, x * 0))
    step = calibrated.read()["activations"][0]["steps"][0]
    assert abs((y - zero)[0, 0, 0, 0] / (step * round(1 / step)) - weights.sum()) < 0.5


@pytest.mark.parametrize("outlier", ["one value", "one sample"])
def test_an_outlier_does_not_widen_the_ranges(outlier, tmp_path):
    samples = [{"x": normal(32, 16, seed=seed)} for seed in range(13)]
    samples[3]["x"][(0, 0) if outlier == "one value" else ...] *= 1e4
    calibrated = Calibrated(product(normal(16, 8)), samples[:12], tmp_path)
    assert "3.npz is far above the others" in calibrated.summary
    assert calibrated.compile() == ""
    assert calibrated.error(samples[12]) < 0.02


def test_a_layer_that_would_lose_too_much_stays_in_float(tmp_path):
    """`middle` takes small differences between large, nearly equal channels."""
    graph = """(float[32, 8] x) => (float[32, 8] y) {
        a = MatMul(x, first)
        big = Mul(a, hundred)
        raised = Add(big, x)
        pairs = Concat<axis = 1>(raised, big)
        middle = MatMul(pairs, differences)
        y = MatMul(middle, last)
    }"""
    differences = np.concatenate([np.eye(8), -np.eye(8)], dtype=np.float32)
    weights = {"first": normal(8, 8), "last": normal(8, 8, seed=1), "hundred": np.float32(100)}
    model = make_model(graph, differences=differences, **weights)
    samples = [{"x": random(32, 8, seed=seed)} for seed in range(5)]
    calibrated = Calibrated(model, samples[:4], tmp_path)
    assert "2 of 3 layers in int8" in calibrated.summary
    assert list(calibrated.read()["float_layers"]) == ["MatMul_middle"]
    assert "'MatMul_middle' stays in float" in calibrated.compile()
    assert calibrated.integer_products() == 2
    assert calibrated.error(samples[4]) < 0.02
    assert calibrated.integer_products("--precision=*middle=int8") == 3
    assert calibrated.error(samples[4]) > 0.2
    assert calibrated.integer_products("--precision=MatMul_[ay]=f32") == 0
    assert calibrated.error(samples[4]) < 1e-3


def test_tensor_cores_take_a_float_layer_in_f16_and_a_residual_in_bytes(tmp_path):
    graph = """(float[1, 32, 56, 56] x) => (y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w) b = Relu(a) c = Conv<pads = [1, 1, 1, 1]>(b, w)
        d = Add(b, c) y = Conv(d, w) }"""
    samples = [{"x": random(1, 32, 56, 56, seed=seed)} for seed in range(2)]
    calibrated = Calibrated(make_model(graph, w=normal(32, 32, 3, 3) / 17), samples, tmp_path)
    table = calibrated.read()
    table["activations"] = [it for it in table["activations"] if "Conv_a" not in it["layers"]]
    calibrated.table.write_text(json.dumps(table | {"float_layers": {"Conv_a": 0.5}}))
    calibrated.compile("--target=ptx:sm_80")
    assert [name.split("_")[1] for name in kernels_of(calibrated.bundle)] == ["mma"] * 3


def test_one_table_serves_every_length(tmp_path):
    model = product(normal(16, 8), rows="n")
    samples = [{"x": random(rows, 16), "label": np.zeros(1)} for rows in (20, 0, 33, 27)]
    calibrated = Calibrated(model, samples, tmp_path, "--dim=n=0..40")
    calibrated.compile("--dim=n=64")
    assert calibrated.error({"x": random(64, 16)}) < 0.02
    message = refusal(
        "calibrate", calibrated.file, "--samples", calibrated.samples, "-o", os.devnull
    )
    assert "1.npz: input 'x' is f32[0, 16], but should be f32[20, 16]" in message
    assert "--dim NAME=LOW..HIGH" in message


def test_a_state_goes_on_from_sample_to_sample(tmp_path):
    graph = """(float[1, 4] x, float[1, 4] total) => (float[1, 4] y, float[1, 4] next) {
        next = Add(total, x)
        y = MatMul(next, w)
    }"""
    samples = [{"x": np.ones((1, 4), np.float32)}] * 12
    model = make_model(graph, w=random(4, 4))
    table = Calibrated(model, samples, tmp_path, "--state=total=next").read()
    assert table["peaks"] == {"MatMul_y": 12}
    assert table["activations"][0]["means"] == [6.5] * 4


@pytest.mark.slow
def test_every_form_of_samples_gives_the_same_table(tmp_path):
    arrays = [zoo.read_data_set(SHAPES, number)[0]["image"] for number in range(4)]
    (tmp_path / "npy").mkdir()
    for number, array in enumerate(arrays):
        np.save(tmp_path / f"npy/{number + 8}.npy", array)
    archives = write_samples(tmp_path / "npz", [{"image": array} for array in arrays])
    tables = set()
    for folder in SHAPES, tmp_path / "npy", archives:
        ingot("calibrate", SHAPES / "model.onnx", "--samples", folder, "-o", tmp_path / "t.json")
        tables.add((tmp_path / "t.json").read_text())
    assert len(tables) == 1


@pytest.mark.parametrize(
    ("sample", "complaint"),
    [
        (None, "there are no samples here"),
        ({"x": random(32, 15)}, "input 'x' is f32[32, 15], but should be f32[32, 16]"),
        ({"x": np.zeros((32, 16))}, "input 'x' is f64[32, 16], but should be f32[32, 16]"),
        ({"image": random(32, 16)}, "its arrays are 'image', but the model's inputs are 'x'"),
        ({"x": np.float32(np.where(np.eye(32, 16, 3), np.nan, 0))}, "'x' has a NaN at [0, 3]"),
        ({"x": np.full((32, 16), np.inf, np.float32)}, "the input of 'MatMul_y' is not finite"),
        ({"x": np.array(["text"])}, "array 'x': NumPy's dtype '<U4' is not supported"),
    ],
)
def test_bad_samples_are_refused(sample, complaint, tmp_path):
    model = save(product(normal(16, 8)), tmp_path / "model.onnx")
    folder = write_samples(tmp_path / "samples", [{"x": random(32, 16)}, sample] if sample else [])
    message = refusal("calibrate", model, "--samples", folder, "-o", tmp_path / "table.json")
    assert complaint in message
    assert sample is None or "1.npz" in message
    assert not (tmp_path / "table.json").exists()


def test_a_damaged_archive_is_refused(tmp_path):
    model = save(product(normal(16, 8)), tmp_path / "model.onnx")
    file = write_samples(tmp_path / "samples", [{"x": random(32, 16)}]) / "0.npz"
    whole = file.read_bytes()
    command = "calibrate", model, "--samples", file.parent, "-o"
    assert "0.npz" in refusal(*command, file)
    for damaged in b"", whole[:-30], whole[:500] + b"flipped" + whole[507:]:
        file.write_bytes(damaged)
        assert "0.npz: " in refusal(*command, tmp_path / "table.json")


def test_bad_tables_are_refused(tmp_path):
    calibrated = Calibrated(product(normal(16, 8)), [{"x": random(32, 16)}], tmp_path)
    flags = "-o", tmp_path / "b", "--calibration", calibrated.table
    other = save(product(normal(16, 8, seed=1)), tmp_path / "other.onnx")
    assert "is for another model" in refusal("compile", other, *flags, "--precision=int8")
    assert "needs --precision" in call("compile", calibrated.file, *flags).stderr
    table = calibrated.read()
    (good,) = table["activations"]
    for change, complaint in [
        ({"version": 2}, "reads version 1"),
        ({"format": "ingot-tuning"}, "not a calibration table"),
        ({"activations": [good | {"steps": [0] * 16}]}, "a step must be"),
        ({"activations": [good | {"steps": [1], "means": [0]}]}, "1 steps for 'MatMul_y'"),
        ({"activations": [good | {"zero_point": 256}]}, "255"),
    ]:
        calibrated.table.write_text(json.dumps(table | change))
        assert complaint in refusal("compile", calibrated.file, *flags, "--precision=int8")


@pytest.mark.slow
def test_f16_keeps_in_f32_what_would_overflow(tmp_path):
    """Both kinds of product: with weights, and between activations, as in linear attention."""
    require_driver("opencl")
    graph = """(float[16, 16] x) => (float[16, 16] y) {
        a = MatMul(x, large)
        b = MatMul(a, x)
        c = MatMul(b, small)
        y = MatMul(c, plain)
    }"""
    plain = normal(16, 16)
    model = make_model(graph, large=plain * 9000, small=plain / 1e4, plain=plain / 100)
    samples = [{"x": random(16, 16, seed=seed) * 2} for seed in range(3)]
    calibrated = Calibrated(model, samples[:2], tmp_path)
    notes = calibrated.compile("--target=opencl", precision="f16")
    assert [f"'MatMul_{name}' stays in f32" in notes for name in "abcy"] == [1, 1, 1, 0]
    assert 1e-5 < calibrated.error(samples[2]) < 2e-3


def test_products_in_a_loop_are_said_to_stay_in_float(tmp_path):
    graph = """(float[3, 1, 8] x) => (float[3, 1, 1, 8] y) { y = RNN<hidden_size = 8>(x, w, r) }"""
    model = make_model(graph, w=random(1, 8, 8), r=random(1, 8, 8, seed=1) / 4)
    calibrated = Calibrated(model, [{"x": random(3, 1, 8)}], tmp_path)
    assert "does not cover the products in loops: 'RNN_y'" in calibrated.compile()
    assert calibrated.integer_products() == 1


def test_a_model_in_f16_is_calibrated_in_f32(tmp_path):
    graph = "(float16[32, 16] x) => (float16[32, 8] y) { y = MatMul(x, w) }"
    model = make_model(graph, w=normal(16, 8).astype(np.float16))
    samples = [{"x": random(32, 16, seed=seed).astype(np.float16)} for seed in range(3)]
    calibrated = Calibrated(model, samples[:2], tmp_path)
    assert calibrated.integer_products() == 1
    assert calibrated.error(samples[2]) < 0.02


@pytest.mark.slow
def test_every_family_of_targets_gets_the_same_integer_layers(tmp_path):
    require_driver("opencl")
    samples = [zoo.read_data_set(SHAPES, number)[0] for number in range(4)]
    calibrated = Calibrated(onnx.load(SHAPES / "model.onnx"), samples, tmp_path)
    sizes = []
    for target in "cpu:cortex-m4", "cpu:cortex-a55", "ptx:sm_80", "cpu:x86-64-v3":
        assert calibrated.integer_products("--target", target) == 4
        sizes.append(inspect(calibrated.bundle)["variants"][0]["weight_bytes"])
    assert sizes[0] < calibrated.file.stat().st_size / 3
    first = calibrated.bundle.read_bytes()
    calibrated.compile("--target=cpu:x86-64-v3")
    assert calibrated.bundle.read_bytes() == first
    flags = "--precision=int8", "--calibration", calibrated.table, "--tolerance=1e-2"
    for targets in ["-t", "cpu"], ["-t", "opencl"]:
        assert "from the float model" in ingot(
            "verify", tmp_path, "--input", SHAPES / "test_data_set_1/input_0.pb", *flags, *targets
        )


FOR_FIRMWARE = "--target=cpu", "--target=cpu:cortex-m4"


def stored_results(calibrated):
    return [it["result_of"] for it in calibrated.read()["activations"] if "result_of" in it]


def named_after_outputs(model):
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def test_a_microcontroller_keeps_residuals_pools_and_concatenations_in_bytes(tmp_path):
    body = """a = Conv<pads=[1,1,1,1]>(x, first) p = Relu(a)
              m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(p)
              b = Conv<pads=[1,1,1,1]>(m, w) q = Relu(b) c = Conv<pads=[1,1,1,1]>(q, v)
              s = Add(c, m) r = Relu(s)
              d = Conv(r, u) e = Conv<pads=[1,1,1,1]>(r, w) j = Concat<axis=1>(d, e)
              g = GlobalAveragePool(j) y = Conv(g, last)"""
    model = make_model(
        f"(float[1, 1, 32, 32] x) => (float[1, 4, 1, 1] y) {{ {body} }}",
        first=normal(16, 1, 3, 3) / 3,
        w=normal(16, 16, 3, 3) / 12,
        v=normal(16, 16, 3, 3, seed=1) / 12,
        u=normal(16, 16, 1, 1) / 4,
        last=normal(4, 32, 1, 1),
    )
    samples = [{"x": normal(1, 1, 32, 32, seed=k)} for k in range(9)]
    calibrated = Calibrated(named_after_outputs(model), samples[1:], tmp_path)
    assert sorted(stored_results(calibrated)) == ["a", "d", "e", "j", "m"]

    def arena_and_outputs(*targets):
        calibrated.compile(*targets)
        assert calibrated.error(samples[0]) < 0.02
        arena = inspect(calibrated.bundle)["variants"][-1]["arena_bytes"]
        return arena, run_bundle(calibrated.bundle, samples[0])[0]

    narrow, _ = arena_and_outputs(*FOR_FIRMWARE)
    _, elsewhere = arena_and_outputs()
    table = calibrated.read()
    for activation in table["activations"]:
        activation.pop("result_of", None)
    calibrated.table.write_text(json.dumps(table))
    wide, _ = arena_and_outputs(*FOR_FIRMWARE)
    assert narrow < 16 * 32 * 32 * 1.5 < wide
    np.testing.assert_array_equal(arena_and_outputs()[1], elsewhere)


@pytest.mark.parametrize(
    "rest",
    [
        "y = Softmax(a)",
        "b = Add(a, mask) y = ReduceMax<axes=[1]>(b)",
        "b = Add(a, offset) c = ReduceMean<axes=[1]>(b) y = Sub(c, offset)",
    ],
    ids=["logits", "infinite", "harmful"],
)
def test_a_microcontroller_keeps_wide_what_bytes_would_spoil(rest, tmp_path):
    shape = "16, 32" if "Softmax" in rest else "16, 1"
    model = make_model(
        f"(float[16, 8] x) => (float[{shape}] y) {{ a = MatMul(x, w) {rest} }}",
        w=normal(8, 32),
        mask=np.float32([-np.inf] + [0] * 31),
        offset=np.float32(1000),
    )
    samples = [{"x": normal(16, 8, seed=k)} for k in range(5)]
    calibrated = Calibrated(model, samples[1:], tmp_path)
    assert stored_results(calibrated) == []
    calibrated.compile(*FOR_FIRMWARE)
    assert calibrated.error(samples[0]) < 0.05
