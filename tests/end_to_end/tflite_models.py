"""Writes small TFLite models with seeded weights, and runs them on TFLite's reference kernels."""

from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

REFERENCE = OpResolverType.BUILTIN_REF
# For operators without rounding rules, some of which have no reference kernel.
ORDINARY = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


@dataclass(frozen=True)
class Kind:
    """A dtype, with its quantization if it has any."""

    dtype: str
    scales: tuple[float, ...] = ()
    zero: int = 0
    axis: int = 0

    @property
    def scale(self) -> float:
        return self.scales[0] if self.scales else 1.0


FLOAT = Kind("float32")
INT = Kind("int32")
BOOL = Kind("bool")
RESOURCE = Kind("resource")


def options(table: str, **fields: object) -> Any:
    """An operator's options, by the names of the schema."""
    result = getattr(schema, f"{table}OptionsT")()
    for name, value in fields.items():
        assert hasattr(result, name), name
        setattr(result, name, value)
    return result


class Net:
    """A subgraph. Given a `parent`, it is a further subgraph of that model."""

    def __init__(self, seed: int = 0, parent: "Net | None" = None) -> None:
        self.random = np.random.default_rng(seed)
        self.model: Any = parent.model if parent else schema.ModelT()
        if not parent:
            self.model.version = 3
            self.model.buffers = [schema.BufferT()]
            self.model.operatorCodes, self.model.subgraphs = [], []
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs, self.graph.outputs = [], []
        self.number = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)
        self.resolver = REFERENCE
        self.kinds: list[Kind] = []
        self.ranges: dict[int, tuple[float, float] | None] = {}

    def kind(self, dtype: str, reach: float = 4.0) -> Kind:
        """A random quantization whose values reach about this far from zero."""
        if dtype not in ("int8", "uint8", "int16"):
            return Kind(dtype)
        scale = reach * self.random.uniform(0.7, 1.4) / (32768 if dtype == "int16" else 128)
        zero = int(self.random.integers(-40, 40)) + (128 if dtype == "uint8" else 0)
        return Kind(dtype, (scale,), 0 if dtype == "int16" else zero)

    def values(
        self, kind: Kind, shape: list[int], span: tuple[float, float] | None = None
    ) -> Array:
        """Stored values between inclusive ends, or else all over the range of a narrow dtype."""
        if kind.dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if kind.dtype.startswith("float"):
            low, high = span or (-4, 4)
            return self.random.uniform(low, high, shape).astype(kind.dtype)
        limits = np.iinfo(kind.dtype)
        low, high = span or ((limits.min, limits.max) if limits.bits <= 16 else (-1000, 1000))
        return self.random.integers(int(low), int(high) + 1, shape).astype(kind.dtype)

    def tensor(self, kind: Kind, shape: list[int], name: str = "t", variable: bool = False) -> int:
        tensor = schema.TensorT()
        tensor.name = f"{name}_{len(self.kinds)}"
        tensor.type = getattr(schema.TensorType, kind.dtype.upper())
        tensor.shape, tensor.isVariable = shape, variable
        if kind.scales:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = list(kind.scales)
            tensor.quantization.zeroPoint = [kind.zero] * len(kind.scales)
            tensor.quantization.quantizedDimension = kind.axis
        self.graph.tensors.append(tensor)
        self.kinds.append(kind)
        return len(self.kinds) - 1

    def input(self, kind: Kind, shape: list[int], span: tuple[float, float] | None = None) -> int:
        index = self.tensor(kind, shape, "input")
        self.graph.inputs.append(index)
        self.ranges[index] = span
        return index

    def constant(self, values: ArrayLike, kind: Kind = INT) -> int:
        array = np.asarray(values, "int8" if kind.dtype == "int4" else kind.dtype)
        index = self.tensor(kind, list(array.shape))
        data = np.frombuffer(array.tobytes(), np.uint8)
        if kind.dtype == "int4":
            data = (data[0::2] & 15) | (data[1::2] << 4)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = data
        return index

    def weights(self, dtype: str, shape: list[int], reach: float, axis: int | None = None) -> int:
        """Random weights up to about `reach`, with a scale for each position along `axis`."""
        if dtype.startswith("float"):
            return self.constant(self.values(Kind(dtype), shape, (-reach, reach)), Kind(dtype))
        if dtype == "uint8":
            kind = self.kind(dtype, reach)
            return self.constant(self.values(kind, shape), kind)
        limit = {"int4": 7, "int8": 127, "int16": 32767}[dtype]
        scales = self.random.uniform(0.7, 1.4, 1 if axis is None else shape[axis]) * reach / limit
        kind = Kind(dtype, tuple(scales), 0, axis or 0)
        return self.constant(self.values(INT, shape, (-limit, limit)), kind)

    def sparse(self, shape: list[int], block: int, segments: list[int], indices: list[int]) -> int:
        """A matrix of floats whose rows hold only the blocks that `indices` name."""
        index = self.weights("float32", [len(indices) * block], 1)
        rows, columns, within = (schema.DimensionMetadataT() for _ in range(3))
        rows.denseSize, within.denseSize = shape[0], block
        columns.format = schema.DimensionType.SPARSE_CSR
        columns.arraySegmentsType = columns.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
        columns.arraySegments, columns.arrayIndices = schema.Uint8VectorT(), schema.Uint8VectorT()
        columns.arraySegments.values, columns.arrayIndices.values = segments, indices
        sparsity = schema.SparsityParametersT()
        sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2], [1]
        sparsity.dimMetadata = [rows, columns, within]
        self.graph.tensors[index].shape, self.graph.tensors[index].sparsity = shape, sparsity
        return index

    def bias(self, x: int, weights: int, size: int, dtype: str | None = None) -> int:
        kind = self.kinds[x]
        if not kind.scales:
            return self.constant(self.random.uniform(-1, 1, size), FLOAT)
        scales = kind.scale * np.array(self.kinds[weights].scales)
        dtype = dtype or ("int64" if kind.dtype == "int16" else "int32")
        return self.constant(self.random.uniform(-1, 1, size) / scales, Kind(dtype, tuple(scales)))

    def add(self, name: str, inputs: list[int], outputs: list[int], settings: Any = None) -> Any:
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = inputs, outputs
        if settings is not None:
            operator.builtinOptions = settings
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(settings).__name__[:-1]
            )
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator

    def op(
        self, name: str, inputs: list[int], settings: Any = None, kind: Kind | None = None
    ) -> int:
        """An operator with one result, by default of its first input's kind."""
        result = self.tensor(kind or self.kinds[inputs[0]], [], name)
        self.add(name, inputs, [result], settings)
        return result

    def check(
        self, name: str, inputs: list[int], settings: Any = None, kind: Kind | None = None
    ) -> int:
        """The same, with its result as an output of the model."""
        result = self.op(name, inputs, settings, kind)
        self.graph.outputs.append(result)
        return result

    def check_all(self, name: str, inputs: list[int], settings: Any, kinds: list[Kind]) -> None:
        results = [self.tensor(kind, [], name) for kind in kinds]
        self.add(name, inputs, results, settings)
        self.graph.outputs += results

    def sign(self, name: str) -> None:
        signature = schema.SignatureDefT()
        signature.signatureKey, signature.subgraphIndex = name, self.number
        self.model.signatureDefs = [*(self.model.signatureDefs or []), signature]

    def serialize(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def random_inputs(self) -> dict[str, Array]:
        tensors = self.graph.tensors
        return {
            tensors[i].name: self.values(self.kinds[i], tensors[i].shape, self.ranges[i])
            for i in self.graph.inputs
        }


def reference(
    model: bytes, inputs: dict[str, Array], steps: int = 1, resolver: Any = REFERENCE
) -> dict[str, Array]:
    """The outputs of the last of `steps` calls."""
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for _ in range(steps):
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], inputs[port["name"]])
        interpreter.invoke()
    return {p["name"]: interpreter.get_tensor(p["index"]) for p in interpreter.get_output_details()}
