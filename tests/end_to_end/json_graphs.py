"""Writes JSON graphs for the tests."""

import json

from tool import ingot


def op(operator, *args, **attributes):
    return {"op": operator, "args": list(args), **attributes}


def tensor(values=None, shape=None, dtype="f32"):
    fields = {"dtype": dtype, "shape": shape, "values": values}
    return {key: value for key, value in fields.items() if value is not None}


def write_graph(folder, **fields):
    path = folder / "graph.json"
    path.write_text(json.dumps({"ingot": 1, **fields}, indent=1))
    return path


def compile_graph(folder, *options, **fields):
    bundle = folder / "graph.bundle"
    ingot("compile", write_graph(folder, **fields), "-o", bundle, *options)
    return bundle
