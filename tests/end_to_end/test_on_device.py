"""The `ingot-run` that `scripts/cross` builds, under QEMU."""

import json
import shutil
import subprocess

import numpy as np
import pytest

import zoo
from tool import ROOT, SHAPES, call, compile_model, ingot, product, random, refusal

PROCESSORS = {
    "aarch64": ("qemu-aarch64", "arm64", "cpu:cortex-a55"),
    "armv7": ("qemu-arm", "armhf", "cpu:armv7-a"),
}


def assert_verifies_bundles(command, target, folder):
    """Returns a compressed bundle for that target, for x86-64 and for OpenCL."""
    tool, *runner = command
    bundle = folder / "shapes.bundle"
    targets = [f"--target={name}" for name in (target, "cpu:x86-64-v2", "opencl")]
    ingot("compile", SHAPES / "model.onnx", *targets, "--compress", "-o", bundle)
    printed = ingot(*runner, "verify", bundle, SHAPES, tool=tool)
    assert printed.count(f"ok     {target} ") == 4

    inputs, outputs = zoo.read_data_set(SHAPES, 0)
    np.savez_compressed(folder / "inputs.npz", **inputs)
    (outputs["scores"] + np.float32([0, 0, 0.01, 0])).tofile(folder / "output_0.bin")
    result = call(*runner, "verify", bundle, folder, tool=tool)
    assert result.returncode == 1
    assert "differs in 1 of 4 elements; at [0, 2]" in result.stdout
    return bundle


@pytest.mark.parametrize("program", ["ingot-run", "ingot-run-static"])
@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.slow
def test_a_cross_built_runner_checks_times_and_inspects(processor, program, tmp_path):
    qemu, architecture, target = PROCESSORS[processor]
    path = ROOT / f"build-{processor}" / program
    if not path.exists() or not shutil.which(qemu):
        pytest.skip(f"no {qemu}, or `scripts/cross {processor}` has not been run")
    subprocess.run([ROOT / "scripts/cross", processor], check=True)  # it may be out of date
    is_static = program.endswith("static")
    runner = [path] if is_static else ["-L", ROOT / f".cache/sysroot-{architecture}", path]
    bundle = assert_verifies_bundles([qemu, *runner], target, tmp_path)
    assert ingot(*runner, "inspect", bundle, "--json", tool=qemu) == ingot(
        "inspect", bundle, "--json"
    )
    timed = ingot(*runner, "bench", bundle, "--steps=2", "--json", tool=qemu)
    assert json.loads(timed)["median_ms"] > 0
    message = refusal(*runner, "bench", bundle, "--backend=opencl", tool=qemu)
    assert ("a static program cannot open" if is_static else "is missing") in message

    x, weights = random(64, 128), random(128, 256)
    (tmp_path / "large").mkdir()
    bundle = compile_model(product(weights, rows=64), tmp_path / "large", f"--target={target}")
    np.save(bundle.with_name("input_0"), x)
    np.save(bundle.with_name("output_0"), x @ weights)
    assert "on 3 threads" in ingot(
        *runner, "verify", bundle, bundle.parent, "--threads=3", tool=qemu
    )
