#!/usr/bin/env python3
"""Checks Ingot's results, times it beside its peers, and prints Markdown tables.

Contenders take turns, a round each, and a figure is the median of its rounds. A ratio is the peer's
time over Ingot's: above 1, Ingot is faster. A wrong result is never timed, except that a peer may
round a quantized model in its own way: its cell then says how far off it is.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

import cpu_peers
import gpu_peers
import zoo
from common import FASTEST, ROOT, CommandError, Row, print_table, run_command
from contenders import Contender, Ingot

DEFAULT_MODELS = ["resnet18", "resnet50", "mobilenet_v2", "minilm_l6"]
F32_TOLERANCE, F16_TOLERANCE = 1e-3, 1e-2  # of the largest expected value
QUANTIZED_TOLERANCE = 0.03  # of the range


@dataclass
class Report:
    speed: list[Row] = field(default_factory=list)
    cost: list[Row] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def error(outputs: list[zoo.Array], expected: zoo.Tensors) -> float:
    """The largest difference as a share of the largest expected value; integers must be equal."""
    errors = []
    for got, want in zip(outputs, expected.values(), strict=True):
        if got.shape != want.shape or not np.isfinite(got).all():
            return float("inf")
        if want.dtype.kind == "f":
            difference = np.abs(got.astype(np.float64) - want).max()
            errors.append(float(difference / (np.abs(want).max() or 1)))
        else:
            errors.append(0.0 if np.array_equal(got, want) else float("inf"))
    return max(errors)


def distance(contender: Contender, expected: zoo.Tensors) -> tuple[float, str]:
    """How far a quantized model's results are from the stored ones: in steps, or of their range."""
    wanted = np.concatenate([array.ravel() for array in expected.values()])
    got = np.concatenate([array.ravel() for array in contender.outputs]).astype(np.float64)
    largest = np.abs(got - wanted).max()
    if wanted.dtype.kind == "f":
        return largest / np.ptp(wanted), f"{largest / np.ptp(wanted):.1%} off"
    return largest, f"{largest:.0f} steps off" if largest else "exact"


def time_all(ingot: Contender, peers: list[Contender], rounds: int) -> Row:
    times: dict[str, list[float]] = {entrant.name: [] for entrant in [ingot, *peers]}
    for _ in range(rounds):
        for entrant in [ingot, *peers]:
            time.sleep(0.1)  # the last contender's threads may still be spinning
            times[entrant.name].append(entrant.median_ms())
    own, *theirs = map(statistics.median, times.values())
    row = {"Ingot, ms": f"{own:.4g}"}
    for peer, milliseconds in zip(peers, theirs, strict=True):
        row[column(peer)] = f"{milliseconds:.4g} ({milliseconds / own:.2f})"
    return row | ({FASTEST: f"{min(theirs) / own:.2f}"} if peers else {})


def column(peer: Contender) -> str:
    return f"{peer.name}, ms (ratio)"


def race(
    ingot: Contender, peers: list[Contender], expected: zoo.Tensors, tolerance: float, rounds: int
) -> Row:
    own_error = error(ingot.outputs, expected)
    if own_error > tolerance:
        raise CommandError(
            f"wrong result: off by {own_error:.1e}, where {tolerance:.1e} is allowed"
        )
    row = time_all(
        ingot, [peer for peer in peers if error(peer.outputs, expected) <= tolerance], rounds
    )
    wrong = {column(peer): "wrong result" for peer in peers if column(peer) not in row}
    return {"error": f"{own_error:.0e}"} | row | wrong


def race_quantized(
    ingot: Contender, peers: list[Contender], expected: zoo.Tensors, rounds: int
) -> Row:
    # Integers must be exact. Float outputs come from layers that round their sums in floats, where
    # one step's difference grows whoever runs them, so there the nearest peer sets the bar.
    drift = min((distance(peer, expected)[0] for peer in peers), default=0)
    floats = any(array.dtype.kind == "f" for array in expected.values())
    own, text = distance(ingot, expected)
    if not own <= (max(QUANTIZED_TOLERANCE, 2 * drift) if floats else 0):
        raise CommandError(f"wrong result: {text}")
    row = {"error": text} | time_all(ingot, peers, rounds)
    for peer in peers:
        row[column(peer)] += f", {distance(peer, expected)[1]}"
    return row


def is_quantized(model: Path, expected: zoo.Tensors) -> bool:
    if model.suffix == ".tflite":
        return all(array.dtype.itemsize == 1 for array in expected.values())
    nodes = onnx.load(model, load_external_data=False).graph.node
    return any(node.op_type == "QuantizeLinear" for node in nodes)


def cost(folder: Path, ingot: Ingot) -> Row:
    model_bytes = sum(file.stat().st_size for file in folder.glob("model.*"))
    variant = ingot.describe()["variants"][0]
    return {
        "model": folder.name,
        "model, MB": f"{model_bytes / 1e6:.1f}",
        "compile, s": f"{ingot.compile_seconds:.2f}",
        "compiler's peak, MB": f"{ingot.compile_peak_bytes / 1e6:.0f}",
        "bundle, MB": f"{ingot.bundle.stat().st_size / 1e6:.1f}",
        "arena, MB": f"{variant['arena_bytes'] / 1e6:.2f}",
        "kernels": str(variant["kernel_count"]),
    }


def race_on_cpu(model: Path, ingot: Ingot, options: argparse.Namespace) -> list[Row]:
    inputs, expected = zoo.read_data_set(model.parent)
    half = any(array.dtype == np.float16 for array in expected.values())
    quantized = is_quantized(model, expected)
    if quantized:  # the strict check: against the evaluator, on seeded inputs
        run_command(options.ingot, "verify", model, *ingot.compile_options)
    rows = []
    for threads in options.threads:
        own = ingot.on_host(inputs, backend="cpu", threads=threads)
        if options.bf16:  # a quantized model's floats may be faster either way
            precisions = ["bf16", "f32"] if quantized else ["bf16"]
            peers = [cpu_peers.open_vino(model, inputs, threads, each) for each in precisions]
        else:
            peers = cpu_peers.load_all(model, inputs, threads)
        if quantized:
            row = race_quantized(own, peers, expected, options.rounds)
        elif options.bf16:  # seeded weights drift with 8 bits whoever runs them
            drift = error(peers[0].outputs, expected)
            if not math.isfinite(drift):
                raise CommandError("OpenVINO's own result in bf16 is not finite")
            row = race(own, peers, expected, max(F16_TOLERANCE, 2 * drift), options.rounds)
            row["OpenVINO's error"] = f"{drift:.0e}"
        else:
            tolerance = F16_TOLERANCE if half else F32_TOLERANCE
            row = race(own, peers, expected, tolerance, options.rounds)
        rows.append({"threads": str(threads)} | row)
    return rows


def race_on_cuda(model: Path, ingot: Ingot, options: argparse.Namespace) -> list[Row]:
    inputs, expected = zoo.read_data_set(model.parent)
    own = ingot.on_cuda(inputs)
    network = model.parent.name.removesuffix("_dynamo")
    peers = gpu_peers.pytorch(network, inputs, options.precision, compiled=options.torch_compile)
    drift = error(peers[0].outputs, expected)
    if not math.isfinite(drift):
        raise CommandError(f"PyTorch's own result in {options.precision} is not finite")
    if options.precision == "f32":
        tolerance = F32_TOLERANCE
    elif network.startswith("trained_"):
        tolerance = F16_TOLERANCE
    else:  # seeded weights drift with 11 bits whoever runs them, so PyTorch's drift sets the bar
        tolerance = max(F16_TOLERANCE, 2 * drift)
    row = race(own, peers, expected, tolerance, options.rounds)
    return [row | {"PyTorch's error": f"{drift:.0e}"}]


def race_on_opencl(model: Path, ingot: Ingot, options: argparse.Namespace) -> list[Row]:
    inputs, expected = zoo.read_data_set(model.parent)
    own = ingot.on_opencl(inputs)
    return [race(own, [], expected, F32_TOLERANCE, options.rounds)]


RACES = {"cpu": race_on_cpu, "cuda": race_on_cuda, "opencl": race_on_opencl}
TARGETS = {"cpu": "cpu", "cuda": "ptx:sm_90a", "opencl": "opencl"}


def measure(model: Path, options: argparse.Namespace, scratch: Path, report: Report) -> None:
    folder = model.parent
    flags = ["--target", options.target or TARGETS[options.backend]]
    flags += ["--precision", options.precision] if options.backend == "cuda" else []
    flags += ["--precision", "bf16"] if options.backend == "cpu" and options.bf16 else []
    ingot = Ingot(options.ingot, model, zoo.read_data_set(folder)[0], flags, scratch)
    report.cost.append(cost(folder, ingot))
    rows = RACES[options.backend](model, ingot, options)
    report.speed += [{"model": folder.name} | row for row in rows]


def locate(model: str, models_dir: Path) -> Path:
    """The model in a folder of the model-zoo layout, or of a network, exported on first use."""
    for folder in (Path(model), models_dir / model):
        if file := zoo.find_model(folder.resolve()):
            return file
    exporter = "dynamo" if model.endswith("_dynamo") else "legacy"
    script = ROOT / "bench/export_models.py"
    arguments = [str(models_dir), model.removesuffix("_dynamo"), "--exporter", exporter]
    if subprocess.call([sys.executable, "-Wignore", script, *arguments], stdout=sys.stderr) != 0:
        raise CommandError("neither a folder with a model, nor a network that exports")
    return models_dir / model / "model.onnx"


def ratios_by_threads(rows: list[Row]) -> dict[str, dict[str, float]]:
    ratios: dict[str, dict[str, float]] = {}
    for row in rows:
        if "threads" in row and FASTEST in row:
            ratios.setdefault(row["threads"], {})[row["model"]] = float(row[FASTEST])
    return ratios


def print_means(rows: list[Row]) -> None:
    for threads, ratios in ratios_by_threads(rows).items():
        if len(ratios) > 1:
            mean, least = statistics.geometric_mean(ratios.values()), min(ratios.values())
            print(f"Threads: {threads}. Geometric mean {mean:.2f}, least {least:.2f}.\n")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", default=DEFAULT_MODELS, metavar="MODEL", help="a network or a folder")
    add("--rounds", type=int, default=5, metavar="N", help="default: 5")
    add("--models-dir", type=Path, default=ROOT / "build/models", metavar="DIR")


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the option that every benchmark has, and checks it."""
    parser.add_argument("--ingot", type=Path, default=ROOT / "build/ingot", metavar="TOOL")
    options = parser.parse_intermixed_args()
    if not options.ingot.is_file():
        parser.error(f"{options.ingot} does not exist: run scripts/build, or give --ingot")
    options.ingot = options.ingot.resolve()
    return options


def parse_options() -> argparse.Namespace:
    def counts(text: str) -> list[int]:
        return [int(count) for count in text.split(",")]

    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    add = parser.add_argument
    add("--backend", choices=RACES, default="cpu", help="default: cpu")
    add("--target", help=f"default, by back end: {', '.join(TARGETS.values())}")
    add("--threads", type=counts, default=[1, 2], metavar="N,N", help="on a CPU; default: 1,2")
    add("--bf16", action="store_true", help="on a CPU: in bf16, against OpenVINO alone")
    add("--precision", choices=["f16", "tf32", "f32"], default="f16", help="on CUDA; default: f16")
    add("--torch-compile", action="store_true", help="on CUDA: add torch.compile as a peer")
    add("--chart", type=Path, metavar="FILE", help="draw the CPU's ratios, as .svg or .png")
    return parse(parser)


def main() -> int:
    options = parse_options()
    report = Report()
    for model in options.models:
        print(f"measuring {model}", file=sys.stderr)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                measure(locate(model, options.models_dir), options, Path(scratch), report)
        except CommandError as failure:
            report.failures.append(f"{model}: {failure}")
    print_table(report.speed)
    print_means(report.speed)
    print_table(report.cost)
    if options.chart and (ratios := ratios_by_threads(report.speed)):
        import chart

        chart.draw(ratios, options.chart)
    for line in report.failures:
        print(f"error: {line}", file=sys.stderr)
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
