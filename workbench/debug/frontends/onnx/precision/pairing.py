"""Two ONNX models as the parts that ranking and repair work on."""

import re
from collections.abc import Collection, Iterator
from itertools import chain

from onnx import ModelProto, inliner, version_converter

from workbench.debug.accuracy.encoding import NarrowFormat, is_narrower
from workbench.debug.accuracy.pairing import Exclusions, NarrowedTensor, Pairing, Part, results_of
from workbench.debug.frontends.onnx.precision.carriers import Carriers
from workbench.debug.frontends.onnx.precision.encodings import weight_encoding
from workbench.debug.frontends.onnx.precision.graph import IndexedGraph, outputs_of
from workbench.debug.frontends.onnx.precision.groups import PairedNodes, find_groups
from workbench.debug.frontends.onnx.precision.splicing import SplicedModel, side_by_side, splice
from workbench.debug.frontends.onnx.stored_model import stored_model
from workbench.debug.snapshot import Snapshot
from workbench.errors import TypeCheckError, WorkbenchError
from workbench.formats.onnx import node_names
from workbench.formats.onnx.functions import opsets_of
from workbench.ir import Constant, Expr, paused_gc, post_order
from workbench.numerics.dtypes import is_float
from workbench.wording import first_line

_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_KERNEL_SUFFIX = re.compile(r"_(quant|Q\d)$")


class OnnxPairing(Pairing):
    @paused_gc()
    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        (old, old_weights), (new, new_weights) = _split(before), _split(after)
        self._names = {x: name for node, name in zip(old.graph.node, node_names(old), strict=True) for x in node.output}
        old, new = _compatible(old, new)
        self._before = IndexedGraph(old, old_weights, _dtypes_in(before))
        self._after = IndexedGraph(new, new_weights, _dtypes_in(after))
        self._carriers = carriers = Carriers(self._before, self._after)
        self._has_images = any(node.op_type == "Conv" for node in self._before.nodes)
        groups = find_groups(carriers)
        self.outputs = self._before.outputs
        used = chain(self.outputs, *(group.read_before for group in groups))
        self.constants = list(dict.fromkeys(name for name in used if name not in self._before.variables))
        ends = (name for name in (*self._after.inputs, *self.outputs) if name in carriers.root)
        retyped = {name: carriers.encoding(name) for name in ends if not carriers.is_real_typed(name)}
        self.retyped = {name: encoding for name, encoding in retyped.items() if encoding}
        names = [*self._before.inputs, *self.constants, *(name for group in groups for name in group.results)]
        model, keys = side_by_side(carriers, groups, names)
        exprs = dict(zip(keys, _imported_outputs(model), strict=True))
        self.values = {name: exprs[None, name] for name in names}
        self._groups = {self._part(group, exprs): group for group in groups}
        self.parts = list(self._groups)

    def splice(self, kept: Collection[Part]) -> Snapshot:
        return splice(self._carriers, list(self._groups.values()), {self._groups[part] for part in kept}).snapshot()

    def exclusions(self, kept: Collection[Part]) -> Exclusions | None:
        # The float16 converter's `node_block_list` still casts to float16 between two blocked nodes.
        if not all(part.ports and all(port.encoding.is_scaled for port in part.ports) for part in kept):
            return None
        names = []
        for part in kept:
            group = self._groups[part]
            if not all(node.name for node in group.before):
                return None
            # A quantiser may rewrite a node before it looks at the list, as from a Gemm to a MatMul and an Add.
            kernels = (node.name for node in group.after if _KERNEL_SUFFIX.search(node.name))
            names += [*(node.name for node in group.before), *(_KERNEL_SUFFIX.sub("", name) for name in kernels)]
        return Exclusions("nodes_to_exclude", list(dict.fromkeys(names)))

    def _part(self, group: PairedNodes, exprs: dict[tuple[PairedNodes | None, str], Expr]) -> Part:
        before, after, carriers = self._before, self._after, self._carriers
        nodes = sorted(group.before, key=lambda x: (outputs_of(x)[0] not in self._names, x.op_type not in _PRODUCTS))
        names = [self._names.get(outputs_of(node)[0], node.name) for node in nodes]
        carried = (carriers.original.get(carriers.root.get(name, "")) for name in group.read_after)
        inputs = [name for name in dict.fromkeys([*group.read_before, *carried]) if name and name not in group.results]
        part = Part(names, nodes[0].op_type, inputs, list(group.results))
        part.lowered_weights = after.weights(group.read_after)
        if group.is_lowered:
            part.lowered = [exprs[group, name] for name in group.results]
            part.ports = list({port.value: port for port in self._ports(group)}.values())
            for name, size in before.weights(group.read_before).items():
                is_shared = name in after.stored and after.dtype(name) == before.dtype(name)
                part.exact_weights = {**part.exact_weights, name if is_shared else f"{name} as it was": size}
        return part

    def _ports(self, group: PairedNodes) -> Iterator[NarrowedTensor]:
        before, after, carriers = self._before, self._after, self._carriers
        operators = {node.op_type for node in group.before}
        members = [(name, "input") for name in group.read_after if carriers.root.get(name) in carriers.original]
        members += [(member or carriers.carrier[name], "output") for name, member in group.results.items()]
        axis = 1 if self._has_images and operators.isdisjoint(["MatMul", "Gemm", "LayerNormalization"]) else -1
        for member, role in members:
            name = carriers.original[carriers.root[member]]
            if encoding := carriers.encoding(member):
                yield NarrowedTensor(
                    name, "output" if role == "output" or name in group.results else "input", encoding, axis
                )
        constants = after.cone(group.read_after)
        for name in group.read_before:
            if name in before.variables or not is_float(dtype := before.dtype(name)):
                continue
            tensor = before.tensor(name)
            encoding = None if tensor is None else weight_encoding(after, group.after, constants, name, tensor.dims)
            narrow = (NarrowFormat(after.dtype(each)) for each in constants if is_narrower(after.dtype(each), dtype))
            if encoding := encoding or next(narrow, None):
                yield NarrowedTensor(name, "weight", encoding, 0 if "Conv" in operators else -1)


def _split(snapshot: Snapshot) -> tuple[ModelProto, dict[str, Constant]]:
    """The model with no data in its large initializers, and that data by name."""
    stored = stored_model(snapshot)
    names = [each.name for each in stored.outline().graph.initializer]
    weights = dict(zip(stored.positions, stored.weights, strict=True))
    inner = {position: each for position, each in weights.items() if position >= len(names)}  # Those inside nodes.
    model = stored.replace(positions=list(inner), weights=list(inner.values())).restore()
    return model, {names[position]: each for position, each in weights.items() if position not in inner}


def _compatible(before: ModelProto, after: ModelProto) -> tuple[ModelProto, ModelProto]:
    """In forms whose nodes can stand in one model. A quantiser may raise the opset, and a converter edit functions."""
    if any(each not in after.functions for each in before.functions):
        before, after = inliner.inline_local_functions(before), inliner.inline_local_functions(after)
    old, new = (opsets_of(model).get("", 0) for model in (before, after))
    try:
        if old < new:
            return version_converter.convert_version(before, new), after
        return before, version_converter.convert_version(after, old) if 0 < new < old else after
    except (RuntimeError, version_converter.ConvertError) as error:
        advice = f"the models are of opsets {old} and {new}; convert them to one, as onnx could not"
        raise WorkbenchError(f"{advice}: {first_line(str(error))}") from error


def _dtypes_in(snapshot: Snapshot) -> dict[str, str]:
    exprs = (each for each in post_order(snapshot.module["main"]) if isinstance(each, Expr))
    return {each.value_name: getattr(each.known_type, "dtype", "") for each in exprs if each.value_name}


def _imported_outputs(model: SplicedModel) -> list[Expr]:
    try:
        return results_of(model.imported())
    except TypeCheckError as error:
        raise WorkbenchError(f"the models use the same names for different values: {error.message}") from error
