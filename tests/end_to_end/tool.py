"""The `ingot` command as the tests call it, and small ONNX models to give it."""

import ctypes
import functools
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
INGOT = BUILD / "ingot"
SHAPES = ROOT / "testdata/shapes"
PICTURE = SHAPES / "test_data_set_1/input_0.pb"
TARGETS = {"cpu": "cpu", "opencl": "opencl", "cuda": "ptx:sm_80"}
HOPPER_TARGETS = ["ptx:sm_90", "ptx:sm_90a"]
TENSOR_CORES = [
    ("opencl", "opencl:expanded-mma"),
    *(("cuda", target) for target in [TARGETS["cuda"], *HOPPER_TARGETS]),
]


def call(*arguments, tool=INGOT, **options):
    command = [tool, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=600, **options
    )


def ingot(*arguments, **options):
    """Expects success, and returns standard output."""
    result = call(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def refusal(*arguments, **options):
    """Expects the input to be found at fault, and returns the message."""
    result = call(*arguments, **options)
    assert result.returncode == 1, result.stdout + result.stderr
    assert "error: " in result.stderr
    return result.stderr


def inspect(bundle):
    return json.loads(ingot("inspect", bundle, "--json"))


def kernels_of(bundle):
    return [kernel["name"] for kernel in inspect(bundle)["variants"][0]["kernels"]]


@functools.cache
def has_driver(backend):
    """Asks the driver itself, so that a fault in Ingot cannot pass for a missing device."""
    count = ctypes.c_uint(0)
    try:
        if backend == "cuda":
            cuda = ctypes.CDLL("libcuda.so.1")
            if cuda.cuInit(0) == 0:
                cuda.cuDeviceGetCount(ctypes.byref(count))
        elif backend == "opencl":
            ctypes.CDLL("libOpenCL.so.1").clGetPlatformIDs(0, None, ctypes.byref(count))
    except OSError:
        return False
    return backend == "cpu" or count.value > 0


def cuda_capability():
    """Of the first device, as (major, minor)."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    cuda = ctypes.CDLL("libcuda.so.1")
    assert cuda.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0) == 0
    return major.value, minor.value


def require_driver(backend, target=None):
    if not has_driver(backend):
        pytest.skip(f"no {backend} device")
    if target in HOPPER_TARGETS and cuda_capability() != (9, 0):
        pytest.skip("the CUDA device is not a Hopper")


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def packed_nibbles(values):
    return values[..., ::2] | values[..., 1::2] << 4


def make_model(graph, opset=17, **weights):
    """`graph` is in ONNX's text syntax, less its name."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "custom" : 1]> model'
    model = onnx.parser.parse_model(header + graph)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def product(weights, rows=32):
    depth, columns = weights.shape
    graph = f"(float[{rows}, {depth}] x) => (float[{rows}, {columns}] y) {{ y = MatMul(x, w) }}"
    return make_model(graph, w=weights)


def save(model, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **options)
    return path


def compile_model(model, folder, *options):
    bundle = folder / "model.bundle"
    ingot("compile", save(model, folder / "model.onnx"), "-o", bundle, *options)
    return bundle


def input_options(folder, inputs):
    options = []
    for position, (name, array) in enumerate(inputs.items()):
        np.save(folder / f"input_{position}.npy", array)
        options += ["--input", f"{name}={folder}/input_{position}.npy"]
    return options


def run_bundle(bundle, inputs, *options):
    folder = bundle.parent
    ingot("run", bundle, *input_options(folder, inputs), "--output-dir", folder / "out", *options)
    count = len(inspect(bundle)["outputs"])
    return [np.load(folder / f"out/output_{position}.npy") for position in range(count)]


def reference(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_close(outputs, expected, tolerance=1e-4):
    """Integers exactly; floats within a share of the largest expected value."""
    for got, want in zip(outputs, expected, strict=True):
        if want.dtype.kind == "f":
            bound = tolerance * float(np.abs(want).max())
            np.testing.assert_allclose(got, want, rtol=0, atol=bound, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
