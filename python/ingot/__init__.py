"""Compiles neural networks ahead of time into bundles, and runs them.

ingot.compile("model.onnx", "model.bundle", targets=["cpu", "ptx:sm_90"])
outputs = ingot.load("model.bundle").run({"image": array})
"""

from ingot._compile import Entry, compile
from ingot._core import Error, Model, RangeError, __version__, load
from ingot._records import EntryInfo, TensorInfo

__all__ = [
    "Entry",
    "EntryInfo",
    "Error",
    "Model",
    "RangeError",
    "TensorInfo",
    "__version__",
    "compile",
    "load",
]
