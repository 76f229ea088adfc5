"""Building a random model node by node, with the type and one possible shape of each value known."""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

Choice = TypeVar("Choice")
FLOATS = ("float32",) * 8 + ("float16", "float64")
NUMBERS = (*FLOATS, "int64", "int32", "int32", "uint8")
_REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)
_DYNAMIC_SIZE = 2


class Misfit(Exception):
    """The choices so far make no valid model."""


class FuzzValue(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)


class GraphBuilder:
    """An operand is a `FuzzValue`, None if it is left out, or an array or a list of integers for a constant."""

    def __init__(self, random: Random) -> None:
        self.random, self.numbers = random, np.random.default_rng(random.getrandbits(32))
        self.opset = self.one_of(11, 13, 13, 14, 17, 17, 18, 18, 20, 21)
        self._is_dynamic, self._graph = self.chance(0.25), onnx.GraphProto(name="model")
        self._tensors: list[FuzzValue] = []
        self._made: list[FuzzValue] = []

    def one_of(self, *choices: Choice) -> Choice:
        return self.random.choice(choices)

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def sizes(self, rank: int) -> tuple[int, ...]:
        """A random shape. Sizes are often equal, so that a rewrite which mixes up axes still gives a valid model."""
        if self.chance(0.3):
            return (self.one_of(2, 3, 4),) * rank
        return tuple(self.one_of(1, 2, 2, 3, 4, 4, 6) for _ in range(rank))

    def axis(self, x: FuzzValue) -> int:
        return self.random.randrange(-x.rank, x.rank)

    def axes(self, rank: int) -> list[int]:
        chosen = self.random.sample(range(rank), self.random.randint(1, min(rank, 2)))
        return [axis - rank * self.chance(0.3) for axis in (chosen if self.chance(0.3) else sorted(chosen))]

    def tensor(self, ranks: Sequence[int] = (1, 2, 3, 4), dtypes: Sequence[str] = FLOATS) -> FuzzValue:
        """An earlier value if one fits, or else a new input."""
        fitting = [each for each in self._tensors if each.rank in ranks and each.dtype in dtypes and all(each.shape)]
        if fitting and self.chance(0.9):
            return fitting[-1] if self.chance(0.75) else self.one_of(*fitting)
        return self.input(self.sizes(self.one_of(*ranks)), self.one_of(*dtypes))

    def input(self, shape: Sequence[int], dtype: str = "float32") -> FuzzValue:
        made = FuzzValue(f"x{len(self._graph.input)}", dtype, tuple(shape))
        self._graph.input.append(_declaration(made))
        self._tensors.append(made)
        return made

    def weights(self, shape: Sequence[int], dtype: str, is_positive: bool = False) -> Any:
        if np.dtype(dtype).kind != "f":
            return np.asarray(self.numbers.integers(1, 5, shape), dtype)
        signs = 1 if is_positive else self.numbers.choice([-1, 1], shape)
        return np.asarray(self.numbers.integers(1, 17, shape) / 8 * signs, dtype)

    def scalar(self, value: float, like: FuzzValue) -> Any:
        """A constant of one element. Its rank is sometimes high enough to raise that of the result."""
        shape = self.one_of((), (), (), (), (1,), (1,), (1,) * like.rank, (1,) * (like.rank + 1))
        return np.full(shape, value).astype(like.dtype)

    def broadcastable(self, x: FuzzValue) -> tuple[int, ...]:
        """A shape that broadcasts with that of `x`, and may widen it."""
        shape = [size if self.chance(0.5) else 1 for size in x.shape[self.random.randint(0, x.rank) :]]
        if self.chance(0.15):
            return (*[2] * self.chance(0.5), *(self.one_of(1, 3) if size == 1 else size for size in x.shape))
        return tuple(shape)

    def operand(self, shape: Sequence[int], dtype: str, is_positive: bool = False) -> Any:
        """Weights, or now and then an input."""
        is_input = not is_positive and self.chance(0.15)
        return self.input(shape, dtype) if is_input else self.weights(shape, dtype, is_positive)

    def op(self, op_type: str, *operands: Any, shape: Sequence[int] | None = None, **attributes: Any) -> FuzzValue:
        """`shape` is for a result that shape inference cannot follow. An attribute of None is left out."""
        return self.op_with_results(op_type, 1, *operands, shape=shape, **attributes)[0]

    def either_way(self, op_type: str, left: Any, right: Any) -> FuzzValue:
        return self.op(op_type, *((right, left) if self.chance(0.25) else (left, right)))

    def with_axes(self, op_type: str, x: Any, axes: list[int] | None, **attributes: Any) -> FuzzValue:
        """As `op`, with `axes` as an attribute or an input, whichever this opset requires."""
        if "axes" in onnx.defs.get_schema(op_type, self.opset).attributes:
            return self.op(op_type, x, axes=axes, **attributes)
        return self.op(op_type, x, axes, **attributes)

    def op_with_results(
        self, op_type: str, results: int, *operands: Any, shape: Sequence[int] | None = None, **attributes: Any
    ) -> list[FuzzValue]:
        if not onnx.defs.has(op_type, self.opset):
            raise Misfit
        names = ["" if each is None else self.constant(each).name for each in operands]
        while names and not names[-1]:
            names.pop()
        number = len(self._graph.node)
        outputs = [f"t{number}" + f"_{index}" * (results > 1) for index in range(results)]
        given = {name: value for name, value in attributes.items() if value is not None}
        self._graph.node.append(helper.make_node(op_type, names, outputs, f"{op_type}_{number}", **given))
        types = {each.name: each.type.tensor_type for each in self._inferred(self._graph).graph.value_info}
        made = []
        for name in outputs:
            known = types.get(name, onnx.TypeProto.Tensor())
            is_known = known.HasField("shape") and all(dim.HasField("dim_value") for dim in known.shape.dim)
            sizes = tuple(dim.dim_value for dim in known.shape.dim) if is_known else shape
            if sizes is None or not known.elem_type or min(sizes, default=1) < 0:
                raise Misfit
            if op_type == "Reshape" and math.prod(sizes) != math.prod(operands[0].shape):  # Inference lets that pass.
                raise Misfit
            made.append(FuzzValue(name, helper.tensor_dtype_to_np_dtype(known.elem_type).name, tuple(sizes)))
            self._graph.value_info.extend([] if is_known else [_declaration(made[-1])])
        if any(each in self._tensors for each in operands if isinstance(each, FuzzValue)):
            self._tensors += made  # A motif on constants alone might divide by zero whatever the inputs.
        self._made += made
        return made

    def constant(self, value: Any) -> FuzzValue:
        if isinstance(value, FuzzValue):
            return value
        array = np.array(value, np.int64) if isinstance(value, list | int) else np.asarray(value)
        name = f"c{len(self._graph.initializer)}_{len(self._graph.node)}"
        if self.chance(0.15):
            self._graph.node.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
        else:
            self._graph.initializer.append(numpy_helper.from_array(array, name))
        return FuzzValue(name, array.dtype.name, array.shape)

    def branch(self, x: FuzzValue, op_type: str) -> onnx.GraphProto:
        """A subgraph that applies one operator to a value from outside."""
        name = f"inner{self.random.getrandbits(24)}"
        node = helper.make_node(op_type, [x.name], [name])
        return helper.make_graph([node], name, [], [helper.make_tensor_value_info(name, code_of(x.dtype), None)])

    def model(self, name: str) -> onnx.ModelProto:
        """What nothing reads is an output, and so is now and then a value in the middle of a motif."""
        graph, read = self._graph, {name for node in self._graph.node for name in node.input}
        graph.name, odds = name, self.one_of(0, 0, 0, 0.3)
        del graph.value_info[:]
        for value in graph.input if self._is_dynamic else ():
            for axis, dim in enumerate(value.type.tensor_type.shape.dim[:2]):
                if dim.dim_value == _DYNAMIC_SIZE and self.chance(0.8 - axis / 2):
                    dim.dim_param = self.one_of("n", "n", "n", "m")
        types = {each.name: each for each in self._inferred(graph).graph.value_info}
        for each in self._made:
            if each.name not in read or self.chance(odds):
                has_rank = each.name in types and types[each.name].type.tensor_type.HasField("shape")
                graph.output.append(types[each.name] if has_rank else _declaration(each, [None] * each.rank))
        model = self._inferred(graph) if self.chance(0.7) else self._wrapped(graph)
        try:
            onnx.checker.check_model(model, full_check=True)
        except _REFUSALS:
            raise Misfit from None
        return model

    def _wrapped(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))

    def _inferred(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        try:
            return onnx.shape_inference.infer_shapes(self._wrapped(graph), True, True, True)
        except _REFUSALS:
            raise Misfit from None


Motif = Callable[[GraphBuilder], object]


def code_of(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _declaration(tensor: FuzzValue, shape: Sequence[int | None] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, code_of(tensor.dtype), tensor.shape if shape is None else shape)
