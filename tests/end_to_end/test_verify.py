"""`verify` on the user's inputs: what it names, what it lists, and what it excuses."""

import re

import numpy as np
import pytest

import zoo
from tool import (
    PICTURE,
    SHAPES,
    call,
    ingot,
    input_options,
    make_model,
    random,
    reference,
    refusal,
    require_driver,
    save,
)

CHAIN = """(float[n, 32] x, float[32] gain) => (float[n, 32] y) {
    first = MatMul(x, w)
    large = Mul(first, gain)
    second = MatMul(large, w)
    y = Relu(second)
}"""


def chain(folder, gain):
    inputs = {"x": random(8, 32), "gain": np.full(32, gain, np.float32)}
    model = save(make_model(CHAIN, w=random(32, 32)), folder / "model.onnx")
    return "verify", model, *input_options(folder, inputs)


@pytest.mark.slow
def test_the_first_node_that_overflows_on_given_inputs_is_named(tmp_path):
    require_driver("opencl")
    flags = "--target=opencl", "--precision=f16"
    assert ingot(*chain(tmp_path, 1), *flags).startswith("ok ")
    result = call(*chain(tmp_path, 1e5), *flags)
    assert result.returncode == 1
    assert re.search("the first node that is wrong is '(Mul_large|MatMul_second)'", result.stdout)
    assert "'Mul_large' reaches" in result.stdout
    assert "--precision 'MatMul_second=f32'" in result.stdout
    assert ingot(*chain(tmp_path, 1e5), *flags, "--precision=*second=f32").startswith("ok ")


def test_layers_lists_each_node_and_its_loss(tmp_path):
    flags = "--layers", "--weights=int4", "--precision=MatMul_first=f32"
    verdict, heading, *lines = ingot(*chain(tmp_path, 1), *flags).splitlines()
    assert "from the float model" in verdict
    assert heading.split() == ["error", "from", "float", "node"]
    rows = {name: (float(error), float(loss)) for error, loss, name in map(str.split, lines)}
    assert list(rows) == ["MatMul_first", "Mul_large", "MatMul_second", "Relu_y"]
    assert all(error < 1e-5 for error, _ in rows.values())
    assert [loss > 1e-2 for _, loss in rows.values()] == [False, False, True, True]

    result = call(*chain(tmp_path, 1), *flags[1:], "--tolerance=0.01")
    assert result.returncode == 1
    assert "as far from the float model is 'MatMul_second'" in result.stdout


def test_inputs_that_do_not_fit_are_refused(tmp_path):
    verify, model, *_ = chain(tmp_path, 1)
    x, gain = (tmp_path / f"input_{position}.npy" for position in range(2))
    assert "ok " in ingot(verify, model, "--input", f"gain={gain}", "--input", x, "--dim=n=1..9")
    for inputs, complaint in [
        ([f"x={x}"], "there is nothing for input 'gain'"),
        ([x, f"gain={x}"], "input 'gain' is f32[8, 32], but should be f32[32]"),
        ([x, gain, f"bias={gain}"], "the model has no input 'bias'"),
        ([x, gain, gain], "3 tensors for 2 inputs"),
        ([gain, gain], "--input gives f32[32], f32[32]"),
    ]:
        assert complaint in refusal(verify, model, *(f"--input={text}" for text in inputs))


def verify_stored(model, folder, inputs, outputs, *options):
    save(model, folder / "model.onnx")
    zoo.write_data_set(folder, 0, inputs, outputs)
    return call("verify", folder, *options)


def test_only_an_ill_conditioned_output_is_excused_and_only_so_far(tmp_path):
    graph = """(float[16, 64] x) => (float[16, 16] plain, float[16, 16] wild) {
        plain = MatMul(x, w)
        angles = Mul(plain, gain)
        wild = Sin(angles)
    }"""
    weights, x = random(64, 16), random(16, 64)
    model = make_model(graph, w=weights, gain=np.float32(4e3))
    plain = x.astype(np.float64) @ weights
    exact = {"plain": np.float32(plain), "wild": np.float32(np.sin(plain * 4e3))}
    result = verify_stored(model, tmp_path, {"x": x}, exact)
    assert result.returncode == 0, result.stdout
    assert "where rounding moves the reference" in result.stdout
    assert verify_stored(model, tmp_path, {"x": x}, exact, "--tolerance=1e-3").returncode == 1
    for name, factor in ("plain", 1.002), ("wild", 1.1):
        wrong = exact | {name: exact[name] * np.float32(factor)}
        result = verify_stored(model, tmp_path, {"x": x}, wrong)
        assert result.returncode == 1
        assert result.stdout.count("  output '") == 1
        assert f"output '{name}'" in result.stdout
        assert "the fault lies in the stored outputs" in result.stdout


@pytest.mark.parametrize(("fault", "code"), [("none", 0), ("all by a step", 1), ("one by nine", 1)])
def test_bytes_may_tip_by_a_step_where_they_are_at_a_tie(fault, code, tmp_path):
    """One sum in fifty lies exactly between two steps."""
    graph = """(int8[32, 16] x) => (int8[32, 32] y) {
        a = DequantizeLinear(x, tenth)
        b = DequantizeLinear(w, tenth)
        c = MatMul(a, b)
        y = QuantizeLinear(c, half, zero)
    }"""
    x, w = (np.int8(random(*shape) * 20) for shape in [(32, 16), (16, 32)])
    model = make_model(graph, w=w, tenth=np.float32(0.1), half=np.float32(0.5), zero=np.int8(0))
    (y,) = reference(model, {"x": x})
    if fault == "all by a step":
        y += 1
    if fault == "one by nine":
        y[0, 0] += 9
    result = verify_stored(model, tmp_path, {"x": x}, {"y": y})
    assert result.returncode == code, result.stdout
    assert code or "where rounding moves the reference" in result.stdout


def test_integer_ports_are_held_to_the_stored_floats(tmp_path):
    graph = """(float[4, 6] x) => (float[4, 6] y) {
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) r = Relu(a)
        p = QuantizeLinear(r, k) y = DequantizeLinear(p, k)
    }"""
    model = make_model(graph, s=np.float32(0.01), z=np.int8(-7), k=np.float32(0.0043))
    inputs = {"x": random(4, 6)}
    (y,) = reference(model, inputs)
    result = verify_stored(model, tmp_path, inputs, {"y": y}, "--integer-io")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "'x' is i8" in result.stderr
    for given in [], input_options(tmp_path, inputs):
        assert "error 0\n" in ingot("verify", tmp_path / "model.onnx", "--integer-io", *given)
    y[1, 2] += 0.0043 * 9
    result = verify_stored(model, tmp_path, inputs, {"y": y}, "--integer-io")
    assert "differs in 1 of 24 elements; at [1, 2]" in result.stdout


@pytest.mark.slow
def test_calibrated_integer_ports_are_measured_against_the_float_model(tmp_path):
    table = tmp_path / "table.json"
    ingot("calibrate", SHAPES / "model.onnx", "--samples", SHAPES, "-o", table)

    def losses(*arguments):
        printed = ingot("verify", *arguments, "--precision=int8", "--calibration", table)
        assert " inf " not in printed
        return np.float32(re.findall(r"; (\S+) from the float model", printed))

    for given in [SHAPES], [SHAPES / "model.onnx", "--input", PICTURE, "--layers"]:
        added = losses(*given, "--integer-io") - losses(*given)
        assert 0 < added.max() < 1 / 255, "the scores are rounded to a step"
