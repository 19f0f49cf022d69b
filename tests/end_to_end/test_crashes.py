"""What once crashed the compiler, and how a crash ends."""

import os
import re
import signal
import subprocess

import numpy as np
import pytest

from tool import SHAPES, call, compile_model, ingot, make_model

MODEL = SHAPES / "model.onnx"
# Makes the compiler crash at the place that CRASH names, or by the signal of that number.
SABOTEUR = r"""
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int descend(volatile char* above) {
  volatile char frame[256] = {*above};
  return descend(frame) + frame[1];
}

static int crashes(const char* place) { return strcmp(getenv("CRASH"), place) == 0; }

void* __libc_calloc(size_t count, size_t size);
void* calloc(size_t count, size_t size) {
  if (gettid() != getpid() && crashes("overflow on a helper thread")) descend("");
  return __libc_calloc(count, size);
}

/* By now the kernels are linked, and the bundle is written but has no name. */
int fdatasync(int descriptor) {
  if (crashes("abort while writing")) abort();
  if (crashes("overflow while writing")) descend("");
  return raise(atoi(getenv("CRASH")));
}
"""


@pytest.fixture(scope="module")
def saboteur(tmp_path_factory):
    library = tmp_path_factory.mktemp("saboteur") / "saboteur.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=SABOTEUR, text=True, check=True)
    return library


@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("overflow on a helper thread", "SIGSEGV"),
        ("overflow while writing", "SIGSEGV"),
        ("abort while writing", "SIGABRT"),
        *((str(getattr(signal, name).value), name) for name in ["SIGBUS", "SIGILL", "SIGFPE"]),
    ],
)
def test_a_crash_is_a_bug_and_leaves_only_the_old_output(place, name, saboteur, bundle, tmp_path):
    if "helper" in place and len(os.sched_getaffinity(0)) < 2:
        pytest.skip("with one processor the compiler starts no thread")
    before = bundle.read_bytes()
    environment = os.environ | {"LD_PRELOAD": saboteur, "CRASH": place, "TMPDIR": tmp_path}
    result = call("compile", MODEL, "--generic", "-o", bundle, env=environment)
    assert result.returncode == 70, result.stderr
    assert f"error: stopped by {name}" in result.stderr
    assert "a bug in Ingot" in result.stderr
    assert list(tmp_path.iterdir()) == [bundle]
    assert bundle.read_bytes() == before


def rounding_chain(seed):
    """Rounding takes predicated blocks, and the loop is so long that its divisors must be stored in
    the middle of it."""
    roundings = np.random.default_rng(seed).choice(["Floor", "Ceil", "Round"], 90)
    nodes = [f"d{k} = Div(x{k}, c{k}) x{k + 1} = {op}(d{k})" for k, op in enumerate(roundings)]
    divisors = {f"c{k}": np.float32(0.37 + k) for k in range(90)}
    return make_model(f"(float[256] x0) => (float[256] x90) {{ {' '.join(nodes)} }}", **divisors)


# With seed 10, LLVM 22 by itself puts the divisors inside a block.
@pytest.mark.parametrize("seed", [10, 11])
def test_constants_never_split_a_predicated_block_on_the_m55(seed, tmp_path):
    model = rounding_chain(seed)
    page = ingot("inspect", compile_model(model, tmp_path, "--target=cpu:cortex-m55"), "--html")
    code = re.findall(r"^ *[0-9a-f]+  (\S+)", page, re.M)
    governed = []
    for position, mnemonic in enumerate(code):
        if block := re.match(r"vps?(t[te]*)", mnemonic):
            governed += code[position + 1 :][: len(block[1])]
    assert len(governed) >= 90
    assert [mnemonic for mnemonic in governed if not re.match(r"v\w+[te]\b", mnemonic)] == []
