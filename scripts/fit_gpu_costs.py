#!/usr/bin/env python3
"""Fits a GPU's costs to the timings that `ingot tune --timings` wrote, and writes a profile.

Each file is one model. The report gives its regret: how much longer the candidates that some costs
choose took than the fastest ones. "Held out" is by costs that were fitted without the files whose
names begin with the same word, so without resnet50.f16.csv and resnet50_batch32.f16.csv for either.

The cost model is not written here. The files hold each candidate's terms, and `ingot costs` says
how they combine.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# An error in the logarithm of a time beyond this counts for less than its square.
OUTLIER = 0.05
# Choices depend only on how a problem's candidates differ, so its own time counts for little.
WEIGHT_OF_MEAN = 0.1


class CostModel:
    """A target's costs, and the tree of parts that combines them."""

    def __init__(self, ingot: str, target: str) -> None:
        printed = subprocess.run([ingot, "costs", "--target", target], stdout=subprocess.PIPE)
        if printed.returncode != 0:
            sys.exit(printed.returncode)
        description = json.loads(printed.stdout)
        self.names = list(description["costs"])
        self.costs = np.array([cost["cycles"] for cost in description["costs"].values()])
        self.cycles_per_nanosecond = float(description["cycles_per_nanosecond"])
        self.parts = description["parts"]
        self.members = np.array(
            [
                [cost["part"] == part for part in self.parts]
                for cost in description["costs"].values()
            ]
        )

    def nanoseconds(self, costs: Array, terms: Array) -> Array:
        """For each row of terms."""
        totals = dict(zip(self.parts, (terms @ (self.members * costs[:, None])).T, strict=True))

        def cycles(name: str) -> Array:
            inner = [cycles(n) for n, part in self.parts.items() if part.get("parent") == name]
            order = 2 if self.parts[name]["overlaps"] else 1
            return np.asarray(np.linalg.norm([totals[name], *inner], order, axis=0))

        return cycles(next(iter(self.parts))) / self.cycles_per_nanosecond


@dataclass(frozen=True)
class Timings:
    """The candidates of one model."""

    name: str
    problems: NDArray[np.intp]  # a number for each; candidates of one problem compete
    launches: Array  # of each one's problem in the model
    nanoseconds: Array
    terms: Array

    @property
    def family(self) -> str:
        return re.split(r"[^a-zA-Z]", self.name)[0]

    def mean_of_problem(self, values: Array) -> Array:
        return (np.bincount(self.problems, values) / np.bincount(self.problems))[self.problems]

    def total(self, scores: Array) -> float:
        """The model's time, if each problem takes its candidate with the least score."""
        order = np.lexsort((scores, self.problems))
        chosen = order[np.unique(self.problems[order], return_index=True)[1]]
        return float(self.launches[chosen] @ self.nanoseconds[chosen])


def read_timings(path: Path, model: CostModel) -> Timings:
    repeats = defaultdict(list)
    with path.open(newline="") as file:
        reader = csv.DictReader(file)
        if reader.fieldnames != ["problem", "candidate", "launches", "nanoseconds", *model.names]:
            sys.exit(f"error: {path} has no timings for this version of the cost model")
        for row in reader:
            try:
                numbers = [float(value or 0) for value in list(row.values())[2:]]
            except (TypeError, ValueError):
                numbers = [0, 0]
            if not (np.isfinite(numbers).all() and min(numbers[:2]) > 0):
                sys.exit(f"error: {path}: line {reader.line_num} is damaged")
            repeats[row["problem"], row["candidate"]].append(numbers)
    if not repeats:
        sys.exit(f"error: {path} has no timings")
    table = np.array([np.median(rows, axis=0) for rows in repeats.values()])
    problems = np.unique([problem for problem, _ in repeats], return_inverse=True)[1]
    return Timings(path.stem, problems, table[:, 0], table[:, 1], table[:, 2:])


def regret(model: CostModel, costs: Array, timings: Timings) -> float:
    chosen = timings.total(model.nanoseconds(costs, timings.terms))
    return chosen / timings.total(timings.nanoseconds) - 1


def errors(model: CostModel, costs: Array, overhead: float, timings: Timings) -> Array:
    """Their squares sum to the model's loss, in which a problem counts by its share of the time."""
    error = np.log((model.nanoseconds(costs, timings.terms) + overhead) / timings.nanoseconds)
    error -= (1 - WEIGHT_OF_MEAN) * timings.mean_of_problem(error)
    share = timings.launches * timings.mean_of_problem(timings.nanoseconds)
    share /= np.bincount(timings.problems)[timings.problems]
    return np.asarray(np.sqrt(share / share.sum()) * error / np.hypot(1, error / OUTLIER) ** 0.5)


def fit(model: CostModel, files: list[Timings], caution: Array) -> Array:
    """Gauss-Newton steps on the logarithms of the costs, and of what timing a kernel adds to it."""
    start = np.log([*model.costs, 1000])
    pull = np.sqrt([*caution, caution.min() * 1e-4])

    def residuals(logs: Array) -> Array:
        *costs, overhead = np.exp(logs)
        own = [errors(model, np.array(costs), overhead, timings) for timings in files]
        return np.concatenate([*own, pull * (logs - start)])

    logs, nudge = start, 1e-6
    for _ in range(40):
        here = residuals(logs)
        slopes = [(residuals(logs + nudge * axis) - here) / nudge for axis in np.eye(len(logs))]
        step = np.linalg.lstsq(np.array(slopes).T, -here)[0]
        logs = logs + step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 2e-3:
            break
    return np.array([float(f"{cost:.3g}") for cost in np.exp(logs[:-1])])


def report(model: CostModel, files: list[Timings], columns: dict[str, list[Array]]) -> None:
    """A column has the costs to judge each file by."""
    table = np.array(
        [
            [regret(model, c, t) for c, t in zip(sets, files, strict=True)]
            for sets in columns.values()
        ]
    )
    print(f"{'regret':28}", *(f"{title:>9}" for title in columns))
    names = [timings.name for timings in files]
    for name, row in zip([*names, "mean"], [*table.T, table.mean(axis=1)], strict=True):
        print(f"{name:28}", *(f"{value:9.1%}" for value in row))


def write_profile(path: Path, target: str, costs: dict[str, float]) -> None:
    base = json.loads(Path(target).read_bytes()) if target.endswith(".json") else {"base": target}
    path.write_text(json.dumps(base | {"costs": costs}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", nargs="+", type=Path, metavar="TIMINGS.csv")
    parser.add_argument("--target", required=True, help="the target or profile that was timed")
    parser.add_argument("-o", "--output", type=Path, help="without it, the target is only judged")
    parser.add_argument("--ingot", default="ingot", help="the compiler")
    parser.add_argument(
        "--caution", type=float, default=1e-3, help="the pull towards the target's own costs"
    )
    parser.add_argument("--keep", nargs="+", default=[], metavar="COST", help="costs not to fit")
    options = parser.parse_args()
    if not options.caution > 0:
        parser.error("--caution must be above 0")
    model = CostModel(options.ingot, options.target)
    if unknown := set(options.keep) - set(model.names):
        parser.error(f"unknown cost: {', '.join(sorted(unknown))}")
    caution = np.where(np.isin(model.names, options.keep), 1e6, options.caution)
    files = [read_timings(path, model) for path in options.timings]
    columns = {"target": [model.costs] * len(files)}
    if options.output:
        fitted = fit(model, files, caution)
        costs = dict(zip(model.names, fitted.tolist(), strict=True))
        write_profile(options.output, options.target, costs)
        columns["fitted"] = [fitted] * len(files)
        if len(families := {timings.family for timings in files}) > 1:
            without = {
                family: fit(model, [t for t in files if t.family != family], caution)
                for family in families
            }
            columns["held out"] = [without[timings.family] for timings in files]
    report(model, files, columns)


if __name__ == "__main__":
    try:
        main()
    except OSError as problem:
        sys.exit(f"error: {problem}")
