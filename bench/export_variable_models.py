#!/usr/bin/env python3
"""Writes models of variable size to OUT_DIR/NAME/, in the model-zoo layout.

The voices are trained, and come from Hugging Face unedited. The detectors have seeded weights.
Expected outputs are ONNX Runtime's without optimisations, and flags.txt has the flags for Ingot.
"""

import argparse
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from torch import nn

import zoo
from cpu_peers import onnx_session
from zoo import Tensors


@dataclass(frozen=True)
class Recipe:
    write_model: Callable[[Path], object]
    flags: str
    data_sets: Callable[[], list[Tensors]]  # the first is the one to time


def download(repository: str, file: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, file), path)


def phonemes(count: int, symbols: int) -> zoo.Array:
    return np.random.default_rng(count).integers(14, symbols, (1, count))


def piper_inputs() -> list[Tensors]:
    without_noise = np.array([0, 1, 0], np.float32)
    return [
        {"input": phonemes(n, 60), "input_lengths": np.array([n]), "scales": without_noise}
        for n in (101, 23, 3)
    ]


def kokoro_inputs() -> list[Tensors]:
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    return [
        {"input_ids": np.pad(phonemes(n, 68), ((0, 0), (1, 1))), "style": style, "speed": speed}
        for n, speed in ((40, np.ones(1, np.float32)), (9, np.full(1, 1.3, np.float32)))
    ]


def pictures(batch: int, height: int, width: int) -> torch.Tensor:
    """Noise with detail at every scale, as a photograph has."""
    generator = torch.Generator().manual_seed(batch * height * width)
    octaves = [torch.rand(batch, 3, side, side, generator=generator) for side in (4, 16, 64, 256)]
    resized = [nn.functional.interpolate(x, (height, width), mode="bilinear") for x in octaves]
    return torch.stack(resized).mean(0)


def settle_batch_norms(model: nn.Module, run: Callable[[], object]) -> None:
    """Without its statistics, a seeded network gives every box the same score."""
    model.eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            module.train()
    with torch.no_grad():
        run()
    model.eval()


def write_yolo(path: Path) -> None:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    from ultralytics import YOLO

    yolo = YOLO("yolo11n.yaml")
    network = yolo.model
    settle_batch_norms(network, lambda: network(pictures(2, 640, 640)))
    for branch in network.model[-1].cv3:
        nn.init.zeros_(branch[-1].bias)
    with torch.no_grad():  # one box in a hundred is to pass the exporter's threshold of 0.25
        best = network(pictures(1, 640, 640))[0][0, 4:].amax(0).logit()
        for branch in network.model[-1].cv3:
            branch[-1].bias -= best.quantile(0.99) - torch.tensor(0.25).logit()
    network.pt_path = str(path.with_suffix(".pt"))
    yolo.export(format="onnx", nms=True, dynamic=True, batch=2, opset=17)


def mask_rcnn(**options: object) -> nn.Module:
    """As seeded, it would find nothing, and give its masks logits in the hundreds."""
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(box_score_thresh=0.02, **options)
    model.roi_heads.mask_predictor.mask_fcn_logits.weight.data *= 0.1
    return cast(nn.Module, model)


def write_detector(build: Callable[[], nn.Module], height: int, width: int, path: Path) -> None:
    model = build()
    settle_batch_norms(model, lambda: model(pictures(4, height, width)))
    torch.onnx.export(
        model,
        (list(pictures(1, height, width)),),
        path,
        input_names=["image"],
        opset_version=17,
        dynamo=False,
    )


def detector(build: Callable[..., nn.Module], height: int, width: int, flags: str = "") -> Recipe:
    def data_sets() -> list[Tensors]:
        return [{"image": picture.numpy()} for picture in pictures(2, height, width)]

    seeded = partial(build, weights=None, weights_backbone=None)
    return Recipe(partial(write_detector, seeded, height, width), flags, data_sets)


KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
KOKORO_FLAGS = "--dim sequence_length=3..512 --limit 2000"
RECIPES = {
    "piper": Recipe(
        partial(
            download, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        ),
        "--dim batch_size=1 --dim phonemes=1..512 --limit 2000",
        piper_inputs,
    ),
    "kokoro": Recipe(partial(download, KOKORO, "onnx/model.onnx"), KOKORO_FLAGS, kokoro_inputs),
    "kokoro_quantized": Recipe(
        partial(download, KOKORO, "onnx/model_quantized.onnx"), KOKORO_FLAGS, kokoro_inputs
    ),
    "yolo11n_nms": Recipe(
        write_yolo,
        "--dim batch=1..2 --dim height=32*h --dim h=1..20 --dim width=32*w --dim w=1..20",
        lambda: [
            {"images": pictures(*size).numpy()}
            for size in ((1, 640, 640), (2, 384, 640), (1, 32, 96))
        ],
    ),
    "ssdlite": detector(torchvision.models.detection.ssdlite320_mobilenet_v3_large, 320, 320),
    "fcos": detector(
        partial(torchvision.models.detection.fcos_resnet50_fpn, min_size=480), 480, 640
    ),
    "mask_rcnn": detector(mask_rcnn, 480, 640),
}


def export(recipe: Recipe, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    recipe.write_model(folder / "model.onnx")
    (folder / "flags.txt").write_text(recipe.flags + "\n")
    session = onnx_session(folder / "model.onnx", is_optimised=False)
    names = [output.name for output in session.get_outputs()]
    for number, inputs in enumerate(recipe.data_sets()):
        outputs = dict(zip(names, session.run(None, inputs), strict=True))
        zoo.write_data_set(folder, number, inputs, outputs)
        print(folder.name, {name: array.shape for name, array in outputs.items()}, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(RECIPES))
    arguments = parser.parse_args()
    for name in arguments.names or RECIPES:
        export(RECIPES[name], arguments.out_dir / name)


if __name__ == "__main__":
    main()
