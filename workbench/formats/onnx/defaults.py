"""Keeping a model's optional inputs through an import and an export.

An optional input is an initializer that the graph also lists as an input. The importer treats it as a constant, and
converters and passes build its value into other nodes. So a module cannot be trusted to honour another value.
The module therefore carries the original graph, which is written again for as long as the program is unchanged.
"""

import json
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto

from workbench.errors import FormatError
from workbench.formats.onnx.external import SMALLEST_WEIGHT, is_external
from workbench.formats.onnx.graphs import stored_tensors
from workbench.formats.onnx.types import DTYPE_OF_CODE, require_loaded, tensor_proto, type_from_proto, type_to_proto
from workbench.formats.onnx.weights import SplitModel, without_initializers
from workbench.ir import Constant, Expr, IRModule, Tuple, post_order, rewrite, structural_hash
from workbench.ir.metadata import StoredValue

ORIGINAL_NOTE, DEFAULTS_NOTE = "onnx_original", "input_defaults"
"""Keys of a module's `attrs`: the original graph, and the default values of parameters by name."""


def optional_inputs(model: ModelProto) -> set[str]:
    """Before IR version 4 every initializer had to be listed as an input, and was a constant all the same."""
    stored = {each.name for each in model.graph.initializer if each.data_type in DTYPE_OF_CODE}
    return stored & {each.name for each in model.graph.input} if model.ir_version >= 4 else set()


def note_of_original(model: ModelProto, module: IRModule, values: Mapping[str, Expr]) -> StoredValue:
    """`model` without the weights that `module` holds. `values` has what each ONNX value was imported as."""
    held = {
        name: constant
        for name, constant in _weights(module).items()
        if getattr(values.get(name), "data", None) is constant.data
    }
    original = without_initializers(model)
    graph = original.graph
    for tensor in model.graph.initializer:
        if tensor.name not in held:
            if is_external(tensor) and isinstance(mapped := values[tensor.name], Constant):
                tensor = tensor_proto(mapped.data, tensor.name)
            graph.initializer.append(tensor)
    for position in reversed(range(len(graph.node))):
        if not held.keys().isdisjoint(graph.node[position].output):  # A Constant node comes back as an initializer.
            del graph.node[position]
    params = {each.name_hint: each.checked_type for each in module["main"].params}
    for value in graph.input:
        if value.name in params and params[value.name] != type_from_proto(value.type):  # Fixed by `dims` or `shapes`.
            value.type.CopyFrom(type_to_proto(params[value.name]))
    return StoredValue((original.SerializeToString(), tuple(held), str(_fingerprint(module, held))))


def original_model(module: IRModule) -> SplitModel | None:
    """The model with optional inputs that `module` was imported from, if the program is still the same."""
    if ORIGINAL_NOTE not in module.attrs:
        return None
    try:
        serialised, names, fingerprint = module.attrs[ORIGINAL_NOTE].value
        model = ModelProto.FromString(serialised)
    except (AttributeError, DecodeError, TypeError, ValueError) as error:
        raise FormatError("the module's notes of its ONNX model are damaged") from error
    weights = _weights(module)
    if not weights.keys() >= set(names) or fingerprint != str(_fingerprint(module, set(names))):
        return None
    for tensor in stored_tensors(model):  # The note may come from a file, and must not refer to other files.
        require_loaded(tensor)
    return SplitModel.adding(model, {name: weights[name].data for name in names})


def _weights(module: IRModule) -> dict[str, Constant]:
    """The large constants of `main` that have a name of their own."""
    named = [
        (term.value_name, term)
        for term in post_order(module["main"])
        if isinstance(term, Constant) and term.value_name and term.data.nbytes >= SMALLEST_WEIGHT
    ]
    counts = Counter(name for name, _ in named)
    return {name: constant for name, constant in named if counts[name] == 1}


def _fingerprint(module: IRModule, weights: Collection[str]) -> int:
    """A hash of the program and of its names. It reads none of the `weights`, which may be mapped from a file."""

    def without_data(old: Expr, new: Expr) -> Expr:
        if isinstance(new, Constant) and new.value_name in weights and new.data.nbytes >= SMALLEST_WEIGHT:
            return Constant(np.array(f"{new.value_name} {new.data.dtype} {new.data.shape}"))
        return new

    main = module["main"]
    names = [each.name_hint for each in main.params], module.attrs.get("output_names"), module.attrs.get("graph_name")
    return structural_hash(Tuple([rewrite(main, without_data), Constant(np.array(json.dumps(names)))]))
