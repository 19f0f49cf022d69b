"""Writes centre.ptx, Triton 3.9's code for a small kernel, for the tests of `ingot explain`."""

import os
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit  # type: ignore[untyped-decorator]
def centre(x: tl.tensor, y: tl.tensor, count: tl.tensor) -> None:
    offsets = tl.arange(0, 64)
    inside = offsets < count
    row = tl.load(x + offsets, mask=inside, other=0.0)
    tl.store(y + offsets, row * row - tl.max(row).to(tl.float16), mask=inside)


os.environ["TRITON_DISABLE_LINE_INFO"] = "1"  # it would record this machine's paths
aligned = {(position,): [["tt.divisibility", 16]] for position in range(3)}
source = triton.compiler.ASTSource(
    centre, {"x": "*fp16", "y": "*fp16", "count": "i32"}, attrs=aligned
)
kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": 1})
Path(__file__).with_suffix(".ptx").write_text(kernel.asm["ptx"])
