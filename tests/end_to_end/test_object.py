"""`ingot object`: models as plain object files with typed headers."""

import shutil
import subprocess

import numpy as np
import pytest

from test_loader import output_of
from tool import compile_model, ingot, make_model, refusal

# Doubles x for as long as its sum is below 100, and adds the last sum to the state.
LOOPING = """(int32[n] x, int32[1] s) => (int32[n] y, int32[1] t) {
  y = Loop("", yes, x) <body = trip (int64 i, bool c, int32[n] v) => (bool d, int32[n] w) {
    w = Add(v, v)
    sum = ReduceSum<keepdims = 0>(w)
    d = Less(sum, limit)
  }>
  total = ReduceSum(y)
  t = Add(s, total)
}"""

PROGRAM = """
#include "first.h"
#include "second.h"

static first_memory looping;
static second_memory adding;
static int32_t x[FIRST_INPUT_X_COUNT] = {1, 2, 3}, y[FIRST_OUTPUT_Y_COUNT], z[3];
static first_call loop = {x, y, 3};
static second_call add = {x, y, z};

static int check(void) {
  first_reset(&looping);
  second_reset(&adding);
  if (first_run(&looping, &loop) || y[0] != 32 || y[2] != 96 || y[3] != 0) return 1;
  if (*(int32_t*)(looping.bytes + STATE) != 192) return 2;
  if (second_run(&adding, &add) || z[0] != 10 + 1 - 32 || z[2] != 30 + 3 - 96) return 3;
  loop.dimension_n = 9;
  return first_run(&looping, &loop) ? 0 : 4;
}

#if __STDC_HOSTED__
int main(void) { return check(); }
#else
void _start(void) {
  const long result = check();
  register long status __asm__(ARGUMENT) = result, exit __asm__(NUMBER) = EXIT;
  __asm__ volatile(TRAP : : "r"(status), "r"(exit));
}
#endif
"""

# The target, Clang's flags, QEMU, and how a Linux program exits.
CROSS = [
    ("cpu:aarch64", "--target=aarch64-none-elf", "qemu-aarch64", ("x0", "x8", 93, "svc 0")),
    ("cpu:riscv64", "--target=riscv64-linux-gnu", "qemu-riscv64", ("a0", "a7", 93, "ecall")),
    ("cpu:armv7-a", "--target=thumbv7a-none-eabihf", "qemu-arm", ("r0", "r7", 1, "svc 0")),
    ("cpu:cortex-m4", "--target=thumbv7em-none-eabihf", "qemu-arm", ("r0", "r7", 1, "svc 0")),
]


def write_project(folder, target):
    looping = make_model(LOOPING, yes=True, limit=np.int32(100))
    bundle = compile_model(looping, folder, "--dim=n=1..8", "--state=s=t", "--target", target)
    ingot("object", bundle, "--name", "first", "-o", folder / "first.o")
    state = (folder / "first.h").read_text().split("state = memory->bytes + ")[1].split(";")[0]

    adding = make_model(
        "(int32[3] a, int32[3] b) => (int32[3] c) { d = Add(a, w) c = Sub(d, b) }",
        w=np.int32([10, 20, 30]),
    )
    for port, node, name in zip(adding.graph.input, (0, 1), ("é*/ in", "É*/-In"), strict=True):
        port.name = adding.graph.node[node].input[node] = name
    bundle = compile_model(adding, folder, "--compress", "--target", target)
    ingot("object", bundle, "--name", "second", "-o", folder / "second.o")
    (folder / "main.c").write_text(PROGRAM.replace("STATE", state))
    return ["-Wall", "-Wextra", "-Werror", "-O2", "main.c", "-x", "none", "first.o", "second.o"]


def test_two_models_link_into_one_program(tmp_path):
    files = write_project(tmp_path, "cpu")
    for compiler in ("gcc -std=c99 -pedantic", "clang++-22 -x c++"):
        output_of(*compiler.split(), *files, "-Wl,--fatal-warnings", cwd=tmp_path)
        output_of(tmp_path / "a.out")


@pytest.mark.parametrize(("target", "triple", "qemu", "leave"), CROSS, ids=[c[0] for c in CROSS])
def test_objects_run_on_other_architectures(target, triple, qemu, leave, tmp_path):
    if not shutil.which(qemu):
        pytest.skip(f"no {qemu}")
    argument, number, code, trap = leave
    macros = [f'-DARGUMENT="{argument}"', f'-DNUMBER="{number}"', f"-DEXIT={code}"]
    bare = [triple, "-ffreestanding", "-nostdlib", "-static", "-fuse-ld=lld-22"]
    bare += ["-fomit-frame-pointer", *macros, f'-DTRAP="{trap}"']
    output_of("clang-22", *bare, *write_project(tmp_path, target), cwd=tmp_path)
    assert subprocess.run([qemu, tmp_path / "a.out"]).returncode == 0


def test_a_bad_request_is_refused(bundle, tmp_path):
    assert "identifier" in refusal("object", bundle, "--name", "a b", "-o", tmp_path / "x.o")
    arguments = ["object", bundle, "--name", "x", "-o", tmp_path / "x.o"]
    assert "choose with --target" in refusal(*arguments, "--target", "opencl")
    assert not (tmp_path / "x.h").exists()
