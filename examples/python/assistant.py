"""Chats with a GGUF model, a turn a line, and speaks each answer into a WAV file with Piper.

Needs `pip install jinja2 piper-tts transformers`, for the tokenizer and the phonemizer only.
"""

import argparse
import json
import sys
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import ingot


def generate(model: ingot.Model, prompt: list[int], past: int, most: int = 256) -> Iterator[int]:
    """The likeliest tokens after `prompt`, of which the cache holds the first `past` already."""
    chunk = model.entries["prefill"].inputs["input_ids"].shape[1]
    for start in range(past, len(prompt), chunk):
        ids = np.array([prompt[start : start + chunk]])
        outputs = model.run({"input_ids": ids}, entry="prefill", dims={"past": start})
    end = int(model.metadata["tokenizer.ggml.eos_token_id"])
    for position in range(len(prompt), len(prompt) + most):
        token = int(outputs["logits"].argmax())
        if token == end:
            return
        outputs = model.run({"input_ids": [[token]]}, entry="decode", dims={"past": position})
        yield token


def speak(voice: ingot.Model, sentences: Iterable[list[int]], rate: int, path: Path) -> None:
    """Each sentence is a list of phoneme numbers."""
    longest = voice.inputs["input"].shape[1]
    scales = np.array([0.667, 1, 0.8], np.float32)  # noise, length, and the durations' noise
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        for ids in sentences:
            for start in range(0, len(ids), longest):
                part = ids[start : start + longest]
                inputs = {"input": [part], "input_lengths": [len(part)], "scales": scales}
                samples = voice.run(inputs)["output"]
                file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())


def main() -> None:
    from piper.phoneme_ids import phonemes_to_ids
    from piper.phonemize_espeak import EspeakPhonemizer
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the GGUF model's bundle")
    parser.add_argument("tokenizer", help="a folder, or a name on Hugging Face")
    parser.add_argument("voice", help="the voice's bundle")
    parser.add_argument("voice_config", type=Path, help="the voice's .onnx.json")
    arguments = parser.parse_args()
    model, voice = ingot.load(arguments.model), ingot.load(arguments.voice)
    tokenizer, phonemizer = AutoTokenizer.from_pretrained(arguments.tokenizer), EspeakPhonemizer()
    config = json.loads(arguments.voice_config.read_bytes())

    messages, cached = [], list[int]()
    for turn, line in enumerate(sys.stdin):
        messages.append({"role": "user", "content": line.strip()})
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        prompt = tokenizer.encode(text, add_special_tokens=False)
        past = 0
        while past < min(len(cached), len(prompt) - 1) and cached[past] == prompt[past]:
            past += 1
        reply = list(generate(model, prompt, past))
        cached, answer = prompt + reply, tokenizer.decode(reply, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
        print(answer, flush=True)

        phonemes = phonemizer.phonemize(config["espeak"]["voice"], answer)
        sentences = (phonemes_to_ids(each, config["phoneme_id_map"]) for each in phonemes)
        speak(voice, sentences, config["audio"]["sample_rate"], Path(f"answer_{turn}.wav"))


if __name__ == "__main__":
    main()
