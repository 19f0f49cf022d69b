"""The ONNX model-zoo layout: model.{onnx,tflite} beside test_data_set_N/{input,output}_K.pb."""

from pathlib import Path
from typing import Any

import numpy.typing as npt
import onnx

Array = npt.NDArray[Any]
Tensors = dict[str, Array]


def write_data_set(folder: Path, number: int, inputs: Tensors, outputs: Tensors) -> None:
    data = folder / f"test_data_set_{number}"
    data.mkdir(parents=True, exist_ok=True)
    for kind, tensors in (("input", inputs), ("output", outputs)):
        for position, (name, array) in enumerate(tensors.items()):
            proto = onnx.numpy_helper.from_array(array, name)
            onnx.save_tensor(proto, data / f"{kind}_{position}.pb")


def find_model(folder: Path) -> Path | None:
    files = (folder / name for name in ("model.onnx", "model.tflite"))
    return next((file for file in files if file.exists()), None)


def read_named(data: Path, kind: str) -> Tensors:
    count = len(list(data.glob(f"{kind}_*.pb")))
    protos = [onnx.load_tensor(data / f"{kind}_{position}.pb") for position in range(count)]
    return {proto.name: onnx.numpy_helper.to_array(proto) for proto in protos}


def read_data_set(folder: Path, number: int = 0) -> tuple[Tensors, Tensors]:
    """Inputs and expected outputs, under the model's names: stored tensors often have none."""
    data = folder / f"test_data_set_{number}"
    if not (folder / "model.onnx").exists():
        return read_named(data, "input"), read_named(data, "output")
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}

    def read(kind: str, names: list[str]) -> Tensors:
        return {
            name: onnx.numpy_helper.to_array(onnx.load_tensor(data / f"{kind}_{position}.pb"))
            for position, name in enumerate(names)
        }

    return (
        read("input", [value.name for value in graph.input if value.name not in weights]),
        read("output", [value.name for value in graph.output]),
    )
