"""The run times that Ingot is compared with on a GPU.

Inputs and outputs stay on the device, and each call is waited for, as Ingot's are.
"""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx

from contenders import Contender, time_calls
from zoo import Tensors


def pytorch_forms(model: Any, arguments: list[Any], *, compiled: bool) -> list[Contender]:
    """A module on CUDA, run in each of PyTorch's ways. The first is eager."""
    import torch

    def peer(name: str, launch: Callable[[], Any]) -> Contender:
        def call() -> Any:
            result = launch()
            torch.cuda.synchronize()
            return result

        return Contender(name, [call().float().cpu().numpy()], lambda: time_calls(call))

    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    peers = [peer("PyTorch eager", lambda: model(*arguments))]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = model(*arguments)

    def replay() -> Any:
        graph.replay()
        return captured

    peers.append(peer("PyTorch CUDA graph", replay))
    if compiled:
        overhead = torch.compile(model, mode="reduce-overhead")
        peers.append(peer("torch.compile", lambda: overhead(*arguments)))
        options = {"triton.cudagraphs": True, "freezing": True}
        with torch._inductor.config.patch(options):
            frozen = torch.compile(copy.deepcopy(model), options=options)
            peers.append(peer("torch.compile, frozen", lambda: frozen(*arguments)))
    return peers


def pytorch(network: str, inputs: Tensors, precision: str, *, compiled: bool) -> list[Contender]:
    import torch

    import networks

    # cuDNN takes TF32 for f32 unless it is told not to.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.float16 if precision == "f16" else torch.float32
    tensors = [torch.tensor(array, device="cuda") for array in inputs.values()]
    arguments = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]
    model = networks.build(network)[0].to("cuda", dtype)
    return pytorch_forms(model, arguments, compiled=compiled)


def tinygrad_device() -> str:
    from tinygrad import Device

    return str(Device["CL"].device_name)


def matrices_in(model: Path) -> set[str]:
    """The names of the model's constants that have more than one axis."""
    graph = onnx.load(model, load_external_data=False).graph
    constants = {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    constants |= {tensor.name: tensor for tensor in graph.initializer}
    return {name for name, tensor in constants.items() if len(tensor.dims) > 1}


def tinygrad(model: Path, inputs: Tensors, beam: int) -> Contender:
    """On OpenCL, under its JIT. `beam` is the width of its search for each kernel, or 0."""
    from tinygrad import Context, Device, Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    with Context(DEV="CL", BEAM=beam):
        runner = OnnxRunner(model)
        runner.const_names -= matrices_in(model)  # its shortcut for constant indices fails on these
        tensors = {name: Tensor(array.copy()).realize() for name, array in inputs.items()}
        launch = TinyJit(lambda **given: [value.realize() for value in runner(given).values()])

        def call() -> Any:
            results = launch(**tensors)
            Device["CL"].synchronize()
            return results

        for _ in range(2):  # one call compiles, and the next records
            call()
        outputs = [result.numpy() for result in call()]
    name = f"tinygrad, beam {beam}" if beam else "tinygrad"
    return Contender(name, outputs, lambda: time_calls(call))
