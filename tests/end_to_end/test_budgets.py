"""Budgets that fail a build and name the kernels to blame, and what changed between two bundles."""

import json

import pytest

from json_graphs import compile_graph, op, tensor, write_graph
from tool import call, ingot, inspect, random, refusal


def layers(width=512, seed=0, extra=False):
    """`early` waits in the arena while the two wide layers run."""
    shapes = {"a": (8, 8), "b": (8, width), "c": (width, 8)}
    nodes = [
        op("matmul", "x", "a", name="early"),
        op("matmul", "early", "b", name="widen"),
        op("matmul", "widen", "c", name="narrow"),
        op("matmul", "narrow", op("transpose", "early"), name="last"),
    ]
    return {
        "constants": {k: tensor(random(*v, seed=seed).tolist()) for k, v in shapes.items()},
        "inputs": {"x": tensor(shape=[32, 8])},
        "nodes": [*nodes, op("cumsum", "last", axis=1, name="extra")],
        "outputs": {"y": "extra" if extra else "last"},
    }


@pytest.fixture
def broken(tmp_path):
    """Gives the error, having seen that the old output stays."""

    def compile_with(*options):
        output = tmp_path / "old.bundle"
        output.write_bytes(b"old")
        message = refusal("compile", write_graph(tmp_path, **layers()), "-o", output, *options)
        assert output.read_bytes() == b"old"
        return message

    return compile_with


def test_every_count_is_held_exactly(broken, tmp_path):
    report = inspect(compile_graph(tmp_path, "--strip", **layers()))
    counts = {k: v for k, v in (report | report["variants"][0]).items() if type(v) is int}
    assert {"file_bytes", "arena_bytes", "kernel_count", "gated_read_image"} <= counts.keys()

    def budgets(sign, change):
        return [f"--budget={key}{sign}{max(count + change, 0)}" for key, count in counts.items()]

    compile_graph(
        tmp_path, "--strip", *budgets("=", 0), *budgets("==", 0), *budgets("=", 1), **layers()
    )
    above, below = broken("--strip", *budgets("=", -1)), broken("--strip", *budgets("==", 1))
    for key, count in counts.items():
        assert (f" {key} is {count}, above its budget of {count - 1}" in above) == (count > 0)
        assert f" {key} is {count}, below its exact budget of {count + 1}" in below


@pytest.mark.parametrize("target", ["cpu", "opencl", "ptx:sm_80"])
def test_the_kernels_to_blame_come_first(target, broken):
    def blamed(key):
        lines = broken(f"--target={target}", "--strip", f"--budget={key}=1").splitlines()[3:]
        return [(int(line.split()[0]), line.split()[-1]) for line in lines]

    wide, small = 32 * 512 * 4, 32 * 8 * 4
    assert blamed("arena_bytes")[:2] == [(wide + 2 * small, "narrow"), (wide + small, "widen")]
    assert {name for _, name in blamed("weight_bytes")[:2]} == {"widen", "narrow"}
    assert blamed("kernel_count")[0][1] == "early"
    assert len(blamed("code_bytes")) >= 4


@pytest.mark.parametrize("key", ["stack_bytes", "ram_bytes", "flash_bytes"])
def test_a_firmware_budget_names_kernels_too(key, broken):
    assert "widen" in broken("--target=cpu:cortex-m4", "--strip", f"--budget={key}=1")


def test_a_budget_may_be_for_one_target(broken, tmp_path):
    targets = ["--target=cpu", "--target=opencl"]
    message = broken(*targets, "--budget=cpu/arena_bytes=1M", "--budget=opencl/arena_bytes=1K")
    assert "opencl: arena_bytes" in message
    assert "budget of 1024" in message
    assert "cpu" not in message.replace(str(tmp_path), "")
    assert "the targets are cpu" in broken(*targets, "--budget=ptx:sm_80/arena_bytes=1")
    assert "the counts are arena_bytes" in broken("--budget=arena=1")


@pytest.mark.parametrize("text", ["kernel_count", "kernel_count=", "a=-1", "a=K", "a=1.5M"])
def test_a_malformed_budget_is_wrong_usage(text):
    assert call("compile", "model", "-o", "out", "--budget", text).returncode == 2


@pytest.fixture
def diff(tmp_path):
    before = compile_graph(tmp_path, **layers()).rename(tmp_path / "before.bundle")

    def compare(*options, **changes):
        command = [
            "inspect",
            before,
            "--diff",
            compile_graph(tmp_path, *options, **layers(**changes)),
        ]
        return json.loads(ingot(*command, "--json")), ingot(*command)

    return compare


def test_a_diff_sees_new_weights_that_change_no_count(diff):
    assert diff()[1].endswith(": identical\n")
    report, text = diff(seed=1)
    (variant,) = report["variants"]
    assert (variant["changes"], variant["changed_contents"]) == ({}, ["weights"])
    assert variant["kernels"] == {"removed": [], "added": [], "changed": []}
    assert "model_hash" in text


def test_a_diff_names_the_launches_that_changed(diff):
    report, text = diff(width=256, extra=True)
    (variant,) = report["variants"]
    count = variant["changes"]["kernel_count"]
    assert count["after"] == count["before"] + 1
    assert f"{count['before']} -> {count['after']} (+1)" in text
    assert [launch["sources"] for launch in variant["kernels"]["added"]] == [["extra"]]
    changed = {launch["sources"][0]: launch["changes"] for launch in variant["kernels"]["changed"]}
    assert changed["widen"]["flops"]["before"] == 2 * changed["widen"]["flops"]["after"]
    assert "early" not in changed


def test_a_diff_shows_other_shapes_and_targets(diff):
    report, _ = diff("--target=opencl", "--target=ptx:sm_80")
    assert report["added_variants"] == ["opencl", "ptx:sm_80"]
    assert len(report["removed_variants"]) == 1
    report, text = diff("--target=opencl", f"--bind=x={','.join(['1'] * 256)}")
    assert report["variants"][0]["changes"]["backend"] == {"before": "cpu", "after": "opencl"}
    assert "x f32[32, 8] -> (none)" in text
