#!/usr/bin/env python3
"""Trains testdata/shapes: a small CNN that tells four outlines apart in noisy 24x24 pictures.

The pictures are drawn here, from a seed. Data set N holds one picture of class N, with PyTorch's
answer. Needs the packages of bench/requirements.txt.
"""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

CLASSES = ["circle", "square", "triangle", "cross"]
SIZE = 24
FOLDER = Path(__file__).parent / "shapes"


def uniform(count: int, low: float, high: float) -> Tensor:
    return torch.empty(count, 1, 1).uniform_(low, high)


def draw(labels: Tensor) -> Tensor:
    """One outline for each label, at a random place, size and angle."""
    count = len(labels)
    axis = torch.linspace(-1, 1, SIZE)
    across = axis.view(1, 1, SIZE) - uniform(count, -0.2, 0.2)
    down = axis.view(1, SIZE, 1) - uniform(count, -0.2, 0.2)
    angle, radius = uniform(count, -0.4, 0.4), uniform(count, 0.4, 0.7)
    x = across * angle.cos() - down * angle.sin()
    y = across * angle.sin() + down * angle.cos()
    box = torch.maximum(x.abs(), y.abs())
    distances = [
        torch.hypot(x, y) - radius,
        box - 0.85 * radius,
        torch.maximum(0.866 * x.abs() - 0.5 * y, y) - 0.55 * radius,
        torch.maximum(torch.minimum(x.abs(), y.abs()), box - radius),
    ]
    distance = torch.stack(distances)[labels, torch.arange(count)]
    ink = torch.exp(-((distance / 0.07) ** 2))
    return (ink + 0.15 * torch.randn_like(ink)).unsqueeze(1)


def block(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]


def train() -> nn.Module:
    model = nn.Sequential(
        *block(1, 8),
        nn.MaxPool2d(2),
        *block(8, 16),
        nn.MaxPool2d(2),
        *block(16, 32),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, len(CLASSES)),
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(300):
        labels = torch.randint(len(CLASSES), (32,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(draw(labels)), labels).backward()
        optimiser.step()
    return nn.Sequential(model, nn.Softmax(dim=1)).eval().requires_grad_(False)


def save(model: nn.Module) -> None:
    pictures = draw(torch.arange(len(CLASSES))).split(1)
    for label, picture in enumerate(pictures):
        data = FOLDER / f"test_data_set_{label}"
        data.mkdir(parents=True, exist_ok=True)
        tensors = {"input_0": ("image", picture), "output_0": ("scores", model(picture))}
        for file, (name, tensor) in tensors.items():
            proto = onnx.numpy_helper.from_array(tensor.numpy(), name)
            onnx.save_tensor(proto, data / f"{file}.pb")
    path = FOLDER / "model.onnx"
    torch.onnx.export(
        model,
        pictures[:1],
        path,
        input_names=["image"],
        output_names=["scores"],
        opset_version=17,
        dynamo=False,
    )
    exported = onnx.load(path)
    onnx.helper.set_model_props(exported, {"classes": ",".join(CLASSES)})
    onnx.save(exported, path)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = train()
    labels = torch.randint(len(CLASSES), (1000,))
    accuracy = (model(draw(labels)).argmax(dim=1) == labels).float().mean()
    print(f"accuracy on 1,000 new pictures: {accuracy:.1%}")
    save(model)


if __name__ == "__main__":
    main()
