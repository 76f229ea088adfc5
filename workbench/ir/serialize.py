"""Any graph of registered nodes as a flat table, which keeps sharing and needs no recursion on depth."""

import base64
import io
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from workbench.errors import FormatError, WorkbenchError
from workbench.ir.node import Node, Role, node_class
from workbench.ir.reflection import make_node, type_key
from workbench.ir.traversal import paused_gc
from workbench.limits import limits
from workbench.numerics.dtypes import Array, element_type, is_narrow

VERSION = 1


def _stored_fields(node: Node) -> dict[str, Any]:
    if node.global_key is not None:
        return {}
    values = ((field, getattr(node, field.name)) for field in node.declared_fields if field.role is not Role.DERIVED)
    return {field.name: value for field, value in values if value is not None or field.role is not Role.NOTE}


def _nodes_in(value: object) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _nodes_in(item)


class _Encoder:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.arrays: list[Array] = []
        self._row_of: dict[int, int] = {}
        self._array_of: dict[int, int] = {}

    def add_graph(self, root: Node) -> None:
        stack: list[tuple[Node, dict[str, Any] | None]] = [(root, None)]
        while stack:
            current, fields = stack.pop()
            if id(current) in self._row_of:
                continue
            if fields is None:
                fields = _stored_fields(current)
                stack.append((current, fields))
                stack.extend((held, None) for held in reversed([*_nodes_in(fields)]))
                continue
            row: dict[str, Any] = {"type": type_key(current)}
            if current.global_key is None:
                row["fields"] = {name: self.encode(value) for name, value in fields.items()}
            else:
                row["key"] = current.global_key
            self._row_of[id(current)] = len(self.rows)
            self.rows.append(row)

    def encode(self, value: object) -> Any:
        match value:
            case Node():
                return {"node": self._row_of[id(value)]}
            case Enum():
                return value.value
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"float": str(value)}
            case tuple() | list():
                return [self.encode(item) for item in value]
            case Mapping() if all(isinstance(key, str) for key in value):
                return {"map": {key: self.encode(item) for key, item in value.items()}}
            case bytes():
                return {"bytes": base64.b64encode(value).decode("ascii")}
            case np.generic():
                return self.encode(value.item())
            case np.ndarray() if not value.dtype.hasobject:
                as_bits = is_narrow(value.dtype)  # `.npy` has no names for the types of ml_dtypes.
                if id(value) not in self._array_of:
                    self._array_of[id(value)] = len(self.arrays)
                    self.arrays.append(value.view(f"u{value.itemsize}") if as_bits else value)
                return {"array": self._array_of[id(value)]} | ({"dtype": value.dtype.name} if as_bits else {})
        raise FormatError(f"this {type(value).__name__} cannot be stored in a node's field")


@paused_gc()
def encode_graph(root: Node) -> tuple[dict[str, Any], list[Array]]:
    """A JSON-ready document whose last row is `root`, and the arrays that it refers to by position."""
    encoder = _Encoder()
    encoder.add_graph(root)
    return {"version": VERSION, "nodes": encoder.rows}, encoder.arrays


@paused_gc()
def decode_graph(document: Any, arrays: Sequence[Array]) -> Any:
    """The node that `encode_graph` stored. Only registered classes are ever constructed."""
    nodes: list[Node] = []

    def decode(value: Any, depth: int) -> Any:
        if not isinstance(value, dict | list):
            return value
        if depth > limits.nesting:
            raise FormatError(f"a field is nested too deeply: {limits.explain('nesting')}")
        match value:
            case {"node": int(index)} if index >= 0:
                return nodes[index]
            case list():
                return tuple(decode(item, depth + 1) for item in value)
            case {"map": dict(items)}:
                return {key: decode(item, depth + 1) for key, item in items.items()}
            case {"array": int(index), "dtype": str(dtype)} if index >= 0:
                return arrays[index].view(element_type(dtype).storage)
            case {"array": int(index)} if index >= 0:
                return arrays[index]
            case {"float": str(text)}:
                return float(text)
            case {"bytes": str(text)}:
                return base64.b64decode(text, validate=True)
        raise ValueError("a field has an unknown form")

    try:
        if document["version"] > VERSION:
            raise FormatError(f"these nodes have format version {document['version']}, from a newer workbench")
        for row in document["nodes"]:
            if "key" in row:
                nodes.append(node_class(row["type"]).from_global_key(row["key"]))
            else:
                nodes.append(make_node(row["type"], **{key: decode(item, 0) for key, item in row["fields"].items()}))
        return nodes[-1]
    except WorkbenchError as error:
        raise FormatError(str(error)) from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"the table of nodes is damaged at row {len(nodes)}: {error!r}") from error


def save_json(node: Node) -> str:
    """JSON text for a node and all that it holds. Shared nodes stay shared, and tensors exact."""
    document, arrays = encode_graph(node)
    document["arrays"] = []
    for array in arrays:
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        document["arrays"].append(base64.b64encode(buffer.getvalue()).decode("ascii"))
    return json.dumps(document, separators=(",", ":"))


def load_json(text: str) -> Any:
    """The node that `save_json` wrote."""
    try:
        document = json.loads(text)
    except (TypeError, ValueError, RecursionError, MemoryError) as error:
        raise FormatError(f"this is not JSON from save_json: {error!r}") from error
    return decode_json(document)


def decode_json(document: Any) -> Any:
    """As `load_json`, for text that has been parsed already."""
    try:
        arrays = [np.load(io.BytesIO(base64.b64decode(each)), allow_pickle=False) for each in document["arrays"]]
    except (LookupError, TypeError, ValueError, EOFError, RecursionError, MemoryError) as error:
        raise FormatError(f"this is not JSON from save_json: {error!r}") from error
    return decode_graph(document, arrays)
