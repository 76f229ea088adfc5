"""An operator that we do not convert, as a call that carries it in a graph of its own and runs it through PyTorch."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.errors import ExecutionError, FormatError
from workbench.extras import import_extra
from workbench.formats.onnx.converters.build import call, ints
from workbench.ir import Expr, OpaqueType, TensorType, Type
from workbench.op.onnx.external import result_text
from workbench.wording import reason_of

torch = import_extra("torch", "torch")  # A saved module may bring us here on a machine that lacks it.

from workbench.formats.torch import private  # noqa: E402
from workbench.formats.torch.eager import run_graph  # noqa: E402
from workbench.formats.torch.encoding import Unencodable, decode_graph, encode_graph, target_name  # noqa: E402
from workbench.formats.torch.sizes import SYMBOLIC  # noqa: E402
from workbench.formats.torch.tensors import array_of, dtype_of, is_plain, tensor_of  # noqa: E402

RESULTS = (torch.Tensor, *SYMBOLIC, bool, int, float)
"""The leaves of a result that a call gives."""


def opaque_call(
    op: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    results: Sequence[Any],
    written: Sequence[Any],
    operand: Callable[[Any], Any],
) -> Expr:
    """A tuple of the `results`, and then of the last value of each of the arguments that are `written`."""
    graph, inputs, nodes, subgraphs = torch.fx.Graph(), list[Expr](), dict[int, Any](), dict[str, Any]()

    def argument(value: Any) -> Any:
        if isinstance(value, torch.fx.GraphModule):
            subgraphs[name := f"subgraph{len(subgraphs)}"] = value
            return graph.get_attr(name)
        if not isinstance(value, (torch.Tensor, *SYMBOLIC)):
            return value
        if id(value) not in nodes:
            if not isinstance(given := operand(value), Expr):
                return given
            node = graph.placeholder(f"input{len(inputs)}")
            inputs.append(given)
            is_tensor = isinstance(value, torch.Tensor)
            nodes[id(value)] = node if is_tensor else graph.call_function(torch.ops.aten.item.default, (node,))
        return nodes[id(value)]

    made = graph.call_function(op, *private.tree_map(argument, (tuple(args), dict(kwargs))))
    graph.output((made, *map(argument, written)))
    try:
        document = encode_graph(torch.fx.GraphModule(subgraphs, graph), with_notes=False)
    except Unencodable as error:
        raise FormatError(f"it holds {error}, which is Python and not an operator") from error
    if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()):  # Its seed is our draw, which a check can fix.
        document["is_random"] = True
        inputs.append(call("random_uniform", ints([1]), dtype="float64"))
    texts = [result_text(_type_of(each), []) for each in (*results, *written)]
    return call("opaque", *inputs, name=target_name(op), results=texts, model=json.dumps(document))


def _type_of(value: Any) -> Type:
    if isinstance(value, torch.Tensor):
        if not is_plain(value):
            return OpaqueType(f"torch({dtype_of(value.dtype)})")
        sizes = map(private.formula, value.shape)
        return TensorType([size if isinstance(size, int) else None for size in sizes], dtype_of(value.dtype))
    kinds = {"bool": (bool, torch.SymBool), "int64": (int, torch.SymInt), "float64": (float, torch.SymFloat)}
    return TensorType((), next(dtype for dtype, classes in kinds.items() if isinstance(value, classes)))


@lru_cache(maxsize=1024)
def _decoded(model: str) -> tuple[Any, dict[str, Any]]:
    document = json.loads(model)
    return decode_graph(document, {}), document


def run_opaque(inputs: Sequence[Any], name: str, results: Sequence[str], model: str) -> tuple[Any, ...]:
    """What we have no type for, such as a complex tensor, stays PyTorch's."""
    try:
        module, document = _decoded(model)
        # An operator may write to an argument without saying so, and ours may be the user's weights.
        tensors = [(each if isinstance(each, torch.Tensor) else tensor_of(each)).clone() for each in inputs]
        with torch.random.fork_rng([], enabled="is_random" in document):
            if "is_random" in document:
                torch.default_generator.manual_seed(int(tensors.pop().item() * 2**53))
            outputs = run_graph(module, tensors)
    except Exception as error:
        raise ExecutionError(f"{name} failed in PyTorch", detail=reason_of(error)) from error
    if len(outputs) != len(results):
        raise ExecutionError(f"{name} gave {len(outputs)} results, but the program declares {len(results)}")
    return tuple(map(as_value, outputs))


def as_value(result: Any) -> Any:
    if not isinstance(result, torch.Tensor):
        return np.asarray(result)
    return np.asarray(array_of(result), order="C") if is_plain(result) else result
