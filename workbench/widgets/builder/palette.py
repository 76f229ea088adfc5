"""What the Builder offers: the operators by family, and weights of a shape that fits."""

from collections.abc import Iterator, Sequence
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Array, Attrs, Fusion, Op, TensorType, Type, all_ops
from workbench.op.result_type import result_type
from workbench.widgets.builder.recipes import STRUCTURES, summary
from workbench.widgets.forms import make_tensor

_COMMON = ("nn.dense", "nn.bias_add", "nn.relu", "nn.softmax", "nn.conv2d", "add", "multiply", "reshape", "sum")
_RARE_FAMILIES = ("annotation", "qnn", "vision", "onnx")
_NEW_FEATURES = 8


def operator_palette() -> list[dict[str, Any]]:
    """Each operator's name, family and summary, the common ones first. A family is the file that defines it."""
    entries = [
        {"name": op.name, "family": "common" if op.name in _COMMON else _family(op), "doc": summary(op)}
        for op in all_ops()
        if op.name != "opaque" and _family(op) != "packed"  # Only the importer and the VM's passes can make these.
    ]
    first = {name: rank for rank, name in enumerate(_COMMON)}
    entries.sort(
        key=lambda entry: (first.get(entry["name"], len(first)), entry["family"] in _RARE_FAMILIES, entry["family"])
    )
    structures = [{"name": name, "family": "structure", "doc": doc} for name, doc in STRUCTURES.items()]
    return [*entries[: len(first)], *structures, *entries[len(first) :]]


def fitting_weights(op: Op, attrs: Attrs, given: Sequence[Type], seed: int) -> Array:
    """Random values for the argument after those of the `given` types, in a shape that the operator accepts."""
    data = given[0] if given else None
    if isinstance(data, TensorType) and data.shape is not None:
        for shape in _likely_shapes(op, attrs, data):
            candidate = TensorType(shape, data.dtype)
            if candidate.is_static and _accepts(op, attrs, [*given, *[candidate] * (op.num_inputs - len(given))]):
                is_variance = op.definition.inputs[len(given)].endswith("var")
                return make_tensor("ones" if is_variance else "random", shape, data.dtype, seed)
    raise WorkbenchError(f"cannot choose a shape for these weights of {op}: set the first argument, or add a constant")


def _likely_shapes(op: Op, attrs: Attrs, data: TensorType) -> Iterator[tuple[Any, ...]]:
    last, channels = data.dims[-1:], data.dims[1:2]
    if op.fusion is Fusion.OUT_ELEMENTWISE_FUSABLE:
        values = attrs.as_dict()
        features = values.get("units") or values.get("channels") or _NEW_FEATURES
        if "kernel_size" in values:
            window = values["kernel_size"] or (3,) * (data.rank - 2)
            yield from ((features, *channels, *window), (*channels, features, *window))
        elif op.name == "nn.dense":
            yield (features, *last)
        yield from ((*last, features), (*data.dims[:-2], features, *last))
    yield from (last, channels, (), data.dims)


def _accepts(op: Op, attrs: Attrs, types: Sequence[Type]) -> bool:
    try:
        result_type(op, attrs, types)
    except WorkbenchError:
        return False
    return True


def _family(op: Op) -> str:
    path = op.definition.reference.__module__.split(".")
    return path[2] if path[:2] == ["workbench", "op"] else "yours"
