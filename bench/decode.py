#!/usr/bin/env python3
"""Checks the tokens that GPT-2 generates, times one step of decoding, and prints a Markdown table.

A step reads every weight of its matrix products once, and the cache. Its speed is those bytes over
its time, as a share of the read bandwidth that `ingot bench` measures in the same process.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from compare import ROOT, Row, print_table
from contenders import CommandError, run_command

KINDS = ["f32", "f16", "int8", "int4"]
ENTRIES = [
    *("--state", "past.*=present.*"),
    *("--entry", "prefill", "--dim", "new=1..256", "--dim", "past=0"),
    *("--entry", "decode", "--dim", "new=1", "--dim", "past=1..511"),
]


def locate(kind: str, options: argparse.Namespace) -> Path:
    """The folder of the model with such weights, which is made on first use."""
    folder: Path = options.models_dir / f"{Path(options.model).name}_{kind}"
    if not (folder / "expected.txt").exists():
        arguments: list[str | Path]
        if kind == "f32":
            script, arguments = "export.py", [folder, "--model", options.model]
        else:
            script, arguments = "narrow.py", [locate("f32", options), folder, "--weights", kind]
        run_command(sys.executable, ROOT / "examples/gpt2" / script, *arguments)
    return folder


def generate(program: Path, bundle: Path, prompt: list[int], count: int) -> list[int]:
    output = run_command(program, bundle, str(count), text=" ".join(map(str, prompt)))
    return [int(word) for word in output.split()]


def check_tokens(folder: Path, bundle: Path, program: Path) -> None:
    prompt, expected = (
        [int(word) for word in (folder / name).read_text().split()]
        for name in ("prompt.txt", "expected.txt")
    )
    if (tokens := generate(program, bundle, prompt, len(expected))) != expected:
        raise CommandError(f"wrong tokens: {tokens}")


def bytes_a_step(model: Path, weight_bytes: int, past: int) -> int:
    """Tables that are only looked up in, such as that of positions, do not count."""
    graph = onnx.load(model).graph
    read_whole = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    tables = [tensor for tensor in graph.initializer if tensor.name not in read_whole]
    shapes = [port.type.tensor_type.shape.dim for port in graph.input[1:]]
    cache = sum(int(np.prod([dim.dim_value or past for dim in shape])) for shape in shapes)
    return weight_bytes - sum(len(table.raw_data) for table in tables) + 4 * cache


def measure(kind: str, options: argparse.Namespace, bundle: Path) -> list[Row]:
    def ingot(*arguments: str | Path) -> Any:
        return json.loads(run_command(options.build / "ingot", *arguments, "--json"))

    folder = locate(kind, options)
    model = folder / "model.onnx"
    flags = ["--target", options.target, *ENTRIES]
    run_command(options.build / "ingot", "compile", model, "-o", bundle, *flags)
    check_tokens(folder, bundle, options.build / "examples/gpt2/generate")
    weight_bytes = ingot("inspect", bundle)["variants"][0]["weight_bytes"]
    size = bytes_a_step(model, weight_bytes, options.past)

    rows = []
    for threads in options.threads.split(","):
        bench: list[str | Path] = ["bench", bundle, "--threads", threads]
        bench += ["--seconds", str(options.seconds)]
        step = ["--entry", "decode", "--dim", f"past={options.past}", "--profile"]
        reports = [ingot(*bench, *step) for _ in range(options.rounds)]
        milliseconds = statistics.median(report["median_ms"] for report in reports)
        peak = statistics.median(report["peaks"]["memory_gb_per_s"] for report in reports)
        speed = size / milliseconds / 1e6
        prefill = ingot(*bench, "--entry", "prefill", "--dim", "new=128")["median_ms"]
        rows.append(
            {
                "model": folder.name,
                "threads": threads,
                "bundle, MB": f"{bundle.stat().st_size / 1e6:.0f}",
                "128 prompt tokens, ms": f"{prefill:.0f}",
                "one new token, ms": f"{milliseconds:.2f}",
                "GB/s": f"{speed:.1f}",
                "memory's GB/s": f"{peak:.1f}",
                "share": f"{speed / peak:.0%}",
            }
        )
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("kinds", nargs="*", default=KINDS, metavar="WEIGHTS", help=", ".join(KINDS))
    add("--model", default="openai-community/gpt2", help="a hub name or a folder")
    add("--past", type=int, default=64, metavar="N", help="tokens in the cache; default: 64")
    add("--threads", default="1,2", metavar="N,N", help="default: 1,2")
    add("--rounds", type=int, default=5, metavar="N", help="default: 5")
    add("--seconds", type=float, default=1, help="of a round; default: 1")
    add("--target", default="cpu")
    add("--build", type=Path, default=ROOT / "build", metavar="DIR")
    add("--models-dir", type=Path, default=ROOT / "build/models", metavar="DIR")
    options = parser.parse_intermixed_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"unknown weights: {', '.join(sorted(unknown))}")
    if not (options.build / "examples/gpt2/generate").is_file():
        parser.error(f"{options.build} lacks the example: run scripts/build, or give --build")

    rows, failures = [], []
    for kind in options.kinds:
        print(f"measuring {kind}", file=sys.stderr)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                rows += measure(kind, options, Path(scratch) / "model.bundle")
        except CommandError as failure:
            failures.append(f"error: {kind}: {failure}")
    print_table(rows)
    for line in failures:
        print(line, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
