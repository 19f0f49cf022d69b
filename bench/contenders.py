"""The small interface behind which Ingot and its peers are compared, and Ingot's side of it."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common import run_command
from zoo import Array, Tensors

SECONDS_A_ROUND = 0.5


@dataclass(frozen=True)
class Contender:
    name: str
    outputs: list[Array]  # of one call, to be checked before any time counts
    median_ms: Callable[[], float]  # measures one round


def time_calls(call: Callable[[], object]) -> float:
    for _ in range(3):
        call()
    times: list[float] = []
    deadline = time.perf_counter() + SECONDS_A_ROUND
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


# A child's peak memory counts that of its parent, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def measure_process(*command: str | Path) -> tuple[float, int]:
    """Its seconds from start to exit, and its peak resident bytes."""
    seconds, peak_kib = run_command(sys.executable, "-S", "-c", MEASURE, *command).split()
    return float(seconds), int(peak_kib) * 1024


class Ingot:
    """One model, compiled by the `ingot` tool in a scratch folder."""

    def __init__(
        self, tool: Path, model: Path, inputs: Tensors, options: list[str], scratch: Path
    ) -> None:
        self.tool, self.bundle = tool, scratch / "model.bundle"
        self.input_options: list[str] = []
        self.compile_options = list(options)
        for position, (name, array) in enumerate(inputs.items()):
            if array.ndim == 0 and array.dtype.kind == "i":  # a setting, such as a sample rate
                self.compile_options += ["--bind", f"{name}={array}"]
                continue
            file = scratch / f"input_{position}.npy"
            np.save(file, array)
            self.input_options += ["--input", f"{name}={file}"]
            if array.ndim > 0:
                self.compile_options += ["--shape", f"{name}={','.join(map(str, array.shape))}"]
        command: list[str | Path] = [tool, "compile", model, "-o", self.bundle]
        self.compile_seconds, self.compile_peak_bytes = measure_process(
            *command, *self.compile_options
        )

    def describe(self) -> Any:
        return json.loads(run_command(self.tool, "inspect", self.bundle, "--json"))

    def load(self, **options: Any) -> Any:
        """With the Python package that was built beside the tool, unless another is installed."""
        sys.path.append(str(self.tool.with_name("python")))
        import ingot

        return ingot.load(self.bundle, **options)

    def on_host(self, inputs: Tensors, **options: Any) -> Contender:
        model = self.load(**options)
        arrays = {name: inputs[name] for name in model.inputs}  # less those that are bound
        outputs = list(model.run(arrays).values())
        return Contender("Ingot", outputs, lambda: time_calls(lambda: model.run(arrays)))

    def on_cuda(self, inputs: Tensors) -> Contender:
        """Inputs and outputs are PyTorch's tensors, and stay on the device."""
        import torch

        model = self.load(backend="cuda")
        tensors = {name: torch.tensor(inputs[name], device="cuda") for name in model.inputs}
        out = {name: torch.from_dlpack(it).zero_() for name, it in model.run(tensors).items()}
        outputs = [it.cpu().numpy() for it in model.run(tensors, out=out).values()]
        return Contender("Ingot", outputs, lambda: time_calls(lambda: model.run(tensors, out=out)))

    def on_opencl(self, inputs: Tensors) -> Contender:
        """Timed by `ingot bench`, since from Python tensors cannot stay on such a device."""
        options = ["--backend=opencl", "--device-io", f"--seconds={SECONDS_A_ROUND}", "--json"]

        def median_ms() -> float:
            report = run_command(self.tool, "bench", self.bundle, *self.input_options, *options)
            return float(json.loads(report)["median_ms"])

        return Contender("Ingot", self.on_host(inputs, backend="opencl").outputs, median_ms)
