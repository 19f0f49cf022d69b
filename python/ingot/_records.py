"""How a `Model` describes its interface."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class TensorInfo(NamedTuple):
    dtype: "np.dtype[Any]"
    shape: tuple[int, ...]
    """The largest."""
    variable_axes: tuple[int, ...]
    """Those that a dimension or the data may make shorter."""
    scale: float
    """value = scale * (stored - zero_point); zero unless the tensor is quantized."""
    zero_point: int


class EntryInfo(NamedTuple):
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
