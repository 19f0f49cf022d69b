#!/usr/bin/env python3
"""Runs the MLPerf Tiny models in examples/firmware under QEMU, and prints a Markdown table.

The instructions, flash and RAM of each stand beside those of TFLite Micro with CMSIS-NN. For the
Cortex-M4 a second table has loads, stores and an estimate of cycles. A model whose results differ
from the stored ones in any bit is an error.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import cycles
from zoo import Array

ROOT = Path(__file__).resolve().parent.parent
# With `-icount shift=0` an instruction takes a nanosecond, so these follow from the boards' clocks.
INSTRUCTIONS_A_TICK = {"m0plus": 40, "m3": 40, "m4": 40, "m7": 40, "m33": 50, "m55": 31.25}
INSTRUCTIONS_A_TICK |= {"m85": 31.25, "rv32imc": 1}


@dataclass(frozen=True)
class Peer:
    """Instructions are from its best build; flash and the smallest arena from its M4 build."""

    instructions: dict[str, int]
    flash: int
    ram: int


TFLITE_MICRO = {
    "kws": Peer({"m4": 7_225_880, "m55": 1_724_062}, 106_564, 22_824),
    "ic": Peer({"m4": 28_506_960, "m55": 4_512_938}, 148_928, 55_000),
    "vww": Peer({"m4": 22_608_960, "m55": 6_134_844}, 385_916, 100_712),
    "ad": Peer({"m4": 573_200, "m55": 63_281}, 304_236, 3_012),
}


@dataclass(frozen=True)
class Run:
    outputs: list[bytes]
    instructions: int
    stack: int  # the bytes that `ingot_run` touched


def output_of(*command: object, folder: Path | None = None) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout + result.stderr


class Firmware:
    """The example, built in `folder` for a model and a core."""

    def __init__(self, model: Path, core: str, folder: Path, options: str = "") -> None:
        self.core, self.folder = core, folder
        self.make = ["make", "-s", "-C", ROOT / "examples/firmware", f"CORE={core}"]
        self.make += [f"MODEL={model.resolve()}", f"OUT={folder.resolve()}", f"OPTIONS={options}"]
        output_of(*self.make)
        bundle = folder / "model.bundle"
        self.description = json.loads(output_of(ROOT / "build/ingot", "inspect", bundle, "--json"))
        self.variant = self.description["variants"][0]
        lines = output_of("llvm-size-22", "-A", folder / "firmware.elf").splitlines()
        sizes = {line.split()[0]: int(line.split()[1]) for line in lines if line.startswith(".")}
        self.flash = sizes[".vectors"] + sizes[".flash"]  # the bundle, the loader and the program
        self.ram = sizes[".bss"]  # all but the stack

    def run(self, inputs: list[Array]) -> Run:
        for position, array in enumerate(inputs):
            (self.folder / f"input_{position}.bin").write_bytes(array.tobytes())
        text = output_of(*self.make, "--assume-old=always", "run")
        report = {key: int(number) for key, number in re.findall(r"(\w+): (\d+)", text)}
        count = len(self.description["outputs"])
        outputs = [(self.folder / f"output_{k}.bin").read_bytes() for k in range(count)]
        return Run(
            outputs, round(report["ticks"] * INSTRUCTIONS_A_TICK[self.core]), report["stack"]
        )

    def count(self) -> cycles.Counts:
        """Repeats the last run on a Cortex-M4, with a trace."""
        trace = f"QEMU_OPTIONS={cycles.QEMU_OPTIONS} trace.txt"
        output_of(*self.make, "--assume-old=always", trace, "run")
        with (self.folder / "trace.txt").open() as lines:
            return cycles.count(lines)

    def check(self, data_set: Path) -> Run:
        """Runs stored inputs, and insists on the stored outputs."""
        run = self.run(stored(data_set, "input"))
        if run.outputs != [array.tobytes() for array in stored(data_set, "output")]:
            raise RuntimeError(f"{data_set}: wrong results on the {self.core}")
        return run


def stored(data_set: Path, kind: str) -> list[Array]:
    paths = sorted(data_set.glob(f"{kind}_*.pb"))
    return [np.asarray(onnx.numpy_helper.to_array(onnx.load_tensor(path))) for path in paths]


def measure(models: Path, name: str, core: str, folder: Path) -> tuple[Firmware, Run]:
    """Checks every data set, and gives the slowest run."""
    source = models / f"mlperf_{name}_int8"
    firmware = Firmware(source / "model.tflite", core, folder)
    runs = [firmware.check(data_set) for data_set in sorted(source.glob("test_data_set_*"))]
    return firmware, max(runs, key=lambda run: run.instructions)


def print_table(models: Path, core: str, folder: Path) -> None:
    print(f"| Cortex-{core.upper()} | Instructions | TFLM's | Ratio | Flash | TFLM's ", end="")
    print("| RAM | TFLM's | Stack |\n|---" + "|--:" * 8 + "|")
    ratios, counts = [], {}
    for name, peer in TFLITE_MICRO.items():
        firmware, run = measure(models, name, core, folder)
        ratios.append(peer.instructions[core] / run.instructions)
        if core == "m4":
            counts[name] = firmware.count()
        print(
            f"| {name} | {run.instructions:,} | {peer.instructions[core]:,} | {ratios[-1]:.2f} "
            f"| {firmware.flash:,} | {peer.flash:,} | {firmware.ram:,} | {peer.ram:,} "
            f"| {run.stack:,} |"
        )
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} | | | | | |\n")
    if counts:
        print("| Cortex-M4 | Loads | Stores | Estimated cycles |\n|---|--:|--:|--:|")
        for name, it in counts.items():
            print(f"| {name} | {it.loads:,} | {it.stores:,} | {it.cycles:,} |")
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", type=Path, help="the folder that holds mlperf_kws_int8/ and so on"
    )
    models = parser.parse_args().models
    for core in ("m4", "m55"):
        with tempfile.TemporaryDirectory() as folder:
            print_table(models, core, Path(folder))


if __name__ == "__main__":
    main()
