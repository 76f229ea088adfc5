"""A loop's rows, as an ONNX sequence."""

from typing import Any

from onnx import helper

from workbench.formats.onnx.exporters.writer import GraphValue, GraphWriter, exports, value_infos
from workbench.formats.onnx.types import ELEMENT_CODES
from workbench.ir import Attrs, scalar_type


def _node(g: GraphWriter, op_type: str, inputs: list[GraphValue], type_: Any, **attributes: Any) -> GraphValue:
    result = GraphValue(g.fresh(), type_)
    g.append(helper.make_node(op_type, [each.name for each in inputs], [result.name], **attributes))
    return result


@exports("rows.start")
def start(g: GraphWriter, attrs: Attrs) -> Any:
    return _node(g, "SequenceEmpty", [], g.result, dtype=ELEMENT_CODES[attrs.dtype])


@exports("rows.append")
def append(g: GraphWriter, attrs: Attrs, rows: GraphValue, row: GraphValue) -> Any:
    return _node(g, "SequenceInsert", [rows, row], g.result)


@exports("rows.stack")
def stack(g: GraphWriter, attrs: Attrs, rows: GraphValue, empty: GraphValue) -> Any:
    branches = {}
    for branch, op_type, operand, attributes in (
        ("then_branch", "Identity", empty, {}),
        ("else_branch", "ConcatFromSequence", rows, {"axis": 0, "new_axis": 1}),
    ):
        with g.subgraph() as nodes:
            result = _node(g, op_type, [operand], g.result, **attributes)
        branches[branch] = helper.make_graph(nodes, g.fresh("graph"), [], value_infos([result]))
    is_empty = g.test("Equal", _node(g, "SequenceLength", [rows], scalar_type("int64")), 0)
    return _node(g, "If", [is_empty], g.result, **branches)
