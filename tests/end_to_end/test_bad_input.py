"""Bad input gets a message that names the cause, exit code 1, and leaves old files alone."""

import numpy as np
import pytest

from tool import (
    PICTURE,
    SHAPES,
    call,
    has_driver,
    ingot,
    input_options,
    make_model,
    random,
    refusal,
    save,
)

MODEL = SHAPES / "model.onnx"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 26\n" % (b"0" * 64)


def refused_compile(model, folder, *options):
    output = folder / "old.bundle"
    output.write_bytes(b"old")
    before = set(folder.iterdir())
    message = refusal("compile", model, "-o", output, *options)
    assert output.read_bytes() == b"old"
    assert set(folder.iterdir()) == before
    return message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"Dear diary,\nthis is no model.\n", "not a"),
        (MODEL.read_bytes()[:9000], "truncated"),
        (LFS_POINTER, "Git LFS"),
    ],
    ids=["empty", "text", "truncated", "lfs"],
)
def test_a_file_that_is_no_model(content, cause, tmp_path):
    model = tmp_path / "suspect.onnx"
    model.write_bytes(content)
    message = refused_compile(model, tmp_path)
    assert "suspect.onnx" in message
    assert cause in message.replace(str(tmp_path), "")


def test_a_missing_model(tmp_path):
    assert "absent.onnx" in refused_compile(tmp_path / "absent.onnx", tmp_path)


@pytest.mark.parametrize("damage", ["missing", "short"])
def test_a_bad_weights_file(damage, tmp_path):
    graph = "(float[1,64] x) => (float[1,64] y) { y = MatMul(x, weights) }"
    model = make_model(graph, weights=random(64, 64))
    path = save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    ingot("compile", path, "-o", tmp_path / "whole.bundle")
    (tmp_path / "weights.bin").unlink()
    if damage == "short":
        (tmp_path / "weights.bin").write_bytes(bytes(100))
    assert "weights.bin" in refused_compile(path, tmp_path)


def test_all_unsupported_operators_are_listed_by_node_name(tmp_path):
    graph = """(float[2] x) => (float[2] y) {
        [first_stranger] a = custom.Frobnicate(x)
        [friend] b = Relu(a)
        [second_stranger] y = custom.Defenestrate(b)
    }"""
    message = refused_compile(save(make_model(graph), tmp_path / "model.onnx"), tmp_path)
    for word in ("first_stranger", "Frobnicate", "second_stranger", "Defenestrate"):
        assert word in message
    assert "friend" not in message


def test_open_dimensions_come_with_the_way_out(tmp_path):
    graph = "(float[batch,3,height] image) => (float[batch,3,height] y) { y = Relu(image) }"
    message = refused_compile(save(make_model(graph), tmp_path / "model.onnx"), tmp_path)
    for word in ("image", "batch", "height", "--shape", "--dim"):
        assert word in message


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--target=cpu:z80", "cpu:z80"),
        ("--shape=imago=1,1,24,24", "imago"),
        ("--shape=image=1,24", "image"),
        ("--dim=unheard_of=3", "unheard_of"),
        ("--bind=nobody=1", "nobody"),
        ("--state=image=scores", "scores"),
        ("--budget=kernel_count=1", "kernel_count"),
    ],
)
def test_an_option_that_does_not_fit_the_model(option, cause, tmp_path):
    assert cause in refused_compile(MODEL, tmp_path, option)


def test_an_output_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert "file/x.bundle" in refusal("compile", MODEL, "-o", tmp_path / "file/x.bundle")


def test_the_output_may_not_be_the_model(tmp_path):
    model = tmp_path / "model.onnx"
    model.write_bytes(MODEL.read_bytes())
    refusal("compile", model, "-o", model)
    assert model.read_bytes() == MODEL.read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [[], ["transmogrify"], ["compile"], ["compile", MODEL, "-o", "x", "--fast"], ["run"]],
    ids=["nothing", "command", "no-model", "option", "no-bundle"],
)
def test_wrong_usage_exits_with_2(arguments, tmp_path):
    result = call(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr


@pytest.mark.parametrize(
    ("inputs", "causes"),
    [
        ({"image": random(1, 1, 24, 23)}, ["image", "23", "24"]),
        ({"image": random(1, 24, 24, 1)}, ["image", "24"]),
        ({"image": np.zeros((1, 1, 24, 24), np.float64)}, ["image", "f64", "f32"]),
        ({"image": np.zeros((1, 1, 24, 24), np.int32)}, ["image", "i32", "f32"]),
        ({"picture": random(1, 1, 24, 24)}, ["picture", "image"]),
        ({}, ["image"]),
    ],
    ids=["size", "order", "wide-dtype", "dtype", "name", "missing"],
)
def test_a_wrong_input_at_run_time(inputs, causes, bundle, tmp_path):
    options = input_options(tmp_path, inputs)
    message = refusal("run", bundle, *options, "--output-dir", tmp_path / "out")
    for cause in causes:
        assert cause in message.replace(str(tmp_path), "")
    assert not list(tmp_path.glob("out/*"))


def test_a_truncated_input_file(bundle, tmp_path):
    options = input_options(tmp_path, {"image": random(1, 1, 24, 24)})
    file = tmp_path / "input_0.npy"
    file.write_bytes(file.read_bytes()[:-4])
    assert file.name in refusal("run", bundle, *options, "--output-dir", tmp_path)


def refused_run(bundle, *options):
    arguments = ["--input", f"image={PICTURE}", "--output-dir", bundle.parent, *options]
    return refusal("run", bundle, *arguments).replace(str(bundle.parent), "")


@pytest.mark.parametrize("share", [0.001, 0.3, 0.999])
def test_a_truncated_bundle(share, bundle):
    content = bundle.read_bytes()
    bundle.write_bytes(content[: int(share * len(content))])
    assert "truncated" in refused_run(bundle)
    refusal("inspect", bundle)


@pytest.mark.parametrize("share", [0.002, 0.25, 0.5, 0.75, 0.999])
def test_a_bundle_with_a_flipped_bit(share, bundle):
    content = bytearray(bundle.read_bytes())
    content[int(share * len(content))] ^= 0x10
    bundle.write_bytes(content)
    assert "damaged" in refused_run(bundle)


def test_a_model_in_place_of_a_bundle(bundle):
    bundle.write_bytes(MODEL.read_bytes())
    assert "not a" in refused_run(bundle)


def test_a_backend_that_the_bundle_lacks(bundle):
    ingot("compile", MODEL, "-o", bundle)
    assert "opencl" in refused_run(bundle, "--backend", "opencl").lower()


def test_a_missing_driver_is_named(bundle):
    if has_driver("cuda"):
        pytest.skip("this machine has a CUDA driver")
    assert "libcuda" in refused_run(bundle, "--backend", "cuda")


def test_a_bundle_for_another_processor(bundle):
    ingot("compile", MODEL, "--target", "cpu:cortex-m4", "-o", bundle)
    assert "cortex-m4" in refused_run(bundle)
