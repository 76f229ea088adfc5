from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest

import workbench as wb
from tests.draw.programs import HOSTILE_NAME, SUM_WITH_A_COUNTER, residual_chain, small_cnn, titles
from workbench.draw import Drawing, Mark
from workbench.draw.display import module_bundle
from workbench.draw.inspector import tensor_summary
from workbench.ir import Provenance, building_from


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def facts(report):
    return {row["name"]: row["value"] for section in report["sections"] for row in section["rows"]}


def card(drawing, title):
    return next(each for each in drawing.scene.cards if each.title == title)


def test_cards_show_attributes_and_weights_and_wires_show_shapes():
    drawing = Drawing(small_cnn())
    assert titles(drawing) == [
        "%x",
        "nn.conv2d",
        "nn.relu",
        "nn.max_pool2d",
        "nn.batch_flatten",
        "nn.softmax",
        "output",
    ]
    assert [row[:2] for row in card(drawing, "nn.conv2d").rows] == [
        ("weight", "⟨8×3×3×3⟩"),
        ("strides", "2, 2"),
        ("padding", "1, 1, 1, 1"),
    ]
    assert {"1×3×16×16", "1×8×8×8", "1×128"} <= set(texts(drawing.svg()))


def test_functions_branches_and_clauses_are_nested_boxes():
    scene = Drawing(wb.parse(SUM_WITH_A_COUNTER)).scene
    title_of = {box.id: box.title for box in scene.boxes}
    assert {box.title: title_of.get(box.parent) for box in scene.boxes} == {
        "@main": None,
        "fn %halve": "@main",
        "then": "fn %halve",
        "else": "fn %halve",
        "@sum": None,
        "case Cons(%head, %tail)": "@sum",
        "case Nil": "@sum",
    }


def test_a_click_on_a_clause_selects_its_match_but_stays_on_the_clause():
    drawing = Drawing(wb.parse(SUM_WITH_A_COUNTER))
    clause = next(box for box in drawing.scene.boxes if box.title == "case Nil")
    drawing.select_id(clause.id)
    assert isinstance(drawing.selection, wb.Match)
    assert drawing.selection_state()["id"] == clause.id


def test_effects_are_badged_and_joined_in_order():
    drawing = Drawing(wb.parse(SUM_WITH_A_COUNTER))
    title_of = {each.id: each.title for each in drawing.scene.cards}
    order = {(title_of[wire.source], title_of[wire.target]) for wire in drawing.scene.wires if wire.style == "order"}
    assert order == {("ref_read", "ref_write"), ("ref_write", "call @sum"), ("call @sum", "ref_read")}
    assert texts(drawing.svg()).count("effect") == 7


def test_a_fused_group_is_a_box_that_stands_for_its_call():
    fused = wb.transform.FuseOps()(small_cnn())
    drawing = Drawing(fused)
    box = next(each for each in drawing.scene.boxes if each.id == card(drawing, "nn.conv2d").box)
    assert card(drawing, "nn.relu").box == box.id
    assert card(drawing, "nn.conv2d").rows[0].value == "⟨8×3×3×3⟩"
    drawing.select_id(box.id)
    assert drawing.selection.op.is_primitive


def test_parameters_that_are_weights_fold_and_inception_folds_into_its_modules():
    drawing = Drawing(wb.testing.inception_v3.get_net(1, 1000, (3, 299, 299), "float32"))
    assert titles(drawing)[0] == "%data"
    assert len(drawing.scene.wires) == len([title for title in titles(drawing) if title.startswith("block")]) + 1
    assert [each.title.partition(" · ")[2] for each in drawing.scene.cards if "mixed_" in each.title][:7] == [
        f"mixed_{n}" for n in range(1, 8)
    ]
    assert len(drawing.scene.cards) < 16


def test_layers_follow_scopes_and_calls_of_one_origin_share_a_card():
    y = wb.var("x", shape=(2,))
    for layer in range(70):
        for name in ("Gelu", "Add"):
            with building_from(Provenance(None, [f"/net/{layer}/{name}"], ["net", f"layer.{layer % 70 // 10}"])):
                y = wb.tanh(wb.negative(y))
    drawing = Drawing(y)
    assert titles(drawing) == ["%x", *(f"layer.{n}" for n in range(7)), "output"]
    drawing.unfold("layer.2")
    assert titles(drawing).count("tanh +1") == 20
    drawing.fold("layer.2")
    assert "tanh +1" not in titles(drawing)
    assert titles(Drawing(y, layers="structure"))[1] == "block 1"


def test_a_folded_card_has_a_shape_only_if_all_that_leaves_it_has_that_shape():
    start = wb.exp(wb.var("x", shape=(2, 3)))
    for _ in range(30):
        start = wb.negative(start)
    end = wb.tanh(wb.Tuple([start, wb.sum(start, axis=0)])[0])
    assert card(Drawing(end, focus=[end.args[0]]), "33 more nodes").shape == ""
    assert card(Drawing(end, focus=[end]), "34 more nodes").shape == "(2×3, 3)"


def test_a_large_graph_opens_small_and_any_node_can_be_reached():
    drawing = Drawing(residual_chain(1700))
    assert len(drawing.scene.cards) < 40
    node = drawing.search("sigmoid")[1234]
    assert not drawing.is_in_sight(node)
    drawing.selection = node
    assert drawing.is_in_sight(node)
    assert len(drawing.scene.cards) < 80
    assert any(row.value == "%mask" for each in drawing.scene.cards for row in each.rows)  # A stub, not a long wire.
    with pytest.raises(wb.WorkbenchError, match="open single layers"):
        for _ in range(4):
            drawing.unfold()


def test_deeply_nested_branches_draw():
    flag = wb.var("flag", "bool")
    y = wb.const(0.0)
    for number in range(1500):
        y = wb.If(flag, wb.const(float(number)), y)
    assert "if" in texts(Drawing(y).svg())


def test_search_takes_every_word_and_shapes():
    drawing = Drawing(small_cnn())
    assert [node.op_name for node in drawing.search("NN 1x8x8x8")] == ["nn.conv2d", "nn.relu"]
    assert drawing.search("conv pool") == drawing.search(" ") == []


def test_the_inspector_has_types_attributes_and_statistics():
    drawing = Drawing(small_cnn())
    report = drawing.inspect(drawing.search("conv")[0])
    assert facts(report).items() >= {"type": "Tensor[(1, 8, 8, 8), float32]", "groups": "1", "range": "-1 … 1"}.items()
    (histogram,) = [section["histogram"] for section in report["sections"] if "histogram" in section]
    assert sum(histogram["counts"]) == 216


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.array([np.nan, np.inf, 0, 2]), {"NaN": "1 of 4", "infinite": "1 of 4", "range": "0 … 2"}),
        (np.array([-1e308, 1e308]), {"mean ± std": "0 ± 1e+308"}),
        (np.array([True, False]), {"zeros": "1 of 2"}),
        (np.full(3, 2**62), {"range": f"{2**62} … {2**62}"}),
        (np.zeros((0, 3)), {"shape": "⟨0×3⟩ float64"}),
    ],
)
def test_statistics_of_awkward_tensors(array, expected):
    assert facts({"sections": [tensor_summary(array)]}).items() >= expected.items()


def test_every_colouring_says_in_words_what_it_shows():
    drawing = Drawing(small_cnn(), color_by="cost")
    conv, relu = drawing.search("1x8x8x8")
    assert "27.6 kFLOP" in texts(drawing.svg())
    drawing.color_by, drawing.times = "time", {conv: 0.0021}
    assert "2.1 ms" in texts(drawing.svg())
    drawing.color_by, drawing.errors = "error", {relu: float("inf"), conv: 0.5}
    assert {"error inf", "error 0.5"} <= set(texts(drawing.svg()))
    drawing.marks[conv] = Mark("red", "look")
    assert "look" in texts(drawing.svg())
    with pytest.raises(wb.WorkbenchError, match="kind, cost"):
        drawing.color_by = "size"


def test_backends_keep_their_colours():
    x, p = wb.var("x", shape=(2,)), wb.var("p", shape=(2,))
    drawing = Drawing(wb.Function([p], wb.exp(p), attrs={"Primitive": 1, "Compiler": "npu"})(x), color_by="backend")
    drawing.backends = ["vm", "npu"]
    assert drawing.picture_state()["legend"] == [("blue", "vm"), ("orange", "npu")]
    assert facts(drawing.inspect(drawing.search("exp")[0]))["backend"] == "npu"


def test_an_ill_typed_program_draws_with_the_error_marked_and_the_types_before_it():
    x = wb.var("x", shape=(2, 3))
    bad = wb.nn.dense(wb.transpose(x), wb.const(np.ones((4, 7), "float32")))
    drawing = Drawing(wb.exp(bad), color_by="cost")
    assert {"type error", "3×2"} <= set(texts(drawing.svg()))
    assert "nn.dense" in facts(drawing.inspect(bad))["note"]


def test_a_hostile_name_stays_text_in_svg_dot_and_html():
    name = HOSTILE_NAME[-25:]
    x = wb.var(name, shape=(2,))
    with building_from(Provenance(None, [HOSTILE_NAME], [HOSTILE_NAME])):
        y = wb.exp(x)
    drawing = Drawing(y, marks={y: Mark("red", HOSTILE_NAME, HOSTILE_NAME)})
    shown = f"%{name}".replace("\x01", "�")
    assert shown in texts(drawing.svg())
    assert shown in texts(pygraphviz.AGraph(string=drawing.dot()).draw(format="svg", prog="dot"))
    assert "<img" not in drawing.svg()
    assert "</script" not in module_bundle(wb.IRModule.from_expr(y))["text/html"]


@pytest.mark.parametrize(("name", "start"), [("a.svg", b"<svg"), ("a.PNG", b"\x89PNG"), ("a.dot", b"digraph")])
def test_saving(tmp_path, name, start):
    Drawing(small_cnn()).save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_refusals_name_their_cause(tmp_path):
    drawing = Drawing(small_cnn())
    with pytest.raises(wb.FormatError, match=r"a\.pdf"):
        drawing.save(tmp_path / "a.pdf")
    with pytest.raises(wb.FormatError, match="cannot write"):
        drawing.save(tmp_path / "missing" / "a.svg")
    with pytest.raises(wb.WorkbenchError, match="%stranger is not a node"):
        drawing.select(wb.var("stranger"))
    drawing.marks[drawing.search("relu")[0]] = "red"
    with pytest.raises(wb.WorkbenchError, match="written as Mark"):
        drawing.svg()


def test_a_layout_past_the_time_limit_is_stopped_and_the_next_one_works():
    drawing = Drawing(residual_chain(200))
    drawing.unfold()
    drawing.unfold()
    with wb.limits.override(layout_seconds=0), pytest.raises(wb.WorkbenchError, match="layout_seconds"):
        drawing.svg()
    assert "negative" in texts(Drawing(residual_chain(3)).svg())


def test_a_module_displays_itself():
    bundle = small_cnn()._repr_mimebundle_()
    assert "nn.conv2d(%x" in bundle["text/plain"]
    assert "nn.conv2d" in texts(bundle["image/svg+xml"])
    assert texts(module_bundle(wb.IRModule())["image/svg+xml"]) == []


@pytest.mark.parametrize("seed", range(6))
def test_every_node_of_a_random_program_can_be_selected(seed):
    module = wb.testing.random_program(seed, size=3)
    drawing = Drawing(module)
    nodes = []
    for function in module.functions.values():
        wb.analysis.post_order_visit(function, nodes.append)
    for node in nodes:
        if not isinstance(node, wb.Op | wb.Constructor):
            drawing.select(node)
            assert drawing.selection_state()["id"] in drawing.scene.parts
    assert "return" in texts(drawing.svg()) or "output" in texts(drawing.svg())


def test_a_badge_stops_short_of_a_taller_card_beside_it():
    drawing = Drawing(wb.parse("def @main(%x: Tensor[(4), float32]) { exp(%x) * (%x - 1f) }"))
    drawing.marks[drawing.search("exp")[0]] = Mark("red", "✕ culprit, removed")
    picture = ElementTree.fromstring(drawing.svg())
    marked, beside = (picture.find(f".//*[@data-title='{title}']") for title in ("exp", "subtract"))
    marked_left, beside_left = (float(each.get("transform")[10:].split()[0]) for each in (marked, beside))
    badge = marked.find("*[@class='wb-badge']")[0]
    assert marked_left < beside_left
    assert marked_left + float(badge.get("x")) + float(badge.get("width")) < beside_left
