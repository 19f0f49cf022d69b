"""What Python adds to a call: a model with almost no work, from Python and from `ingot bench`.

The package must be installed, or build/python be in PYTHONPATH.
"""

import json
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx.parser

import ingot
from common import run_command

CALLS = 2000


def measure(ports: int, bundle: Path) -> tuple[float, float]:
    """The microseconds of a call from Python and from C: the least of many rounds."""
    inputs, outputs = (", ".join(f"float[4] {v}{k}" for k in range(ports)) for v in "xy")
    nodes = " ".join(f"y{k} = Neg(x{k})" for k in range(ports))
    header = '<ir_version: 10, opset_import: ["" : 17]>'
    source = onnx.parser.parse_model(f"{header} model ({inputs}) => ({outputs}) {{ {nodes} }}")
    model = ingot.load(ingot.compile(source, bundle), threads=1)
    arrays = {name: np.ones(4, np.float32) for name in model.inputs}
    seconds = min(timeit.repeat(lambda: model.run(arrays), number=CALLS, repeat=100))
    report = run_command(sys.executable, "-m", "ingot", "bench", bundle, "--threads=1", "--json")
    return seconds / CALLS * 1e6, json.loads(report)["min_ms"] * 1e3


def main() -> None:
    print("inputs and outputs, microseconds from Python, from C")
    with tempfile.TemporaryDirectory() as folder:
        for ports in 1, 4, 16:
            python, native = measure(ports, Path(folder, "model.bundle"))
            print(f"{ports:2} + {ports:2} {python:8.2f} {native:8.2f}")


if __name__ == "__main__":
    main()
