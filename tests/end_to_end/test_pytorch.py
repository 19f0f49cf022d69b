"""The Python package with PyTorch's modules and tensors. Skipped where PyTorch is not installed."""

import gc
import weakref

import numpy as np
import pytest

import ingot
from tool import make_model

torch = pytest.importorskip("torch")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA device")
pytestmark = pytest.mark.slow

SELECTION = """(float[n, 4] x, bool[4] keep) => (float[n, 4] y, float[n, ?] kept) {
    y = Add(x, x)
    kept = Compress<axis = 1>(x, keep)
}"""
KEEP = np.array([True, False, True, True])


def load(graph, folder, device, **options):
    target = "ptx:sm_75" if device == "cuda" else "cpu"
    return ingot.load(ingot.compile(make_model(graph), folder / "b", targets=target, **options))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


def test_a_module_compiles_as_in_evaluation_and_keeps_its_mode(tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.Dropout(), torch.nn.GELU()
    module = torch.nn.Sequential(*layers)
    layers[0].eval()
    with pytest.raises(TypeError, match="needs example_inputs"):
        ingot.compile(module, tmp_path / "b")
    bundle = ingot.compile(
        module,
        tmp_path / "b",
        example_inputs=(torch.randn(2, 8),),
        export={"dynamic_shapes": [{0: "batch"}]},
        dims={"batch": (1, 6)},
    )
    assert [layer.training for layer in layers] == [False, True, True, True]
    x = torch.randn(5, 8)
    expected = module.eval()(x).detach()
    program = ingot.compile(torch.export.export(module, (x,)), tmp_path / "program")
    for each in bundle, program:
        output = ingot.load(each).run({"input": x})["output"]
        torch.testing.assert_close(torch.from_numpy(output), expected)


def test_outputs_lie_where_the_inputs_do_and_outlive_the_model(device, tmp_path):
    model = load(SELECTION, tmp_path, device, dims={"n": (1, 64)})
    x = torch.randn(9, 4, device=device)[2:]
    outputs = model.run({"x": x, "keep": KEEP})
    model.run({"x": -x, "keep": ~KEEP})
    y, kept = map(torch.from_dlpack, outputs.values())
    del model, outputs
    gc.collect()
    torch.testing.assert_close(y, x + x)
    torch.testing.assert_close(kept, x[:, KEEP])


def test_outputs_go_into_the_callers_tensors(device, tmp_path):
    model = load(SELECTION, tmp_path, device, dims={"n": (1, 64)})
    x = torch.randn(7, 4, device=device)
    out = {"y": torch.empty_like(x), "kept": torch.empty_like(x)}
    outputs = model.run({"x": x, "keep": KEEP}, out=out)
    assert outputs["y"] is out["y"]
    assert outputs["kept"].data_ptr() == out["kept"].data_ptr()
    torch.testing.assert_close(outputs, {"y": x + x, "kept": x[:, KEEP]})
    for wrong, message in (x.half(), "torch.float16"), (x.T.contiguous().T, "not contiguous"):
        with pytest.raises(ingot.Error, match=message):
            model.run({"x": wrong, "keep": KEEP})


def test_a_call_holds_on_to_no_tensor(device, tmp_path):
    model = load("(float[4] x) => (float[4] y) { y = Neg(x) }", tmp_path, device)
    x = torch.ones(4, device=device)
    model.run({"x": x})
    alive = weakref.ref(x)
    del x
    assert alive() is None


def test_bfloat16_and_a_failed_check(device, tmp_path):
    graph = "(bfloat16[4] x, int64[2] i) => (bfloat16[2] y) { y = Gather(x, i) }"
    model = load(graph, tmp_path, device)
    x, y = torch.randn(4, device=device).bfloat16(), torch.empty(2, device=device).bfloat16()
    with pytest.raises(ingot.RangeError):
        model.run({"x": x, "i": torch.tensor([3, 4], device=device)})
    model.run({"x": x, "i": torch.tensor([3, 0], device=device)}, out={"y": y})
    torch.testing.assert_close(y, x[[3, 0]])


@needs_cuda
@pytest.mark.parametrize("is_default", [True, False])
def test_a_run_waits_for_the_stream_that_writes_its_input(is_default, tmp_path):
    model = load("(float[64] x) => (float[64] y) { y = Neg(x) }", tmp_path, "cuda")
    x, y = torch.zeros(2, 64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream() if is_default else torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.fill_(3)
        model.run({"x": x}, out={"y": y})
    assert y.tolist() == [-3] * 64


@needs_cuda
def test_a_model_on_the_cpu_refuses_gpu_memory_and_takes_pinned(tmp_path):
    model = load("(float[4] x) => (float[4] y) { y = Neg(x) }", tmp_path, "cpu")
    assert model.run({"x": torch.ones(4).pin_memory()})["y"].tolist() == [-1] * 4
    with pytest.raises(ingot.Error, match="takes only host memory"):
        model.run({"x": torch.ones(4, device="cuda")})
