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
}
LIBRARIES = {
    **dict.fromkeys(["llvm", "llvm-c", "clang", "lld"], "emitters"),
    **dict.fromkeys(["nlohmann", "CLI", "protozero", "flatbuffers"], "aot"),
}
LOADER_HEADERS = {path.name for path in (ROOT / "loader/include").glob("*.h")}


def may_include(layer, header):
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
                yield path.relative_to(ROOT), header


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_includes_only_what_it_may(layer):
    found = list(includes(layer))
    assert found
    assert [f"{path}: {header}" for path, header in found if not may_include(layer, header)] == []


@pytest.mark.parametrize(
    ("layer", "header"),
    [
        ("ir", "passes/pipeline.h"),
        ("ir", "ingot.h"),
        ("loader", "ir/graph.h"),
        ("passes", "emitters/llvm/emit.h"),
        ("emitters", "../passes/pipeline.h"),
        ("aot", "llvm/IR/Module.h"),
        ("passes", "nlohmann/json.hpp"),
    ],
)
def test_a_breach_is_noticed(layer, header):
    assert not may_include(layer, header)
