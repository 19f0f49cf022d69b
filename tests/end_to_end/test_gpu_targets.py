"""What a PTX target's bundle asks of a card and of its driver."""

import shutil
import subprocess

import pytest

from tool import compile_model, ingot, inspect, make_model, random

# The products would take all the shared memory that they can, and a small kernel is padded.
LAYERS = make_model(
    """(float[1, 256, 14, 14] x, float[128, 768] a, float[768, 768] b)
        => (float[1, 256, 14, 14] y, float[128, 768] c, float[128, 768] d) {
        y = Conv<pads = [1, 1, 1, 1]>(x, w)
        c = MatMul(a, b)
        d = Relu(a)
    }""",
    w=random(256, 256, 3, 3),
)

# Orin, with the PTX of JetPack 5's CUDA 11.4, and the two kinds of Blackwell.
BOARDS = {"sm_87": "7.4", "sm_100": "8.6", "sm_120": "8.7"}


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    targets = [f"--target=ptx:{chip}" for chip in ("sm_80", "a100", "sm_90", "sm_90a", *BOARDS)]
    return compile_model(LAYERS, tmp_path_factory.mktemp("layers"), *targets)


def test_only_a_target_for_one_chip_takes_more_shared_memory_than_every_card_has(layers):
    variants = {variant["target"]: variant for variant in inspect(layers)["variants"]}
    for target, low, high, needs in [
        ("ptx:sm_80", 0, 99, "sm_80"),
        ("ptx:sm_90", 0, 99, "sm_90"),
        ("ptx:sm_100", 0, 99, "sm_100"),
        ("ptx:sm_120", 0, 99, "sm_120"),
        ("ptx:sm_87", 0, 163, "sm_87 exactly"),
        ("ptx:a100", 99, 163, "sm_80 exactly"),
        ("ptx:sm_90a", 99, 227, "sm_90a"),
    ]:
        most = max(kernel["shared_bytes"] for kernel in variants[target]["kernels"])
        assert low * 1024 < most <= high * 1024, target
        assert variants[target]["requires"] == [needs]


def test_ampere_code_is_in_the_ptx_of_cuda_11_4(layers, tmp_path):
    ingot("inspect", layers, "--extract", tmp_path)
    ptx = tmp_path / "ptx-sm_80.ptx"
    assert ptx.read_text().startswith(".version 7.4\n")
    assert "cp.async.cg" in ptx.read_text()
    if not shutil.which("ptxas"):
        pytest.skip("no ptxas")
    subprocess.run(["ptxas", "-O0", "-arch=sm_87", ptx, "-o", tmp_path / "cubin"], check=True)


@pytest.mark.parametrize("chip", BOARDS)
@pytest.mark.slow
def test_orin_and_blackwell_code_assembles(chip, layers, tmp_path):
    ingot("inspect", layers, "--extract", tmp_path)
    ptx = tmp_path / f"ptx-{chip}.ptx"
    assert ptx.read_text().startswith(f".version {BOARDS[chip]}\n.target {chip}\n")
    if not shutil.which("ptxas"):
        pytest.skip("no ptxas")
    subprocess.run(["ptxas", f"-arch={chip}", ptx, "-o", tmp_path / "cubin"], check=True)
