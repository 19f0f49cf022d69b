#!/usr/bin/env python3
"""Runs the MLPerf Tiny networks as ONNX on each core, against the same networks as TFLite.

Each is translated twice: into the QDQ form with the same integers and scales, and into floats,
which `ingot calibrate` then quantizes. The table has their instructions over the TFLite model's.
Results are checked first, against the same model on this machine.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from firmware import INSTRUCTIONS_A_TICK, ROOT, TFLITE_MICRO, Firmware, measure, output_of, stored
from zoo import Array

INGOT = ROOT / "build/ingot"
MOST_STEPS = 12
OPERATORS = {number: name for name, number in vars(schema.BuiltinOperator).items()}
ACTIVATIONS = schema.ActivationFunctionType


class Translation:
    """A network of int8 layers as ONNX, with floats at its ends and channels first inside."""

    def __init__(self, tflite: bytes, quantized: bool) -> None:
        self.file = schema.ModelT.InitFromPackedBuf(tflite, 0)
        self.quantized = quantized
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        graph = self.file.subgraphs[0]
        self.tensors = graph.tensors
        self.first, last = self.tensors[graph.inputs[0]], self.tensors[graph.outputs[0]]
        x = self.rounded("x", self.first)
        if len(self.first.shape) == 4:
            x = self.node("Transpose", x, perm=[0, 3, 1, 2])
        values = {graph.inputs[0]: x}
        for op in graph.operators:
            code = self.file.operatorCodes[op.opcodeIndex]
            y = self.layer(OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)], op, values)
            y = self.activated(y, getattr(op.builtinOptions, "fusedActivationFunction", 0))
            values[op.outputs[0]] = self.rounded(y, self.tensors[op.outputs[0]])
        x_port, y_port = (
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, tensor.shape.tolist())
            for name, tensor in (("x", self.first), (values[graph.outputs[0]], last))
        )
        self.model = onnx.helper.make_model(
            onnx.helper.make_graph(self.nodes, "network", [x_port], [y_port], self.constants),
            opset_imports=[onnx.helper.make_opsetid("", 17)],
            ir_version=10,
        )

    def node(self, kind: str, *operands: str | Array, **attributes: Any) -> str:
        names = [it if isinstance(it, str) else self.constant(it) for it in operands]
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, array: Array) -> str:
        self.constants.append(onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def rounded(self, x: str, tensor: Any) -> str:
        if not self.quantized:
            return x
        scale, zero_point = encoding_of(tensor)
        encoding = np.array(scale, np.float32), np.array(zero_point, np.int8)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *encoding), *encoding)

    def activated(self, x: str, activation: int) -> str:
        if activation == ACTIVATIONS.RELU6:
            return self.node("Clip", x, np.array(0, np.float32), np.array(6, np.float32))
        return {ACTIVATIONS.NONE: lambda: x, ACTIVATIONS.RELU: lambda: self.node("Relu", x)}[
            activation
        ]()

    def weights(self, number: int, *order: int) -> str:
        """`order` puts the output channels first."""
        tensor = self.tensors[number]
        dtype = np.int8 if tensor.type == schema.TensorType.INT8 else np.int32
        data = np.frombuffer(bytes(self.file.buffers[tensor.buffer].data), dtype)
        values = data.reshape(tensor.shape).transpose(order)
        scales = np.resize(tensor.quantization.scale.astype(np.float32), len(values))
        if self.quantized:
            return self.node("DequantizeLinear", values, scales, axis=0)
        return self.constant((values.T * scales).T.astype(np.float32))

    def layer(self, kind: str, op: Any, values: dict[int, str]) -> str:
        x, how = values[op.inputs[0]], op.builtinOptions
        if kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            is_dense = kind == "CONV_2D"
            return self.node(
                "Conv",
                x,
                self.weights(op.inputs[1], *((0, 3, 1, 2) if is_dense else (3, 0, 1, 2))),
                self.weights(op.inputs[2], 0),
                group=1 if is_dense else int(self.tensors[op.inputs[0]].shape[3]),
                strides=[how.strideH, how.strideW],
                auto_pad="SAME_UPPER" if how.padding == schema.Padding.SAME else "VALID",
            )
        if kind == "FULLY_CONNECTED":
            weights, bias = self.weights(op.inputs[1], 0, 1), self.weights(op.inputs[2], 0)
            return self.node("Gemm", x, weights, bias, transB=1)
        if kind == "AVERAGE_POOL_2D" and how.padding == schema.Padding.VALID:
            window, strides = [how.filterHeight, how.filterWidth], [how.strideH, how.strideW]
            return self.node("AveragePool", x, kernel_shape=window, strides=strides)
        if kind == "ADD":
            return self.node("Add", x, values[op.inputs[1]])
        # These networks reshape only images of one pixel.
        return self.node({"RESHAPE": "Flatten", "SOFTMAX": "Softmax"}[kind], x)


def encoding_of(tensor: Any) -> tuple[float, int]:
    return float(tensor.quantization.scale[0]), int(tensor.quantization.zeroPoint[0])


def real(integers: Array, scale: float, zero_point: int) -> Array:
    return ((integers.astype(np.float32) - zero_point) * scale).astype(np.float32)


@dataclass(frozen=True)
class Form:
    file: Path
    options: str
    calls: list[tuple[Array, Array]]  # an input, and the output with sums scaled in floats

    def instructions(self, firmware: Firmware) -> int:
        """Of the slowest call. A step's difference in one layer grows in those that follow."""
        counts = []
        for x, expected in self.calls:
            run = firmware.run([x])
            y = np.frombuffer(run.outputs[0], np.int8)
            if np.abs(y.astype(int) - expected.ravel()).max() > MOST_STEPS:
                raise RuntimeError(f"{self.file}: {y} on the {firmware.core}, and not {expected}")
            counts.append(run.instructions)
        return max(counts)


def run_on_host(file: Path, options: str, samples: list[Array]) -> Form:
    bundle, folder = file.with_suffix(".bundle"), file.parent
    targets = "--target=cpu", "--target=cpu:cortex-m4"  # so that the same tensors are rounded
    output_of(INGOT, "compile", file, *targets, *options.split(), "-o", bundle)
    port = json.loads(output_of(INGOT, "inspect", bundle, "--json"))["inputs"][0]
    signed = 128 if port["dtype"] == "u8" else 0  # x86 prefers unsigned bytes
    calls = []
    for sample in samples:
        x = np.clip(np.round(sample / port["scale"]) + port["zero_point"] - signed, -128, 127)
        np.save(folder / "x.npy", (x + signed).astype(np.uint8 if signed else np.int8))
        output_of(INGOT, "run", bundle, "--input", folder / "x.npy", "--output-dir", folder)
        calls.append((x.astype(np.int8), np.load(folder / "output_0.npy")))
    return Form(file, options, calls)


def translate(source: Path, folder: Path) -> list[Form]:
    """The QDQ form, and the calibrated one."""
    qdq, floats, table = folder / "qdq.onnx", folder / "float.onnx", folder / "table.json"
    for file in qdq, floats:
        network = Translation((source / "model.tflite").read_bytes(), file == qdq)
        onnx.save(network.model, file)
    (folder / "samples").mkdir()
    samples = []
    for data_set in sorted(source.glob("test_data_set_*")):
        samples.append(real(stored(data_set, "input")[0], *encoding_of(network.first)))
        np.save(folder / "samples" / data_set.name, samples[-1])
    output_of(
        INGOT, "calibrate", floats, "--samples", folder / "samples", "--tolerance=1", "-o", table
    )
    return [
        run_on_host(qdq, "--integer-io", samples),
        run_on_host(floats, f"--integer-io --precision=int8 --calibration={table}", samples),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder of mlperf_kws_int8/ and the others")
    parser.add_argument("--cores", nargs="+", default=list(INSTRUCTIONS_A_TICK))
    parser.add_argument("--networks", nargs="+", default=list(TFLITE_MICRO))
    arguments = parser.parse_args()
    print("| QDQ / calibrated |", " | ".join(arguments.cores).upper(), "| RAM on the last |")
    print("|---" + "|--:" * (len(arguments.cores) + 1) + "|")
    for name in arguments.networks:
        with tempfile.TemporaryDirectory() as text:
            folder, source = Path(text), arguments.models / f"mlperf_{name}_int8"
            forms, cells = translate(source, folder), []
            for core in arguments.cores:
                peer, run = measure(arguments.models, name, core, folder / core)
                ratios, ram = [], [peer.ram]
                for form in forms:
                    firmware = Firmware(form.file, core, folder / core, form.options)
                    ratios.append(form.instructions(firmware) / run.instructions)
                    ram.append(firmware.ram)
                cells.append(" / ".join(f"{ratio:.2f}" for ratio in ratios))
            memory = f"{ram[1]:,} / {ram[2]:,} against {ram[0]:,}"
            print(f"| {name} | {' | '.join(cells)} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
