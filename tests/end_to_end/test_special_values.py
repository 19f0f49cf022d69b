"""Functions over their whole range, and half-precision models whose steps overflow f16."""

import numpy as np
import pytest

from tool import TARGETS, assert_close, compile_model, ingot, make_model, random, run_bundle

EXPONENTS = [0, 1, 2, 3, 4, 5, -1, -2, -3, 0.5, -0.5, 1.5, np.inf, -np.inf, np.nan]
FUNCTIONS = {
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Reciprocal": np.reciprocal,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Celu": lambda x: np.where(x < 0, np.expm1(x), x),
}
TYPES = {"float": np.float32, "double": np.float64}


def whole_range(dtype):
    info = np.finfo(dtype)
    overflow = np.log(float(info.max))
    sizes = np.concatenate(
        [
            [0, np.inf, np.nan, 1, 1 - info.epsneg, 1 + info.eps, 2, info.max, info.tiny],
            np.exp2(np.linspace(info.minexp, info.maxexp - 0.01, 300)),
            np.linspace(0.01, 12, 100),
            overflow + np.array([-0.5, 0.01, 0.3, 0.68, 0.7]),
            np.array([0.99, 1.01, 1.1]) / np.sqrt(float(info.max)),
        ]
    )
    return np.concatenate([sizes, -sizes]).astype(dtype)


def assert_like_c(got, exact, name):
    """To a few units in the last place, with the same infinities, NaNs and signs."""
    info = np.finfo(got.dtype)
    want = exact.astype(got.dtype)
    np.testing.assert_allclose(got, want, rtol=24 * info.eps, atol=2 * info.tiny, err_msg=name)
    numbers = ~np.isnan(want)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(want[numbers]), name)


def run_each(expressions, kind, x, folder, **constants):
    outputs = ", ".join(f"{kind}[?] y{i}" for i in range(len(expressions)))
    nodes = " ".join(f"y{i} = {expression}" for i, expression in enumerate(expressions))
    shape = ", ".join(map(str, x.shape))
    model = make_model(f"({kind}[{shape}] x) => ({outputs}) {{ {nodes} }}", 18, **constants)
    return run_bundle(compile_model(model, folder), {"x": x})


@pytest.mark.parametrize("kind", TYPES)
@np.errstate(all="ignore")
def test_constant_exponents(kind, tmp_path):
    x = whole_range(TYPES[kind])
    constants = {f"e{i}": TYPES[kind](exponent) for i, exponent in enumerate(EXPONENTS)}
    constants["odd"] = np.int64(2**24 + 1)
    results = run_each([f"Pow(x, {name})" for name in constants], kind, x, tmp_path, **constants)
    for got, exponent in zip(results, constants.values(), strict=True):
        # NumPy has shortcuts of its own for a scalar exponent.
        exact = np.power(x.astype(np.float64), np.full(x.shape, exponent, np.float64))
        assert_like_c(got, exact, f"exponent {exponent}")


@pytest.mark.parametrize("kind", TYPES)
@np.errstate(all="ignore")
def test_composed_functions(kind, tmp_path):
    x = whole_range(TYPES[kind])
    results = run_each([f"{name}(x)" for name in FUNCTIONS], kind, x, tmp_path)
    for got, (name, function) in zip(results, FUNCTIONS.items(), strict=True):
        exact = function(x.astype(np.float64))
        if name in ("Mish", "Celu"):  # no library defines their zeros, nor Mish's far tail
            got, exact = (np.where(np.abs(exact) < 1e-30, 0, y) for y in (got, exact))
        assert_like_c(got, exact, name)


@pytest.mark.parametrize("kind", TYPES)
@np.errstate(all="ignore")
def test_reductions_over_the_whole_range(kind, tmp_path):
    column = whole_range(TYPES[kind])
    x = np.stack([column, column / 2], 1)
    expressions = [f"{name}<keepdims = 0>(x, one)" for name in ("ReduceL2", "ReduceLogSumExp")]
    norm, log_sum = run_each(expressions, kind, x, tmp_path, one=np.array([1]))
    wide = x.astype(np.float64).T
    assert_like_c(norm, np.hypot(*wide), "ReduceL2")
    np.testing.assert_allclose(log_sum, np.logaddexp(*wide), rtol=1e-6, atol=1e-6)


def rms_norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True))


def softmax_of_squares(x):
    exponentials = np.exp(x * x - (x * x).max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


MEAN = "ReduceMean<axes = [-1]>"
HALF_MODELS = {
    "layer norm": (
        f"m = {MEAN}(x) d = Sub(x, m) p = Pow(d, two) v = {MEAN}(p) s = Sqrt(v) y = Div(d, s)",
        lambda x: rms_norm(x - x.mean(-1, keepdims=True)),
    ),
    "casts around the mean": (
        f"""p = Mul(x, x) w = Cast<to = 1>(p) m = {MEAN}(w) v = Cast<to = 10>(m)
        s = Pow(v, minus_half) y = Mul(x, s)""",
        rms_norm,
    ),
    "casts around the squares": (
        f"""w = Cast<to = 1>(x) q = Mul(w, w) p = Cast<to = 10>(q) v = {MEAN}(p)
        u = Cast<to = 1>(v) s = Sqrt(u) n = Div(w, s) y = Cast<to = 10>(n)""",
        rms_norm,
    ),
    "group norm": (
        f"""p = Mul(x, x) g = Reshape(p, groups) v = {MEAN}(g) s = Sqrt(v) h = Reshape(x, groups)
        n = Div(h, s) y = Reshape(n, rows)""",
        lambda x: rms_norm(x.reshape(3, 2, 16)).reshape(3, 32),
    ),
    "l2 norm": (
        "p = Mul(x, x) v = ReduceSum(p, last) s = Pow(v, half) y = Div(x, s)",
        lambda x: rms_norm(x) / np.sqrt(32),
    ),
    "softmax": ("p = Mul(x, x) y = Softmax(p)", softmax_of_squares),
    "norm of weights": (
        f"p = Mul(large, large) v = {MEAN}(p) s = Sqrt(v) y = Div(x, s)",
        lambda x: x / 300,
    ),
}
HALF_CONSTANTS = {
    "two": np.float16(2),
    "half": np.float16(0.5),
    "minus_half": np.float16(-0.5),
    "large": np.float16([300, -300]),
    "groups": np.array([3, 2, 16]),
    "last": np.array([-1]),
    "rows": np.array([3, 32]),
}


def half_model(nodes):
    return make_model(f"(float16[3, 32] x) => (float16[3, 32] y) {{ {nodes} }}", **HALF_CONSTANTS)


@pytest.mark.parametrize("name", HALF_MODELS)
def test_half_precision_models_compute_in_f32(name, tmp_path):
    nodes, function = HALF_MODELS[name]
    x = (random(3, 32) * 1000).astype(np.float16)
    outputs = run_bundle(compile_model(half_model(nodes), tmp_path), {"x": x})
    assert_close(outputs, [function(x.astype(np.float64)).astype(np.float16)], 2e-3)


def test_the_evaluator_computes_halves_in_f32_too(backend, tmp_path):
    nodes = f"b = Mul(x, large) p = Mul(b, b) v = {MEAN}(p) s = Sqrt(v) y = Div(b, s)"
    model = make_model(
        f"(float16[3, 32] x) => (float16[3, 32] y) {{ {nodes} }}", large=np.float16(1000)
    )
    x = random(3, 32).astype(np.float16)
    bundle = compile_model(model, tmp_path, "--target", TARGETS[backend])
    assert_close(run_bundle(bundle, {"x": x}), [rms_norm(x.astype(float)).astype(np.float16)], 2e-3)
    ingot("verify", tmp_path / "model.onnx")


@np.errstate(over="ignore")
def test_a_cast_still_rounds_where_that_is_its_purpose_or_can_be_seen(tmp_path):
    model = make_model(
        """(float[64] x) => (float[64] error, float[64] square) {
        h = Cast<to = 10>(x) w = Cast<to = 1>(h) error = Sub(w, x)
        p = Mul(h, h) square = Cast<to = 1>(p) }"""
    )
    x = np.arange(64, dtype=np.float32) * 37 + 0.25 * (np.arange(64) > 30).astype(np.float32)
    error, square = run_bundle(compile_model(model, tmp_path), {"x": x})
    h = x.astype(np.float16)
    np.testing.assert_array_equal(error, h.astype(np.float32) - x)
    np.testing.assert_array_equal(square, (h * h).astype(np.float32))
