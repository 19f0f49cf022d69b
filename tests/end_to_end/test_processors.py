"""The loader on emulated processors: it picks what they can run, and refuses what they cannot."""

import re
import shutil
import struct
import subprocess

import numpy as np
import onnx
import pytest

from test_loader import AMALGAMATION, output_of
from tool import BUILD, PICTURE, ROOT, SHAPES, assert_close, call, compile_model, ingot, make_model

IMAGE, SCORES = (
    onnx.numpy_helper.to_array(onnx.load_tensor(PICTURE.with_name(name)))
    for name in ("input_0.pb", "output_0.pb")
)


def require(program):
    if not shutil.which(program):
        pytest.skip(f"no {program}")


def test_one_bundle_serves_each_level_of_x86(tmp_path):
    require("qemu-x86_64")
    bundle = tmp_path / "levels.bundle"
    targets = [f"--target=cpu:x86-64-v{level}" for level in (2, 4, 3)]
    ingot("compile", SHAPES / "model.onnx", *targets, "-o", bundle)

    def run_on(processor):
        command = [BUILD / "ingot-run", "run", bundle, "-i", PICTURE, "-o", tmp_path / processor]
        return call("-cpu", processor, *command, tool="qemu-x86_64")

    # QEMU has no AVX-512. The last has AVX2, under a system that does not save its registers.
    for processor, level in ("Nehalem", 2), ("Haswell", 3), ("Haswell,-xsave", 2):
        assert f"cpu:x86-64-v{level} on " in run_on(processor).stderr
        assert_close([np.load(tmp_path / processor / "output_0.npy")], [SCORES])
    refused = run_on("core2duo")
    assert refused.returncode == 1
    assert "cpu:x86-64-v2: this CPU lacks sse4.2" in refused.stderr.replace(" sse4.1", "")


BOARD = "qemu-system-arm -M mps2-{} -display none -semihosting -kernel guest"
EMULATORS = {
    "armv7a": "qemu-arm -cpu cortex-a7",
    "aarch64": "qemu-aarch64",
    "riscv": "qemu-riscv64",
}
BOARD_SCRIPT = "SECTIONS { .text 0 : { *(.vectors) *(.text* .rodata*) } /DISCARD/ : { *(.ARM.*) } }"


@pytest.fixture(scope="module")
def bundle_for(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")

    def contents(target):
        if not (folder / target).exists():
            ingot("compile", SHAPES / "model.onnx", f"--target=cpu:{target}", "-o", folder / target)
        return (folder / target).read_bytes()

    return contents


def build_guest(flags, folder, program="emitters/guest_bundle.c", compiler="clang-22"):
    """A program of the tests with the one-file core. Gives the command that runs it."""
    is_board = "thumb" in flags
    (folder / "board.ld").write_text(BOARD_SCRIPT)
    sources = [ROOT / "tests" / name for name in ("emitters/guest.c", program)]
    options = ["-DINGOT_CORE_ONLY", "-ffreestanding", "-nostdlib", "-static", f"-I{ROOT}"]
    options += ["-fuse-ld=lld-22"] if compiler == "clang-22" else []
    board, memory = ("an500", 0x60000000) if "cortex-m7" in flags else ("an386", 0x21000000)
    options += [f"-DBOARD_MEMORY={memory:#x}", "-Tboard.ld"] if is_board else ["-Wl,-N"]
    command = [compiler, *flags.split(), *options, f"-I{ROOT}/loader/include", "-O1"]
    output_of(*command, *sources, AMALGAMATION, "-o", "guest", cwd=folder)
    if is_board:
        return BOARD.format(board)
    emulator = next((EMULATORS[name] for name in EMULATORS if name in flags), "env")
    return f"{emulator} ./guest <in >out"


def call_guest(command, bundle, folder, inputs, expected, dimension=0):
    """Gives the loader's message, and outputs of the types and shapes of `expected`."""
    page, most_parts = 4096, 64
    memory = (1 << 18) + 8 * sum(array.nbytes for array in inputs)
    parts = [bundle, bytes(512), b"\xff" * memory, *(array.tobytes() for array in inputs)]
    parts += [bytes(array.nbytes) for array in expected]
    pages = [part + bytes(-len(part) % page) for part in parts]
    offsets = np.cumsum([page] + [len(part) for part in pages])[:-1]
    unused = [0] * (most_parts - len(parts))
    numbers = len(inputs), len(expected), dimension
    header = struct.pack("131I", *numbers, *offsets, *unused, *map(len, parts), *unused)
    (folder / "in").write_bytes(header.ljust(page, b"\0") + b"".join(pages))
    subprocess.run(command, shell=True, cwd=folder, check=True, timeout=300)
    reply = (folder / "out").read_bytes()
    message = reply[offsets[1] + 4 :].split(b"\0")[0].decode()
    return message, [
        np.frombuffer(reply, like.dtype, like.size, offset).reshape(like.shape)
        for like, offset in zip(expected, offsets[-len(expected) :], strict=True)
    ]


def run_guest(command, bundle, folder):
    """Gives the loader's message and the scores."""
    message, [scores] = call_guest(command, bundle, folder, [IMAGE], [SCORES])
    return message, scores


M4 = "--target=thumbv7em-none-eabi -mcpu=cortex-m4 -mfloat-abi="
M7 = "--target=thumbv7em-none-eabi -mcpu=cortex-m7 -mfpu=fpv5-sp-d16 -mfloat-abi="
A7 = "--target=armv7a-none-eabi -mcpu=cortex-a7 -marm -mfloat-abi="


# No float is passed to a kernel, so the calling convention does not matter. What does is whether
# the firmware has switched on the unit that the kernels use.
@pytest.mark.parametrize(
    ("flags", "outcomes"),
    [
        (M4 + "soft", {"cortex-m3": "", "cortex-m4": "lacks vfp4d16sp"}),
        (M4 + "softfp", {"cortex-m4": "", "armv7-a": "another architecture"}),
        (M4 + "hard", {"cortex-m3": "", "cortex-m55": "lacks thumbv8.1m.main"}),
        (A7 + "soft", {"armv7-a": "lacks"}),
        (A7 + "hard", {"armv7-a": "", "cortex-m4": "another architecture"}),
    ],
    ids=["m4-soft", "m4-softfp", "m4-hard", "a7-soft", "a7-hard"],
)
@pytest.mark.slow
def test_firmware_runs_only_what_it_was_built_for(flags, outcomes, bundle_for, tmp_path):
    require("qemu-system-arm")
    require("qemu-arm")
    command = build_guest(flags, tmp_path)
    for target, cause in outcomes.items():
        message, scores = run_guest(command, bundle_for(target), tmp_path)
        assert cause in message
        if not cause:
            assert message == ""
            assert_close([scores], [SCORES])


def negation_says(command, target, folder):
    """Runs a model that is quick to compile. Gives the loader's message, or checks the result."""
    require(command.split()[0])
    signature = f"(float[{IMAGE.size}] x) => (float[{SCORES.size}] y)"
    model = make_model(signature + "{ a = Gather(x, i) y = Neg(a) }", i=np.arange(SCORES.size))
    bundle = compile_model(model, folder, f"--target=cpu:{target}")
    message, scores = run_guest(command, bundle.read_bytes(), folder)
    assert message or (scores == -IMAGE.flat[: SCORES.size]).all()
    return message


def test_a_core_with_the_macros_of_gcc_tells_an_m7_from_an_m4(tmp_path):
    as_gcc = "hard -U__clang__ -U__ARM_FPV5__"
    assert negation_says(build_guest(M7 + as_gcc, tmp_path), "cortex-m7", tmp_path) == ""
    refused = negation_says(build_guest(M4 + as_gcc, tmp_path), "cortex-m7", tmp_path)
    assert "lacks fp-armv8d16sp" in refused


def test_a_core_with_the_convention_of_windows_calls_kernels_rightly(tmp_path):
    command = build_guest("-mabi=ms", tmp_path, compiler="gcc")
    assert negation_says(command, "x86-64-v2", tmp_path) == ""


def test_x86_kernels_keep_nothing_below_the_stack_pointer(original_bundle, tmp_path):
    require("objdump")
    ingot("inspect", original_bundle, "--extract", tmp_path)
    [image] = tmp_path.glob("*.bin")
    code = output_of("objdump", "-D", "-b", "binary", "-m", "i386:x86-64", image)
    assert "(%rsp)" in code
    assert not re.search(r"-0x\w+\(%rsp\)", code)


# QEMU has no caches, so this shows only that the instructions are there, and that they are allowed.
@pytest.mark.parametrize(
    ("flags", "target", "instruction"),
    [
        ("--target=aarch64-none-elf", "aarch64", "ic\tivau"),
        (A7 + "hard", "armv7-a", "c7, c5, #0x0"),
        ("--target=armv7a-linux-gnueabihf -mcpu=cortex-a7", "armv7-a", "mov\tr7, r3"),
        (M7 + "hard", "cortex-m7", "isb"),
        ("--target=riscv64 -march=rv64gc -mno-relax", "riscv64", "fence.i"),
        ("--target=riscv64-linux-gnu -mno-relax", "riscv64", "a7, 0x103"),
    ],
    ids=["aarch64", "arm", "arm-linux", "cortex-m", "riscv", "riscv-linux"],
)
@pytest.mark.slow
def test_the_core_synchronizes_the_code_that_it_expands(flags, target, instruction, tmp_path):
    command = build_guest(flags, tmp_path, "loader/guest_expand.c")
    processor = ["--triple=thumbv7em"] if "thumb" in flags else []
    assert instruction in output_of("llvm-objdump-22", "-d", *processor, tmp_path / "guest")
    assert negation_says(command, target, tmp_path) == ""
