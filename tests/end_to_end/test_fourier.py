"""Fourier transforms of every kind of length, against NumPy in f64."""

import numpy as np
import pytest

from onnx_cases import model_of
from tool import TARGETS, assert_close, compile_model, make_model, random, run_bundle


def parts(z):
    return np.stack([z.real, z.imag], -1)


def as_complex(x):
    return x[..., 0].astype(np.float64) + 1j * x[..., 1]


# One product; a prime one; two and three steps; a large prime, alone and as a factor.
@pytest.mark.parametrize("length", [1, 20, 127, 400, 3**8, 131, 6 * 211])
def test_each_kind_of_transform(length, tmp_path):
    nodes = """a = DFT(z) b = DFT<inverse = 1>(z) c = DFT<onesided = 1>(x)
        d = DFT<inverse = 1, onesided = 1>(z, length) e = DFT(short, length)"""
    x, z, short = random(2, length, 1), random(2, length, 2), random(1, length // 3 + 1, 2)
    inputs = {"x": x, "z": z, "short": short}
    model, _ = model_of(nodes, inputs, "a b c d e", length=np.int64(length))
    expected = [
        parts(np.fft.fft(as_complex(z))),
        parts(np.fft.ifft(as_complex(z))),
        parts(np.fft.rfft(x[..., 0].astype(np.float64))),
        np.fft.irfft(as_complex(z), length)[..., None],
        parts(np.fft.fft(as_complex(short), length)),
    ]
    outputs = run_bundle(compile_model(model, tmp_path), inputs)
    assert_close(outputs, [want.astype(np.float32) for want in expected], 3e-6)


@pytest.mark.parametrize("length", [20, 400])
def test_a_negative_mean_has_the_phase_that_pytorch_gives_it(length, tmp_path):
    model, inputs = model_of("y = DFT<onesided = 1>(x)", {"x": random(1, length, 1) - 2}, "y")
    real, imaginary = run_bundle(compile_model(model, tmp_path), inputs)[0][0, 0]
    assert 0 < imaginary < -1e-11 * real


def test_a_long_transform_in_f64_keeps_its_digits(tmp_path):
    z = random(1, 10007, 2).astype(np.float64)
    model, inputs = model_of("y = DFT(z)", {"z": z}, "y")
    outputs = run_bundle(compile_model(model, tmp_path), inputs)
    assert_close(outputs, [parts(np.fft.fft(as_complex(z)))], 1e-13)


def test_a_spectrogram_of_any_length_has_a_small_bundle(backend, tmp_path):
    window = np.hanning(2048).astype(np.float32)
    model = make_model(
        "(float[batch, n, 1] x) => (float[?, ?, ?, 2] y) { y = STFT(x, hop, window) }",
        hop=np.int64(512),
        window=window,
    )
    sizes = ["--dim", "batch=1..2", "--dim", "n=2048..16000"]
    bundle = compile_model(model, tmp_path, "--target", TARGETS[backend], *sizes)
    assert bundle.stat().st_size < 400_000
    for x in random(1, 2048, 1), random(2, 5000, 1):
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 2048, 1)[:, ::512]
        expected = parts(np.fft.rfft(frames.astype(np.float64) * window)).astype(np.float32)
        # A GPU may multiply in tf32.
        assert_close(run_bundle(bundle, {"x": x}), [expected], 1e-3 if backend == "cuda" else 3e-6)
