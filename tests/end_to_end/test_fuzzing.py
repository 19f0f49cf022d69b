"""A short, seeded run of each fuzzer. scripts/fuzz makes the long ones."""

import pytest

from fuzz_seeds import write_seeds
from test_loader import output_of
from tool import BUILD

RUNS = {"bundle": 20_000, "onnx": 3000, "tflite": 500, "json": 3000}


@pytest.mark.parametrize("name", RUNS)
def test_seeded_mutations_are_survived(name, tmp_path):
    fuzzer = BUILD / f"tests/fuzz/fuzz_{name}"
    if not fuzzer.exists():
        pytest.skip("the build's compiler has no libFuzzer")
    if name == "tflite":
        pytest.importorskip("ai_edge_litert")
    seeds = write_seeds(name, tmp_path / "seeds")
    output_of(fuzzer, seeds, "-seed=1", f"-runs={RUNS[name]}", "-keep_seed=1", cwd=tmp_path)
