"""A program as the Python that builds it. Names from the program appear in it only as string literals."""

import base64
import builtins
import keyword
import math
import re
from collections import Counter
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import (
    Array,
    Call,
    Constant,
    Expr,
    Node,
    Op,
    Program,
    SymbolicDim,
    TensorType,
    Term,
    TypeData,
    Var,
    as_module,
    post_order,
    roots_of,
)
from workbench.ir.dims import ANY
from workbench.ir.node import Role
from workbench.op.builders import BUILDERS

_MOST_BYTES = 4 * 2**20
_MOST_LISTED = 1024
_PUBLIC_MODULES = ("workbench.ir.expr", "workbench.ir.adt", "workbench.ir.types")


def python_source(program: Program) -> str:
    """Source that defines `module`, alpha-equal to `program`, with its tensors written out."""
    module = as_module(program)
    terms = list(dict.fromkeys(term for root in roots_of(module) for term in post_order(root)))
    size = sum(term.data.nbytes for term in terms if isinstance(term, Constant))
    if size > _MOST_BYTES:
        raise WorkbenchError(f"{size:,} bytes of constants are too many to write as Python; save a .wbir file instead")
    writer = _SourceWriter()
    definitions = {name: writer.text(definition) for name, definition in module.type_definitions.items()}
    for term in terms:
        writer.text(term)
    entries = [*definitions.items(), *((name, writer.text(each)) for name, each in module.functions.items())]
    imports = [*sorted(writer.imports), "import workbench as wb"]
    assignments = [f"module[{name!r}] = {text}" for name, text in entries]
    return "\n".join([*imports, "", *writer.lines, "", "module = wb.IRModule()", *assignments, ""])


class _SourceWriter:
    """Terms are written children first, each on a line of its own, so the source is flat however deep they nest."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.imports: set[str] = set()
        self._written: dict[int, str] = {}
        self._stems = Counter(dict.fromkeys(("wb", "np", "base64", "module", *dir(builtins)), 1))

    def text(self, value: Any) -> str:
        if id(value) in self._written:
            return self._written[id(value)]
        if isinstance(value, Term | TypeData) or (isinstance(value, Node) and value.is_variable):
            self._written[id(value)] = self._named(value)
            return self._written[id(value)]
        if isinstance(value, Node):
            return self._construction(value)
        if isinstance(value, Mapping):
            return f"{{{', '.join(f'{key!r}: {self.text(item)}' for key, item in value.items())}}}"
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(self.text, value))}]"
        if isinstance(value, Enum):
            return f"wb.{type(value).__name__}.{value.name}"
        if isinstance(value, np.ndarray):
            return self._array(value)
        return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)

    def _named(self, node: Node) -> str:
        if isinstance(node, Op):
            return f"wb.op.get({node.name!r})"
        source = self._construction(node)
        hint = getattr(node, "name_hint", None) or getattr(node, "op_name", None) or type(node).__name__.lower()
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint.removeprefix("nn.")).strip("_")[:30]
        if not stem[:1].isalpha() or keyword.iskeyword(stem):
            stem = f"v_{stem}"
        name = stem
        while self._stems[name]:
            self._stems[stem] += 1
            name = f"{stem}_{self._stems[stem]}"
        self._stems[name] += 1
        self.lines.append(f"{name} = {source}")
        return name

    def _construction(self, node: Node) -> str:
        if isinstance(node, Call) and isinstance(node.op, Op):
            attrs = node.attrs.non_defaults()
            if len(node.args) != node.op.num_inputs:  # Perhaps ill-typed, and then the operator would refuse.
                return f"wb.Call({self.text(node.op)}, {self.text(node.args)}, {self.text(attrs)})"
            arguments = [*map(self.text, node.args), *(f"{name}={self.text(value)}" for name, value in attrs.items())]
            callee = f"wb.{node.op.name}" if _has_plain_builder(node, node.op) else self.text(node.op)
            return f"{callee}({', '.join(arguments)})"
        if isinstance(node, Constant):
            is_listed = node.data.size <= _MOST_LISTED and node.data.size and np.isfinite(node.data).all()
            if is_listed:
                return f"wb.const({_listed(node.data)}, {str(node.data.dtype)!r})"
            return f"wb.const({self._array(node.data)})"
        if isinstance(node, Var) and isinstance(type_ := node.type_annotation, TensorType) and type_.shape is not None:
            return f"wb.var({node.name_hint!r}, shape={self.text(type_.shape)}, dtype={type_.dtype!r})"
        if node == ANY:
            return "None"
        if isinstance(node, SymbolicDim) and node.name:
            return repr(node.name)
        fields = [field for field in node.declared_fields if field.role not in (Role.NOTE, Role.DERIVED)]
        if type(node).__module__ not in _PUBLIC_MODULES:
            given = "".join(f", {field.name}={self.text(getattr(node, field.name))}" for field in fields)
            return f"wb.reflection.make_node({node.type_key!r}{given})"
        arguments = []
        for field in fields:
            value = getattr(node, field.name)
            if field.is_required:
                arguments.append(self.text(value))
            elif not _is_default(node, field.name, value):
                arguments.append(f"{field.name}={self.text(value)}")
        return f"wb.{type(node).__name__}({', '.join(arguments)})"

    def _array(self, array: Array) -> str:
        self.imports |= {"import base64", "import numpy as np"}
        encoded = base64.b64encode(array.tobytes()).decode()
        return f"np.frombuffer(base64.b64decode({encoded!r}), {str(array.dtype)!r}).reshape({array.shape})"


def _listed(array: Array) -> str:
    """NumPy prints each number with the fewest digits that give it back in its own precision."""
    return f"[{', '.join(map(_listed, array))}]" if array.ndim else str(array[()])


def _is_default(node: Node, name: str, value: Any) -> bool:
    if name == "type_args" and isinstance(node, Expr) and node.known_type is not None:
        return True  # Inference put them there, and will again.
    default = getattr(type(node), name, None)
    return bool(value == default or (default is None and isinstance(value, Mapping) and not value))


def _has_plain_builder(call: Call, op: Op) -> bool:
    """Whether `wb.<name>(...)` builds this very call. Some of Relay's functions differ from their operators."""
    if not op.definition.is_built_in:
        return False
    if op.name not in BUILDERS:
        return not any(map(keyword.iskeyword, op.name.split(".")))
    try:
        built = BUILDERS[op.name](*call.args, **call.attrs.non_defaults())
    except (TypeError, WorkbenchError):
        return False
    return isinstance(built, Call) and (built.op, built.args, built.attrs) == (op, call.args, call.attrs)
