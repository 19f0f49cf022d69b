"""What the benchmark compares: Ingot and its peers, behind one small interface."""

import copy
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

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


class CommandError(Exception):
    """A command of Ingot's failed; the text is its own message."""


def run_command(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise CommandError(result.stderr.strip() or f"{command[0]} ended with {result.returncode}")
    return result.stdout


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
        self.tool, self.scratch, self.bundle = tool, scratch, scratch / "model.bundle"
        self.input_options: list[str] = []
        self.shape_options: list[str] = []
        command: list[str | Path] = [tool, "compile", model, "-o", self.bundle, *options]
        for position, (name, array) in enumerate(inputs.items()):
            if array.ndim == 0 and array.dtype.kind == "i":  # a setting, such as a sample rate
                self.shape_options += ["--bind", f"{name}={array}"]
                continue
            file = scratch / f"input_{position}.npy"
            np.save(file, array)
            self.input_options += ["--input", f"{name}={file}"]
            if array.ndim > 0:
                self.shape_options += ["--shape", f"{name}={','.join(map(str, array.shape))}"]
        command += self.shape_options
        self.compile_seconds, self.compile_peak_bytes = measure_process(*command)

    def describe(self) -> Any:
        return json.loads(run_command(self.tool, "inspect", self.bundle, "--json"))

    def contender(self, options: list[str], bench_options: list[str]) -> Contender:
        arguments: list[str | Path] = [self.bundle, *self.input_options, *options]
        run_command(self.tool, "run", *arguments, "--output-dir", self.scratch)
        count = len(self.describe()["outputs"])
        outputs = [np.load(self.scratch / f"output_{k}.npy") for k in range(count)]

        def median_ms() -> float:
            report = run_command(self.tool, "bench", *arguments, *bench_options, "--json")
            return float(json.loads(report)["median_ms"])

        return Contender("Ingot", outputs, median_ms)


def onnx_runtime(model: Path, inputs: Tensors, threads: int) -> Contender:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def call() -> list[Array]:
        return list(session.run(None, inputs))

    return Contender("ONNX Runtime", call(), lambda: time_calls(call))


def open_vino(model: Path, inputs: Tensors, threads: int) -> Contender:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    outputs = list(request.infer(inputs).values())
    return Contender("OpenVINO", outputs, lambda: time_calls(request.infer))


def lite_rt(model: Path, inputs: Tensors, threads: int) -> Contender:
    """With its default delegate, XNNPACK."""
    import flatbuffers
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_litert.schema_py_generated import ModelT

    # Some published files give their biases an axis that they lack, which LiteRT refuses.
    parsed = ModelT.InitFromPackedBuf(model.read_bytes())
    for tensor in (tensor for graph in parsed.subgraphs for tensor in graph.tensors):
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    builder = flatbuffers.Builder()
    builder.Finish(parsed.Pack(builder), file_identifier=b"TFL3")
    interpreter = Interpreter(model_content=bytes(builder.Output()), num_threads=threads)
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), inputs.values(), strict=True):
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    outputs = [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
    return Contender("LiteRT", outputs, lambda: time_calls(interpreter.invoke))


def cpu_peers(model: Path, inputs: Tensors, threads: int) -> list[Contender]:
    loaders = [lite_rt if model.suffix == ".tflite" else onnx_runtime]
    peers = []
    for load in loaders + ([open_vino] if find_spec("openvino") else []):
        try:
            peers.append(load(model, inputs, threads))
        except (RuntimeError, ValueError) as refusal:
            print(f"{load.__name__} refuses {model}: {str(refusal)[:200]}", file=sys.stderr)
    return peers


def gpu_peers(network: str, inputs: Tensors, *, with_compile: bool) -> list[Contender]:
    """PyTorch in f16, inputs and outputs on the device, waiting for each call as Ingot does."""
    import torch

    import networks

    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    model = networks.build(network)[0].half().cuda()
    tensors = [torch.tensor(array, device="cuda") for array in inputs.values()]
    arguments = [tensor.half() if tensor.is_floating_point() else tensor for tensor in tensors]

    def peer(name: str, launch: Callable[[], Any]) -> Contender:
        def call() -> Any:
            result = launch()
            torch.cuda.synchronize()
            return result

        return Contender(name, [call().float().cpu().numpy()], lambda: time_calls(call))

    peers = [peer("PyTorch eager", lambda: model(*arguments))]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = model(*arguments)

    def replay() -> Any:
        graph.replay()
        return captured

    peers.append(peer("PyTorch CUDA graph", replay))
    if with_compile:
        compiled = torch.compile(model, mode="reduce-overhead")
        peers.append(peer("torch.compile", lambda: compiled(*arguments)))
        options = {"triton.cudagraphs": True, "freezing": True}
        with torch._inductor.config.patch(options):
            frozen = torch.compile(copy.deepcopy(model), options=options)
            peers.append(peer("torch.compile, frozen", lambda: frozen(*arguments)))
    return peers
