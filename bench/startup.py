#!/usr/bin/env python3
"""From the start of a process to its first result: wall time and peak memory, beside the peers.

Each contender runs on one thread in a new process, with its files in the page cache. Ingot's is
`ingot-run`, which checks every checksum. The peers' is Python, so they are credited with the time
and the memory of a Python that only reads the inputs.
"""

import argparse
import statistics
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import compare
import zoo
from contenders import Ingot, measure_process

# It exits at once, since tidying up comes after the first result.
PROGRAM = "import os, sys, numpy\ninputs = dict(numpy.load(sys.argv[2]))\n{}\nos._exit(0)"
PEERS = {
    "onnxruntime": """import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession(sys.argv[1], options).run(None, inputs)""",
    "openvino": """import openvino
settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
openvino.Core().compile_model(sys.argv[1], "CPU", settings)(inputs)""",
}


def measure(model: Path, tool: Path, rounds: int, scratch: Path) -> compare.Row:
    inputs, expected = zoo.read_data_set(model.parent)
    ingot = Ingot(tool, model, inputs, [], scratch)
    if compare.error(ingot.contender([], []), expected) > compare.F32_TOLERANCE:
        sys.exit(f"error: {model}: wrong result")
    np.savez(scratch / "inputs.npz", allow_pickle=False, **inputs)

    def python(program: str) -> list[str | Path]:
        return [sys.executable, "-c", PROGRAM.format(program), model, scratch / "inputs.npz"]

    runner = tool.with_name("ingot-run")
    commands = {name: python(program) for name, program in PEERS.items() if find_spec(name)}
    commands["python"] = python("")
    commands["ingot"] = [runner, "run", ingot.bundle, *ingot.input_options, "--threads=1"]
    samples = [[measure_process(*command) for command in commands.values()] for _ in range(rounds)]
    *peers, idle, own = np.median(samples, axis=0) * [1e3, 1e-6]
    best = np.min(peers, axis=0) - idle
    return {
        "model": model.parent.name,
        "Ingot, ms": f"{own[0]:.1f}",
        "best peer, ms": f"{best[0]:.0f}",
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
    compare.print_table(rows)
    for key in ("times sooner", "share of memory"):
        mean = statistics.geometric_mean(float(row[key]) for row in rows)
        print(f"Geometric mean, {key}: {mean:.2f}")


if __name__ == "__main__":
    main()
