"""Products by AMX and by Arm's matrix and f16 instructions, against ONNX Runtime in f32.

Most operands are small whole numbers, which every type holds, so the results must be exact.
"""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from test_loader import output_of
from test_processors import build_guest, call_guest, require
from tool import (
    assert_close,
    compile_model,
    ingot,
    inspect,
    make_model,
    product,
    random,
    reference,
    run_bundle,
)

AMX, EXPANDED = "cpu:sapphirerapids-amx", "cpu:expanded-amx"
AMX_TARGETS = [(EXPANDED, "bf16"), (AMX, "bf16")]
ARM_TARGETS = [("cpu:neoverse-v2", "bf16"), ("cpu:cortex-a76", "f16")]
on_each_target = pytest.mark.parametrize(("target", "precision"), AMX_TARGETS + ARM_TARGETS)
on_amx = pytest.mark.parametrize("target", [EXPANDED, AMX])


def whole(*shape, dtype=np.float32, low=-4, high=4):
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype)


def any_bytes(dtype, *shape):
    return whole(*shape, dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max)


def kernels(bundle):
    return " ".join(kernel["name"] for kernel in inspect(bundle)["variants"][0]["kernels"])


def require_processor(target):
    if platform.machine() != "x86_64":
        pytest.skip("not an x86 processor")
    if target == AMX and "amx_tile" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no AMX")


@pytest.fixture(scope="module")
def arm_guest(tmp_path_factory):
    require("qemu-aarch64")
    folder = tmp_path_factory.mktemp("guest")
    return build_guest("--target=aarch64-none-elf -march=armv8.6-a+fp16", folder), folder


@pytest.fixture
def run(target, request):
    """Gives a bundle's results, which have the shapes of `expected`."""

    def natively(bundle, inputs, expected, length=0):
        alone, shared = (run_bundle(bundle, inputs, "--poison", "--threads", n) for n in (1, 5))
        np.testing.assert_equal(alone, shared)
        return alone

    def emulated(bundle, inputs, expected, length=0):
        command, folder = request.getfixturevalue("arm_guest")
        arrays = list(inputs.values())
        message, outputs = call_guest(
            command, bundle.read_bytes(), folder, arrays, expected, length
        )
        assert message == ""
        return outputs

    if "amx" not in target:
        return emulated
    require_processor(target)
    return natively


@pytest.fixture
def check(target, run, tmp_path):
    def compare(model, inputs, precision, tolerance=0):
        bundle = compile_model(model, tmp_path, "--target", target, "--precision", precision)
        expected = reference(model, inputs)
        assert_close(run(bundle, inputs, expected), expected, tolerance)
        assert kernels(bundle).count("_amx" if "amx" in target else "_dot_") == len(expected)
        return kernels(bundle)

    return compare


# The image, the filters, the attributes, and how AMX should get the rows.
CONVOLUTIONS = [
    ((1, 64, 7, 7), (40, 64, 3, 3), "pads=[1,1,1,1]", "amx_pitch9"),
    ((2, 64, 5, 27), (16, 64, 3, 3), "pads=[1,1,1,1], strides=[2,2]", "amx_pitch"),
    ((1, 3, 19, 21), (33, 3, 5, 5), "pads=[2,2,2,2], strides=[2,2]", "amx_im2col"),
    ((1, 128, 45), (48, 64, 3), "pads=[2,2], dilations=[2], group=2", "amx"),
]


@on_each_target
@pytest.mark.parametrize(("image", "filters", "attributes", "method"), CONVOLUTIONS)
@pytest.mark.slow
def test_convolutions(target, precision, image, filters, attributes, method, check, tmp_path):
    graph = f"""(float{list(image)} x, uint8{list(image)} u) => (y, z) {{
        y = Conv<{attributes}>(x, w)
        z = ConvInteger<{attributes}>(u, v)
    }}"""
    weights = np.abs(whole(*filters))  # of one sign, which keeps Winograd's method out
    model = make_model(graph, w=weights, v=any_bytes(np.int8, *filters))
    names = check(model, {"x": whole(*image), "u": any_bytes(np.uint8, *image)}, precision)
    assert "amx" not in target or method in names


@on_each_target
def test_rows_that_are_counted_at_run_time(target, precision, run, tmp_path):
    graph = """(float[n, 96] x, int8[n, 72] u) => (y, z) {
        r = Relu(x)
        y = MatMul(r, w)
        z = MatMulInteger(u, v)
    }"""
    model = make_model(graph, w=whole(96, 50), v=any_bytes(np.int8, 72, 23))
    options = ["--target", target, "--precision", precision, "--dim", "n=1..100"]
    bundle = compile_model(model, tmp_path, *options)
    for rows in 1, 7, 17, 47, 100:
        inputs = {"x": whole(rows, 96), "u": any_bytes(np.int8, rows, 72)}
        expected = [np.maximum(inputs["x"], 0) @ whole(96, 50)]
        expected.append(inputs["u"].astype(np.int32) @ any_bytes(np.int8, 72, 23))
        assert_close(run(bundle, inputs, expected, rows), expected, 0)


@on_each_target
@pytest.mark.slow
def test_a_row_keeps_its_digits_whatever_its_size_and_its_neighbours(
    target, precision, run, tmp_path
):
    x = np.ldexp(whole(9, 45), np.array([[0, 100, -100, 20, -20, 0, 0, 0, 0]]).T)
    x[5], x[6, 0], x[7, 44] = 0, np.nan, np.inf
    weights = whole(45, 24, low=1, high=30)
    options = ["--target", target, "--precision", precision]
    bundle = compile_model(product(weights, len(x)), tmp_path, *options)
    if precision == "f16":  # whose sums hold 11 bits
        np.testing.assert_allclose(
            run(bundle, {"x": np.abs(x)}, [x @ weights])[0], np.abs(x) @ weights, 2e-3
        )
    else:
        np.testing.assert_array_equal(run(bundle, {"x": x}, [x @ weights])[0], x @ weights)


@on_each_target
@pytest.mark.slow
def test_a_long_sum_of_equal_terms_does_not_stall(precision, check):
    depth = 80_003
    model = product(np.full((depth, 16), 0.6953125, np.float32), 3)
    inputs = {"x": np.full((3, depth), 3.015625, np.float32)}
    check(model, inputs, precision, 5e-3)


@on_amx
@pytest.mark.parametrize("rows", [np.uint8, np.int8])
@pytest.mark.parametrize("columns", [np.uint8, np.int8])
@pytest.mark.slow
def test_amx_multiplies_bytes_exactly_around_any_zero_points(rows, columns, run, target, tmp_path):
    """Its sums of such distances are in f32, where 600 of the largest would be rounded."""
    x, w = any_bytes(rows, 2, 37, 600), any_bytes(columns, 2, 600, 41)
    x[:, 0], w[..., 0] = np.iinfo(rows).max, np.iinfo(columns).max
    zeros = {"a": rows(np.iinfo(rows).min), "b": columns(np.iinfo(columns).min)}
    graph = f"""({x.dtype}[2,37,600] x, {w.dtype}[2,600,41] w, {w.dtype}[2,41,600] t)
            => (p, q, r, s) {{
        p = MatMulInteger(x, w)
        q = MatMulInteger(x, k, a, b)
        turned = Transpose<perm = [0, 2, 1]>(t)
        r = MatMulInteger(x, turned)
        s = MatMulInteger(x, turned, a, b)
    }}"""
    bundle = compile_model(make_model(graph, k=w, **zeros), tmp_path, "--target", target)
    plain = x.astype(np.int32) @ w
    moved = (x.astype(np.int32) - zeros["a"]) @ (w.astype(np.int32) - zeros["b"])
    expected = [plain, moved, plain, moved]
    inputs = {"x": x, "w": w, "t": w.transpose(0, 2, 1).copy()}
    assert_close(run(bundle, inputs, expected), expected)
    assert "_amx" in kernels(bundle) and not re.search("_dot|_matmul", kernels(bundle))


@on_amx
@pytest.mark.parametrize(("queries", "keys", "features"), [(37, 53, 24), (300, 300, 64)])
@pytest.mark.slow
def test_attention_by_amx(queries, keys, features, check):
    graph = f"""(float[2,{queries},{features}] q, float[2,{features},{keys}] k,
            float[2,{keys},40] v) => (y) {{
        scores = MatMul(q, k)
        logits = Add(scores, mask)
        weights = Softmax(logits)
        y = MatMul(weights, v)
    }}"""
    distance = np.arange(queries)[:, None] - np.arange(keys)
    mask = np.where((distance >= 0) & (distance < 70), 0, -np.inf).astype(np.float32)
    inputs = {"q": whole(2, queries, features) / 8, "k": whole(2, features, keys) / 4}
    inputs["v"] = whole(2, keys, 40)
    assert "attention_amx" in check(make_model(graph, mask=mask), inputs, "bf16", 4e-3)


@on_amx
@pytest.mark.slow
def test_a_row_pipeline_pads_its_rows_of_bf16(target, run, tmp_path):
    graph = """(float[1,16,120,256] x) => (y) {
        wide = Conv(x, w)
        pooled = MaxPool<kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]>(wide)
        y = Conv(pooled, v)
    }"""
    model = make_model(graph, w=whole(64, 16, 1, 1, high=0), v=whole(16, 64, 1, 1))
    (tmp_path / "small.json").write_text(f'{{"base": "{target}", "l2_bytes": 524288}}')
    bundle = compile_model(model, tmp_path, "--target", tmp_path / "small.json", "--precision=bf16")
    inputs = {"x": whole(1, 16, 120, 256, low=1)}
    expected = reference(model, inputs)
    assert_close(run(bundle, inputs, expected), expected, 0)
    assert re.search(r"rows_amx\w*_across", kernels(bundle))


def test_only_a_model_that_uses_amx_needs_it(tmp_path):
    for precision, is_needed in ("f32", False), ("bf16", True):
        options = ["--target", AMX, "--precision", precision]
        bundle = compile_model(product(random(64, 32)), tmp_path, *options)
        ingot("object", bundle, "-o", tmp_path / "model.o", "--name", "model")
        header = (tmp_path / "model.h").read_text()
        assert ("amx-tile" in header, "arch_prctl" in header) == (is_needed, is_needed)


def test_an_object_asks_for_permission_to_use_amx(tmp_path):
    require_processor(AMX)
    options = ["--target", AMX, "--precision", "bf16"]
    bundle = compile_model(product(np.ones((64, 32), np.float32)), tmp_path, *options)
    ingot("object", bundle, "-o", tmp_path / "model.o", "--name", "model")
    (tmp_path / "main.c").write_text("""#include "model.h"
        static model_memory memory;
        static float x[MODEL_INPUT_X_COUNT] = {2, 3}, y[MODEL_OUTPUT_Y_COUNT];
        int main(void) {
          model_call call = {x, y};
          model_reset(&memory);
          return model_run(&memory, &call) || y[31] != 5;
        }""")
    output_of("cc", "main.c", "model.o", "-o", "main", cwd=tmp_path)
    output_of(tmp_path / "main")


def cycles_of(lines, processor):
    command = ["llvm-mca-22", "-mtriple=aarch64", f"-mcpu={processor}", "-iterations=100"]
    report = subprocess.run(
        command, input="\n".join(lines), text=True, capture_output=True, check=True
    )
    return int(re.search(r"Total Cycles:\s*(\d+)", report.stdout)[1])


@pytest.mark.parametrize(
    ("processor", "instruction"),
    [
        *((core, "fmla") for core in ("cortex-a76", "cortex-a78", "neoverse-n1")),
        *((core, "sdot") for core in ("cortex-a78", "neoverse-n1")),
        *(
            (core, instruction)
            for core in ("cortex-a720", "neoverse-v2")
            for instruction in ("fmla", "smmla", "usmmla", "bfmmla")
        ),
    ],
)
@pytest.mark.slow
def test_an_inner_loop_is_near_its_instructions_peak(processor, instruction, tmp_path):
    """By llvm-mca, against the same loop with nothing but that instruction."""
    if not shutil.which("llvm-mca-22"):
        pytest.skip("no llvm-mca-22")
    if precision := {"fmla": "f16", "bfmmla": "bf16"}.get(instruction):
        model = product(random(768, 384), 192)
    else:
        dtype = "uint8" if instruction == "usmmla" else "int8"
        graph = f"({dtype}[192,768] x) => (y) {{ y = MatMulInteger(x, w) }}"
        model = make_model(graph, w=any_bytes(np.int8, 768, 384))
    options = ["--target", f"cpu:{processor}", "--precision", precision or "f32"]
    ingot(
        "object",
        compile_model(model, tmp_path, *options),
        "-o",
        tmp_path / "model.o",
        "--name",
        "model",
    )
    text = output_of(
        "llvm-objdump-22",
        "-d",
        "--no-leading-addr",
        "--no-show-raw-insn",
        "--symbolize-operands",
        tmp_path / "model.o",
    )
    loops = re.findall(r"^<(L\d+)>:\n((?:\s.*\n)*?)\s+(?:b\.\w+|cbn?z)\s.*<\1>", text, re.MULTILINE)
    loop = max((body for _, body in loops), key=lambda body: body.count(f"\t{instruction}\t"))
    lines = ["top:", *loop.splitlines(), "b.ne top"]
    products = [line for line in lines if f"\t{instruction}\t" in line]
    share = cycles_of(products, processor) / cycles_of(lines, processor)
    print(f"{processor}, {instruction}: {share:.0%}")
    assert share >= 0.85
