"""An operator that we do not convert, as a call that carries it in a graph of its own."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench.errors import FormatError
from workbench.extras import import_extra
from workbench.formats.onnx.converters.build import call, ints
from workbench.ir import Expr, OpaqueType, TensorType, Type
from workbench.op.opaque_calls import result_text

torch = import_extra("torch", "torch")

from workbench.formats.torch import private  # noqa: E402
from workbench.formats.torch.encoding import Unencodable, encode_graph, target_name  # noqa: E402
from workbench.formats.torch.sizes import SYMBOLIC  # noqa: E402
from workbench.formats.torch.tensors import dtype_name, is_plain  # noqa: E402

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
    return call("opaque", *inputs, name=target_name(op), results=texts, model=json.dumps(document), format="torch")


def _type_of(value: Any) -> Type:
    if isinstance(value, torch.Tensor):
        if not is_plain(value):
            return OpaqueType(f"torch({dtype_name(value.dtype)})")
        sizes = map(private.formula, value.shape)
        return TensorType([size if isinstance(size, int) else None for size in sizes], dtype_name(value.dtype))
    kinds = {"bool": (bool, torch.SymBool), "int64": (int, torch.SymInt), "float64": (float, torch.SymFloat)}
    return TensorType((), next(dtype for dtype, classes in kinds.items() if isinstance(value, classes)))
