"""The tuned GPU generators: what their code holds, and that every kind of schedule is right."""

import json
import re
import shutil
import subprocess

import pytest

from tool import (
    TENSOR_CORES,
    assert_close,
    call,
    compile_model,
    ingot,
    inspect,
    kernels_of,
    make_model,
    random,
    reference,
    refusal,
    require_driver,
    run_bundle,
)

BLOCK = make_model(
    """(float[1, 64, 7, 7] x) => (float[1, 64] y) {
        a = Conv(x, narrow)
        b = Conv<pads = [1, 1, 1, 1]>(a, wide)
        c = Add(a, b)
        d = Sigmoid(c)
        e = Conv<pads = [1, 1, 1, 1], group = 512>(d, depthwise)
        f = GlobalAveragePool(e)
        g = Flatten(f)
        y = MatMul(g, last)
    }""",
    narrow=random(512, 64, 1, 1) / 8,
    wide=random(512, 512, 3, 3) / 64,
    depthwise=random(512, 1, 3, 3),
    last=random(512, 64),
)
SMALL = make_model("(float[64] x) => (float[64] y) { y = Relu(x) }")


def ptx_of(model, folder, target, precision):
    bundle = compile_model(model, folder, "--target", target, "--precision", precision)
    ingot("inspect", bundle, "--extract", folder / "code")
    return next((folder / "code").glob("*.ptx"))


@pytest.mark.parametrize(
    ("target", "precision", "present", "absent"),
    [
        ("ptx:sm_90", "f16", ["m16n8k16.row.col.f32.f16", "ldmatrix", "cp.async", "atom."], []),
        ("ptx:sm_80", "f16", ["ex2.approx"], ["griddepcontrol"]),
        (
            "ptx:sm_90",
            "f32",
            ["fma.rn", "cp.async", "griddepcontrol"],
            ["mma.", "f16", "div.full", "ex2"],
        ),
        ("ptx:sm_80", "tf32", ["m16n8k8.row.col.f32.tf32"], ["griddepcontrol", "f16"]),
        ("ptx:sm_80", "bf16", ["m16n8k16.row.col.f32.bf16"], ["griddepcontrol"]),
        ("ptx:sm_75", "f16", ["fma.rn"], ["mma.", "cp.async"]),
    ],
)
def test_code_uses_what_the_chip_has_and_no_more(tmp_path, target, precision, present, absent):
    text = ptx_of(BLOCK, tmp_path, target, precision).read_text()
    assert [word for word in present if word not in text] == []
    assert [word for word in absent if word in text] == []


def test_every_kernel_waits_for_those_before_it(tmp_path):
    kernels = ptx_of(BLOCK, tmp_path, "ptx:sm_90", "f16").read_text().split(".entry")[1:]
    assert len(kernels) == 5
    for kernel in kernels:
        before, wait, _ = kernel.partition("griddepcontrol.wait")
        assert wait
        assert "st.global" not in before


@pytest.mark.parametrize(
    ("chip", "precision"), [("sm_90", "f16"), ("sm_90", "f32"), ("sm_90a", "f16")]
)
def test_large_tiles_do_not_spill(tmp_path, chip, precision):
    if not shutil.which("ptxas"):
        pytest.skip("no ptxas")
    model = make_model(
        """(float[8192, 1024] x, float[1024, 2048] w) => (float[8192, 512] y) {
            a = MatMul(x, w)
            b = Erf(a)
            y = MatMul(b, v)
        }""",
        v=random(2048, 512),
    )
    ptx = ptx_of(model, tmp_path, f"ptx:{chip}", precision)
    command = ["ptxas", "-v", f"-arch={chip}", ptx, "-o", tmp_path / "cubin"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert re.findall(r"(\d+) bytes spill stores", report) == ["0", "0"]
    assert "serialized" not in report
    for instruction in "wgmma.mma_async", "cp.async.bulk":
        assert (instruction in ptx.read_text()) == (chip == "sm_90a")


def test_a_cubin_is_the_assembled_ptx_of_its_own_variant(tmp_path):
    if not shutil.which("ptxas"):
        pytest.skip("no ptxas")
    targets = ["--target=ptx:sm_80", "--target=opencl", "--target=ptx:sm_90"]
    bundle = compile_model(SMALL, tmp_path, *targets, "--cubin", "--compress")
    first = bundle.read_bytes()
    ingot("inspect", bundle, "--extract", tmp_path)
    sizes = []
    for chip in "sm_80", "sm_90":
        own = tmp_path / "own.cubin"
        subprocess.run(
            ["ptxas", f"-arch={chip}", tmp_path / f"ptx-{chip}.ptx", "-o", own], check=True
        )
        assert (tmp_path / f"ptx-{chip}.cubin").read_bytes() == own.read_bytes()
        sizes.append(own.stat().st_size)
    variants = inspect(bundle)["variants"]
    assert [variant["cubin_bytes"] for variant in variants] == [sizes[0], 0, sizes[1]]
    assert compile_model(SMALL, tmp_path, *targets, "--cubin", "--compress").read_bytes() == first


def test_a_missing_or_failing_ptxas_is_named_and_nothing_is_left_behind(tmp_path):
    bundle = compile_model(SMALL, tmp_path)
    before = bundle.read_bytes()
    command = ["compile", tmp_path / "model.onnx", "-o", bundle, "--cubin"]
    assert "--cubin needs a PTX target" in call(*command).stderr
    command.append("--target=ptx:sm_90")
    temporary = tmp_path / "odd; $name"
    temporary.mkdir()
    environment = {"PATH": str(tmp_path), "TMPDIR": str(temporary)}
    assert "--cubin needs ptxas, which is not on the PATH" in refusal(*command, env=environment)

    old = tmp_path / "ptxas"
    old.write_text('#!/bin/sh\n[ "$1" = --version ] && exit\necho "unknown chip" >&2; exit 255\n')
    old.chmod(0o755)
    assert "ptxas -arch=sm_90 failed:\nunknown chip" in refusal(*command, env=environment)
    assert bundle.read_bytes() == before
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
def test_blocks_that_share_a_sum_give_the_same_bits_on_every_call(tmp_path, backend, target):
    model = make_model(
        """(float[45, 8200] x, float[3, 60000] z) => (float[45, 40] y, float[3, 1] s) {
            y = MatMul(x, w)
            s = ReduceMax<axes = [1]>(z)
        }""",
        w=random(8200, 40),
    )
    inputs = {"x": random(45, 8200), "z": random(3, 60000)}
    bundle = compile_model(model, tmp_path, "--target", target, "--precision", "f16")
    assert [name for name in kernels_of(bundle) if name.endswith("split1")] == []
    require_driver(backend, target)
    first = run_bundle(bundle, inputs)
    assert_close(first, reference(model, inputs), 2e-3)
    assert_close(run_bundle(bundle, inputs, "--steps", 3), first, 0)


def test_a_device_with_tiny_launches_loops_over_its_blocks(tmp_path):
    require_driver("opencl")
    profile = tmp_path / "tiny.json"
    profile.write_text(json.dumps({"base": "opencl", "max_threads": 64, "max_grid": [2, 2, 1]}))
    model = make_model(
        """(float[301, 40] x) => (float[301, 70] y) {
            a = MatMul(x, w)
            y = Softmax(a)
        }""",
        w=random(40, 70),
    )
    inputs = {"x": random(301, 40)}
    bundle = compile_model(model, tmp_path, "--target", profile)
    assert_close(run_bundle(bundle, inputs), reference(model, inputs))


def test_a_norm_keeps_its_kernel_where_blocks_are_too_small_to_compute_it(tmp_path):
    profile = tmp_path / "narrow.json"
    profile.write_text(json.dumps({"base": "opencl", "max_global": [64, 1024, 1024]}))
    model = make_model(
        """(float[1, 2048] x) => (float[1, 8] y) {
            a = LayerNormalization(x, scale)
            y = MatMul(a, w)
        }""",
        scale=random(2048),
        w=random(2048, 8),
    )
    inputs = {"x": random(1, 2048)}
    bundle = compile_model(model, tmp_path, "--target", profile)
    assert len(kernels_of(bundle)) == 2
    require_driver("opencl")
    assert_close(run_bundle(bundle, inputs), reference(model, inputs))
