"""The loader as C programs meet it: its size, its one-file form, and under sanitizers."""

import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from test_includes import rank

from tool import (
    BUILD,
    PICTURE,
    ROOT,
    assert_close,
    call,
    compile_model,
    has_driver,
    ingot,
    make_model,
    random,
    refusal,
    require_driver,
    run_bundle,
)

AMALGAMATION = BUILD / "loader/ingot.c"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{ROOT}/loader/include"]
CORE = [
    *("-DINGOT_CORE_ONLY", "-Os", "-ffreestanding", "-fno-stack-protector"),
    *("-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-fomit-frame-pointer"),
]


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def size_and_imports(path, folder):
    """Counts read-only data as code. Members of an archive may use each other."""
    whole = folder / "whole.o"
    output_of("ld.lld-22", "-r", "--whole-archive", path, "-o", whole)
    code, data, zeroed = output_of("llvm-size-22", whole).splitlines()[1].split()[:3]
    assert (data, zeroed) == ("0", "0"), "the core has no globals"
    return int(code), output_of("llvm-nm-22", "--undefined-only", whole).split()


def test_the_core_library_is_small_and_imports_nothing(tmp_path):
    code, imports = size_and_imports(BUILD / "loader/libingot_core.a", tmp_path)
    assert imports == []
    assert code <= 8192


CROSS_TARGETS = ["aarch64-none-elf", "armv7a-none-eabihf", "thumbv6m-none-eabi", "riscv64"]
CROSS_TARGETS += ["riscv32 -march=rv32imc"]


@pytest.mark.parametrize(
    "compiler", ["gcc", "clang-22", *(f"clang-22 --target={name}" for name in CROSS_TARGETS)]
)
@pytest.mark.slow
def test_the_core_is_freestanding_under_each_compiler(compiler, tmp_path):
    command = [*compiler.split(), *STRICT, *CORE, "-c", AMALGAMATION, "-o", tmp_path / "core.o"]
    output_of(*command)
    assert size_and_imports(tmp_path / "core.o", tmp_path)[1] == []
    output_of(*command, "-DINGOT_BRIEF_ERRORS")
    code, imports = size_and_imports(tmp_path / "core.o", tmp_path)
    assert imports == []
    assert code <= 8192


@pytest.mark.parametrize(
    "macros", ["WITH_ZSTD WITH_ED25519", "NO_THREADS NO_CUDA NO_OPENCL", "NO_CUDA", "NO_OPENCL"]
)
def test_the_optional_files_are_optional(macros):
    for compiler in ("gcc", "clang-22"):
        defines = [f"-DINGOT_{macro}" for macro in macros.split()]
        output_of(compiler, *STRICT, *defines, "-fsyntax-only", AMALGAMATION)


def test_the_example_runs_on_each_back_end(original_bundle, backend, tmp_path):
    program = tmp_path / "run_bundle"
    example = ROOT / "examples/run_bundle.c"
    output_of(
        "gcc", *STRICT, example, BUILD / "loader/libingot.a", "-pthread", "-ldl", "-o", program
    )
    printed = output_of(program, original_bundle, backend).rsplit(":", 1)[1]
    np.save(tmp_path / "zeros.npy", np.zeros((1, 1, 24, 24), np.float32))
    ingot("run", original_bundle, "--input", tmp_path / "zeros.npy", "--output-dir", tmp_path)
    assert_close([np.float32([printed.split()])], [np.load(tmp_path / "output_0.npy")])


def test_opencl_runs_the_binary_that_it_has_cached(tmp_path):
    require_driver("opencl")
    model = make_model("(float[4] x) => (float[4] y) { y = Neg(x) }")
    bundle, x = compile_model(model, tmp_path, "--target=opencl"), random(4)
    files = set()
    for _ in range(2):
        assert_close(run_bundle(bundle, {"x": x}, "--cache", tmp_path / "cache"), [-x])
        files |= {file.stat().st_ino for file in (tmp_path / "cache").iterdir()}
    assert len(files) == 1, "the second run had no need to replace the file"


def test_version_1_bundles_still_run(backend, tmp_path):
    kept = ROOT / "testdata/bundles"
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(PICTURE.with_name("output_0.pb")))
    options = ["--backend", backend, "--input", PICTURE, "--output-dir", tmp_path]
    ingot("run", kept / "shapes-v1.bundle", "--public-key", kept / "public.pem", *options)
    assert_close([np.load(tmp_path / "output_0.npy")], [expected])


def test_signatures_agree_with_openssl(bundle, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("no openssl")
    for name in ("ours", "theirs"):
        private = tmp_path / f"{name}.key"
        output_of("openssl", "genpkey", "-algorithm", "ed25519", "-out", private)
        output_of("openssl", "pkey", "-in", private, "-pubout", "-out", tmp_path / f"{name}.pem")
    run = ["run", bundle, "--backend", "cpu", "--input", PICTURE, "--public-key"]
    assert "no valid signature" in refusal(*run, tmp_path / "ours.pem")
    assert "Ed25519 PRIVATE KEY" in refusal("sign", bundle, "--key", tmp_path / "ours.pem")
    ingot("sign", bundle, "--key", tmp_path / "ours.key")
    ingot(*run, tmp_path / "ours.pem")
    assert "no valid signature" in refusal(*run, tmp_path / "theirs.pem")

    (tmp_path / "content").write_bytes(bundle.read_bytes()[:-68])
    (tmp_path / "signature").write_bytes(bundle.read_bytes()[-68:-4])
    verify = "openssl pkeyutl -verify -pubin -inkey ours.pem -rawin -in content -sigfile signature"
    output_of(*verify.split(), cwd=tmp_path)


def test_the_loader_calls_only_downwards():
    """A declaration in a shared header could hide a call that the order of includes forbids."""
    listing = output_of("nm", "-A", "-g", "-P", BUILD / "loader/libingot.a")
    sources = {
        str(path.relative_to(ROOT / "loader")).replace("/", "_"): str(path.parent.relative_to(ROOT))
        for path in (ROOT / "loader").rglob("*.c")
    }
    symbols = re.findall(r"\[(\S+)\.o\]: (ingot_\w+) (\w)", listing)
    homes = {name: sources[file] for file, name, kind in symbols if kind != "U"}
    calls = {(sources[file], homes[name], name) for file, name, kind in symbols if kind == "U"}
    assert len(calls) > 30
    assert [(a, name) for a, b, name in calls if a != b and rank(b) >= rank(a)] == []


def sanitized(source, sanitizers, folder):
    runtime = output_of("clang-22", "--print-file-name=libclang_rt.asan-x86_64.a")
    if "/" not in runtime and "/" not in output_of(
        "clang-22", "--print-file-name=libclang_rt.asan.a"
    ):
        pytest.skip("Clang's sanitizers are not installed")
    program = folder / "sanitized"
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    includes = [f"-I{ROOT}", f"-I{ROOT}/loader/include", "-DINGOT_NO_CUDA", "-DINGOT_NO_OPENCL"]
    sources = [ROOT / "tests/loader" / source, AMALGAMATION]
    output_of("clang-22", "-O1", "-g", *flags, *includes, *sources, "-o", program)
    return program


@pytest.mark.parametrize("checks", ["cfi-icall -flto -fvisibility=hidden", "kcfi"])
def test_control_flow_integrity_lets_kernels_and_drivers_be_called(
    checks, original_bundle, tmp_path
):
    program, sources = tmp_path / "run_bundle", [ROOT / "examples/run_bundle.c", AMALGAMATION]
    flags = [*f"-fsanitize={checks}".split(), "-fuse-ld=lld-22"]
    output_of("clang-22", *STRICT, *flags, *sources, "-o", program)
    for backend in filter(has_driver, ["cpu", "opencl", "cuda"]):
        assert " on " in output_of(program, original_bundle, backend)


WRAPPER = """
#include <dlfcn.h>
static void* driver;
void enableOpenCL(void) { driver = dlopen(DRIVER, RTLD_NOW); }
void* loadOpenCLPointer(const char* name) { return driver ? dlsym(driver, name) : 0; }
"""


@pytest.mark.parametrize("name", ["libOpenCL-pixel.so", "libOpenCL-car.so"])
def test_opencl_is_found_behind_the_wrappers_of_android(name, original_bundle, tmp_path):
    for usual in ("libOpenCL.so.1", "libOpenCL.so"):
        (tmp_path / usual).write_text("not a library, which hides the installed one")
    run = ["run", original_bundle, "--backend", "opencl", "--input", PICTURE]
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    assert "libOpenCL.so.1 is missing" in refusal(*run, env=environment)
    mock = f'-DDRIVER="{BUILD}/tests/loader/libOpenCL.so.1"'
    output_of("gcc", "-shared", "-fPIC", mock, "-xc", "-", "-o", tmp_path / name, input=WRAPPER)
    assert "on Mock GPU" in call(*run, env=environment).stderr


def test_an_opencl_device_with_small_groups_is_refused_at_load(original_bundle):
    require_driver("opencl")
    run = ["run", original_bundle, "--backend", "opencl", "--input", PICTURE]
    result = call(*run, env={**os.environ, "POCL_MAX_WORK_GROUP_SIZE": "4"})
    if result.returncode == 0:
        pytest.skip("the device is not PoCL's")
    assert "no variant runs here" in result.stderr
    assert "work-items in a group" in result.stderr


def test_contexts_run_at_once_without_a_race(tmp_path):
    model = make_model(
        "(float[64, 256] x) => (float[64, 256] y) {"
        " a = MatMul(x, w) b = Softmax(a) c = MatMul(x, v) d = Add(b, c) y = MatMul(d, w) }",
        w=random(256, 256),
        v=random(256, 256, seed=1),
    )
    program = sanitized("many_contexts.c", "thread", tmp_path)
    assert output_of(program, compile_model(model, tmp_path), "20") == "0\n"


@pytest.mark.slow
def test_100_000_runs_allocate_nothing_and_leak_nothing(tmp_path):
    model = make_model("(float[4, 8] x) => (float[4, 8] y) { y = Softmax(x) }")
    program = sanitized("many_contexts.c", "address,undefined", tmp_path)
    assert output_of(program, compile_model(model, tmp_path), "25000") == "0\n"
