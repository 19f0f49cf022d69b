"""Long sums against float64. Flat data is the hard case, since every addition rounds alike."""

from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import pytest

from tool import (
    TARGETS,
    assert_close,
    compile_model,
    inspect,
    make_model,
    require_driver,
    run_bundle,
)

TENSOR_CORES = [("opencl", "opencl:expanded-mma"), ("cuda", "ptx:sm_80")]
TEN_MILLION = 10_000_019
TOLERANCE = 1e-5


@pytest.fixture
def thorough(request):
    if not request.config.getoption("--corpus"):
        pytest.skip("slow, so it runs only with --corpus")


def skip_pocl_unless_thorough(backend, request):
    if backend == "opencl":
        request.getfixturevalue("thorough")


@dataclass
class Sum:
    """`nodes` make y of inputs with these shapes, and `exact` does the same in float64."""

    nodes: str
    shapes: dict
    exact: Callable
    weights: dict = field(default_factory=dict)
    declared: str = ""  # the inputs, if some lengths vary
    options: tuple = ()

    def compile(self, folder, *options):
        fixed = ", ".join(f"float{list(shape)} {name}" for name, shape in self.shapes.items())
        graph = f"({self.declared or fixed}) => (y) {{ {self.nodes} }}"
        model = make_model(graph, 21, **self.weights)
        return compile_model(model, folder, *self.options, *options)

    def run(self, bundle, fill, *options):
        inputs = {name: fill(shape) for name, shape in self.shapes.items()}
        (y,) = run_bundle(bundle, inputs, "--poison", *options)
        return y, self.exact(*map(np.float64, inputs.values())).reshape(y.shape)

    def check(self, folder, *options):
        """Gives the kernels' names. Sums of signs are exact, so a single lost term shows."""
        bundle = self.compile(folder, *options)
        np.testing.assert_allclose(*self.run(bundle, flat), rtol=TOLERANCE)
        np.testing.assert_array_equal(*self.run(bundle, signs))
        return " ".join(kernel["name"] for kernel in inspect(bundle)["variants"][0]["kernels"])


def flat(shape):
    return np.full(shape, 0.1, np.float32)


def signs(shape):
    return np.float32(np.random.default_rng(shape).integers(0, 2, shape, np.int8) * 2 - 1)


def reduction(shape, *axes, **more):
    nodes = "y = ReduceSum(x, axes)"
    return Sum(nodes, {"x": shape}, lambda x: x.sum(axes), {"axes": np.array(axes)}, **more)


def product(m, k, n, **more):
    return Sum("y = MatMul(a, b)", {"a": (m, k), "b": (k, n)}, np.matmul, **more)


def layer(m, k, n):
    w = np.ones((k, n), np.float32)
    w[::7, ::2] = 2
    return Sum("y = MatMul(x, w)", {"x": (m, k)}, lambda x: x @ w, {"w": w})


def quantized_layer(k, dtype, block):
    w = np.full((k, 16), 3, np.int8)
    w[::7, ::2] = 2
    w[0] = ml_dtypes.iinfo(dtype).max  # so that they need all their bits
    weights = {"w": w.astype(dtype), "s": np.ones((k // block, 16), np.float32)}
    nodes = f"d = DequantizeLinear<axis = 0, block_size = {block}>(w, s) y = MatMul(x, d)"
    return Sum(nodes, {"x": (1, k)}, lambda x: x @ w, weights)


def window(channels, filters, side, group=1):
    """A filter one short of the image's width, so that it has two positions."""
    w = np.ones((filters, channels // group, side, side), np.float32)
    w[..., ::7] = 2

    def exact(x):
        parts = np.stack([x[0, ..., :-1], x[0, ..., 1:]], -1)
        sums = (parts * w[0, 0, ..., None]).sum((1, 2))
        return np.repeat(sums.reshape(group, -1, 2).sum(1), filters // group, 0)

    shape = (1, channels, side, side + 1)
    return Sum(f"y = Conv<group = {group}>(x, w)", {"x": shape}, exact, {"w": w})


def pool(side):
    return Sum(
        f"y = AveragePool<kernel_shape = [{side}, {side}]>(x)",
        {"x": (1, 4, side, side + 1)},
        lambda x: np.stack([x[..., :-1], x[..., 1:]], -1).mean((2, 3)),
    )


def running(*shape):
    nodes = "y = CumSum(x, axis)"
    return Sum(nodes, {"x": shape}, lambda x: x.cumsum(0), {"axis": np.array(0)})


def scattered(n):
    places = np.arange(n) % 3
    return Sum(
        'y = ScatterElements<reduction = "add">(x, places, updates)',
        {"x": (4,), "updates": (n,)},
        lambda x, updates: x + np.bincount(places, updates, 4),
        {"places": places},
    )


def up_to(bound, declared):
    return {"declared": declared, "options": ("--dim", f"n=1..{bound}")}


# Each with the CPU generator that it is meant for.
SUMS = {
    "inner axis": ("along", lambda: reduction((1, TEN_MILLION), 1)),
    "outer axis": ("across", lambda: reduction((70_001, 16), 0)),
    "several axes": ("along", lambda: reduction((301, 2, 101, 2, 37), 0, 2, 4)),
    "variable": ("along", lambda: reduction((700_001,), 0, **up_to(10**6, "float[n] x"))),
    "product": ("matmul", lambda: product(5, 70_001, 16)),
    "variable product": (
        "matmul",
        lambda: product(5, 150_001, 16, **up_to(10**6, "float[5, n] a, float[n, 16] b")),
    ),
    "product in chunks": ("matmul", lambda: layer(24, 70_001, 16)),
    "convolution": ("matmul", lambda: window(40, 16, 41)),
    "matvec": ("matvec", lambda: layer(1, 70_001, 16)),
    "int8 by channel": ("matvec", lambda: quantized_layer(70_016, np.int8, 70_016)),
    "int4 by block": ("block_dot", lambda: quantized_layer(320_000, ml_dtypes.int4, 32)),
    "depthwise": ("a", lambda: window(8, 8, 300, group=8)),
    "pool": ("a", lambda: pool(512)),
    "running": ("scan", lambda: running(70_001, 2)),
    "scatter": ("scatter", lambda: scattered(70_001)),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.slow
def test_a_long_sum_keeps_its_digits(name, backend, request, tmp_path):
    if name != "inner axis":
        skip_pocl_unless_thorough(backend, request)
    generator, case = SUMS[name]
    kernels = case().check(tmp_path, "--target", TARGETS[backend])
    assert backend != "cpu" or f"_{generator}" in kernels


@pytest.mark.parametrize("name", SUMS)
def test_so_it_does_in_other_configurations(name, backend, thorough, tmp_path):
    case = SUMS[name][1]()
    for option in "--generic", "--rank=1", "--rank=37":
        case.check(tmp_path, "--target", TARGETS[backend], option)


@pytest.mark.parametrize("name", ["outer axis", "variable product", "convolution", "depthwise"])
@pytest.mark.parametrize("target", ["opencl:images", "opencl:expanded-mma"])
def test_so_it_does_in_images_and_with_split_k(name, target, thorough, tmp_path):
    require_driver("opencl")
    SUMS[name][1]().check(tmp_path, "--target", target)


@pytest.mark.parametrize(
    "case",
    [product(2, TEN_MILLION, 2), reduction((TEN_MILLION, 4), 0), running(TEN_MILLION)],
    ids=["product", "outer axis", "running"],
)
def test_so_it_does_at_ten_million_terms(case, backend, thorough, tmp_path):
    case.check(tmp_path, "--target", TARGETS[backend])


@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
def test_so_it_does_on_tensor_cores(backend, target, thorough, tmp_path):
    require_driver(backend)
    case = product(16, 1_000_000, 16)
    bundle = case.compile(tmp_path, "--target", target, "--precision=f16")
    assert "mma" in inspect(bundle)["variants"][0]["kernels"][-1]["name"]
    y, exact = case.run(bundle, lambda shape: np.float32(np.float16(flat(shape))))
    np.testing.assert_allclose(y, exact, rtol=5e-5)


@pytest.mark.parametrize(("backend", "target"), TENSOR_CORES)
def test_attention_over_a_million_keys(backend, target, thorough, tmp_path):
    """Logits are flat but for two steps up, which rescale the blocks before them."""
    require_driver(backend)
    keys = 1_000_000
    graph = f"""(float[1, 16, 16] q, float[1, 16, {keys}] k, float[1, {keys}, 16] v) => (y) {{
        s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }}"""
    bundle = compile_model(make_model(graph), tmp_path, "--target", target, "--precision=f16")
    assert "attention" in inspect(bundle)["variants"][0]["kernels"][-1]["name"]
    q = np.full((1, 16, 16), 1 / 16, np.float32)
    k, v = np.zeros((1, 16, keys), np.float32), np.float32(np.float16(flat((1, keys, 16))))
    k[..., keys // 3 :], k[..., keys // 3 * 2 :] = 1, 2
    v[:, keys // 2 :] *= 2
    weights = np.exp(np.float64(k[0, 0]))
    (y,) = run_bundle(bundle, {"q": q, "k": k, "v": v})
    np.testing.assert_allclose(y, weights @ v[0, :, 0] / weights.sum(), rtol=5e-5)


def test_instance_norm_of_a_large_flat_image(backend, request, tmp_path):
    skip_pocl_unless_thorough(backend, request)
    graph = """(float[1, 1, 512, 512] x) => (y) {
        c = Conv(x, w) y = InstanceNormalization(c, scale, bias) }"""
    w = np.float32(np.arange(1, 9)).reshape(8, 1, 1, 1)
    model = make_model(graph, w=w, scale=np.ones(8, np.float32), bias=np.zeros(8, np.float32))
    x = flat((1, 1, 512, 512))
    x[..., 0] = 0
    c = np.float64(x * w.reshape(1, 8, 1, 1))
    exact = (c - c.mean((2, 3), keepdims=True)) / np.sqrt(c.var((2, 3), keepdims=True) + 1e-5)
    bundle = compile_model(model, tmp_path, "--target", TARGETS[backend])
    assert_close(run_bundle(bundle, {"x": x}), [np.float32(exact)], TOLERANCE)


def test_threads_change_no_bit_and_special_values_pass(tmp_path):
    case = reduction((40, 50_000), 1)
    bundle = case.compile(tmp_path)
    x = flat((40, 50_000))
    x[0, 5], x[1, 5], x[2, 5], x[3] = np.inf, -np.inf, np.nan, 1e35
    x[4, [5, -5]] = np.inf, -np.inf
    alone, shared = (run_bundle(bundle, {"x": x}, "--threads", n)[0].ravel() for n in (1, 5))
    np.testing.assert_array_equal(alone, shared)
    expected = [np.inf, -np.inf, np.nan, np.inf, np.nan, *[5000] * 35]
    np.testing.assert_allclose(alone, expected, rtol=1e-6)


def test_a_running_sum_stands_still_at_zeros(tmp_path):
    case = running(20_000)
    x = np.float32(np.geomspace(1e-30, 1e30, 20_000))
    x[::2] = 0
    y, exact = case.run(case.compile(tmp_path), lambda _: x)
    np.testing.assert_array_equal(y[2::2], y[1:-1:2])
    np.testing.assert_allclose(y, exact, rtol=3e-7)


def test_halves_are_summed_in_f32(backend, request, tmp_path):
    skip_pocl_unless_thorough(backend, request)
    graph = """(float16[2] x, float16[30000] u) => (sum, running, scattered) {
        sum = ReduceSum(u)
        running = CumSum(u, axis)
        scattered = ScatterElements<reduction = "add">(x, places, u) }"""
    model = make_model(graph, axis=np.array(0), places=np.arange(30_000) % 2)
    inputs = {"x": np.float16([0, np.inf]), "u": np.float16(flat(30_000))}
    sums = np.float64(inputs["u"]).cumsum()
    outputs = run_bundle(compile_model(model, tmp_path, "--target", TARGETS[backend]), inputs)
    for got, exact in zip(outputs, [sums[-1], sums, [sums[-1] / 2, np.inf]], strict=True):
        np.testing.assert_allclose(np.float64(got), exact, rtol=2**-11 + TOLERANCE)


def test_the_evaluator_folds_long_sums_as_exactly(tmp_path):
    graph = """(float[1] x) => (y) {
        scattered = ScatterElements<reduction = "add">(zero, places, u)
        sum = ReduceSum(u)
        dot = MatMul(u, u)
        parts = Sum(scattered, sum, dot)
        y = Add(x, parts) }"""
    u = flat(50_000)
    model = make_model(graph, u=u, zero=np.zeros(1, np.float32), places=np.zeros(u.size, np.int64))
    bundle = compile_model(model, tmp_path)
    assert inspect(bundle)["variants"][0]["kernel_count"] == 1
    (y,) = run_bundle(bundle, {"x": np.zeros(1, np.float32)})
    np.testing.assert_allclose(y, 10_500, rtol=1e-6)
