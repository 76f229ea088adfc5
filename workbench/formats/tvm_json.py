"""TVM's `save_json`: a table of objects that refer to each other by row, with tensors in base64.

The `#[metadata]` section of Relay text has the same form.
"""

import base64
import json
import math
import struct
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from workbench import ir
from workbench.errors import FormatError, WorkbenchError
from workbench.formats.tvm_attributes import is_unsupported, opaque_form, our_attributes
from workbench.ir.metadata import OTHER_DTYPES, PARTIAL_FLAG, TENSOR_HEADER, TENSOR_MAGIC, VALUES_KEY
from workbench.ir.node import Field, conforms
from workbench.ir.reflection import make_node
from workbench.ir.serialize import load_json
from workbench.ir.trampoline import Task, run_task
from workbench.limits import limits

# The classes that are ours under the same name, with the fields that refer to other rows.
_REFERENCES = {
    "Clause": ("lhs", "rhs"),
    "Constructor": ("name_hint", "inputs", "belong_to"),
    "FuncType": ("arg_types", "ret_type", "type_params"),
    "Function": ("params", "body", "ret_type", "type_params", "attrs"),
    "GlobalTypeVar": ("name_hint",),
    "GlobalVar": ("name_hint",),
    "If": ("cond", "true_branch", "false_branch"),
    "IncompleteType": (),
    "Let": ("var", "value", "body"),
    "Match": ("data", "clauses"),
    "PatternConstructor": ("constructor", "patterns"),
    "PatternTuple": ("patterns",),
    "PatternVar": ("var",),
    "PatternWildcard": (),
    "RefCreate": ("value",),
    "RefRead": ("ref",),
    "RefType": ("value",),
    "RefWrite": ("ref", "value"),
    "TensorType": ("shape",),
    "Tuple": ("fields",),
    "TupleGetItem": ("tuple_value",),
    "TupleType": ("fields",),
    "TypeCall": ("func", "args"),
    "TypeData": ("header", "type_vars", "constructors"),
    "TypeVar": ("name_hint",),
}
_PLAIN_FIELDS: dict[str, Callable[[str], object]] = {
    "complete": lambda text: text != "0",
    "dtype": str,
    "index": int,
    "kind": int,
}
_BOXES: dict[str, Callable[[str], object]] = {
    "runtime.String": str,
    "SourceName": str,
    "runtime.BoxInt": int,
    "runtime.BoxFloat": float,
    "runtime.BoxBool": lambda text: text.lower() in ("true", "1"),
    "Op": lambda name: ir.find_op(name) or ir.unknown_op(name),
}
# A C++ `int` is stored as its digits, and an `Integer` as the digits of its row. These are the `Integer`s.
_BOXED_INTEGERS = {
    "GatherAttrs": ("axis",),
    "GatherNDAttrs": ("batch_dims", "index_rank"),
    "RepeatAttrs": ("repeats", "axis"),
    "ReverseSequenceAttrs": ("seq_axis", "batch_axis"),
    "ScanopAttrs": ("axis", "exclusive"),
    "ScatterElementsAttrs": ("axis",),
    "SplitAttrs": ("indices_or_sections",),
    "StackAttrs": ("axis",),
    "TakeAttrs": ("batch_dims", "axis"),
    "TopkAttrs": ("k",),
}
_DTYPE_KINDS = {0: "int", 1: "uint", 2: "float", 6: "bool"}
_UNFINISHED = object()


def read_tvm_json(document: Any) -> ir.IRModule:
    """The module, function or expression that `tvm.ir.save_json` stored."""
    with _reading("TVM's table of nodes"), ir.paused_gc():
        root = run_task(_ObjectTable(document).decode(document["root"]))
    if not isinstance(root, ir.IRModule | ir.Expr):
        raise FormatError("this JSON holds no Relay module or expression")
    return ir.as_module(root)


class MetadataSection:
    """The objects of a `#[metadata]` section. Each is decoded when it is first asked for."""

    def __init__(self, text: str) -> None:
        with _reading("the metadata section"):
            document = json.loads(text)
            self._table = _ObjectTable(document)
            self._is_partial = PARTIAL_FLAG in document.get("attrs", ())
            root = document["nodes"][document["root"]]
            arrays = (document["nodes"][row].get("data", []) for row in root.get("data", ()))
            self._rows = {key: list(rows) for key, rows in zip(root.get("keys", ()), arrays, strict=True)}
            self._listed = {str(row) for rows in (root.get("data", ()), *self._rows.values()) for row in rows}

    def get(self, key: str, index: int) -> Any:
        """`meta[key][index]`, or None if the section says that it was left out."""
        if (row := self._row(key, index)) is None:
            return None
        with _reading("the metadata section"):
            found = run_task(self._table.decode(row))
            return load_json(found).value if key == VALUES_KEY else found

    def attributes(self, op: ir.Op, key: str, index: int) -> dict[str, Any] | None:
        """The attributes of `op` that `meta[key][index]` holds, or None if the section says that they were left out."""
        if (row := self._row(key, index)) is None:
            return None
        with _reading("the metadata section"):
            return run_task(self._table.attributes(op, row, self._listed))

    def _row(self, key: str, index: int) -> int | None:
        rows = self._rows.get(key, [])
        if index >= len(rows) and not self._is_partial:
            raise FormatError(f"the metadata has {len(rows)} of {key}, so none with the index {index}")
        return rows[index] if index < len(rows) else None


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        raise FormatError(f"{what} cannot be read: {error}") from error
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, struct.error) as error:
        raise FormatError(f"{what} is damaged or cut short ({type(error).__name__}: {error})") from error


class _ObjectTable:
    def __init__(self, document: Any) -> None:
        self._rows, self._tensors = document["nodes"], document["b64ndarrays"]
        self._decoded: dict[int, Any] = {0: None}
        self._sources: dict[str, ir.Source] = {}
        self._depths: dict[int, int] = {}
        self._references: set[tuple[str, str]] = set()  # The attributes of unknown operators that were seen to be rows.

    def decode(self, reference: int | str) -> Task[Any]:
        index = int(reference)
        if index not in self._decoded:
            self._decoded[index] = _UNFINISHED
            self._decoded[index] = yield self._object(self._rows[index])
        if self._decoded[index] is _UNFINISHED:
            raise FormatError(f"row {index} contains itself")
        return self._decoded[index]

    def _object(self, row: dict[str, Any]) -> Any:
        key, fields = row["type_key"], row.get("attrs", {})
        name = key.removeprefix("relay.")
        if key in _BOXES:
            return _BOXES[key](base64.b64decode(row["repr_b64"]).decode() if "repr_b64" in row else _text(row))
        if name in _REFERENCES:
            return self._node(name, fields)
        match name:
            case "Array" | "Map":
                return self._container(row)
            case "IntImm":
                return bool(int(fields["value"])) if fields["dtype"] == "bool" else int(fields["value"])
            case "FloatImm":
                return float(fields["value"])
            case "tir.Any":
                return ir.ANY
            case "tir.Var" | "tir.SizeVar":
                return ir.named_dim(_text(self._rows[int(fields["name"])]))
            case "tir.StringImm":
                return self.decode(fields["value"])
            case "DictAttrs":
                return self.decode(fields["__dict__"])
            case "Id":
                return self.decode(fields["name_hint"])
            case "Constant":
                tensor = _decode_tensor(self._tensors[int(fields["data"])])
                return ir.Constant(tensor, provenance=self._provenance(fields))
            case "Var":
                return self._var(fields)
            case "Call":
                return self._call(fields)
            case "VirtualDevice":
                return self._device(fields)
            case "IRModule":
                return self._module(fields)
        return f"<{key}>"  # One of TVM's own, such as a target. It is harmless as an attribute, and refused elsewhere.

    def _container(self, row: dict[str, Any]) -> Task[Any]:
        items = []
        for reference in row.get("data", ()):
            items.append((yield self.decode(reference)))
        if row["type_key"] == "Array":
            made: Any = tuple(items)
        elif "keys" in row:
            made = dict(zip(row["keys"], items, strict=True))
        else:
            made = {key.name_hint: value for key, value in zip(items[::2], items[1::2], strict=True)}
        depth = 1 + max((self._depths.get(id(item), 0) for item in items), default=0)
        if depth > limits.nesting:
            raise FormatError(f"a value is nested too deeply: {limits.explain('nesting')}")
        self._depths[id(made)] = depth
        return made

    def _node(self, name: str, fields: dict[str, str]) -> Task[Any]:
        values = {key: read(fields[key]) for key, read in _PLAIN_FIELDS.items() if key in fields}
        for key in _REFERENCES[name]:
            if (value := (yield self.decode(fields[key]))) is not None:
                values[key] = value
        with ir.building_from(self._provenance(fields)):
            return make_node(f"relay.{name}", **values)

    def _var(self, fields: dict[str, str]) -> Task[Any]:
        name, annotation = (yield self.decode(fields["vid"])), (yield self.decode(fields["type_annotation"]))
        return make_node("relay.Var", name_hint=name, type_annotation=annotation, provenance=self._provenance(fields))

    def _call(self, fields: dict[str, str]) -> Task[Any]:
        op, args = (yield self.decode(fields["op"])), (yield self.decode(fields["args"]))
        attrs = None
        if isinstance(op, ir.Op):
            others = {value for name, value in fields.items() if name != "attrs"}
            attrs = yield self.attributes(op, int(fields["attrs"]), others)
            if isinstance(op, ir.UnknownOp) or is_unsupported(op, attrs):
                op, attrs = opaque_form(op, attrs, (yield self.decode(fields.get("_checked_type_", 0))))
            else:
                attrs = our_attributes(op, attrs)
        return make_node("relay.Call", op=op, args=args, attrs=attrs, provenance=self._provenance(fields))

    def attributes(self, op: ir.Op, index: int, other_rows: Container[str]) -> Task[dict[str, Any]]:
        """The attributes in row `index`. `other_rows` are rows that are known to be no part of them."""
        if isinstance(op, ir.UnknownOp):
            return self._undeclared_attributes(index, other_rows)
        return self._declared_attributes(op, self._rows[index])

    def _declared_attributes(self, op: ir.Op, row: dict[str, Any]) -> Task[dict[str, Any]]:
        stored, attrs = row.get("attrs", {}), {}
        boxed = _BOXED_INTEGERS.get(row["type_key"].rpartition(".")[2], ())
        for field in op.attrs_class.declared_fields:
            if field.name in stored and field.annotation is not Any:  # arange's copies of its operands are Any.
                text = stored[field.name]
                value = yield self.decode(text) if field.name in boxed else self._attribute(field, text)
                if value is not None or field.is_required or conforms(None, field.annotation):
                    attrs[field.name] = value
        return attrs

    def _attribute(self, field: Field, text: str) -> Any:
        """Nothing in the file says which attributes are rows, so our own declaration has to."""
        if field.annotation in (int, float):
            return field.annotation(text)
        if field.annotation is bool and text in ("0", "1"):
            return text == "1"
        is_row = text.isdecimal() and (field.annotation is not str or self._holds_text(int(text)))
        return self.decode(text) if is_row else text

    def _holds_text(self, index: int) -> bool:
        return index < len(self._rows) and self._rows[index]["type_key"] in ("runtime.String", "VirtualDevice")

    def _undeclared_attributes(self, index: int, others: Container[str]) -> Task[dict[str, Any]]:
        """TVM numbers rows depth first, so an attribute is a row if it names the next one after its object."""
        key, stored = self._rows[index]["type_key"], self._rows[index].get("attrs", {})
        following = index + 1
        while following < len(self._rows) and str(following) not in others:
            if not (found := [name for name, text in stored.items() if text == str(following)]):
                break
            self._references.add((key, found[0]))
            following = self._last_row(following) + 1
        written = {}
        for name, text in stored.items():
            written[name] = (yield self.decode(text)) if (key, name) in self._references else _number_or_text(text)
        return written

    def _last_row(self, index: int) -> int:
        return max([index, *(self._last_row(each) for each in self._rows[index].get("data", ()) if each > index)])

    def _device(self, fields: dict[str, str]) -> str:
        """As TVM prints it, but for the details of the target."""
        numbers = {"device_type": fields["device_type_int"], "virtual_device_id": fields["virtual_device_id"]}
        return f"VirtualDevice({', '.join(f'{key}={n}' for key, n in numbers.items() if int(n) >= 0) or '?'})"

    def _module(self, fields: dict[str, str]) -> Task[Any]:
        functions = yield self.decode(fields["functions"])
        definitions = yield self.decode(fields["type_definitions"])
        return ir.IRModule(functions, definitions)

    def _provenance(self, fields: dict[str, str]) -> ir.Provenance | None:
        row = self._rows[int(fields.get("span", 0))]
        if row["type_key"] != "Span":
            return None
        name = _text(self._rows[int(row["attrs"]["source_name"])])
        place = [int(row["attrs"][key]) for key in ("line", "column", "end_line", "end_column")]
        if not any(place):  # A frontend's span, which names the node that it converted.
            return ir.Provenance(origin=(name,))
        return ir.Provenance(ir.Span(self._sources.setdefault(name, ir.Source(name)), *place))


def _text(row: dict[str, Any]) -> str:
    return str(row.get("repr_str", ""))


def _number_or_text(text: str) -> int | float | str:
    for read in (int, float):
        with suppress(ValueError):
            return read(text)
    return text


def _decode_tensor(text: str) -> ir.Array:
    raw = base64.b64decode(text, validate=True)
    magic, _, _, _, rank, code, bits, lanes = TENSOR_HEADER.unpack_from(raw)
    if magic != TENSOR_MAGIC or lanes != 1 or not 0 <= rank <= 64:
        raise FormatError("a tensor has a header that TVM does not write")
    *shape, size = struct.unpack_from(f"<{rank + 1}q", raw, TENSOR_HEADER.size)
    kind = _DTYPE_KINDS.get(code, f"code {code} of width ")
    dtype = OTHER_DTYPES.get(code) or ir.dtype_name("bool" if bits == 1 or kind == "bool" else f"{kind}{bits}")
    contents = raw[TENSOR_HEADER.size + 8 * (rank + 1) :]
    if len(contents) != size or min(shape, default=0) < 0:
        raise FormatError("a tensor's data does not have the size that its header gives")
    if dtype == "str":
        dtype = f"U{size // (4 * math.prod(shape)) if size else 1}"
    return np.frombuffer(contents, dtype).reshape(shape)
