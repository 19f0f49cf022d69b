"""Counts a Cortex-M4's loads and stores in QEMU's trace, and estimates its cycles.

The timings are those of the core's technical reference manual, for memory with no wait states.
Where it gives a range, a taken branch refills the pipeline in 2 cycles and a division takes 7.
Stalls for an address just computed are left out, and an instruction that IT skips counts in full.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

QEMU_OPTIONS = "-d in_asm,exec,nochain -D"  # and a file
REFILL = 2
SLOW = {"mla": 2, "mls": 2, "sdiv": 7, "udiv": 7, "vfma": 3, "vmla": 3, "vdiv": 14, "vsqr": 14}
INSTRUCTION = re.compile(r"0x(\w+): +(\w{4}(?: \w{4})?) +(\S+) *(.*)")


@dataclass(frozen=True)
class Block:
    """A run of instructions that only its last one may leave."""

    start: int
    end: int
    instructions: int
    loads: int  # words or less, so an LDRD is two
    stores: int
    cycles: int


@dataclass(frozen=True)
class Counts:
    instructions: int
    loads: int
    stores: int
    cycles: int


def words_moved(operands: str) -> int:
    """By a load or a store."""
    registers = operands.partition("{")[2] or operands.partition("[")[0]
    return sum(2 if it.startswith("d") else 1 for it in re.findall(r"\w+", registers))


def read_block(lines: list[str]) -> Block:
    loads = stores = cycles = 0
    pipelines = False  # a single load hides a cycle of a single load or store that follows it
    found = [match for line in lines if (match := INSTRUCTION.match(line))]
    for match in found:
        name, operands = match[3], match[4]
        is_load = name.startswith(("ld", "pop", "vld", "vpop"))
        if not is_load and not name.startswith(("st", "push", "vst", "vpush")):
            cycles += next((it for prefix, it in SLOW.items() if name.startswith(prefix)), 1)
            pipelines = False
            continue
        words = words_moved(operands)
        loads, stores = loads + words * is_load, stores + words * (not is_load)
        is_single = words == 1 and "{" not in operands
        is_buffered = not is_load and not re.search(r"\[\w+, [a-z]", operands)
        cycles += 1 if is_single and (pipelines or is_buffered) else 1 + words
        pipelines = is_single and is_load
    end = int(found[-1][1], 16) + len(found[-1][2].replace(" ", "")) // 2
    return Block(int(found[0][1], 16), end, len(found), loads, stores, cycles)


def executed(trace: Iterable[str]) -> Iterator[Block]:
    """The blocks that run between the example's two calls of `ticks`."""
    blocks: dict[str, Block] = {}
    listing: list[str] = []
    calls, last = 0, ""
    entered: list[Block] = []
    for line in trace:
        if line.startswith("0x"):
            listing.append(line)
        elif line.startswith("Trace"):
            _, _, translation, _, *function = line.split()
            if listing:
                blocks[translation], listing = read_block(listing), []
            calls += function == ["ticks"] and last != "ticks"
            last = "".join(function)
            yield from entered
            entered = [blocks[translation]] if calls == 1 else []
        elif line.startswith("Stopped"):  # before the block began
            entered = []


def count(trace: Iterable[str]) -> Counts:
    edges = Counter((block, after.start != block.end) for block, after in pairwise(executed(trace)))
    return Counts(
        sum(times * block.instructions for (block, _), times in edges.items()),
        sum(times * block.loads for (block, _), times in edges.items()),
        sum(times * block.stores for (block, _), times in edges.items()),
        sum(times * (block.cycles + REFILL * taken) for (block, taken), times in edges.items()),
    )
