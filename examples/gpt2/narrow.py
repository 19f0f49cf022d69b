"""Copies a folder that export.py wrote, with the weights of its matrix products in fewer bits.

Activations stay f32. The copy's expected.txt holds the tokens that ONNX Runtime generates from the
same rounded weights as plain floats.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Array = npt.NDArray[Any]
BLOCK = 32  # int4 weights that share a scale
BLOCKS_OPSET = 21


def summed_axes(graph: onnx.GraphProto) -> dict[str, int]:
    """For the right operand of each matrix product, the axis that is summed over."""
    transposed = {n.output[0]: n.input[0] for n in graph.node if n.op_type == "Transpose"}
    axes = {}
    for node in graph.node:
        if node.op_type in ("MatMul", "Gemm"):
            name = node.input[1]
            axis = next((a.i for a in node.attribute if a.name == "transB"), 0)
            axes[transposed.get(name, name)] = 1 - axis if name in transposed else axis
    return axes


def narrow(name: str, weights: Array, axis: int, kind: str) -> tuple[Any, list[Array], Array]:
    """The node that widens the weights again, its inputs, and what it gives."""
    inputs = [f"{name}.0", f"{name}.1"]
    if kind == "f16":
        halves = weights.astype(np.float16)
        node = helper.make_node("Cast", inputs[:1], [name], to=onnx.TensorProto.FLOAT)
        return node, [halves], halves.astype(np.float32)
    size, most = (weights.shape[axis], 127) if kind == "int8" else (BLOCK, 7)
    starts = np.arange(0, weights.shape[axis], size)
    scales = np.maximum(np.maximum.reduceat(np.abs(weights), starts, axis), 1e-12) / most
    spread = scales.take(np.arange(weights.shape[axis]) // size, axis)
    steps = np.round(weights / spread)
    if kind == "int8":
        node = helper.make_node("DequantizeLinear", inputs, [name], axis=1 - axis)
        return node, [steps.astype(np.int8), scales.ravel()], steps * spread
    node = helper.make_node("DequantizeLinear", inputs, [name], axis=axis, block_size=BLOCK)
    return node, [steps.astype(ml_dtypes.int4), scales], steps * spread


def generate(model: onnx.ModelProto, prompt: list[int], count: int) -> list[int]:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    ports = session.get_inputs()[1:]
    past = [np.zeros([0 if n == "past" else n for n in port.shape], np.float32) for port in ports]
    generated: list[int] = []
    for _ in range(count):
        cache = {port.name: array for port, array in zip(ports, past, strict=True)}
        logits, *past = session.run(None, {"tokens": np.array([generated[-1:] or prompt])} | cache)
        generated.append(int(logits.argmax()))
    return generated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", choices=["f16", "int8", "int4"], required=True)
    arguments = parser.parse_args()

    model = onnx.load(arguments.source / "model.onnx")
    axes = summed_axes(model.graph)
    matrices = [tensor for tensor in model.graph.initializer if tensor.name in axes]
    nodes = []
    stored: list[onnx.TensorProto] = []
    for tensor in matrices:
        weights = numpy_helper.to_array(tensor)
        node, parts, rounded = narrow(tensor.name, weights, axes[tensor.name], arguments.weights)
        nodes.append(node)
        stored += map(numpy_helper.from_array, parts, node.input)
        tensor.raw_data = rounded.tobytes()
    prompt = [int(word) for word in (arguments.source / "prompt.txt").read_text().split()]
    tokens = generate(model, prompt, len((arguments.source / "expected.txt").read_text().split()))

    for tensor, node in zip(matrices, nodes, strict=True):
        model.graph.initializer.remove(tensor)
        model.graph.node.insert(0, node)
    model.graph.initializer.extend(stored)
    model.opset_import[0].version = max(model.opset_import[0].version, BLOCKS_OPSET)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, arguments.folder / "model.onnx")
    shutil.copy(arguments.source / "prompt.txt", arguments.folder)
    (arguments.folder / "expected.txt").write_text(" ".join(map(str, tokens)) + "\n")


if __name__ == "__main__":
    main()
