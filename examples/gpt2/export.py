"""Exports a GPT-2-class model to ONNX, with its key-value cache as inputs and outputs.

Beside model.onnx it writes prompt.txt, the prompt's token numbers, and expected.txt, the tokens
that PyTorch's greedy decoding adds to it.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel


class Step(torch.nn.Module):
    """New tokens and the cache so far give the last token's logits and the longer cache."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        result = self.model(tokens, past_key_values=cache, logits_to_keep=1)
        layers = result.past_key_values.layers
        return result.logits, *(part for layer in layers for part in (layer.keys, layer.values))


def export(model: PreTrainedModel, path: Path) -> None:
    layers = model(torch.zeros(1, 3, dtype=torch.long)).past_key_values.layers
    past = [part for layer in layers for part in (layer.keys, layer.values)]
    names = [f"{number}.{kind}" for number in range(len(layers)) for kind in ("key", "value")]
    any_length = torch.export.Dim.DYNAMIC
    program = torch.onnx.export(
        Step(model).eval(),
        (torch.zeros(1, 2, dtype=torch.long), *past),
        input_names=["tokens", *(f"past.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=({1: any_length}, tuple({2: any_length} for _ in past)),
        verbose=False,
    )
    assert program is not None
    tokens, *caches = program.model.graph.inputs
    program.rename_axes({tokens.shape[1]: "new", **{cache.shape[2]: "past" for cache in caches}})
    program.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--prompt", default="The best way to learn a new language is")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).eval()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    prompt = tokenizer(arguments.prompt).input_ids
    generated: list[int] = []
    with torch.no_grad():
        export(model, arguments.folder / "model.onnx")
        for _ in range(arguments.tokens):
            generated.append(int(model(torch.tensor([prompt + generated])).logits[0, -1].argmax()))
    for name, tokens in (("prompt.txt", prompt), ("expected.txt", generated)):
        (arguments.folder / name).write_text(" ".join(map(str, tokens)) + "\n")
    print(tokenizer.decode(prompt + generated))


if __name__ == "__main__":
    main()
