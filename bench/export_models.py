#!/usr/bin/env python3
"""Exports the benchmark networks to OUT_DIR/NAME[_dynamo]/ in the ONNX model-zoo layout.

Expected outputs come from PyTorch, evaluated in float64 and rounded to float32. With no NAME, the
seven networks with seeded weights are written, and nothing is downloaded. NAME_qdq is the network
as ONNX Runtime's quantizer makes it, with the outputs of ONNX Runtime without optimisations.
"""

import argparse
import copy
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import onnx
import torch
from torch import nn

import networks
import zoo
from cpu_peers import onnx_session
from networks import Inputs

OPSETS = {"legacy": 17, "dynamo": 20}
# The same weights as trained_minilm, as someone else exported them.
READY_MADE = "trained_minilm_xenova"


def write_data_set(folder: Path, number: int, model: nn.Module, inputs: Inputs) -> None:
    wide = [tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs.values()]
    expected = copy.deepcopy(model).double()(*wide).float()
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    zoo.write_data_set(folder, number, arrays, {"output": expected.numpy()})


def export(name: str, out_dir: Path, exporters: list[str]) -> None:
    model, inputs = networks.build(name)
    # Published text encoders leave batch and sequence open, so this one does too. It is traced at
    # batch 2, because the exporters take a size of 1 for a constant.
    symbolic = name == "trained_minilm"
    traced = networks.tokens(2, 19) if symbolic else inputs
    axes = {key: {0: "batch", 1: "sequence"} for key in [*inputs, "output"]} if symbolic else None
    for exporter in exporters:
        folder = out_dir / (name if exporter == "legacy" else f"{name}_dynamo")
        write_data_set(folder, 0, model, inputs)
        if symbolic:
            write_data_set(folder, 1, model, traced)
        torch.onnx.export(
            model,
            tuple(traced.values()),
            folder / "model.onnx",
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=axes,
            opset_version=OPSETS[exporter],
            dynamo=exporter == "dynamo",
            verbose=False,
        )
        onnx.checker.check_model(folder / "model.onnx")
        print(folder, flush=True)


def export_quantized(name: str, out_dir: Path) -> None:
    """Unsigned activations, and signed weights with a scale a channel: what x86 peers run best."""
    from onnxruntime.quantization import QuantType, quantize_static

    folder = out_dir / f"{name}_qdq"
    folder.mkdir(parents=True, exist_ok=True)
    if not (out_dir / name / "model.onnx").exists():
        export(name, out_dir, ["legacy"])
    inputs, outputs = zoo.read_data_set(out_dir / name)
    samples = iter([inputs])
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    with tempfile.TemporaryDirectory() as scratch:  # the quantizer writes beside its input
        quantize_static(
            shutil.copy(out_dir / name / "model.onnx", scratch),
            folder / "model.onnx",
            reader,
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
        )
    results = onnx_session(folder / "model.onnx", is_optimised=False).run(None, inputs)
    zoo.write_data_set(folder, 0, inputs, dict(zip(outputs, results, strict=True)))
    print(folder, flush=True)


def fetch_ready_made(out_dir: Path) -> None:
    from huggingface_hub import hf_hub_download

    folder = out_dir / READY_MADE
    write_data_set(folder, 0, *networks.build("trained_minilm"))
    download = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copyfile(download, folder / "model.onnx")
    print(folder, flush=True)


def main() -> None:
    names = [*networks.NETWORKS, READY_MADE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--exporter", choices=[*OPSETS, "both"], default="both")
    options = parser.parse_intermixed_args()
    if unknown := {name.removesuffix("_qdq") for name in options.names} - set(names):
        parser.error(f"unknown network: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)  # sums keep their order, so calibration is repeatable
    exporters = list(OPSETS) if options.exporter == "both" else [options.exporter]
    for name in options.names or networks.SEEDED:
        if name == READY_MADE:
            fetch_ready_made(options.out_dir)
        elif name.endswith("_qdq"):
            export_quantized(name.removesuffix("_qdq"), options.out_dir)
        else:
            export(name, options.out_dir, exporters)


if __name__ == "__main__":
    main()
