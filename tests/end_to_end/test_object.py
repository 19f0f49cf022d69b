"""`ingot object`: models as plain object files with typed headers."""

import platform
import re
import shutil
import subprocess

import numpy as np
import pytest

from test_loader import output_of
from tool import ROOT, compile_model, ingot, inspect, make_model, refusal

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
    ("cpu:rv32imc", "--target=riscv32-none-elf", "qemu-riscv32", ("a0", "a7", 93, "ecall")),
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


LOOKING_UP = """
#include <stdio.h>
#include "net.h"

static net_memory memory;
int main(void) {
  const int64_t positions[] = {9, 10, -10, -11, 0};
  for (int i = 0; i < 5; ++i) {
    float row[1];
    const net_call call = {positions + i, row};
    const int status = net_run(&memory, &call);
    if (status == 0) printf("%g%s\\n", row[0], net_failure(&memory));
    if (status == NET_ERROR_RANGE) printf("%d %s\\n", status, net_failure(&memory));
  }
  return 0;
}
"""


def test_an_index_out_of_range_fails_that_call_and_names_the_node(tmp_path):
    graph = "(int64[1] i) => (float[1] y) { y = Gather(table, i) }"
    model = make_model(graph, table=np.arange(10, dtype=np.float32) + 0.5)
    name = model.graph.node[0].name = 'the "table" */ ??/ %s'
    bundle = compile_model(model, tmp_path, "--strip")
    ingot("object", bundle, "--name", "net", "-o", tmp_path / "net.o")
    (tmp_path / "main.c").write_text(LOOKING_UP)
    for compiler in ("gcc -std=c99 -pedantic", "clang++-22 -x c++"):
        flags = "-Wall -Wextra -Werror -O2 main.c -x none net.o"
        output_of(*compiler.split(), *flags.split(), cwd=tmp_path)
        last, above, first, below, again = output_of(tmp_path / "a.out").splitlines()
        assert (last, first, again) == ("9.5", "0.5", "0.5")
        assert above == below == f"9 {inspect(bundle)['checks'][0]}"
        assert name in above


@pytest.mark.skipif(platform.machine() != "x86_64", reason="not x86-64")
def test_a_program_with_the_windows_convention_calls_kernels_with_theirs(tmp_path):
    files = write_project(tmp_path, "cpu")
    bare = "gcc -mabi=ms -ffreestanding -nostdlib -static -mstackrealign -DEXIT=60"
    macros = ['-DARGUMENT="rdi"', '-DNUMBER="rax"', '-DTRAP="syscall"']
    output_of(*bare.split(), *macros, *files, cwd=tmp_path)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


@pytest.mark.parametrize(
    ("target", "report", "features", "pad"),
    [
        ("cpu:x86-64-v2", "cet-report", "IBT, SHSTK", "endbr64"),
        ("cpu:aarch64", "bti-report", "BTI, PAC, GCS", "bti"),
    ],
)
def test_an_object_keeps_a_program_s_control_flow_protection(
    target, report, features, pad, tmp_path
):
    model = make_model("(float[4, 9] x) => (float[4, 9] y) { y = Softmax(x) }")
    bundle = compile_model(model, tmp_path, "--target", target)
    ingot("object", bundle, "--name", "net", "-o", tmp_path / "net.o")
    output_of("ld.lld-22", "-shared", f"-z{report}=error", "net.o", "-o", "net.so", cwd=tmp_path)
    assert f"feature: {features}\n" in output_of("llvm-readelf-22", "-n", tmp_path / "net.so")
    listing = output_of("llvm-objdump-22", "-d", "--no-show-raw-insn", tmp_path / "net.o")
    assert set(re.findall(r"<net_kernel_\d+>:\n +\w+:\s+(\w+)", listing)) == {pad}


def test_an_object_of_an_older_bundle_claims_no_landing_pads(tmp_path):
    old = next((ROOT / "testdata").rglob("shapes*v1.bundle"))
    target = next(it["target"] for it in inspect(old)["variants"] if "x86" in it["target"])
    ingot("object", old, "--target", target, "--name", "net", "-o", tmp_path / "net.o")
    assert "feature: SHSTK\n" in output_of("llvm-readelf-22", "-n", tmp_path / "net.o")


def test_a_bad_request_is_refused(bundle, tmp_path):
    assert "identifier" in refusal("object", bundle, "--name", "a b", "-o", tmp_path / "x.o")
    arguments = ["object", bundle, "--name", "x", "-o", tmp_path / "x.o"]
    assert "choose with --target" in refusal(*arguments, "--target", "opencl")
    assert not (tmp_path / "x.h").exists()
