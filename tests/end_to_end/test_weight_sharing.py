"""A bundle stores each weight once, whichever entry points and files read it, and however."""

import json
import os

import numpy as np
import pytest

from tool import (
    assert_close,
    compile_model,
    ingot,
    inspect,
    make_model,
    random,
    reference,
    require_driver,
    run_bundle,
    save,
)

TARGETS = [
    "cpu:x86-64-v3",
    "cpu:aarch64",
    "cpu:cortex-m55",
    "ptx:sm_80",
    "ptx:sm_90a",
    "opencl",
    "opencl:adreno-640",
]
ROWS = {"token": "1", "few": "4", "prompt": "1..256"}
ENTRIES = [f"--{word}" for name, n in ROWS.items() for word in (f"entry={name}", f"dim=n={n}")]
PRECISIONS = {"f32": 4, "f16": 2}

# Neither size is a whole number of panels.
TABLE = random(1000, 312) / 8
LAYER = make_model("(float[n, 312] x) => (float[n, 1000] y) { y = MatMul(x, w) }", w=TABLE.T.copy())
ENCODER = make_model("(int64[5] ids) => (float[5, 312] y) { y = Gather(table, ids) }", table=TABLE)
DECODER = make_model(
    "(int64[5] ids) => (float[5, 1000] y) { x = Gather(table, ids) y = MatMul(x, projection) }",
    table=TABLE,
    projection=TABLE.T.copy(),
)


def compile_both(folder, *options):
    models = {"encoder": ENCODER, "decoder": DECODER}
    files = {name: save(model, folder / f"{name}.onnx") for name, model in models.items()}
    entries = [f"--entry={name}={path}" for name, path in files.items()]
    ingot("compile", files["encoder"], "-o", folder / "both.bundle", *options, *entries)
    return folder / "both.bundle"


def stored_bytes(bundle):
    return {variant["target"]: variant["weight_bytes"] for variant in inspect(bundle)["variants"]}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_entry_points_with_any_number_of_rows_share_a_weight(precision, tmp_path):
    targets = [f"--target={target}" for target in TARGETS]
    bundle = compile_model(LAYER, tmp_path, *targets, "--precision", precision, *ENTRIES)
    for target, size in stored_bytes(bundle).items():
        assert size <= 1.1 * TABLE.size * PRECISIONS[precision], target


@pytest.mark.parametrize(
    ("backend_name", "target"), [("opencl", "opencl:expanded-mma"), ("cuda", "ptx:sm_90a")]
)
def test_wgmma_and_a_gemv_read_the_same_panels(backend_name, target, tmp_path):
    require_driver(backend_name, target)
    entries = ["--entry=token", "--dim=n=1", "--entry=prompt", "--dim=n=512"]
    weights = TABLE.T.astype(np.float16)
    model = make_model(
        "(float16[n, 312] x) => (float16[n, 1000] y) { y = MatMul(x, w) }", w=weights
    )
    profile = tmp_path / "dear_mma.json"
    profile.write_text(json.dumps({"base": target, "costs": {"tile_setup": 1e8}}))
    bundle = compile_model(model, tmp_path, "--target", profile, *entries)
    (variant,) = inspect(bundle)["variants"]
    assert [kernel["name"].split("_")[1] for kernel in variant["kernels"]] == ["along", "wgmma"]
    assert variant["weight_bytes"] <= 1.1 * TABLE.size * 2
    for entry, rows in ("token", 1), ("prompt", 512):
        x = random(rows, 312).astype(np.float16)
        expected = (x.astype(np.float32) @ weights.astype(np.float32)).astype(np.float16)
        assert_close(run_bundle(bundle, {"x": x}, "--entry", entry), [expected], 2e-3)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_embedding_that_two_files_gather_and_one_multiplies_is_stored_once(precision, tmp_path):
    targets = [f"--target={target}" for target in TARGETS if "adreno" not in target]
    bundle = compile_both(tmp_path, *targets, "--precision", precision)
    for target, size in stored_bytes(bundle).items():
        width = 4 if target.startswith("cpu") else PRECISIONS[precision]
        assert size <= 1.1 * TABLE.size * width, target


@pytest.mark.parametrize(
    ("backend_name", "target"),
    [("cpu", "cpu"), ("opencl", "opencl:expanded-mma"), ("cuda", "ptx:sm_90a")],
)
def test_rows_are_gathered_from_the_layout_of_the_product(backend_name, target, tmp_path):
    require_driver(backend_name, target)
    bundle = compile_both(tmp_path, "--target", target, "--precision=f16")
    ids = np.array([0, 37, 510, 995, -1])
    rows = TABLE if backend_name == "cpu" else TABLE.astype(np.float16)
    (gathered,) = run_bundle(bundle, {"ids": ids}, "--entry=encoder")
    np.testing.assert_array_equal(gathered, rows[ids])


def test_weights_that_are_packed_in_pieces_do_not_depend_on_the_cores(tmp_path):
    """The two begin alike, and differ only in their last piece."""
    first = random(700, 1700)
    second = first.copy()
    second[-1, -1] += 100
    model = make_model(
        "(float[2, 700] x) => (float[2, 1700] y, float[2, 1700] z) "
        "{ y = MatMul(x, first) z = MatMul(x, second) }",
        first=first,
        second=second,
    )
    bundle = compile_model(model, tmp_path)
    inputs = {"x": np.ones((2, 700), np.float32)}
    assert_close(run_bundle(bundle, inputs), reference(model, inputs))
    with_all_cores = bundle.read_bytes()
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert compile_model(model, tmp_path).read_bytes() == with_all_cores
    finally:
        os.sched_setaffinity(0, cores)
