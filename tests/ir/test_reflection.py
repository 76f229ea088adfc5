import pickle

import numpy as np
import pytest

import workbench as wb
from workbench import reflection
from workbench.analysis import alpha_equal, structural_hash


@reflection.node("test.Tiling")
class Tiling(reflection.Node):
    factors: tuple[int, ...]
    element: wb.Type
    scale: float = 1.0
    label: str = reflection.hint(default="")


def tiling(**changes):
    return reflection.make_node("test.Tiling", **{"factors": [4, 2], "element": wb.scalar_type("int8"), **changes})


def test_one_declaration_gives_listing_access_and_visiting():
    node, seen = tiling(), {}
    reflection.visit_attrs(node, seen.__setitem__)
    assert reflection.type_key(node) == "test.Tiling"
    assert reflection.list_attr_names(node) == ["factors", "element", "scale", "label"]
    assert seen["factors"] == reflection.get_attr(node, "factors") == (4, 2)


def test_a_hint_is_stored_but_not_compared():
    assert alpha_equal(tiling(label="a"), tiling(label="b"))
    assert structural_hash(tiling(label="a")) == structural_hash(tiling(label="b"))
    assert not alpha_equal(tiling(scale=0.0), tiling(scale=-0.0))
    assert reflection.load_json(reflection.save_json(tiling(label="a", scale=float("-inf")))).label == "a"


@pytest.mark.parametrize(
    ("attempt", "named"),
    [
        (lambda: reflection.make_node("test.Absent"), "test.Absent"),
        (lambda: reflection.make_node("test.Tiling", factors=[1]), "element"),
        (lambda: tiling(colour=1), "colour"),
        (lambda: tiling(element="int8"), "element"),
        (lambda: reflection.get_attr(tiling(), "colour"), "colour"),
        (lambda: reflection.load_json(reflection.save_json(tiling()).replace("Tiling", "Absent")), "test.Absent"),
        (lambda: reflection.load_json(reflection.save_json(tiling()).replace('"version":1', '"version":2')), "newer"),
        (lambda: reflection.load_json("{"), "JSON"),
    ],
)
def test_errors_name_their_cause(attempt, named):
    with pytest.raises(wb.WorkbenchError, match=named):
        attempt()


@pytest.mark.parametrize(
    "copy",
    [lambda node: reflection.load_json(reflection.save_json(node)), lambda node: pickle.loads(pickle.dumps(node))],
)
def test_copies_keep_sharing_singletons_and_provenance(copy):
    body = wb.parse("def @main(%x: float32) {\n  %0 = exp(%x);\n  %0 + %0\n}")["main"].body
    loaded = copy(body)
    assert loaded.args[0] is loaded.args[1]
    assert loaded.op is wb.op.get("add")
    assert loaded.args[0].span.line == 2


def test_nodes_are_immutable_and_own_their_data():
    array = np.ones(2, np.float32)
    constant = wb.const(array)
    array[0] = 5
    assert constant.data.tolist() == [1, 1]
    with pytest.raises(ValueError, match="read-only"):
        constant.data[0] = 2
    with pytest.raises(AttributeError):
        constant.data = array
