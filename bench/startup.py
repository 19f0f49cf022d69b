#!/usr/bin/env python3
"""From the start of a process to its first result: wall time and peak memory, beside the peers.

Each contender runs on one thread in a new process, with its files in the page cache. Ingot's is
`ingot-run`, which checks every checksum. The peers' is Python, so they are credited with the time
and the memory of a Python that only reads the inputs. Like Ingot, each peer starts from a model
that it has prepared beforehand, and the best of its ways to do so counts.
"""

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import compare
import zoo
from common import Row, print_table, run_command
from contenders import Ingot, measure_process

PROGRAM = """import os, sys, numpy
model, folder = sys.argv[1:]
inputs = dict(numpy.load(f"{folder}/../inputs.npz"))
"""
EXIT = "os._exit(0)"  # at once, since tidying up comes after the first result
SAVE_OUTPUTS = 'numpy.savez(f"{folder}/outputs.npz", *outputs)'


@dataclass(frozen=True)
class Start:
    """One way to start a peer: Python that prepares `model` in `folder`, and that runs it."""

    package: str
    prepare: str
    run: str


def onnx_runtime(file: str, settings: dict[str, str]) -> Start:
    common = """import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
"""
    prepare = f"""options.optimized_model_filepath = folder + "/{file}"
for key, value in {settings}.items():
    options.add_session_config_entry(key, value)
onnxruntime.InferenceSession(model, options)"""
    run = f"""options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
outputs = onnxruntime.InferenceSession(folder + "/{file}", options).run(None, inputs)"""
    return Start("onnxruntime", common + prepare, common + run)


OPEN_VINO = """import openvino
settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "CACHE_DIR": folder}
outputs = openvino.Core().compile_model(model, "CPU", settings)(inputs).values()"""
STARTS = {
    "ONNX Runtime, optimised": onnx_runtime(
        "model.onnx", {"session.optimized_model_external_initializers_file_name": "weights"}
    ),
    "ONNX Runtime, .ort": onnx_runtime("model.ort", {"session.save_model_format": "ORT"}),
    "OpenVINO, cached": Start("openvino", OPEN_VINO, OPEN_VINO),
}


def python(model: Path, folder: Path, *parts: str) -> list[str | Path]:
    return [sys.executable, "-c", "\n".join([PROGRAM, *parts, EXIT]), model, folder]


def check(model: Path, name: str, outputs: list[zoo.Array], expected: zoo.Tensors) -> None:
    if compare.error(outputs, expected) > compare.F32_TOLERANCE:
        sys.exit(f"error: {model}: wrong result from {name}")


def measure(model: Path, tool: Path, rounds: int, scratch: Path) -> Row:
    inputs, expected = zoo.read_data_set(model.parent)
    ingot = Ingot(tool, model, inputs, [], scratch)
    check(model, "Ingot", ingot.on_host(inputs).outputs, expected)
    np.savez(scratch / "inputs.npz", allow_pickle=False, **inputs)

    commands = {}
    for name, start in STARTS.items():
        if not find_spec(start.package):
            continue
        folder = Path(tempfile.mkdtemp(dir=scratch))
        run_command(*python(model, folder, start.prepare))
        run_command(*python(model, folder, start.run, SAVE_OUTPUTS))
        check(model, name, list(np.load(folder / "outputs.npz").values()), expected)
        commands[name] = python(model, folder, start.run)
    commands["python"] = python(model, Path(tempfile.mkdtemp(dir=scratch)))
    runner = tool.with_name("ingot-run")
    commands["ingot"] = [runner, "run", ingot.bundle, *ingot.input_options, "--threads=1"]
    samples = [[measure_process(*command) for command in commands.values()] for _ in range(rounds)]
    *peers, idle, own = np.median(samples, axis=0) * [1e3, 1e-6]
    best = np.min(peers, axis=0) - idle
    return {
        "model": model.parent.name,
        "Ingot, ms": f"{own[0]:.1f}",
        "best peer, ms": f"{best[0]:.0f}",
        "fastest": list(commands)[np.argmin(peers, axis=0)[0]],
        "times sooner": f"{best[0] / own[0]:.1f}",
        "Ingot, MB": f"{own[1]:.0f}",
        "best peer, MB": f"{best[1]:.0f}",
        "share of memory": f"{own[1] / best[1]:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    compare.add_model_options(parser)
    options = compare.parse(parser)
    rows = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            model = compare.locate(name, options.models_dir)
            rows.append(measure(model, options.ingot, options.rounds, Path(scratch)))
    print_table(rows)
    for key in ("times sooner", "share of memory"):
        mean = statistics.geometric_mean(float(row[key]) for row in rows)
        print(f"Geometric mean, {key}: {mean:.2f}")


if __name__ == "__main__":
    main()
