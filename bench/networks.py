"""The benchmark networks as PyTorch modules, each with the inputs that it is measured on.

A name always gives the same weights and inputs, so an exported model and its PyTorch peer can be
made apart. Names that start with `trained_` download their weights from Hugging Face; the others
draw them from a seed and need no network.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

Inputs = dict[str, Tensor]


def images(batch: int, size: int) -> Inputs:
    """Roughly 1/f noise with zero mean and unit variance, like a normalised photograph."""
    octaves = [torch.randn(batch, 3, size >> k, size >> k) for k in range(7)]
    layers = [nn.functional.interpolate(octave, size=size, mode="bilinear") for octave in octaves]
    image = torch.stack(layers).sum(dim=0)
    return {"image": (image - image.mean()) / image.std()}


def tokens(batch: int, length: int) -> Inputs:
    """[CLS] ... [SEP] and then padding, so that the attention mask matters."""
    used = length * 25 // 32
    position = torch.arange(length).expand(batch, length)
    mask = (position < used).long()
    ids = torch.randint(1000, 30522, (batch, length)) * mask
    ids[:, 0], ids[:, used - 1] = 101, 102
    segment = (position >= used // 2).long() * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": segment}


def spectrograms(batch: int, frames: int) -> Inputs:
    """Noise in the range of Whisper's 80 log-mel bands."""
    return {"input_features": 0.5 * torch.randn(batch, 80, frames)}


class Encoder(nn.Module):
    """A BERT model that takes positional inputs and returns one tensor, as exporters like."""

    def __init__(self, bert: nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        result = self.bert(
            input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids
        )
        hidden: Tensor = result.last_hidden_state
        return hidden


def minilm() -> nn.Module:
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return Encoder(BertModel(config, add_pooling_layer=False))


def trained_minilm() -> nn.Module:
    from transformers import BertModel

    name = "sentence-transformers/all-MiniLM-L6-v2"
    return Encoder(BertModel.from_pretrained(name, add_pooling_layer=False))


class WhisperEncoder(nn.Module):
    """The encoder of a Whisper model, which returns one tensor."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_features: Tensor) -> Tensor:
        hidden: Tensor = self.encoder(input_features).last_hidden_state
        return hidden


def whisper_base() -> nn.Module:
    from transformers import WhisperConfig, WhisperModel

    config = WhisperConfig(
        d_model=512,
        encoder_layers=6,
        encoder_attention_heads=8,
        encoder_ffn_dim=2048,
        decoder_layers=0,
    )
    return WhisperEncoder(WhisperModel(config).encoder)


def trained_whisper(size: str) -> nn.Module:
    from transformers import WhisperModel

    return WhisperEncoder(WhisperModel.from_pretrained(f"openai/whisper-{size}").encoder)


class UNet(nn.Module):
    """Five levels of two convolutions, each with GroupNorm and SiLU, and bilinear upsampling."""

    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256, 512]
        self.down = nn.ModuleList(self.level(*pair) for pair in pairwise([3, *widths]))
        self.up = nn.ModuleList(self.level(a + b, b) for a, b in pairwise(reversed(widths)))
        self.head = nn.Conv2d(widths[0], 3, 1)

    @staticmethod
    def level(given: int, width: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (given, width):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.GroupNorm(8, width), nn.SiLU()]
        return nn.Sequential(*layers)

    def forward(self, image: Tensor) -> Tensor:
        skips = [self.down[0](image)]
        for level in self.down[1:]:
            skips.append(level(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for level in self.up:
            larger = nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
            x = level(torch.cat([skips.pop(), larger], dim=1))
        result: Tensor = self.head(x)
        return result


def from_torchvision(name: str) -> nn.Module:
    import torchvision

    model: nn.Module = torchvision.models.get_model(name, weights=None)
    # onnxscript 0.5.6 names a folded BatchNorm bias after the convolution's input, so two bias-free
    # convolutions on one input silently share it. An explicit bias folds to the same structure.
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is None:
            layer.bias = nn.Parameter(torch.zeros(layer.out_channels))
    return model


def from_timm(name: str, *, pretrained: bool = False) -> nn.Module:
    import timm

    model: nn.Module = timm.create_model(name, pretrained=pretrained)
    return model


@dataclass(frozen=True)
class Network:
    construct: Callable[[], nn.Module]
    make_inputs: Callable[[int, int], Inputs]
    size: int  # the side of the image, or the length of the sequence
    batch: int = 1


SEEDED = {
    "resnet18": Network(partial(from_torchvision, "resnet18"), images, 224),
    "resnet50": Network(partial(from_torchvision, "resnet50"), images, 224),
    "mobilenet_v2": Network(partial(from_torchvision, "mobilenet_v2"), images, 224),
    "efficientnet_b0": Network(partial(from_torchvision, "efficientnet_b0"), images, 224),
    "fastvit_t8": Network(partial(from_timm, "fastvit_t8"), images, 256),
    "vit_small": Network(partial(from_timm, "vit_small_patch16_224"), images, 224),
    "minilm_l6": Network(minilm, tokens, 128),
}
TRAINED = {
    "trained_resnet18": Network(
        partial(from_timm, "resnet18.a1_in1k", pretrained=True), images, 224
    ),
    "trained_resnet50": Network(
        partial(from_timm, "resnet50.a1_in1k", pretrained=True), images, 224
    ),
    "trained_minilm": Network(trained_minilm, tokens, 128),
    "trained_whisper_tiny_encoder": Network(partial(trained_whisper, "tiny"), spectrograms, 3000),
    "trained_whisper_base_encoder": Network(partial(trained_whisper, "base"), spectrograms, 3000),
}
# Seeded too, but only a GPU is worth timing on these.
LARGE = {
    "vit_base": Network(partial(from_timm, "vit_base_patch16_224"), images, 224),
    "resnet50_batch32": Network(partial(from_torchvision, "resnet50"), images, 224, 32),
    "minilm_l6_batch32": Network(minilm, tokens, 128, 32),
    "whisper_base_encoder": Network(whisper_base, spectrograms, 3000),
    "unet": Network(UNet, images, 512),
}
# Other families, to see whether speed carries over.
OTHERS = {
    name: Network(partial(from_timm, name), images, size)
    for name, size in {
        "convnext_tiny": 224,
        "densenet121": 224,
        "ghostnet_100": 224,
        "inception_v3": 299,
        "levit_128s": 224,
        "mobilenetv3_large_100": 224,
        "mobilevit_xs": 256,
        "regnety_004": 224,
        "resnext50_32x4d": 224,
        "swin_tiny_patch4_window7_224": 224,
    }.items()
}
NETWORKS = SEEDED | TRAINED | LARGE | OTHERS
NORMS = nn.BatchNorm2d | nn.GroupNorm | nn.LayerNorm


def randomise(model: nn.Module) -> None:
    """Default initialisers leave zeros, ones and 1e-5 layer scales, which hide compiler bugs."""
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear) and name == "weight":
                parameter.normal_(0, 1 / math.sqrt(parameter[0].numel()))
            elif isinstance(module, NORMS) and name == "weight":
                parameter.uniform_(0.6, 1.2)
            elif name == "gamma":  # timm's layer scale
                parameter.uniform_(0.1, 0.5)
            else:  # biases, embeddings, class token
                parameter.normal_(0, 0.1)


def calibrate(model: nn.Module, batch: Inputs) -> None:
    """Sets each BatchNorm's statistics to those of its input, jittered, in one pass."""

    def adopt_statistics(norm: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        variance, mean = torch.var_mean(arguments[0], dim=(0, 2, 3))
        shift = 0.1 * variance.sqrt() * torch.randn_like(mean)
        stretch = torch.empty_like(variance).uniform_(0.8, 1.25)
        norm.get_buffer("running_mean").copy_(mean + shift)
        norm.get_buffer("running_var").copy_((variance + 0.1 * variance.mean()) * stretch)

    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    if not norms:
        return
    hooks = [norm.register_forward_pre_hook(adopt_statistics) for norm in norms]
    model(*batch.values())
    for hook in hooks:
        hook.remove()


def build(name: str) -> tuple[nn.Module, Inputs]:
    """The network ready for inference on the CPU, and its inputs."""
    network = NETWORKS[name]
    model = network.construct().eval().requires_grad_(False)
    torch.manual_seed(0)
    if name not in TRAINED:
        randomise(model)
        calibrate(model, network.make_inputs(8, network.size))
    if name.startswith("fastvit"):  # fold the training-time branches, as a deployment does
        from timm.utils.model import reparameterize_model

        model = reparameterize_model(model).eval().requires_grad_(False)
    return model, network.make_inputs(network.batch, network.size)
