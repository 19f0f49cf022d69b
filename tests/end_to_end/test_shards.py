"""One program on several devices, each with its share of the inputs."""

import ctypes.util
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from onnx_cases import ints, model_of
from tool import (
    assert_close,
    call,
    compile_model,
    ingot,
    input_options,
    inspect,
    make_model,
    random,
    reference,
    refusal,
    require_driver,
    run_bundle,
    save,
)


def network(batch):
    """The batch is merged with a sequence, meets a constant of its own length, and moves."""
    nodes = """c = Conv<pads = [1, 1]>(x, filters) a = Add(c, each)
        t = Transpose<perm = [0, 2, 1]>(a)
        rows = Reshape(t, flat) m = MatMul(rows, w) s = Softmax(m) back = Reshape(s, cube)
        scores = MatMul(back, a) picked = Gather(w, ids) y = Concat<axis = 2>(scores, picked)
        moved = Transpose<perm = [1, 0, 2]>(back) z = Mul(moved, gain) shared = Neg(gain)"""
    ids = np.arange(batch * 5).reshape(batch, 5) % 4
    weights = {"filters": random(4, 3, 3), "each": random(batch, 4, 1), "w": random(4, 4)}
    inputs = {"x": random(batch, 3, 5), "ids": ids, "gain": random(4)}
    return model_of(nodes, inputs, "y z shared", flat=ints(-1, 4), cube=ints(-1, 5, 4), **weights)


@pytest.mark.parametrize(("batch", "devices"), [(4, 2), (5, 2), (7, 4), (3, 3)])
def test_even_and_uneven_shares_make_the_whole(batch, devices, tmp_path):
    model, inputs = network(batch)
    bundle = compile_model(model, tmp_path, f"--devices={devices}", "--shard=x=0", "--shard=ids=0")
    assert_close(run_bundle(bundle, inputs, "--poison"), reference(model, inputs))
    report = inspect(bundle)
    assert report["inputs"][0]["shape"] == [batch, 3, 5]
    whole = inspect(compile_model(model, tmp_path))["variants"][0]
    assert report["variants"][0]["arena_bytes"] < whole["arena_bytes"]


def test_two_opencl_devices(tmp_path, monkeypatch):
    require_driver("opencl")
    if not ctypes.util.find_library("pocl"):
        pytest.skip("no PoCL")
    graph = "(float[2, 5, 3] x) => (float[2, 5, 3] y) { a = Add(x, each) y = Softmax(a) }"
    model, inputs = make_model(graph, each=random(5, 3)), {"x": random(2, 5, 3)}
    bundle = compile_model(model, tmp_path, "--target=opencl", "--devices=2", "--shard=x=1")
    run = ["run", bundle, *input_options(tmp_path, inputs)]
    monkeypatch.setenv("POCL_DEVICES", "pthread pthread")
    assert_close(run_bundle(bundle, inputs), reference(model, inputs))
    assert "2 devices, but '0' names 1" in refusal(*run, "--device=0")
    assert "device 2 of 2" in refusal(*run, "--device=0,99")
    assert "host memory" in refusal(*run, "--device-io")


def test_two_cuda_contexts(tmp_path, monkeypatch):
    require_driver("cuda")
    # The real driver gets another name, under which the stand-in links to it.
    driver = re.search(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]
    source = Path(__file__).with_name("two_cuda_devices.c")
    build = ["cc", "-shared", "-fPIC", "-Wl,--no-as-needed", "-o"]
    subprocess.run([*build, "libreal_cuda.so", "-xc", "/dev/null"], cwd=tmp_path, check=True)
    link = [source, "-L.", "-lreal_cuda"]
    subprocess.run([*build, "libcuda.so.1", *link], cwd=tmp_path, check=True)
    (tmp_path / "libreal_cuda.so").unlink()
    (tmp_path / "libreal_cuda.so").symlink_to(driver)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")

    model, inputs = network(5)
    options = ["--target=ptx:sm_75", "--devices=2", "--shard=x=0", "--shard=ids=0"]
    bundle = compile_model(model, tmp_path, *options)
    assert_close(run_bundle(bundle, inputs, "--poison"), reference(model, inputs))
    printed = call("run", bundle, *input_options(tmp_path, inputs)).stderr
    assert len(set(re.findall(r"context (0x\w+)", printed))) == 2


def test_a_recurrent_layer_with_a_variable_length(tmp_path):
    graph = """(float[steps, 5, 3] x) => (float[steps, 1, 5, 4] y, float[1, 5, 4] h) {
        y, h = LSTM<hidden_size = 4>(x, w, r) }"""
    model = make_model(graph, w=random(1, 16, 3), r=random(1, 16, 4))
    bundle = compile_model(model, tmp_path, "--dim=steps=1..6", "--devices=3", "--shard=x=1")
    inputs = {"x": random(4, 5, 3)}
    assert_close(run_bundle(bundle, inputs, "--poison"), reference(model, inputs))


def test_state_must_be_the_same_on_every_device(tmp_path):
    graph = (
        "(float[3, 2] x, float[2] s) => (float[3, 2] y, float[2] t) {t = Add(s, w) y = Mul(x, t)}"
    )
    x, w = random(3, 2), random(2)
    options = ["--state=s=t", "--devices=2", "--shard=x=0"]
    bundle = compile_model(make_model(graph, w=w), tmp_path, *options)
    assert_close(run_bundle(bundle, {"x": x}, "--steps=3"), [x * w * 3])
    assert "one device" in refusal("object", bundle, "--name=x", "-o", tmp_path / "x.o")
    options[-1] = "--shard=x=1"
    command = ["compile", tmp_path / "model.onnx", "-o", bundle, *options]
    ingot(*command)
    assert "state 's' would differ" in refusal(*command, "--shard=s=0")


@pytest.mark.parametrize(
    "node",
    [
        "y = Softmax<axis = 0>(a)",
        "y = MatMul(a, a)",
        "y = Concat<axis = 0>(a, a)",
        "y = CumSum(a, zero)",
        "y = Gather(a, order)",
        "y = Add(a, turned)",
        "y = ReduceSum(a)",
    ],
)
def test_mixing_across_the_axis_is_refused_by_name(node, tmp_path):
    nodes = f"a = Relu(x) [mixer] turned = Transpose(a) [mixer] {node}"
    model, _ = model_of(nodes, {"x": random(4, 4)}, "y", zero=np.int64(0), order=ints(1, 0, 3, 2))
    path = save(model, tmp_path / "model.onnx")
    message = refusal("compile", path, "-o", tmp_path / "out", "--devices=2", "--shard=x=0")
    assert "node 'mixer' mixes" in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--devices=2 --shard=nobody=0", "no input 'nobody'"),
        ("--devices=2 --shard=x=3", "no axis 3"),
        ("--devices=5 --shard=x=0", "too few"),
        ("--devices=2 --shard=x=0 --shard=ids=1", "another has"),
        ("--devices=2", "--shard"),
        ("--shard=x=0", "--devices"),
    ],
)
def test_a_bad_request_is_named(options, cause, tmp_path):
    path = save(network(4)[0], tmp_path / "model.onnx")
    result = call("compile", path, "-o", tmp_path / "out", *options.split())
    assert result.returncode in (1, 2)
    assert cause in result.stderr
