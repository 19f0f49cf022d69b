"""The run times that Ingot is compared with on a CPU."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from contenders import Contender, time_calls
from zoo import Array, Tensors


def onnx_session(model: Path, threads: int = 0, *, is_optimised: bool = True) -> Any:
    """With 0 threads, ONNX Runtime chooses how many."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not is_optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_runtime(model: Path, inputs: Tensors, threads: int) -> Contender:
    session = onnx_session(model, threads)

    def call() -> list[Array]:
        return list(session.run(None, inputs))

    return Contender("ONNX Runtime", call(), lambda: time_calls(call))


def open_vino(model: Path, inputs: Tensors, threads: int, precision: str = "f32") -> Contender:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    outputs = list(request.infer(inputs).values())
    name = "OpenVINO" if precision == "f32" else f"OpenVINO in {precision}"
    return Contender(name, outputs, lambda: time_calls(request.infer))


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


def load_all(model: Path, inputs: Tensors, threads: int) -> list[Contender]:
    loaders = [lite_rt if model.suffix == ".tflite" else onnx_runtime]
    peers = []
    for load in loaders + ([open_vino] if find_spec("openvino") else []):
        try:
            peers.append(load(model, inputs, threads))
        except (RuntimeError, ValueError) as refusal:
            print(f"{load.__name__} refuses {model}: {str(refusal)[:200]}", file=sys.stderr)
    return peers
