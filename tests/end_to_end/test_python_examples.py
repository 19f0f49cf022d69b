"""examples/python, on small models. The assistant's tokenizer and phonemizer take no part."""

import sys
import wave

import assistant
import numpy as np
import pytest

import ingot
import tool
from gguf_models import Model
from gguf_reference import Reference
from test_generate import greedy
from tool import ROOT, assert_close, make_model


def resized(pixels, size, axis):
    """Bilinear, with samples at the pixels' centres."""
    places = (np.arange(size) + 0.5) * pixels.shape[axis] / size - 0.5
    return np.apply_along_axis(lambda row: np.interp(places, range(len(row)), row), axis, pixels)


@pytest.mark.parametrize(
    ("width", "height", "inner", "top", "left"),
    [(320, 180, (18, 32), 3, 0), (101, 160, (24, 15), 0, 8)],
)
def test_a_frame_is_letterboxed_in_the_bundle(width, height, inner, top, left, tmp_path):
    detector = make_model("(float[1, 3, 24, 32] image) => (float[1, 3, 24, 32] y) {y = Neg(image)}")
    script, whole = ROOT / "examples/python/letterbox.py", tmp_path / "whole.onnx"
    source = tool.save(detector, tmp_path / "detector.onnx")
    tool.ingot(script, source, whole, "--frame", width, height, tool=sys.executable)
    bundle = ingot.compile(whole, tmp_path / "bundle")
    model = ingot.load(bundle)

    frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    expected = np.full((24, 32, 3), 114, np.float32)
    picture = resized(resized(frame, inner[0], 0), inner[1], 1)
    expected[top : top + inner[0], left : left + inner[1]] = picture
    assert_close(model.run({"frame": frame}).values(), [-expected.transpose(2, 0, 1)[None] / 255])
    place = [float(model.metadata[f"letterbox.{name}"]) for name in ("ratio", "top", "left")]
    assert place == [min(24 / height, 32 / width), top, left]
    assert tool.inspect(bundle)["variants"][0]["arena_bytes"] < frame.nbytes  # so no f32 copy


def test_the_assistant_goes_on_from_its_cache_and_stops_at_the_end_token(tmp_path):
    source, prompt = Model(layers=1), [5, 9, 2, 40, 7, 7, 11]
    reference = Reference(source.save(tmp_path / "model.gguf"))
    [expected] = greedy(lambda said: reference.logits([(said, 0)], [-1]).argmax(), [prompt], 5)
    source.settings["/tokenizer.ggml.eos_token_id"] = expected[-1]
    path, dims = source.save(tmp_path / "ending.gguf"), {"n": (1, 4), "context": 32}
    model = ingot.load(ingot.compile(path, tmp_path / "bundle", dims=dims))
    assert list(assistant.generate(model, prompt, 0, most=2)) == expected[:2]
    assert list(assistant.generate(model, prompt + expected[:3], len(prompt) + 2)) == expected[3:4]


def test_the_assistant_writes_only_the_samples_that_were_spoken(tmp_path):
    """This voice gives a sample for each phoneme but zero."""
    graph = """(int64[1, n] input, int64[1] input_lengths, float[3] scales) => (float[?] output) {
        is_voiced = Cast<to = 9>(input)
        flags = Squeeze(is_voiced, first)
        levels = Cast<to = 1>(input)
        voiced = Compress(levels, flags)
        output = Div(voiced, four)
    }"""
    source = make_model(graph, first=[0], four=np.float32(4))
    voice = ingot.load(ingot.compile(source, tmp_path / "bundle", dims={"n": (1, 3)}))
    assistant.speak(voice, [[1, 0, 2, 0, 9], [0, 1]], 16000, tmp_path / "answer.wav")
    with wave.open(str(tmp_path / "answer.wav")) as file:
        assert np.frombuffer(file.readframes(9), "<i2").tolist() == [8191, 16383, 32767, 8191]
