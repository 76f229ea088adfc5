"""A model's versions, doc strings and metadata. A module carries them as an otherwise empty model."""

from collections.abc import Iterator
from typing import Any

from onnx import ModelProto

from workbench.formats.onnx.graphs import nested_nodes, node_names


def annotations_of(model: ModelProto) -> bytes:
    """The versions, and the doc strings and metadata of the model, its graph, its nodes and its values."""
    kept = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    _copy_identity(model, kept)
    for name, node in dict(_nodes(model)).items():
        if isinstance(name, str) and (node.doc_string or node.metadata_props):
            _copy_text(node, kept.graph.node.add(name=name))
    for field in ("input", "output", "initializer"):
        for value in getattr(model.graph, field):
            if isinstance(value.name, str) and (value.doc_string or value.metadata_props):
                _copy_text(value, getattr(kept.graph, field).add(name=value.name))
    return bytes(kept.SerializeToString())


def annotate(model: ModelProto, kept: ModelProto) -> None:
    """Copy the doc strings and metadata in `kept` to the parts of `model` that have the same names."""
    _copy_identity(kept, model)
    fields = ("input", "output", "initializer")
    pairs = [(getattr(kept.graph, each), getattr(model.graph, each)) for each in fields]
    for sources, targets in [*pairs, (kept.graph.node, nested_nodes(model.graph.node))]:
        by_name = {each.name: each for each in sources}
        for target in targets:
            if target.name in by_name:
                _copy_text(by_name[target.name], target)


def _nodes(model: ModelProto) -> Iterator[tuple[str, Any]]:
    yield from ((node.name, node) for node in nested_nodes(model.graph.node) if node.name)
    yield from zip(node_names(model), model.graph.node, strict=True)


def _copy_identity(source: ModelProto, target: ModelProto) -> None:
    if source.domain and isinstance(source.domain, str):
        target.domain = source.domain
    if source.model_version:
        target.model_version = source.model_version
    _copy_text(source, target)
    _copy_text(source.graph, target.graph)


def _copy_text(source: Any, target: Any) -> None:
    if text := source.doc_string:
        target.doc_string = text if isinstance(text, str) else text.decode(errors="replace")
    if source.metadata_props:
        del target.metadata_props[:]
        target.metadata_props.extend(source.metadata_props)
