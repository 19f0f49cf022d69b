"""Times the models of export_variable_models.py beside ONNX Runtime, on one CPU thread.

Each is compiled once for all its sizes. Every data set is checked, and then the first is timed.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

import zoo
from common import ROOT, Row, print_table
from contenders import Contender, Ingot, time_calls
from cpu_peers import onnx_session
from zoo import Array, Tensors

ROUNDS = 3
TOLERANCE = 1e-3


def error_of(got: Array, want: Array) -> float:
    if got.shape != want.shape:
        return np.inf
    return float(np.abs(got - want).max(initial=0) / max(np.abs(want).max(initial=0), 1e-30))


def detection_error(got: list[Array], want: list[Array]) -> float:
    """Boxes of nearly equal scores may change places, so each is paired with the nearest."""
    if len(got[0]) != len(want[0]) or len(want[0]) == 0:
        return error_of(got[0], want[0])
    rows = [np.column_stack(outputs[:3]).astype(np.float64) for outputs in (got, want)]
    nearest = np.abs(rows[1][:, None] - rows[0][None]).sum(2).argmin(1)
    return max(error_of(ours[nearest], theirs) for ours, theirs in zip(got, want, strict=True))


def spectral_distance(got: Array, want: Array) -> float:
    """Between the mean log spectra, which do not depend on phases or on the exact durations."""

    def mean_spectrum(samples: Array) -> Array:
        frames = np.lib.stride_tricks.sliding_window_view(samples.ravel(), 1024)[::256]
        spectra = np.abs(np.fft.rfft(frames * np.hanning(1024)))
        return np.asarray(np.log(spectra + 1e-3).mean(0))

    return float(np.abs(mean_spectrum(got) - mean_spectrum(want)).mean())


def check_chaotic_voice(model: Path, inputs: Tensors, got: Array, want: Array) -> str:
    """Rounding decides some of Kokoro's phases and quantized steps. The yardstick is how far
    ONNX Runtime moves by itself: when it optimises, and when the style moves by a few ulps."""
    peer = onnx_session(model, 1)
    styles = [inputs["style"] * np.float32(1 + ulps * 2**-23) for ulps in (0, 8, 64, 512)]
    own = max(spectral_distance(peer.run(None, inputs | {"style": s})[0], want) for s in styles)
    ours = spectral_distance(got, want)
    if not ours <= 2 * own:
        raise SystemExit(f"{model}: the spectra are {ours} apart, and ONNX Runtime's own {own}")
    return f"{ours:.2f} (peer {own:.2f})"


def check(model: Path, inputs: Tensors, ours: Contender, expected: Tensors) -> str:
    got, want = ours.outputs, list(expected.values())
    if "style" in inputs:
        return check_chaotic_voice(model, inputs, got[0], want[0])
    error = detection_error(got, want) if len(want) > 1 else error_of(got[0], want[0])
    if not error <= TOLERANCE:
        raise SystemExit(f"{model}: the error is {error}")
    return f"{error:.0e}"


def compare(tool: Path, folder: Path, scratch: Path) -> Row:
    model = folder / "model.onnx"
    compiled = Ingot(tool, model, {}, (folder / "flags.txt").read_text().split(), scratch)
    errors = []
    for number in reversed(range(len(list(folder.glob("test_data_set_*"))))):
        inputs, expected = zoo.read_data_set(folder, number)
        ours = compiled.on_host(inputs, threads=1)
        errors.append(check(model, inputs, ours, expected))
    peer = onnx_session(model, 1)
    rounds = [(ours.median_ms(), time_calls(lambda: peer.run(None, inputs))) for _ in range(ROUNDS)]
    our_ms, their_ms = map(statistics.median, zip(*rounds, strict=True))
    return {
        "model": folder.name,
        "errors": ", ".join(reversed(errors)),
        "compile, s": f"{compiled.compile_seconds:.0f}",
        "Ingot, ms": f"{our_ms:.1f}",
        "ONNX Runtime, ms": f"{their_ms:.1f}",
        "speed": f"{their_ms / our_ms:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--ingot", type=Path, default=ROOT / "build/ingot")
    arguments = parser.parse_args()
    rows = []
    for folder in arguments.folders:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(compare(arguments.ingot, folder, Path(scratch)))
    print_table(rows)


if __name__ == "__main__":
    main()
