"""Reading a `.pt2` archive: its graph, which is JSON, and its weights, which are raw bytes.

`torch.export.load` unpickles, evaluates size formulas, imports modules and loads libraries. Nothing here does.
"""

import ast
import json
import math
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from workbench.errors import FormatError, WorkbenchError
from workbench.formats.atomic import FilePath
from workbench.formats.reading import open_checked
from workbench.formats.torch.encoding import decode_graph
from workbench.formats.torch.program import FxProgram, Placeholder, SizeRange
from workbench.ir import Dim, SymbolicDim, TensorType, dim_names, product, substitute_dim
from workbench.ir.dims import named_dim
from workbench.limits import limits
from workbench.wording import reason_of

_SCHEMA = 8
_FROM_PYTHON = "If you trust the file, open it from Python with torch.export.load(path), and pass on what that returns"
_DTYPES = dict(
    enumerate("uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool".split(), 1)  # noqa: SIM905
) | {13: "bfloat16", 28: "uint16", 34: "uint32", 35: "uint64"}
_DTYPES |= dict(enumerate(["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"], 29))
_CONSTANTS = {
    "as_scalar_type": _DTYPES,
    "as_layout": {1: "sparse_coo", 2: "sparse_csr", 7: "strided"},
    "as_memory_format": {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"},
}
_KEYWORD = 2
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_WRITES = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, AssertionError, ArithmeticError),
    *(AttributeError, LookupError, RuntimeError, SyntaxError, TypeError, ValueError),
)


def read_pt2(path: FilePath) -> FxProgram:
    with open_checked(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _Archive(archive).program().annotate()
        except WorkbenchError as error:
            raise FormatError(f"{path}: {error}") from error
        except _DAMAGE as error:
            raise FormatError(f"{path} is damaged, cut short, or not a .pt2 archive: {reason_of(error)}") from error


def _needs_pickle(what: str) -> FormatError:
    return FormatError(f"{what} is stored with pickle, and unpickling can run any code. {_FROM_PYTHON}")


class _Archive:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        if (size := sum(member.file_size for member in archive.infolist())) > limits.archive_bytes:
            raise FormatError(f"it unpacks to {size:,} bytes: {limits.explain('archive_bytes')}")
        self._archive = archive
        self._members = {name.partition("/")[2] or name: name for name in archive.namelist()}  # Under one folder.
        self._storages: dict[str, Any] = {}

    def _read(self, name: str) -> bytes:
        return self._archive.read(self._members[name])

    def _model_name(self) -> str:
        names = [match[1] for name in self._members if (match := re.fullmatch(r"models/([^/]+)\.json", name))]
        if len(names) == 1 or "model" in names:
            return "model" if "model" in names else names[0]
        if names:
            raise FormatError(f"it holds several programs, {', '.join(names)}; save one with torch.export.save")
        if any(name.startswith("data/aotinductor/") for name in self._members):
            raise FormatError("it holds only code that AOTInductor compiled; save the program with torch.export.save")
        if "data.pkl" in self._members:
            raise FormatError(
                "it is from torch.save or torch.jit.save, which use pickle, and unpickling can run any code. "
                "If you trust the file, load it from Python, and pass on torch.export.export(module, args)"
            )
        if "serialized_exported_program.json" in self._members:
            raise _needs_pickle("it is from an older PyTorch, and each of its weights")
        raise FormatError("this zip holds no exported program")

    def program(self) -> FxProgram:
        name = self._model_name()
        document = json.loads(self._read(f"models/{name}.json"))
        if (version := document["schema_version"]["major"]) != _SCHEMA:
            raise FormatError(f"its schema has version {version}, and we read version {_SCHEMA}. {_FROM_PYTHON}")
        if "byteorder" in self._members and self._read("byteorder").decode() != sys.byteorder:
            raise FormatError(f"its weights are not {sys.byteorder}-endian, as this machine is. {_FROM_PYTHON}")
        tensors = dict([*self._tensors("weights", name), *self._tensors("constants", name)])
        graph, signature = document["graph_module"]["graph"], document["graph_module"]["signature"]
        sizes = _SizeParser(document["range_constraints"])
        rows, placeholders, places = [], list[Placeholder](), {}
        for spec in signature["input_specs"]:
            [(kind, entry)] = spec.items()
            if kind in _STORED:
                target = entry[_STORED[kind]]
                places[target] = node = entry["arg"]["name"]
                rows.append({"name": node, "op": "get_attr", "target": target, "is_parameter": kind == "parameter"})
            elif kind in ("user_input", "constant_input"):
                placeholders.append(each := _placeholder(entry, graph, sizes, len(placeholders)))
                rows.insert(len(placeholders) - 1, {"name": each.name, "op": "placeholder", "target": each.name})
            else:
                raise FormatError(f"it has an input of the kind {kind}, which only PyTorch can load. {_FROM_PYTHON}")
        rows += _calls(graph)
        outputs = []
        for index, (spec, output) in enumerate(zip(signature["output_specs"], graph["outputs"], strict=True)):
            [(kind, entry)] = spec.items()
            if kind in _WRITES:
                place = entry[_WRITES[kind]]
                args = [{"node": place if kind == "user_input_mutation" else places[place]}, _argument(output, rows)]
                rows.append(_call(f"write_{index}", "torch.ops.aten.copy_.default", args))
            else:
                outputs.append(_argument(output, rows))
        module = decode_graph({"nodes": [*rows, _output({"tuple": outputs})]}, tensors)
        return FxProgram(module, placeholders, sizes.found)

    def _tensors(self, folder: str, model: str) -> Iterator[tuple[str, Any]]:
        if f"data/{folder}/{model}.pt" in self._members:
            raise _needs_pickle(f"it is from an older PyTorch, and each of its {folder}")
        made: dict[str, Any] = {}
        for name, entry in json.loads(self._read(f"data/{folder}/{model}_{folder}_config.json"))["config"].items():
            if entry["use_pickle"]:
                raise _needs_pickle(f"{name}, which is no plain tensor,")
            key = json.dumps([entry["path_name"], entry["tensor_meta"]])  # Tied weights are one tensor.
            if key not in made:
                made[key] = self._tensor(f"data/{folder}/{entry['path_name']}", entry["tensor_meta"])
            yield name, made[key]

    def _tensor(self, member: str, meta: Mapping[str, Any]) -> Any:
        dtype = getattr(torch, _DTYPES[meta["dtype"]])
        shape, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
        if (size := math.prod(shape) * dtype.itemsize) > limits.archive_bytes:
            raise FormatError(f"a weight has {size:,} bytes: {limits.explain('archive_bytes')}")
        if not size:
            return torch.empty(shape, dtype=dtype)
        if member not in self._storages:
            if not (data := bytearray(self._read(member))):
                raise FormatError("its weights have no data, as when a model is exported on the meta device")
            self._storages[member] = torch.frombuffer(data, dtype=torch.uint8)
        return self._storages[member].view(dtype).as_strided(shape, strides, meta["storage_offset"]["as_int"])


class _SizeParser:
    """Parses sizes such as `Mul(Integer(2), Symbol('s31', positive=True, integer=True))`."""

    def __init__(self, ranges: Mapping[str, Any]) -> None:
        self._ranges, self.found = ranges, dict[str, SizeRange]()

    def dim(self, size: Mapping[str, Any]) -> Dim:
        if "as_int" in size:
            return int(size["as_int"])
        dim = self._formula(ast.parse(size["as_expr"]["expr_str"], mode="eval").body)
        example = int((size["as_expr"].get("hint") or {}).get("as_int", 2))
        for name in dim_names(dim):
            offset, step = (substitute_dim(dim, {name: value}) for value in (0, 1))
            is_linear = isinstance(offset, int) and isinstance(step, int) and step > offset
            own, bounds = (example - offset) // (step - offset) if is_linear else 2, self._ranges.get(name, {})
            self.found.setdefault(name, SizeRange(own, bounds.get("min_val") or 0, bounds.get("max_val")))  # type: ignore[arg-type]
        return dim

    def _formula(self, tree: ast.expr) -> Dim:
        match tree:
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                return named_dim(name)
            case ast.Call(ast.Name("Integer"), [number]):
                return int(ast.literal_eval(number))
            case ast.Call(ast.Name("Add"), parts):
                return sum(map(self._formula, parts))
            case ast.Call(ast.Name("Mul"), parts):
                return product(map(self._formula, parts))
        raise FormatError(f"the size {ast.unparse(tree)[:80]} is not a sum of products, and is never evaluated")


def _placeholder(entry: Mapping[str, Any], graph: Mapping[str, Any], sizes: _SizeParser, position: int) -> Placeholder:
    match entry.get("arg"):
        case {"as_tensor": {"name": name}}:
            meta = graph["tensor_values"][name]
            return Placeholder(name, TensorType(list(map(sizes.dim, meta["sizes"])), _DTYPES[meta["dtype"]]))
        case {"as_sym_int": {"as_name": name}}:
            dim = sizes.dim(graph["sym_int_values"][name])
            sizes.found[name] = sizes.found[str(dim)] if isinstance(dim, SymbolicDim) and dim.name else SizeRange(2)
            return Placeholder(name, TensorType((), "int64"), is_number=True)
    return Placeholder(
        entry.get("name", f"argument_{position}"), None, _argument(entry.get("arg") or entry["value"], [])
    )


def _call(name: str, target: str, args: list[Any], **more: Any) -> dict[str, Any]:
    return {"name": name, "op": "call_function", "target": target, "args": args, **more}


def _output(value: Any) -> dict[str, Any]:
    return {"name": "output", "op": "output", "target": "output", "args": [value]}


def _calls(graph: Mapping[str, Any]) -> list[dict[str, Any]]:
    """As `decode_graph` reads them. The archive names each of a call's results, where fx has a `getitem` for it."""
    rows: list[dict[str, Any]] = []
    for index, node in enumerate(graph["nodes"]):
        target = node["target"].replace("_operator.", "operator.").replace("torch._sym_sqrt", "torch.sym_sqrt")
        given = [(each["name"], each.get("kind") == _KEYWORD, _argument(each["arg"], rows)) for each in node["inputs"]]
        results = [_argument(each, rows) for each in node["outputs"]]
        is_tuple = target.startswith("torch.ops.higher_order.") and not node.get("is_hop_single_tensor_return")
        result = results[0] if len(results) == 1 and (isinstance(results[0], list) or not is_tuple) else results
        name = result["node"] if isinstance(result, dict) else node.get("name") or f"call_{index}"
        stack = node["metadata"].get("nn_module_stack", "")
        notes = {
            "modules": [parts for each in stack.split(";") if len(parts := each.split(",", 2)) == 3],
            "stack_trace": node["metadata"].get("stack_trace"),
        }
        args = [value for _, is_keyword, value in given if not is_keyword]
        if target.startswith("torch.ops.higher_order."):  # Their operands must be a tuple.
            args = [{"tuple": each} if isinstance(each, list) else each for each in args]
        rows.append(_call(name, target, args, kwargs={key: v for key, is_keyword, v in given if is_keyword}, **notes))
        rows += _items(name, result, notes)
    return rows


def _items(name: str, result: Any, notes: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for index, part in enumerate(result if isinstance(result, list) else ()):
        if isinstance(part, dict | list):
            inner = part["node"] if isinstance(part, dict) else f"{name}_part_{index}"
            yield _call(inner, "operator.getitem", [{"node": name}, index], **notes)
            yield from _items(inner, part, notes)


def _argument(argument: Mapping[str, Any], rows: list[dict[str, Any]]) -> Any:
    """A subgraph is added to `rows`."""
    [(kind, value)] = argument.items()
    match kind:
        case "as_none":
            return None
        case "as_name":
            return {"node": value}
        case "as_tensor":
            return {"node": value["name"]}
        case "as_tensors":
            return [{"node": each["name"]} for each in value]
        case "as_nested_tensors":
            return [[{"node": each["name"]} for each in part] for part in value]
        case "as_int" | "as_ints" | "as_int_lists" | "as_bool" | "as_bools" | "as_string" | "as_strings":
            return value
        case "as_float":
            return float(value)  # Infinities are text.
        case "as_floats":
            return list(map(float, value))
        case "as_float_lists":
            return [list(map(float, part)) for part in value]
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
            return _argument(value, rows)
        case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors":
            return [_argument(each, rows) for each in value]
        case "as_string_to_argument":
            return {"dict": {key: _argument(each, rows) for key, each in value.items()}}
        case "as_scalar_type" | "as_layout" | "as_memory_format":
            return {"constant": _CONSTANTS[kind][value]}
        case "as_device":
            return {"device": "cpu"}
        case "as_complex":
            return {"complex": [value["real"], value["imag"]]}
        case "as_operator":
            return {"operator": value}
        case "as_graph":
            rows.append(
                {"name": value["name"], "op": "get_attr", "target": value["name"], "graph": _body(value["graph"])}
            )
            return {"node": value["name"]}
    raise FormatError(f"it has an argument of the kind {kind}, which only PyTorch can load. {_FROM_PYTHON}")


def _body(graph: Mapping[str, Any]) -> dict[str, Any]:
    inputs = (_argument(each, []) for each in graph["inputs"])
    names = [each["node"] if isinstance(each, dict) else f"argument_{index}" for index, each in enumerate(inputs)]
    rows = [*({"name": name, "op": "placeholder", "target": name} for name in names), *_calls(graph)]
    outputs = [_argument(each, rows) for each in graph["outputs"]]
    return {"nodes": [*rows, _output(outputs[0] if graph.get("is_single_tensor_return") else {"tuple": outputs})]}
