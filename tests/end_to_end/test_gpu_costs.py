"""A GPU's costs: setting them in a profile, timing candidates, and fitting them to the timings."""

import csv
import json
import re
import sys

import numpy as np
import pytest

from tool import (
    INGOT,
    ROOT,
    compile_model,
    ingot,
    inspect,
    make_model,
    random,
    refusal,
    require_driver,
    save,
)

sys.path.append(str(ROOT / "scripts"))
import fit_gpu_costs

SCRIPT = ROOT / "scripts/fit_gpu_costs.py"
KEPT = ROOT / "bench/gpu_timings"
HOPPER = "ptx:sm_90a"


def matmul(m, k, n):
    return make_model(f"(float[{m},{k}] x) => (y) {{ y = MatMul(x, w) }}", w=random(k, n))


def profile(folder, **keys):
    (path := folder / "card.json").write_text(json.dumps({"base": HOPPER} | keys))
    return path


def costs(target):
    listed = json.loads(ingot("costs", "--target", target))["costs"]
    return {name: cost["cycles"] for name, cost in listed.items()}


def fit(*arguments):
    """The report's rows, as regrets in per cent."""
    lines = ingot(SCRIPT, "--ingot", INGOT, *arguments, tool=sys.executable).splitlines()[1:]
    return {line.split()[0]: [float(x) for x in re.findall(r"([\d.]+)%", line)] for line in lines}


def test_a_profile_sets_costs_one_by_one_and_they_decide(tmp_path):
    def splits(target):
        bundle = compile_model(matmul(32, 4096, 64), tmp_path, "--target", target)
        return int(inspect(bundle)["variants"][0]["kernels"][0]["name"].split("_split")[1])

    dear = {name: 1e8 for name in costs(HOPPER) if name.endswith("split_k")}
    assert costs(profile(tmp_path, costs=dear)) == costs(HOPPER) | dear
    assert splits(profile(tmp_path, costs=dear)) == 1
    assert splits(profile(tmp_path)) == splits(HOPPER) > 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"costs": {"lunch": 1}}, "unknown cost 'lunch'"),
        ({"costs": {"launch": 0}}, "'launch' must be a number above 0"),
        ({"costs": {"launch": 1e300}}, "'launch' must be a number above 0"),
        ({"costs": {"launch": "1"}}, "'launch' must be a number above 0"),
        ({"costs": [1]}, "expected an object, but found an array"),
        ({"base": "opencl:mali-g76", "costs": {}}, '"costs" has no meaning here'),
        ({"base": "cpu:aarch64"}, "has no costs"),
    ],
)
def test_bad_costs_are_refused(keys, cause, tmp_path):
    assert cause in refusal("costs", "--target", profile(tmp_path, **keys))


def test_the_script_estimates_from_timed_terms_what_the_compiler_did(tmp_path):
    require_driver("opencl")
    model, table = save(matmul(8, 16, 16), tmp_path / "model.onnx"), tmp_path / "table.json"
    timings = tmp_path / "timings.csv"
    ingot("tune", model, "-t", "opencl", "--candidates=2", "--table", table, "--timings", timings)
    [problem] = json.loads(table.read_text())["targets"]["opencl"].values()
    [(name, measured)] = problem["candidates"].items()
    with timings.open() as file:
        names = [row["candidate"] for row in csv.DictReader(file)]
    assert names == [problem["about"].split()[-1], name]

    cost_model = fit_gpu_costs.CostModel(INGOT, "opencl")
    rows = fit_gpu_costs.read_timings(timings, cost_model)
    usual, other = cost_model.nanoseconds(cost_model.costs, rows.terms)
    assert other / usual == pytest.approx(measured["ratio_expected"], abs=1e-3)
    assert rows.nanoseconds[1] / rows.nanoseconds[0] == pytest.approx(measured["ratio"], rel=1e-2)


def test_another_file_is_not_taken_for_timings(tmp_path):
    require_driver("opencl")
    model, other = save(matmul(32, 64, 64), tmp_path / "model.onnx"), tmp_path / "other.csv"
    other.write_text("a,b\n1,2\n")
    options = ["--candidates=2", "--table", tmp_path / "table.json", "--timings", other]
    assert "has no timings" in refusal("tune", model, "-t", "opencl", *options)
    assert "needs candidates for a GPU" in refusal("tune", model, *options)
    assert "has no timings" in refusal(
        SCRIPT, other, "--target", HOPPER, "--ingot", INGOT, tool=sys.executable
    )
    assert other.read_text() == "a,b\n1,2\n"


def test_a_fit_finds_the_costs_of_another_card(tmp_path):
    """Its timings are those of the cost model, with slower loads and dearer instructions."""
    model = fit_gpu_costs.CostModel(INGOT, HOPPER)
    factors = [4 if "instruction" in name else 2 if "load" in name else 1 for name in model.names]
    with (KEPT / "mobilenet_v2.f16.csv").open() as file:
        header, *rows = csv.reader(file)
    terms = np.array([[float(term or 0) for term in row[4:]] for row in rows])
    times = model.nanoseconds(model.costs * factors, terms) + 2000
    with (tmp_path / "slow.csv").open("w") as file:
        changed = [[*row[:3], time, *row[4:]] for row, time in zip(rows, times, strict=True)]
        csv.writer(file).writerows([header, *changed])

    target, fitted = profile(tmp_path, compute_units=46), tmp_path / "fitted.json"
    before, after = fit(file.name, "--target", target, "--caution=1e-6", "-o", fitted)["mean"]
    assert after < before / 3
    assert json.loads(fitted.read_text())["compute_units"] == 46
    assert fit(file.name, "--target", fitted)["mean"] == [after]


def test_the_built_in_costs_rank_the_kept_timings_as_the_manual_says():
    [regret] = fit(*KEPT.glob("*.csv"), "--target", HOPPER)["mean"]
    assert f"| Built in | {regret}% |" in (ROOT / "docs/tuning.md").read_text()
