#!/usr/bin/env python3
"""Compares the error of Ingot's calibrated int8 with that of ONNX Runtime's static quantizer.

Both calibrate on the same samples. An error is the root of the summed squared differences from the
float model, over that of its summed squares, on held-out inputs and in the output that is worst.
The exit code is 1 if Ingot's is above ONNX Runtime's best; or, for a microcontroller, where more
tensors are rounded, above that of ONNX Runtime's defaults, which round them too.
"""

import argparse
import contextlib
import itertools
import json
import logging
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import samples
import zoo
from common import ROOT, CommandError, Row, print_table, run_command
from cpu_peers import onnx_session
from zoo import Array, Tensors

PRODUCTS = ["Conv", "ConvTranspose", "Gemm", "MatMul"]
Results = list[list[Array]]  # by input, then by output


@dataclass(frozen=True)
class Problem:
    model: Path
    calibration: list[Tensors]
    held_out: list[Tensors]


def resnet18(count: int, scratch: Path) -> Problem:
    import timm
    import torch

    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    model = scratch / "resnet18.onnx"
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(network, example, model, input_names=["image"], verbose=False)
    mean, deviation = (np.array(network.pretrained_cfg[key], np.float32) for key in ("mean", "std"))
    first, second = (
        [{"image": ((x - mean) / deviation).transpose(2, 0, 1)[None].copy()} for x in part]
        for part in samples.photos(count, 224, 224)
    )
    return Problem(model, first, second)


def minilm_l6(count: int, _: Path) -> Problem:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    start, end = tokenizer.encode("").ids

    def inputs(tokens: Array) -> Tensors:
        ids = np.array([[start, *tokens, end]], np.int64)
        return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}

    first, second = (
        [inputs(tokens) for tokens in part]
        for part in samples.passages(count, 62, lambda text: tokenizer.encode(text).ids[1:-1])
    )
    return Problem(Path(hf_hub_download(name, "onnx/model.onnx")), first, second)


def from_folder(argument: str, count: int) -> Problem:
    """The stored input gives the name and the shape: [1, bytes] or [1, channels, height, width]."""
    path, _, form = argument.rpartition("=")
    ((name, stored),) = zoo.read_data_set(Path(path))[0].items()
    if form == "files":
        first, second = (
            [{name: data[None].astype(stored.dtype)} for data in part]
            for part in samples.file_ends(count, stored.size)
        )
        return Problem(Path(path) / "model.onnx", first, second)
    kind, low, high = form.split(",")
    _, channels, height, width = stored.shape

    def inputs(picture: Array) -> Tensors:
        planes = picture.transpose(2, 0, 1)[None, np.arange(channels) % 3]
        return {name: (float(low) + planes * (float(high) - float(low))).astype(stored.dtype, "C")}

    first, second = (list(map(inputs, p)) for p in samples.PICTURES[kind](count, height, width))
    return Problem(Path(path) / "model.onnx", first, second)


def error(results: Results, expected: Results) -> float:
    errors = []
    for got, want in zip(zip(*results, strict=True), zip(*expected, strict=True), strict=True):
        wanted = np.array(want, np.float64)
        errors.append(float(np.linalg.norm(np.array(got) - wanted) / np.linalg.norm(wanted)))
    return max(errors)


def run_onnxruntime(model: Path, inputs: list[Tensors]) -> Results:
    """As the graph is written: fused kernels may saturate on processors without VNNI."""
    session = onnx_session(model, 1, is_optimised=False)
    return [session.run(None, tensors) for tensors in inputs]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs: list[Tensors]) -> None:
        self.inputs = iter(inputs)

    def get_next(self) -> Tensors | None:
        return next(self.inputs, None)


def quantized_by_onnxruntime(problem: Problem, scratch: Path) -> Iterator[Results]:
    """Its defaults with scales for each channel come first. Then it tries percentiles, and
    quantizing only what products read."""
    model = onnx.load(problem.model)
    if next(entry.version for entry in model.opset_import if not entry.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)  # for scales by channel
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in weights]
        del model.graph.input[:]
        model.graph.input.extend(inputs)
        model.ir_version = max(model.ir_version, 7)
    given, prepared, result = (scratch / f"{name}.onnx" for name in ("given", "prepared", "int8"))
    onnx.save(model, given)
    quantization.quant_pre_process(given, prepared, skip_symbolic_shape=True)
    for only_products, method in itertools.product((False, True), ("MinMax", "Percentile")):
        extras = {"OpTypesToExcludeOutputQuantization": PRODUCTS} if only_products else {}
        # It fails on some models once it has optimised them, and its histogram on some in f16.
        for source in prepared, given:
            with contextlib.suppress(ValueError, Fail):
                quantization.quantize_static(
                    source,
                    result,
                    Reader(problem.calibration),
                    per_channel=True,
                    calibrate_method=quantization.CalibrationMethod[method],
                    op_types_to_quantize=PRODUCTS if only_products else None,
                    extra_options=extras,
                )
                yield run_onnxruntime(result, problem.held_out)
                break


def run_ingot(tool: Path, problem: Problem, flags: list[str], scratch: Path) -> Results:
    bundle, folder = scratch / "model.bundle", scratch / "outputs"
    for name, array in problem.held_out[0].items():
        flags = [*flags, f"--shape={name}={','.join(map(str, array.shape))}"]
    run_command(tool, "compile", problem.model, "-o", bundle, "--precision=int8", *flags)
    results = []
    for tensors in problem.held_out:
        files = [scratch / f"input_{position}.npy" for position in range(len(tensors))]
        for file, array in zip(files, tensors.values(), strict=True):
            np.save(file, array)
        given = [f"--input={name}={file}" for name, file in zip(tensors, files, strict=True)]
        run_command(tool, "run", bundle, *given, "--threads=1", "--output-dir", folder)
        count = len(list(folder.iterdir()))
        results.append([np.load(folder / f"output_{position}.npy") for position in range(count)])
    return results


def compare(tool: Path, problem: Problem, scratch: Path) -> tuple[Row, bool]:
    expected = run_onnxruntime(problem.model, problem.held_out)
    folder, table = scratch / "samples", scratch / "table.json"
    folder.mkdir()
    for number, tensors in enumerate(problem.calibration):
        np.savez(folder / f"{number}.npz", allow_pickle=False, **tensors)
    run_command(tool, "calibrate", problem.model, "--samples", folder, "-o", table)
    written = json.loads(table.read_text())
    layers = sum(len(activation["layers"]) for activation in written["activations"])
    ours, for_firmware, everywhere, without_table = (
        error(run_ingot(tool, problem, flags, scratch), expected)
        for flags in (
            [f"--calibration={table}"],
            [f"--calibration={table}", "--target=cpu", "--target=cpu:cortex-m4"],
            [f"--calibration={table}", "--precision=*=int8"],
            [],
        )
    )
    with contextlib.redirect_stdout(sys.stderr):
        theirs = [error(each, expected) for each in quantized_by_onnxruntime(problem, scratch)]
    row = {"Ingot": f"{ours:.2%}", "layers in float": f"{len(written['float_layers'])} of {layers}"}
    row |= {"for a microcontroller": f"{for_firmware:.2%}"}
    row |= {"with none": f"{everywhere:.2%}", "with no table": f"{without_table:.2%}"}
    row |= {"ONNX Runtime": f"{theirs[0]:.2%}", "at its best": f"{min(theirs):.2%}"}
    return row, ours <= min(theirs) and for_firmware <= theirs[0]


def main() -> int:
    named = {"resnet18": resnet18, "minilm_l6": minilm_l6}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        default=list(named),
        help=f"{', '.join(named)}, or FOLDER=KIND,LOW,HIGH: a model in the model-zoo layout that "
        f"takes {' or '.join(samples.PICTURES)} with values in that range; or FOLDER=files",
    )
    parser.add_argument("--samples", type=int, default=32, help="to calibrate on; default: 32")
    parser.add_argument("--ingot", type=Path, default=ROOT / "build/ingot", metavar="TOOL")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    rows, is_ahead = [], True
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            if name in named:
                problem = named[name](options.samples, Path(scratch))
            else:
                problem = from_folder(name, options.samples)
            try:
                row, holds = compare(options.ingot, problem, Path(scratch))
            except CommandError as failure:
                sys.exit(f"error: {failure}")
        rows.append({"model": Path(name.split("=")[0]).name} | row)
        is_ahead = is_ahead and holds
    print_table(rows)
    return 0 if is_ahead else 1


if __name__ == "__main__":
    sys.exit(main())
