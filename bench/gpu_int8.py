#!/usr/bin/env python3
"""Times networks in int8 on CUDA beside Ingot's own f16, and prints a Markdown table.

Each network is quantized twice: by ONNX Runtime, as a QDQ file, and by `ingot calibrate`. Both see
the one stored input. The QDQ file's result is compared with ONNX Runtime's, and the others with the
float network's. None may be much further off than quantizing moved ONNX Runtime's own result.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import compare
import zoo
from common import CommandError, Row, print_table, run_command
from contenders import Contender, Ingot

NETWORKS = ["resnet50", "resnet50_batch32", "minilm_l6", "minilm_l6_batch32"]


def distance(outputs: list[zoo.Array], expected: zoo.Tensors) -> float:
    """In the 2-norm, as a share of the expected one."""
    got, want = (np.concatenate([x.ravel() for x in both]) for both in (outputs, expected.values()))
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def measure(network: str, options: argparse.Namespace, scratch: Path) -> Row:
    model = compare.locate(network, options.models_dir)
    quantized = compare.locate(f"{network}_qdq", options.models_dir)
    inputs, expected = zoo.read_data_set(model.parent)
    table = scratch / "ranges.json"
    run_command(options.ingot, "calibrate", model, "--samples", model.parent, "-o", table)

    def contender(name: str, file: Path, *flags: str) -> Contender:
        (folder := scratch / name).mkdir()
        ingot = Ingot(options.ingot, file, inputs, ["--target", options.target, *flags], folder)
        return replace(ingot.on_cuda(inputs), name=name)

    half = contender("f16", model, "--precision=f16")
    forms = [
        contender("QDQ", quantized),
        contender("calibrated", model, "--precision=int8", f"--calibration={table}"),
    ]
    theirs = zoo.read_data_set(quantized.parent)[1]
    noise = distance(list(theirs.values()), expected)
    errors = {
        form.name: distance(form.outputs, theirs if form.name == "QDQ" else expected)
        for form in [half, *forms]
    }
    if not all(error <= 1.5 * noise for error in errors.values()):
        raise CommandError(f"wrong result: off by {errors}, where ONNX Runtime is off by {noise}")

    row = {"network": network, "ONNX Runtime's error": f"{noise:.1%}"}
    for form in forms:
        times = compare.time_all(form, [half], options.rounds)
        row[f"{form.name}, ms"] = times["Ingot, ms"]
        row[f"f16 beside {form.name}, ms (ratio)"] = times[compare.column(half)]
        row[f"{form.name}'s error"] = f"{errors[form.name]:.1%}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    compare.add_model_options(parser)
    parser.add_argument("--target", default="ptx:sm_90a", help="default: ptx:sm_90a")
    parser.set_defaults(models=NETWORKS)
    options = compare.parse(parser)
    rows = []
    for network in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure(network, options, Path(scratch)))
    print_table(rows)


if __name__ == "__main__":
    main()
