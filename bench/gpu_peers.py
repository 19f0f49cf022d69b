"""The run times that Ingot is compared with on a GPU.

Inputs and outputs stay on the device, and each call is waited for, as Ingot's are.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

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
        overhead = torch.compile(model, mode="reduce-overhead", dynamic=False)
        peers.append(peer("torch.compile", lambda: overhead(*arguments)))
        options = {"triton.cudagraphs": True, "freezing": True}
        with torch._inductor.config.patch(options):
            frozen = torch.compile(copy.deepcopy(model), options=options, dynamic=False)
            peers.append(peer("torch.compile, frozen", lambda: frozen(*arguments)))
    return peers


def pytorch(network: str, inputs: Tensors, precision: str, *, compiled: bool) -> list[Contender]:
    import torch

    import networks

    # Otherwise torch.compile soon reaches its limit of recompilations, and silently runs eagerly.
    torch.compiler.reset()
    # cuDNN takes TF32 for f32 unless it is told not to.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.float16 if precision == "f16" else torch.float32
    tensors = [torch.tensor(array, device="cuda") for array in inputs.values()]
    arguments = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]
    model = networks.build(network)[0].to("cuda", dtype)
    peers = pytorch_forms(model, arguments, compiled=compiled)
    if all(argument.ndim == 4 for argument in arguments):
        # cuDNN is usually faster on NHWC, but not in every precision, so both layouts compete.
        layout = torch.channels_last
        images = [argument.contiguous(memory_format=layout) for argument in arguments]
        forms = pytorch_forms(
            copy.deepcopy(model).to(memory_format=layout), images, compiled=compiled
        )
        peers += [replace(form, name=f"{form.name}, channels-last") for form in forms]
    return peers
