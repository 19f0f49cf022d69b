#!/usr/bin/env python3
"""Times one token of GPT-2 on CUDA in f16 beside PyTorch, and prints a Markdown table.

The weights are seeded, so nothing is downloaded. Their likeliest tokens lie close together, so a
generated token passes if its score in f32 is within the tolerance for f16 of the best one.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import GPT2Config, GPT2LMHeadModel

import compare
import decode
import gpu_peers
import networks
from contenders import ONE_ROUND, CommandError, Contender, run_command

sys.path.append(str(compare.ROOT / "examples/gpt2"))
from export import export

CHECKED_TOKENS = 16


class Step(nn.Module):
    """The token after a prompt, over a cache that is allocated once: what compiles best."""

    def __init__(self, model: GPT2LMHeadModel, prompt: Tensor) -> None:
        super().__init__()
        self.model, self.past = model, prompt.shape[1]
        for number, layer in enumerate(model(prompt).past_key_values.layers):
            for kind, cache in (("keys", layer.keys), ("values", layer.values)):
                self.register_buffer(f"{kind}{number}", nn.functional.pad(cache, (0, 0, 0, 1)))

    def forward(self, token: Tensor) -> Tensor:
        body = self.model.transformer
        x = body.wte(token) + body.wpe.weight[self.past]
        for number, block in enumerate(body.h):
            keys, values = getattr(self, f"keys{number}"), getattr(self, f"values{number}")
            query, key, value = block.attn.c_attn(block.ln_1(x)).view(3, 1, keys.shape[1], 1, -1)
            keys[:, :, self.past :], values[:, :, self.past :] = key, value
            mixed = nn.functional.scaled_dot_product_attention(query, keys, values)
            x = x + block.attn.c_proj(mixed.reshape(x.shape))
            hidden = nn.functional.gelu(block.mlp.c_fc(block.ln_2(x)), approximate="tanh")
            x = x + block.mlp.c_proj(hidden)
        logits: Tensor = self.model.lm_head(body.ln_f(x))
        return logits


def seeded_model() -> GPT2LMHeadModel:
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config()).eval().requires_grad_(False)
    networks.randomise(model)
    return model


def check_tokens(model: GPT2LMHeadModel, prompt: list[int], tokens: list[int]) -> None:
    scores = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
    shortfall = scores.amax(dim=1) - scores[range(CHECKED_TOKENS), tokens]
    if shortfall.max() > compare.F16_TOLERANCE * scores.abs().max():
        raise CommandError(f"wrong tokens: {tokens}")


def ingot(
    model: GPT2LMHeadModel, prompt: list[int], options: argparse.Namespace, scratch: Path
) -> Contender:
    source, bundle = scratch / "model.onnx", scratch / "model.bundle"
    export(model, source)
    flags = ["--target", options.target, "--precision", "f16", *decode.ENTRIES]
    run_command(options.ingot, "compile", source, "-o", bundle, *flags)
    program = options.ingot.parent / "examples/gpt2/generate"
    check_tokens(model, prompt, decode.generate(program, bundle, prompt, CHECKED_TOKENS))

    def median_ms() -> float:
        step = ["--entry", "decode", "--dim", f"past={len(prompt)}", "--device-io", *ONE_ROUND]
        return float(json.loads(run_command(options.ingot, "bench", bundle, *step))["median_ms"])

    return Contender("Ingot", [], median_ms)


def pytorch(model: GPT2LMHeadModel, tokens: Tensor) -> list[Contender]:
    expected = {"logits": model(tokens).logits[:, -1:].numpy()}
    step = Step(model, tokens[:, :-1]).to("cuda", torch.float16)
    peers = gpu_peers.pytorch_forms(step, [tokens[:, -1:].cuda()], compiled=True)
    if wrong := [
        p.name for p in peers if compare.error(p.outputs, expected) > compare.F16_TOLERANCE
    ]:
        raise CommandError(f"wrong result from {', '.join(wrong)}")
    return peers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--past", type=int, default=64, metavar="N", help="tokens in the cache; default: 64")
    add("--rounds", type=int, default=5, metavar="N", help="default: 5")
    add("--target", default="ptx:sm_90a")
    options = compare.parse(parser)

    model = seeded_model()
    tokens = torch.randint(model.config.vocab_size, (1, options.past + 1))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            own = ingot(model, tokens[0, :-1].tolist(), options, Path(scratch))
            row = compare.time_all(own, pytorch(model, tokens), options.rounds)
    except CommandError as failure:
        sys.exit(f"error: {failure}")
    compare.print_table([{"model": "gpt2"} | row])


if __name__ == "__main__":
    main()
