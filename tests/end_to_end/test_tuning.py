"""Candidates, their measurement, and tables. No test depends on which candidate is the fastest."""

import json
import re

import numpy as np
import pytest

from tool import (
    BUILD,
    ROOT,
    SHAPES,
    TARGETS,
    call,
    ingot,
    input_options,
    inspect,
    make_model,
    random,
    refusal,
    save,
)

RUN = BUILD / "ingot-run"
KEPT = ROOT / "testdata/tuning/shapes-v1.json"
FAST = {"samples": 9, "ratio": 0.5, "ratio_high": 0.6, "ratio_expected": 1.5}


@pytest.fixture
def model(tmp_path):
    graph = "(float[1,16,12,12] x) => (y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    return save(make_model(graph, w=random(32, 16, 3, 3)), tmp_path / "model.onnx")


def problems(table):
    return [
        p for target in json.loads(table.read_text())["targets"].values() for p in target.values()
    ]


def candidates(table):
    return {name: entry for p in problems(table) for name, entry in p["candidates"].items()}


def rewrite(table, path, entries):
    """The table, with these entries in place of its own of those names, and no others."""
    document = json.loads(table.read_text())
    for target in document["targets"].values():
        for problem in target.values():
            problem["candidates"] = {n: e for n, e in entries.items() if n in problem["candidates"]}
    path.write_text(json.dumps(document))
    return path


def kernels(model, folder, *options):
    ingot("compile", model, "-o", folder / "tuned.bundle", *options)
    launches = inspect(folder / "tuned.bundle")["variants"][0]["kernels"]
    return [launch["name"].split("_", 1)[1] for launch in launches]


def measured(model, folder, *options):
    bundle, table = folder / "candidates.bundle", folder / "table.json"
    ingot("tune", model, "-o", bundle, "--candidates=4")
    ingot("measure", bundle, "--table", table, "--threads=1", *options, tool=RUN)
    return table


def test_measuring_stops_on_time_and_goes_on_where_it_stopped(model, tmp_path):
    table = measured(model, tmp_path, "--seconds=0")
    first = candidates(table)
    assert len(first) < len(candidates(measured(model, tmp_path)))
    assert candidates(table).items() >= first.items()
    assert not any("wrong" in entry for entry in candidates(table).values())
    again = ingot("tune", model, "-o", tmp_path / "rest.bundle", "--candidates=4", "--table", table)
    assert again.endswith(": 0 candidates\n")


def test_the_compiler_follows_a_clear_win_and_never_a_wrong_candidate(model, tmp_path):
    table = measured(model, tmp_path)
    usual = kernels(model, tmp_path)
    name = next(name for name in candidates(table) if name not in usual)
    fast = rewrite(table, tmp_path / "fast.json", {name: FAST})
    unsure = rewrite(table, tmp_path / "unsure.json", {name: FAST | {"ratio_high": 1.1}})
    wrong = rewrite(table, tmp_path / "wrong.json", {name: {"wrong": True}})
    assert name in kernels(model, tmp_path, "--tuning", fast)
    assert kernels(model, tmp_path, "--tuning", unsure) == usual
    rejected = rewrite(table, tmp_path / "rejected.json", {name: FAST | {"rejected": True}})
    assert kernels(model, tmp_path, "--tuning", fast, "--tuning", rejected) == usual
    assert kernels(model, tmp_path, "--tuning", fast, "--tuning", wrong) == usual

    merged = [tmp_path / "ab.json", tmp_path / "ba.json"]
    ingot("merge", fast, wrong, table, "-o", merged[0], tool=RUN)
    ingot("merge", table, wrong, fast, merged[0], "-o", merged[1], tool=RUN)
    assert merged[0].read_bytes() == merged[1].read_bytes()
    assert candidates(merged[0]) == candidates(table) | {name: {"wrong": True}}


def test_a_candidate_whose_results_differ_is_marked(tmp_path):
    """The filters cancel on a flat image, which leaves only each candidate's own rounding."""
    weights = random(32, 16, 3, 3)
    weights -= weights.mean(axis=(1, 2, 3), keepdims=True)
    graph = "(float[1,16,14,14] x) => (y) { y = Conv(x, w) }"
    model = save(make_model(graph, w=weights), tmp_path / "model.onnx")
    x = np.full((1, 16, 14, 14), 1e6, np.float32)
    table = measured(model, tmp_path, *input_options(tmp_path, {"x": x}))
    assert {"wrong": True} in candidates(table).values()


def test_inputs_that_could_show_nothing_are_refused(model, tmp_path):
    zeros = input_options(tmp_path, {"x": np.zeros((1, 16, 12, 12), np.float32)})
    assert "nothing but zeros" in refusal("tune", model, "--table", tmp_path / "t.json", *zeros)


def test_one_command_tunes_on_the_local_device(model, backend, tmp_path):
    table = tmp_path / "table.json"
    target = ["--target", TARGETS[backend]]
    report = ingot("tune", model, *target, "--table", table, "--candidates=2", "--seconds=0")
    assert "0 of them wrong" in report
    assert "times as fast as the cost model's choices" in report
    assert candidates(table)
    assert "ok" in ingot("verify", model, *target, "--tuning", table)


def test_winners_that_gain_nothing_together_are_rejected(model, tmp_path):
    """The cost model's own choice is made a winner, so the two variants are the same code."""
    table = measured(model, tmp_path)
    usual = kernels(model, tmp_path)
    document = json.loads(table.read_text())
    for problem in next(iter(document["targets"].values())).values():
        problem["candidates"] = {problem["about"].split(": ")[-1]: FAST}
    table.write_text(json.dumps(document))
    bundle = tmp_path / "winners.bundle"
    made = ingot("tune", model, "-o", bundle, "--table", table, "--candidates=1")
    assert "winners, to be judged together" in made
    report = ingot("measure", bundle, "--table", table, "--threads=1", tool=RUN)
    gain = float(re.search(r"([\d.]+) times as fast", report)[1])
    is_rejected = all(entry.get("rejected") for entry in candidates(table).values())
    assert is_rejected == ("will not change them" in report)
    assert is_rejected == (gain < 1.005) or gain == 1.005
    assert kernels(model, tmp_path, "--tuning", table) == usual


def test_launches_that_overlap_record_their_times_and_only_for_tuning(tmp_path):
    graph = "(float[64, 64] x) => (y) { a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w) }"
    path = save(make_model(graph, w=random(64, 64)), tmp_path / "model.onnx")
    for command, target, records in [
        ("tune", "sm_90", True),
        ("tune", "sm_80", False),
        ("compile", "sm_90", False),
    ]:
        ingot(command, path, f"--target=ptx:{target}", "-o", tmp_path / "out.bundle")
        ingot("inspect", tmp_path / "out.bundle", "--extract", tmp_path / command)
        code = (tmp_path / command / f"ptx-{target}.ptx").read_text()
        assert code.count("%globaltimer") == (2 * code.count(".entry") if records else 0)


def test_a_table_of_version_1_still_chooses(tmp_path):
    model, options = SHAPES / "model.onnx", ["--target", "cpu:x86-64-v3"]
    tuned = kernels(model, tmp_path, *options, "--tuning", KEPT)
    contents = (tmp_path / "tuned.bundle").read_bytes()
    assert set(tuned) - set(kernels(model, tmp_path, *options)) & set(candidates(KEPT))
    resaved = tmp_path / "resaved.json"
    resaved.write_text(KEPT.read_text(), encoding="utf-16", newline="\r\n")
    kernels(model, tmp_path, *options, "--tuning", resaved)
    assert (tmp_path / "tuned.bundle").read_bytes() == contents


def test_the_compiler_counts_the_entries_that_no_longer_apply(tmp_path):
    def count(document):
        (table := tmp_path / "table.json").write_text(json.dumps(document))
        options = ["--target=cpu:x86-64-v3", "--tuning", table, "-o", tmp_path / "out.bundle"]
        result = call("compile", SHAPES / "model.onnx", *options)
        assert result.returncode == 0
        note = re.search(r"(\d+) of the tuning table's (\d+) entries .* no longer", result.stderr)
        return int(note[1]), int(note[2])

    document = json.loads(KEPT.read_text())
    entries = document["targets"]["cpu:x86-64-v3"]
    entries["0123456789abcdef"] = {"about": "a layer that is gone", "candidates": {}}
    idle, total = count(document)
    assert 1 <= idle < total == len(entries)
    for entry in entries.values():
        entry["candidates"]["a_generator_that_is_gone"] = FAST | {"ratio": 0.01}
    assert count(document) == (total, total)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("ingot-tuning", "other", "not a tuning table"),
        ('"version": 1', '"version": 2', "reads version 1"),
        ('"ratio"', '"ration"', "ratio"),
        ("cpu:x86-64-v3", "cpu:aarch64", "is for cpu:aarch64, which is not a --target"),
    ],
)
def test_a_bad_table_is_refused_and_kept(old, new, cause, tmp_path):
    table = tmp_path / "table.json"
    table.write_text(text := KEPT.read_text().replace(old, new))
    options = ["--target=cpu:x86-64-v3", "--tuning", table, "-o", tmp_path / "out.bundle"]
    message = refusal("compile", SHAPES / "model.onnx", *options)
    assert cause in message
    assert str(table) in message
    assert table.read_text() == text


def test_an_ordinary_bundle_has_nothing_to_measure(bundle, tmp_path):
    assert "has no candidates" in refusal("measure", bundle, "--table", tmp_path / "table.json")
