"""Files in released formats still open. The samples never change: add new ones."""

import numpy as np
import pytest

import zoo
from tool import ROOT, SHAPES, assert_close, ingot, inspect, require_driver, run_bundle

KEPT = ROOT / "testdata"


def test_a_json_graph_of_version_1(tmp_path):
    bundle = tmp_path / "cache.bundle"
    ingot("compile", KEPT / "graphs/cache-v1.json", "-o", bundle)
    x = np.array([[1, 1], [2, 4]], np.float32)  # its rows are [1, 1] and [2, 0]
    assert_close(run_bundle(bundle, {"x": x}, "--steps=3"), [np.array([9, 3], np.float32)], 0)


def test_a_calibration_table_of_version_1(tmp_path):
    table, bundle = KEPT / "calibration/shapes-v1.json", tmp_path / "shapes.bundle"
    ingot(
        "compile", SHAPES / "model.onnx", "--precision=int8", "--calibration", table, "-o", bundle
    )
    assert inspect(bundle)["variants"][0]["weight_bytes"] < (SHAPES / "model.onnx").stat().st_size
    inputs, outputs = zoo.read_data_set(SHAPES, 2)
    assert_close(run_bundle(bundle, inputs), [outputs["scores"]], 1e-2)


@pytest.mark.parametrize(
    ("sample", "target"),
    [
        ("cpu-v1", "cpu:x86-64-v2:small-caches"),
        ("h100-v1", "ptx:sm_90a:h100-v1"),
        ("mobile-v1", "opencl:images:small-gpu"),
    ],
)
def test_a_profile(sample, target, tmp_path):
    profile, bundle = KEPT / f"profiles/{sample}.json", tmp_path / "shapes.bundle"
    ingot("compile", SHAPES / "model.onnx", "--target", profile, "-o", bundle)
    assert inspect(bundle)["variants"][0]["target"] == target


def test_a_mobile_profile_gives_right_results():
    require_driver("opencl")
    assert "ok" in ingot("verify", SHAPES, "--target", KEPT / "profiles/mobile-v1.json")
