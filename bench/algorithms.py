"""Sorting, selection, suppression and Fourier transforms beside ONNX Runtime, on one CPU thread.

Each case runs at a typical size and at ten times that. Results are checked before they are timed.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from common import ROOT, Row, print_table
from contenders import Ingot, time_calls
from cpu_peers import onnx_session
from zoo import Array, Tensors

Case = tuple[onnx.ModelProto, Tensors]
ROUNDS = 3


def case_of(node: str, inputs: Tensors, **constants: Array) -> Case:
    """One node in ONNX's text syntax, all of whose results are outputs."""
    header = '<ir_version: 10, opset_import: ["" : 17]>'
    model = onnx.parser.parse_model(f"{header} model () => () {{ {node} }}")
    for name, array in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    for name, array in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for name in model.graph.node[0].output:
        model.graph.output.add(name=name)
    return model, inputs


def normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def top_k(rows: int, length: int, count: int) -> Case:
    return case_of("values, places = TopK(x, k)", {"x": normal(rows, length)}, k=np.array([count]))


def unique(length: int) -> Case:
    x = np.random.default_rng(0).integers(0, length, length)
    return case_of("values, first, groups, sizes = Unique(x)", {"x": x})


def suppression(classes: int, boxes: int, candidates: int, most: int) -> Case:
    """Each class has about that many candidates."""
    random = np.random.default_rng(0)
    corners = random.uniform(0, 600, (1, boxes, 2))
    sides = random.uniform(20, 120, (1, boxes, 2))
    inputs = {
        "boxes": np.concatenate([corners, corners + sides], 2).astype(np.float32),
        "scores": random.random((1, classes, boxes), np.float32),
    }
    return case_of(
        "kept = NonMaxSuppression(boxes, scores, most, overlap, least)",
        inputs,
        most=np.array([most]),
        overlap=np.array([0.5], np.float32),
        least=np.array([1 - candidates / boxes], np.float32),
    )


def stft(samples: int, points: int) -> Case:
    return case_of(
        "spectra = STFT(x, hop, window)",
        {"x": normal(1, samples, 1)},
        hop=np.array(points // 4),
        window=np.hanning(points).astype(np.float32),
    )


def dft(points: int) -> Case:
    return case_of("spectrum = DFT(x)", {"x": normal(1, points, 2)})


CASES: dict[str, Callable[[int], Case]] = {
    "sort of 50,257": lambda scale: top_k(1, 50257 * scale, 50257 * scale),
    "top 300 of 252,000": lambda scale: top_k(1, 252000 * scale, 300 * scale),
    "top 5 of 1,000, 64 rows": lambda scale: top_k(64, 1000 * scale, 5),
    "top 8 of 64, 512 rows": lambda scale: top_k(512 * scale, 64, 8),
    "Unique of 30,000": lambda scale: unique(30000 * scale),
    "NMS, 80 classes, 80 of 8,400": lambda scale: suppression(80, 8400 * scale, 80 * scale, 100),
    "NMS, 80 classes, all of 8,400": lambda scale: suppression(80, 8400 * scale, 8400 * scale, 100),
    "NMS, 50 of 25,200, keeps 300": lambda scale: suppression(1, 25200 * scale, 50 * scale, 300),
    "NMS, 50 of 25,200, no limit": lambda scale: suppression(1, 25200 * scale, 50 * scale, 2**62),
    "STFT of 160,000 at 2,048": lambda scale: stft(160000 * scale, 2048),
    "STFT of 160,000 at 400": lambda scale: stft(160000 * scale, 400),
    "DFT of 10,007": lambda scale: dft(10007 * scale),
}


def check(outputs: list[Array], expected: list[Array]) -> None:
    for got, want in zip(outputs, expected, strict=True):
        np.testing.assert_equal(got.shape, want.shape)
        bound = 1e-3 * float(np.abs(want).max()) if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=bound)


def compare(tool: Path, case: Case, scratch: Path) -> Row:
    model, inputs = case
    onnx.save(model, scratch / "model.onnx")
    peer = onnx_session(scratch / "model.onnx", 1)
    compiled = Ingot(tool, scratch / "model.onnx", inputs, [], scratch)
    ours = compiled.on_host(inputs, threads=1)
    if model.graph.node[0].op_type == "DFT":  # ONNX Runtime loses digits at long odd lengths
        spectrum = np.fft.fft(inputs["x"].astype(np.float64) @ [1, 1j])
        check(ours.outputs, [np.stack([spectrum.real, spectrum.imag], -1)])
    else:
        check(ours.outputs, peer.run(None, inputs))
    rounds = [(ours.median_ms(), time_calls(lambda: peer.run(None, inputs))) for _ in range(ROUNDS)]
    our_ms, their_ms = map(statistics.median, zip(*rounds, strict=True))
    return {
        "Ingot, ms": f"{our_ms:.3f}",
        "ONNX Runtime, ms": f"{their_ms:.3f}",
        "ratio": f"{our_ms / their_ms:.2f}",
        "bundle, KB": f"{compiled.bundle.stat().st_size // 1000}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases with one of these in the name")
    parser.add_argument("--ingot", type=Path, default=ROOT / "build/ingot")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    arguments = parser.parse_args()
    rows = []
    for name, make in CASES.items():
        if not any(word in name for word in arguments.words or [""]):
            continue
        for scale in arguments.scales:
            with tempfile.TemporaryDirectory() as scratch:
                row = compare(arguments.ingot, make(scale), Path(scratch))
            rows.append({"model": name, "scale": str(scale)} | row)
    print_table(rows)


if __name__ == "__main__":
    main()
