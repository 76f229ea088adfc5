import random

import numpy as np
import pytest

import workbench as wb
from workbench.ir import post_order
from workbench.widgets.builder.editor import Editor

X = np.float32([[1, -2, 3]])
W = np.float32([[1, 0, 0], [0, 1, 1]])


def result(editor, *inputs):
    value = wb.run(editor.module, list(inputs), "interpreter")
    return [each.tolist() for each in value] if isinstance(value, tuple) else value.tolist()


def find(editor, name):
    return next(term for term in post_order(editor.draft.shown["main"]) if getattr(term, "op_name", "") == name)


@pytest.fixture
def editor():
    """negative(dense(x, w))"""
    editor = Editor()
    x = editor.add_input("x", (1, 3))
    editor.add_call("negative", editor.add_call("nn.dense", x, editor.add_constant("w", W)))
    return editor


def test_a_chain_needs_no_choosing_of_outputs(editor):
    assert result(editor, X) == [[-1, -1]]
    assert str(editor.module["main"].ret_type) == "Tensor[(1, 2), float32]"


def test_a_side_branch_is_kept_out_of_the_module_until_it_is_used(editor):
    side = editor.add_call("abs", find(editor, "nn.dense"))
    assert "abs" not in wb.analysis.op_counts(editor.module)
    assert "let %unused1 = abs(" in editor.text
    editor.add_call("subtract", find(editor, "negative"), side)
    assert result(editor, X) == [[-2, -2]]
    assert "unused" not in editor.text


def test_a_type_error_names_its_node_and_loses_nothing(editor):
    before = editor.module
    wrong = editor.add_call("add", find(editor, "negative"), editor.draft.inputs[0])
    assert editor.error.node is wrong
    assert wb.analysis.op_counts(editor.module).total() == 3
    editor.undo()
    assert editor.error is None and wb.analysis.alpha_equal(editor.module, before)
    editor.redo()
    editor.set_argument(wrong, 1, find(editor, "nn.dense"))
    assert result(editor, X) == [[0, 0]]


def test_an_edit_after_undo_drops_what_could_be_redone(editor):
    editor.undo()
    editor.add_call("exp", find(editor, "nn.dense"))
    assert not editor.can_redo
    for _ in range(10):
        editor.undo()
    assert not editor.can_undo and not editor.module["main"].params


def test_edits_in_one_step_stand_or_fall_together(editor):
    before = editor.draft
    with pytest.raises(wb.WorkbenchError, match="taken"), editor.one_step():
        editor.add_constant("b", 1.0)
        editor.add_constant("b", 2.0)
    assert editor.draft is before
    with editor.one_step():
        editor.add_constant("b", 1.0)
        editor.add_constant("c", 2.0)
    editor.undo()
    assert editor.draft is before


def test_a_new_input_shape_flows_through_a_typed_program():
    module = wb.parse("fn (%x: Tensor[(2), float32]) { let %y = exp(%x); %y + %y }")
    editor = Editor(wb.transform.InferType()(module))
    editor.set_input(editor.draft.inputs[0], "image", ("batch", 5))
    assert str(editor.module["main"].checked_type).endswith("-> Tensor[(batch, 5), float32]")


def test_a_call_in_another_function_can_be_edited():
    editor = Editor(
        wb.parse(
            "def @f(%x: Tensor[(1, 3), float32]) { sum(%x, axis=[0]) }\n"
            "def @main(%x: Tensor[(1, 3), float32]) { @f(%x) }"
        )
    )
    editor.set_attributes(editor.draft.shown["f"].body, axis=[1])
    assert result(editor, X) == [2]


def test_deleting_wires_users_to_the_first_argument(editor):
    editor.delete(find(editor, "nn.dense"))
    assert result(editor, X) == [[-1, 2, -3]]
    editor.delete(find(editor, "negative"))
    assert result(editor, X) == X.tolist()


def test_deleting_a_constant_removes_only_what_needs_it(editor):
    kept = editor.add_call("exp", editor.draft.inputs[0])
    editor.set_argument(find(editor, "nn.dense"), 0, kept)
    editor.delete(editor.draft.lets[0][1])
    assert dict(wb.analysis.op_counts(editor.draft.shown)) == {"exp": 1}
    assert editor.error is None


def test_binding_orders_the_lets_by_use(editor):
    editor.bind(find(editor, "negative"), "last")
    editor.bind(find(editor, "nn.dense"), "first")
    assert [var.name_hint for var, _ in editor.draft.lets] == ["w", "first", "last"]
    assert result(editor, X) == [[-1, -1]]


def test_an_input_can_be_bound_to_a_constant(editor):
    editor.bind_input(editor.draft.inputs[0], X)
    assert result(editor) == [[-1, -1]]


def test_several_outputs_are_a_tuple_and_a_former_output_stays(editor):
    dense, x = find(editor, "nn.dense"), editor.draft.inputs[0]
    editor.set_outputs([dense, x])
    assert result(editor, X) == [[[1, 1]], X.tolist()]
    assert [node.op_name for node in editor.draft.loose] == ["negative"]


def test_tuples_are_packed_and_taken_apart():
    editor = Editor()
    x = editor.add_input("x", (1, 3))
    joined = editor.add_call("concatenate", x, x, axis=1)
    joined = editor.set_argument(joined, 1, editor.add_call("negative", x))
    editor.add_field(editor.add_call("split", joined, indices_or_sections=2, axis=1), 1)
    assert result(editor, X) == (-X).tolist()


def test_text_keeps_constants_and_loose_nodes(editor):
    editor.add_call("abs", editor.draft.inputs[0])
    editor.apply_text(editor.text.replace("negative", "copy"))
    assert result(editor, X) == [[1, 1]]
    assert [node.op_name for node in editor.draft.loose] == ["abs"]


def test_an_unused_let_with_an_effect_is_part_of_the_program():
    editor = Editor(wb.parse("fn () { let %r = ref(1); let %unused1 = ref_write(%r, 2); ref_read(%r) }"))
    editor.apply_text(editor.text)
    assert result(editor) == 2


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda e: e.add_input("x", (1,)), "the name x is taken"),
        (lambda e: e.add_input(" ", (1,)), "cannot be empty"),
        (lambda e: e.add_call("add", e.draft.inputs[0]), r"takes \(lhs, rhs\)"),
        (lambda e: e.add_call("exp", wb.var("stranger")), "is not in the open function"),
        (lambda e: e.add_call("reshape", e.draft.inputs[0]), "needs the attribute newshape"),
        (lambda e: e.set_attributes(find(e, "nn.dense"), units="many"), "must be an integer"),
        (lambda e: e.set_attributes(wb.exp(wb.var("y"))), "is not in the open function"),
        (lambda e: e.set_argument(find(e, "nn.dense"), 0, find(e, "negative")), "is computed from this call"),
        (lambda e: e.apply_text("def @main( {"), "text:1"),
    ],
)
def test_a_refused_edit_changes_nothing(editor, edit, message):
    before = editor.draft
    with pytest.raises(wb.WorkbenchError, match=message):
        edit(editor)
    assert editor.draft is before


def test_a_node_of_an_inner_scope_cannot_escape():
    editor = Editor(wb.parse("fn (%x: float32) { let %f = fn (%y: float32) { exp(%y) }; %f(%x) }"))
    with pytest.raises(wb.WorkbenchError, match="inner scope"):
        editor.add_call("abs", find(editor, "exp"))


def test_a_long_chain_can_be_edited():
    x = chain = wb.var("x", shape=(1, 3))
    for _ in range(3000):
        chain = -chain
    editor = Editor(wb.Function([x], chain))
    editor.delete(chain.args[0].args[0])
    assert result(editor, X) == (-X).tolist()


@pytest.mark.parametrize("seed", range(12))
def test_any_series_of_edits_leaves_a_well_typed_program_that_its_text_spells(seed):
    rng, editor = random.Random(seed), Editor()
    for number in range(40):
        terms = post_order(editor.draft.shown["main"])
        nodes = [each for each in terms if isinstance(each, wb.Call) or each in editor.draft.variables]
        if not nodes or rng.random() < 0.1:
            editor.add_input(f"x{number}", (3,))
            continue
        a, b = rng.choice(nodes), rng.choice(nodes)
        edit, *args = rng.choice(
            [
                *[(editor.add_call, "add", a, b)] * 3,
                (editor.add_constant, f"c{number}", X[0]),
                (editor.bind, a, f"n{number}"),
                (editor.delete, a),
                (editor.set_outputs, [a, b]),
                (editor.undo,),
                (editor.set_argument, a, 1, b) if isinstance(a, wb.Call) else (editor.redo,),
            ]
        )
        try:
            edit(*args)
        except wb.WorkbenchError as error:
            assert "is computed from this call" in str(error)
        assert editor.error is None
    before = editor.draft.shown
    editor.apply_text(editor.text)
    assert wb.analysis.alpha_equal(editor.draft.shown, before)
