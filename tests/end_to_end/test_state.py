"""Updates of state: the values that they leave, and how many kernels they take."""

import numpy as np
import pytest

from json_graphs import compile_graph, op, tensor, write_graph
from tool import TARGETS, assert_close, inspect, random, refusal, run_bundle

ROW = tensor([1, 2, 3, 4])


def check(backend, folder, *, states, nodes, expected, kernels=None, inputs=None, steps=1, **more):
    """`expected` gives states after all the steps. Kernels are counted without the
    outputs that read them."""
    inputs = inputs or {}
    ports = {name: tensor(shape=list(value.shape)) for name, value in inputs.items()}
    graph = {"states": states, "inputs": ports, "nodes": nodes, **more}
    target = f"--target={TARGETS[backend]}"
    if kernels is not None:
        bundle = compile_graph(folder, target, **graph)
        assert inspect(bundle)["variants"][0]["kernel_count"] <= kernels
    # What a call leaves is what the next call finds.
    graph["nodes"] = [op("contiguous", name, name=f"old {name}") for name in expected] + nodes
    bundle = compile_graph(folder, target, **graph, outputs=[f"old {name}" for name in expected])
    outputs = run_bundle(bundle, inputs, "--steps", steps + 1, "--threads", 2)
    assert_close(outputs, [np.asarray(value, np.float32) for value in expected.values()], 1e-5)


def test_a_slice_is_updated_in_place(backend, tmp_path):
    nodes = [op("assign", "x[2:4]", op("add", "x[2:4]", 1))]
    check(
        backend, tmp_path, states={"x": ROW}, nodes=nodes, expected={"x": [1, 2, 4, 5]}, kernels=1
    )


def test_an_overlapping_slice_reads_old_values(backend, tmp_path):
    nodes = [op("assign", "x[1:3]", op("add", "x[2:4]", 1))]
    check(
        backend, tmp_path, states={"x": ROW}, nodes=nodes, expected={"x": [1, 4, 5, 4]}, kernels=2
    )


def test_a_transpose_reads_old_values(backend, tmp_path):
    b = random(200, 200)
    nodes = [op("assign", "a", op("add", op("transpose", "a"), "b"))]
    check(
        backend,
        tmp_path,
        states={"a": tensor(shape=[200, 200])},
        inputs={"b": b},
        nodes=nodes,
        steps=3,
        expected={"a": b + b.T + b},
        kernels=2,
    )


def test_a_reversal_reads_old_values(backend, tmp_path):
    x = random(3000)
    nodes = [op("assign", "x[::-1]", op("add", "x[::-1]", "x"))]
    check(
        backend,
        tmp_path,
        states={"x": tensor(x.tolist())},
        nodes=nodes,
        expected={"x": x + x[::-1]},
        kernels=2,
    )


def test_a_disjoint_slice_is_one_copy(backend, tmp_path):
    nodes = [op("assign", "a[0:10]", "a[50:60]")]
    expected = [*range(50, 60), *range(10, 100)]
    check(
        backend,
        tmp_path,
        states={"a": tensor(list(range(100)))},
        nodes=nodes,
        expected={"a": expected},
        kernels=1,
    )


@pytest.mark.parametrize("transposed", [False, True])
def test_contiguous_gives_a_buffer_of_its_own(backend, tmp_path, transposed):
    a = random(4, 4)
    held = op("contiguous", op("add", op("transpose", "a") if transposed else "a", 1), name="b")
    graph = {
        "inputs": {"a": tensor(shape=[4, 4])},
        "nodes": [held],
        "outputs": {"c": op("multiply", "b", 2)},
    }
    bundle = compile_graph(tmp_path, f"--target={TARGETS[backend]}", **graph)
    assert inspect(bundle)["variants"][0]["kernel_count"] == 2
    assert_close(run_bundle(bundle, {"a": a}), [((a.T if transposed else a) + 1) * 2])


def test_updates_that_read_each_other_make_no_cycle(backend, tmp_path):
    nodes = [
        op("add", "a", 9, name="c"),
        op("assign", "a", op("add", "a", "b")),
        op("assign", "b", op("add", "b", "c")),
    ]
    check(
        backend,
        tmp_path,
        states={"a": tensor(2), "b": tensor(3)},
        nodes=nodes,
        expected={"a": 5, "b": 14},
    )


def test_a_read_between_two_fills_sees_the_first(backend, tmp_path):
    states = {"x": tensor(shape=[10]), "s": tensor(shape=[])}
    nodes = [op("assign", "x", 3), op("assign", "s", op("sum", "x")), op("assign", "x", 5)]
    check(backend, tmp_path, states=states, nodes=nodes, expected={"x": [5] * 10, "s": 30})


def test_a_long_buffer_shifts_cleanly(backend, tmp_path):
    half = 2**19
    new = random(half)
    nodes = [
        op("assign", "calls", op("add", "calls", 1)),
        op("assign", "s", op("concat", f"s[{half}:]", op("add", "new", "calls"), axis=0)),
    ]
    states = {"s": tensor(shape=[2 * half]), "calls": tensor(0)}
    check(
        backend,
        tmp_path,
        states=states,
        inputs={"new": new},
        nodes=nodes,
        steps=9,
        expected={"s": np.concatenate([new + 8, new + 9])},
    )
    nodes = [op("assign", "s", op("concat", f"s[{half}:]", "new", axis=0))]
    check(
        backend,
        tmp_path,
        states={"s": states["s"]},
        inputs={"new": new},
        nodes=nodes,
        expected={"s": np.concatenate([0 * new, new])},
        kernels=2,
    )


@pytest.mark.parametrize("count", [5, 50])
def test_each_cache_row_from_the_cache_before(backend, tmp_path, count):
    caches = [random(4, 8, seed=k) / 4 for k in range(count)]
    states = {f"c{k}": tensor(cache.tolist()) for k, cache in enumerate(caches)}
    x = random(4, 8)
    nodes = []
    for k in range(count):
        nodes.append(op("assign", f"c{k}[1]", op("sum", f"c{k - 1}" if k else "x", axes=[0])))
        caches[k][1] = (caches[k - 1] if k else x).sum(0)
    expected = {f"c{k}": caches[k] for k in (0, count - 1)}
    check(
        backend,
        tmp_path,
        states=states,
        inputs={"x": x},
        nodes=nodes,
        expected=expected,
        kernels=count,
    )


@pytest.mark.parametrize("layers", [16, 160])
def test_a_product_feeds_a_cache_and_the_next_layer(backend, tmp_path, layers):
    x, weights = random(1, 8), np.linalg.qr(random(8, 8))[0]
    nodes, source, row = [], "x", x.astype(np.float64)
    for k in range(layers):
        nodes += [op("matmul", source, "w", name=f"h{k}"), op("assign", f"c{k}[2:3]", f"h{k}")]
        source, row = f"h{k}", row @ weights
    states = {f"c{k}": tensor(shape=[4, 8]) for k in range(layers)}
    expected = {f"c{layers - 1}": np.pad(row, [(2, 1), (0, 0)])}
    check(
        backend,
        tmp_path,
        states=states,
        constants={"w": tensor(weights.tolist())},
        inputs={"x": x},
        nodes=nodes,
        expected=expected,
        kernels=2 * layers + 1,
    )


def test_rows_beyond_a_cache_are_dropped(backend, tmp_path):
    x = random(2, 3)
    states = {"cache": tensor(shape=[5, 3]), "at": tensor(0, dtype="i32")}
    nodes = [op("assign", "cache[at : at + 2]", "x"), op("assign", "at", op("add", "at", 2))]
    check(
        backend,
        tmp_path,
        states=states,
        inputs={"x": x},
        nodes=nodes,
        steps=4,
        expected={"cache": np.tile(x, (3, 1))[:5]},
    )


def test_another_dtype_is_refused(tmp_path):
    graph = write_graph(
        tmp_path,
        states={"x": ROW},
        inputs={"n": tensor(shape=[4], dtype="i32")},
        nodes=[op("assign", "x", "n")],
    )
    assert "dtype mismatch" in refusal("compile", graph, "-o", tmp_path / "out")
