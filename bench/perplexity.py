#!/usr/bin/env python3
"""Compares Ingot with llama.cpp on a GGUF file and a text, and prints a Markdown table.

llama-perplexity cuts the text into chunks, and scores the second half of each. It saves its tokens
and probabilities, so Ingot reads the same tokens: the first half as a prompt, then one at a time.
The exit code is 1 if the perplexities are more than 1% apart. With --weights, Ingot quantizes a
float file by itself, and the exit code is 1 if its perplexity is the higher.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

from common import ROOT, CommandError, Row, print_table, run_command
from gguf_reference import Floats

TOLERANCE = 0.01
HEADER_BYTES = 20
SAVED_FLOOR = -16  # llama.cpp saves no log-probability further below the likeliest


def run_llama(options: argparse.Namespace, saved: Path) -> None:
    """Its own last line, with the perplexity, is sometimes lost as it exits."""
    flags = {"-m": options.model, "-f": options.text, "-c": options.context, "-b": options.context}
    flags |= {"--chunks": options.chunks, "-t": options.threads, "--kl-divergence-base": saved}
    run_command(options.llama_perplexity, *(str(word) for pair in flags.items() for word in pair))
    if not saved.exists() or saved.stat().st_size <= HEADER_BYTES:
        raise CommandError("llama.cpp has scored nothing: the text must fill two chunks")


def read_saved(path: Path) -> tuple[Floats, Floats]:
    """The chunks' tokens, and the log-probabilities after each scored one."""
    context, vocabulary, chunks = map(int, np.fromfile(path, np.int32, 3, offset=8))
    tokens = np.fromfile(path, np.int32, chunks * context, offset=HEADER_BYTES).reshape(
        chunks, context
    )
    record = np.dtype(
        [("step", "f4"), ("floor", "f4"), ("steps", "u2", vocabulary + vocabulary % 2)]
    )
    rows = np.fromfile(path, record, offset=HEADER_BYTES + tokens.nbytes)
    return tokens, rows["floor"][:, None] + rows["step"][:, None] * rows["steps"][:, :vocabulary]


def opening_token(model: Path) -> int | None:
    """What llama.cpp puts in place of each chunk's first token."""
    fields = gguf.GGUFReader(model).fields
    adds, token, kind = (
        field.contents() if (field := fields.get(f"tokenizer.ggml.{key}")) else None
        for key in ("add_bos_token", "bos_token_id", "model")
    )
    return token if (kind == "llama" if adds is None else adds) else None


def run_ingot(options: argparse.Namespace, tokens: Floats, bundle: Path) -> Floats:
    context = tokens.shape[1]
    prompt = context // 2 + 1
    flags = [f"--target={options.target}", f"--dim=context={context}", f"--dim=n=1..{prompt}"]
    model = options.model
    if options.weights:
        model, flags = options.weights[1], [*flags, f"--weights={options.weights[0]}"]
    run_command(options.build / "ingot", "compile", model, "-o", bundle, *flags)
    first, calls = opening_token(options.model), []
    for chunk in tokens.tolist():
        words = [chunk[0] if first is None else first, *chunk[1:prompt]]
        calls.append(f"prefill 0 {prompt} {' '.join(map(str, words))}")
        calls += [f"decode {past} 1 {chunk[past]}" for past in range(prompt, context - 1)]
    command = [options.build / "bench/logits", bundle, str(options.threads)]
    result = subprocess.run(
        command, input="\n".join(calls).encode(), capture_output=True, check=False
    )
    if result.returncode != 0:
        raise CommandError(result.stderr.decode())
    return log_softmax(np.frombuffer(result.stdout, np.float32).reshape(len(calls), -1))


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(1, keepdims=True)
    logarithms: Floats = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return logarithms


def compare(options: argparse.Namespace, scratch: Path) -> tuple[Row, float]:
    run_llama(options, scratch / "saved")
    tokens, theirs = read_saved(scratch / "saved")
    ours = run_ingot(options, tokens, scratch / "model.bundle")
    following = tokens[:, tokens.shape[1] // 2 + 1 :].ravel()
    ours = np.maximum(ours, ours.max(1, keepdims=True) + SAVED_FLOOR)
    perplexity, their_perplexity = (
        float(np.exp(-rows[np.arange(len(rows)), following].mean())) for rows in (ours, theirs)
    )
    difference = perplexity / their_perplexity - 1
    row = {"model": options.model.stem, "tokens scored": str(len(ours))}
    row |= {"Ingot": f"{perplexity:.3f}", "llama.cpp": f"{their_perplexity:.3f}"}
    row["difference"] = f"{difference:+.2%}"
    ours, theirs = (log_softmax(rows) for rows in (ours, theirs))
    row["KL divergence"] = f"{(np.exp(ours) * (ours - theirs)).sum(1).mean():.5f}"
    row["same best token"] = f"{np.mean(ours.argmax(1) == theirs.argmax(1)):.1%}"
    return row, difference


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a GGUF file with a tokenizer")
    add("llama_perplexity", type=Path, help="llama.cpp's tool")
    add("--text", type=Path, default=ROOT / "LICENSE", help="default: the project's licence")
    add("--context", type=int, default=256, metavar="N", help="tokens in a chunk; default: 256")
    add("--chunks", type=int, default=8, metavar="N", help="default: 8")
    add("--weights", nargs=2, metavar=("int4|int8", "FLOAT_GGUF"), help="for Ingot alone")
    add("--target", default="cpu")
    add("--threads", type=int, default=2, metavar="N", help="default: 2")
    add("--build", type=Path, default=ROOT / "build", metavar="DIR")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            row, difference = compare(options, Path(scratch))
    except (CommandError, OSError) as failure:
        sys.exit(f"error: {failure}")
    print_table([row])
    holds = difference <= 0 if options.weights else abs(difference) <= TOLERANCE
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
