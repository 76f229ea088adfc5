"""An fx graph as JSON, for opaque calls, saved traces and `.pt2` files.

What is decoded may come from anyone. fx runs a graph by generating Python from it, so every name is checked here,
and a target is looked up among operators and never imported.
"""

import keyword
import math
import operator
import re
from collections.abc import Mapping
from typing import Any

import torch

from workbench.errors import FormatError
from workbench.formats.torch import private
from workbench.formats.torch.eager import attribute

_ARITHMETIC = "add and_ eq floordiv ge getitem gt le lshift lt mod mul ne neg or_ pos pow rshift sub truediv"
_FUNCTIONS = {
    **{f"operator.{name}": getattr(operator, name) for name in _ARITHMETIC.split()},
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "trunc")},
    **{f"torch.sym_{name}": getattr(torch, f"sym_{name}") for name in ("float", "int", "ite", "max", "min", "not")},
    "torch.sym_sqrt": torch.sym_sqrt,
}
_FUNCTION_NAMES = {function: name for name, function in _FUNCTIONS.items()}
_HIGHER_ORDER = frozenset(
    """
    associative_scan auto_functionalized auto_functionalized_v2 cond flex_attention invoke_subgraph map_impl scan
    while_loop wrap_with_autocast wrap_with_set_grad_enabled
    """.split()  # noqa: SIM905
)
# PyTorch's own operators that reach outside their arguments: to files, other processes or compiled code.
_UNSAFE = re.compile(
    r"aten\.(from_file|_print|_cufft_\w+)|(_?c10d\w*|_dtensor|_inductor\w*|_test\w*|symm_mem|debugprims|debug_mode_ops|inductor\w*|profiler|prim"
    r"|export|fsdp|static_runtime|streams|triton|rngprims|cuda|onnx\w*)\.\w+"
)
_PATH = re.compile(r"""[^\s."'\\{}][^\x00-\x1f\x85\u2028\u2029"'\\{}]*""")


class Unencodable(Exception):
    """The graph holds Python that has no name among operators."""


def target_name(target: Any) -> str:
    """As Python writes it."""
    if isinstance(target, private.OpOverload | private.OpOverloadPacket):
        return f"torch.ops.{target}"
    if isinstance(target, private.HigherOrderOperator):
        return f"torch.ops.higher_order.{target.name()}"
    if target not in _FUNCTION_NAMES:
        raise Unencodable(getattr(target, "__name__", str(target)))
    return _FUNCTION_NAMES[target]


def find_target(name: str) -> Any:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    refusal = FormatError(f"it calls {name[:200]}, which is not an operator on tensors, and is never run from a file")
    match = re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)(?:\.(\w+))?", name, re.ASCII)
    if not match or _UNSAFE.fullmatch(f"{match[1]}.{match[2]}"):
        raise refusal
    namespace, short, overload = match.groups()
    found = getattr(getattr(torch.ops, namespace), short, None)
    if namespace == "higher_order":
        if short not in _HIGHER_ORDER or overload or found is None:
            raise refusal
        return found
    if not isinstance(found, private.OpOverloadPacket) or overload not in (None, *found.overloads()):
        raise FormatError(
            f"it calls {name}, which this PyTorch does not have. If that is a custom operator, import the module "
            "that defines it first; a command does so with --import"
        )
    if not any(private.is_dispatched(getattr(found, each)) for each in ([overload] if overload else found.overloads())):
        raise refusal
    return getattr(found, overload) if overload else found


def encode_graph(module: Any, with_notes: bool = True) -> dict[str, Any]:
    """The weights are only named. Without notes, two graphs that differ only in names give the same document."""
    names = {node: node.name if with_notes else f"v{index}" for index, node in enumerate(module.graph.nodes)}
    rows = []
    for node, name in names.items():
        row = {"name": name, "op": node.op}
        if node.op == "placeholder":
            row["target"] = node.target if with_notes else name
        elif node.op == "get_attr":
            row["target"], held = node.target, attribute(module, node.target)
            if isinstance(held, torch.fx.GraphModule):
                row["graph"] = encode_graph(held, with_notes)
            elif not isinstance(held, torch.Tensor):
                raise Unencodable(node.target)
            row["is_parameter"] = isinstance(held, torch.nn.Parameter)
        elif node.op in ("call_function", "output"):
            row["target"] = "output" if node.op == "output" else target_name(node.target)
            row["args"] = [_encode(each, names) for each in node.args]
            row["kwargs"] = {key: _encode(each, names) for key, each in node.kwargs.items()}
        else:
            raise Unencodable(node.target)
        if with_notes:
            stack = node.meta.get("nn_module_stack") or {}
            row["modules"] = [[str(key), str(path), str(kind)] for key, (path, kind) in stack.items()]
            row["stack_trace"] = node.meta.get("stack_trace")
        rows.append(row)
    return {"nodes": rows}


def _encode(value: Any, names: Mapping[Any, str]) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case torch.fx.Node():
            return {"node": names[value]}
        case list():
            return [_encode(each, names) for each in value]
        case tuple():
            return {"tuple": [_encode(each, names) for each in value]}
        case dict() if all(isinstance(key, str) for key in value):
            return {"dict": {key: _encode(each, names) for key, each in value.items()}}
        case complex():
            return {"complex": [value.real, value.imag]}
        case torch.dtype() | torch.layout() | torch.memory_format():
            return {"constant": str(value).removeprefix("torch.")}
        case torch.device():
            return {"device": "cpu"}
        case private.OpOverload():
            return {"operator": target_name(value)}
    raise Unencodable(f"a {type(value).__name__}")


def decode_graph(document: Mapping[str, Any], tensors: Mapping[str, Any], prefix: str = "") -> Any:
    """A `GraphModule` on the CPU. A damaged document may raise whatever it provokes."""
    graph, nodes, held = torch.fx.Graph(), dict[str, Any](), dict[str, Any]()
    parameters: dict[int, Any] = {}
    for row in document["nodes"]:
        kind, target = row["op"], row["target"]
        if kind == "placeholder":
            _check(target.isidentifier() and not keyword.iskeyword(target), target)
        elif kind == "get_attr":
            _check(bool(_PATH.fullmatch(target)) and not any(map(_is_taken, target.split("."))), target)
            if "graph" in row:
                held[target] = decode_graph(row["graph"], tensors, f"{prefix}{target}.")
            elif row.get("is_parameter"):
                tensor = tensors[prefix + target]
                held[target] = parameters.setdefault(id(tensor), torch.nn.Parameter(tensor, tensor.is_floating_point()))
            else:
                held[target] = tensors[prefix + target]
        elif kind == "call_function":
            target = find_target(target)
        else:
            _check(kind == target == "output", kind)
        args = tuple(_decode(each, nodes) for each in row.get("args", ()))
        kwargs = {key: _decode(each, nodes) for key, each in row.get("kwargs", {}).items()}
        for name in (row["name"], *kwargs):
            _check(name.isidentifier(), name)
        node = nodes[row["name"]] = graph.create_node(kind, target, args, kwargs, row["name"])
        if row.get("modules"):
            node.meta["nn_module_stack"] = {str(key): (str(path), str(kind)) for key, path, kind in row["modules"]}
        if row.get("stack_trace"):
            node.meta["stack_trace"] = str(row["stack_trace"])
    return torch.fx.GraphModule(held, graph)


def _is_taken(name: str) -> bool:
    """Whether a path through this name would lead into the module's own machinery."""
    return not name or name.startswith("__") or hasattr(torch.fx.GraphModule, name) or name in vars(torch.nn.Module())


def _check(is_sound: bool, name: str) -> None:
    if not is_sound:
        raise FormatError(f"its graph has the name {name[:80]!r}, which is not safe to put in the code that fx makes")


def _decode(value: Any, nodes: Mapping[str, Any]) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_decode(each, nodes) for each in value]
        case {"node": name}:
            return nodes[name]
        case {"tuple": items}:
            return tuple(_decode(each, nodes) for each in items)
        case {"dict": items}:
            return {key: _decode(each, nodes) for key, each in items.items()}
        case {"complex": [real, imaginary]}:
            return complex(float(real), float(imaginary))
        case {"constant": name} if isinstance(vars(torch).get(name), torch.dtype | torch.layout | torch.memory_format):
            return vars(torch)[name]
        case {"device": _}:
            return torch.device("cpu")
        case {"operator": name}:
            return find_target(name)
    raise ValueError(f"an argument has the unknown form {str(value)[:80]}")
