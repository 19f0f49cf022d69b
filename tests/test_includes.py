"""Each folder includes only the layers below it, and only the libraries that belong to it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = {
    "ir": set(),
    "loader": set(),
    "passes": {"ir"},
    "emitters": {"ir"},
    "aot": {"ir", "loader", "passes", "emitters"},
    "python": {"loader"},
}
# Within a layer, a folder includes only itself and those before it. "." is the layer's own files.
# Folders joined by | are peers, and do not include each other.
ORDER = {
    "passes": """graph quantize legalize fuse memory schedule/math schedule/writer schedule/cpu
        schedule/gpu schedule/mobile schedule/micro schedule plan .""",
    "aot": """io import/source import/ops import/onnx|import/tflite|import/json|import/gguf
        import bundle
        compile session tools/inspect|tools/export tools/run tools/verify tools/tune
        tools/calibrate|tools/probe|tools/report|tools/explain cli""",
    "loader": """include core platform backends backends/cpu|backends/cuda|backends/opencl host""",
}
LIBRARIES = {
    **dict.fromkeys(["llvm", "llvm-c", "clang", "lld"], "emitters"),
    **dict.fromkeys(["nlohmann", "CLI", "protozero", "flatbuffers", "minizip"], "aot"),
}
LOADER_HEADERS = {path.name for path in (ROOT / "loader/include").glob("*.h")}


def rank(folder):
    layer, _, inner = folder.partition("/")
    ranks = [
        i for i, peers in enumerate(ORDER[layer].split()) if (inner or ".") in peers.split("|")
    ]
    assert ranks, f"{folder} has no place in ORDER"
    return ranks[0]


def may_include(path, header):
    layer = path.split("/")[0]
    if layer in ORDER and header.startswith(f"{layer}/"):
        ours, theirs = str(Path(path).parent), str(Path(header).parent)
        return ours == theirs or rank(theirs) < rank(ours)
    top = "loader" if header in LOADER_HEADERS else header.split("/")[0]
    if top in LAYERS:
        return top == layer or top in LAYERS[layer]
    if top in LIBRARIES:
        return LIBRARIES[top] == layer
    return top not in ("..", "tests")


def includes(layer):
    for path in sorted((ROOT / layer).rglob("*")):
        if path.suffix in (".c", ".cpp", ".h"):
            for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.M):
                yield str(path.relative_to(ROOT)), header


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_includes_only_what_it_may(layer):
    found = list(includes(layer))
    assert found
    assert [f"{path}: {header}" for path, header in found if not may_include(path, header)] == []


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("ir/graph.h", "passes/pipeline.h"),
        ("ir/graph.h", "ingot.h"),
        ("loader/core/run.c", "ir/graph.h"),
        ("passes/pipeline.h", "emitters/llvm/emit.h"),
        ("emitters/emit.h", "../passes/pipeline.h"),
        ("aot/cli/main.cpp", "llvm/IR/Module.h"),
        ("passes/pipeline.h", "nlohmann/json.hpp"),
        ("passes/graph/simplify.cpp", "passes/schedule/writer/writer.h"),
        ("aot/import/onnx/proto.cpp", "aot/tools/run/run.h"),
        ("aot/import/onnx/proto.cpp", "aot/import/tflite/file.h"),
        ("loader/backends/cpu/cpu.c", "loader/host/host.h"),
    ],
)
def test_a_breach_is_noticed(path, header):
    assert not may_include(path, header)
