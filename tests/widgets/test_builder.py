import numpy as np
import pytest

import workbench as wb
from tests.widgets.driving import DATA, call, click
from workbench.widgets import Builder, forms


def use(builder, control, **args):
    return call(builder, "_use_form", subject=builder._form["subject"], use=control, args=args)


def submit(builder, **changes):
    values = {field["name"]: field["text"] for field in builder._form["fields"]}
    return use(builder, "submit", values=values | changes)


def test_every_operators_form_gives_back_its_defaults():
    for op in wb.op.all_ops():
        texts = {field["name"]: field["text"] for field in forms.attribute_form(op)}
        values = forms.read_attributes(op, texts)
        fields = {field.name: field for field in op.attrs_class.declared_fields}
        converted = {name: op.attrs_class.convert(fields[name], value) for name, value in values.items()}
        assert converted == {name: op.attrs_class.defaults[name] for name in values}, op.name


@pytest.mark.parametrize(
    "text", ["__import__('os').getcwd()", "[1, 2", "1 +", "x", "-'a'", "(" * 500, "9" * 5000, "\0"]
)
def test_a_field_is_never_executed(text):
    with pytest.raises(wb.WorkbenchError, match="cannot read"):
        forms.read_literal(text, "a value")


@pytest.mark.parametrize(
    ("contents", "expected"),
    [("zeros", [0, 0]), ("ones", [1, 1]), ("range", [0, 1]), ("-2.5", [-2.5, -2.5]), ("[[1], [inf]]", [[1], [np.inf]])],
)
def test_a_constants_values(contents, expected):
    assert forms.make_tensor(contents, forms.read_shape("(2,)"), "float32").tolist() == expected


@pytest.mark.parametrize(
    ("op", "shape", "attrs", "result"),
    [
        ("nn.dense", (2, 5), {"units": "3"}, (2, 3)),
        ("nn.bias_add", (2, 5, 7), {}, (2, 5, 7)),
        ("nn.conv2d", (1, 3, 8, 8), {"channels": "4", "kernel_size": "5, 5"}, (1, 4, 4, 4)),
        ("nn.conv2d_transpose", (1, 3, 8, 8), {}, (1, 8, 10, 10)),
        ("matmul", (2, 5), {}, (2, 8)),
        ("add", (1, 4), {}, (1, 4)),
        ("nn.layer_norm", (2, 3, 4), {}, (2, 3, 4)),
    ],
)
def test_new_weights_fit_and_are_undone_with_their_call(op, shape, attrs, result):
    builder = Builder(wb.var("x", shape=shape))
    call(builder, "_begin", what=op)
    for index in range(1, wb.op.get(op).num_inputs):
        use(builder, "use_new_weights", index=index)
    assert not submit(builder, **attrs)
    assert builder.module["main"].ret_type.shape == result
    builder.undo()
    assert not builder.editor.draft.lets


@pytest.mark.parametrize(
    ("what", "changes", "message"),
    [
        ("input", {"shape": "2, -1"}, "-1 is none of them"),
        ("constant", {"shape": "100000, 100000, 100000"}, "tensor_bytes"),
        ("constant", {"shape": "batch"}, "no fixed shape"),
        ("constant", {"values": "[[1], [1, 2]]"}, "cannot make a constant"),
        ("add", {}, "add needs its rhs"),
        ("reshape", {}, "needs the attribute newshape"),
    ],
)
def test_a_bad_form_stays_open(what, changes, message):
    builder = Builder(wb.var("x", shape=(2,)))
    call(builder, "_begin", what=what)
    form = builder._form
    assert message in submit(builder, **changes)
    assert builder._form == form and not builder.editor.can_undo


def test_an_argument_is_rewired_by_clicking():
    x, y = wb.var("x", "float32"), wb.var("y", "float32")
    difference = x - x
    builder = Builder(wb.Function([x, y], difference))
    click(builder, difference)
    use(builder, "choose_slot", index=1)
    assert not click(builder, y)
    assert wb.run(builder.module, [5.0, 2.0], "interpreter") == 3


def test_updating_a_constants_form_untouched_keeps_its_values():
    weights = wb.const(np.arange(12, dtype="float32").reshape(3, 4))
    builder = Builder(wb.Let(name := wb.Var("w"), weights, name))
    click(builder, weights)
    assert not submit(builder, dtype="float64")
    assert wb.run(builder.module, [], "interpreter").tolist() == weights.data.tolist()


@pytest.mark.parametrize(
    "file", ["list_sum.relay", "fibonacci.relay", "dead_code.relay", "add_tiny_epsilon.before.onnx"]
)
def test_any_node_can_be_selected_deleted_or_bound(file):
    builder = Builder(wb.load(DATA / file))
    start = builder.editor.revision
    for node in list(builder.drawings["graph"].graph.place):
        for action, args in [("delete", {}), ("bind", {"name": "fresh"})]:
            builder.refresh(node)
            if "node" in builder._form:
                assert not use(builder, action, **args)
                assert wb.analysis.well_formed(builder.editor.draft.shown["main"])
                builder.editor.undo()
            assert builder.editor.revision is start


def test_an_endless_program_is_stopped():
    builder = Builder(wb.parse("def @main() -> int32 { @main() }"))
    assert "steps" in call(builder, "run")


def test_a_function_is_renamed_gains_an_input_and_is_deleted():
    builder = Builder(wb.parse("def @f(%n: int32) { %n + 1 }\ndef @main() { @f(2) }"))
    editor = builder.editor
    click(builder, editor.draft.shown["f"])
    assert "still used" in use(builder, "delete")
    assert not submit(builder, name="next")
    editor.add_call("multiply", editor.draft.outputs[0], editor.add_input("k", (), "int32"))
    editor.add_call("abs", editor.draft.inputs[0])
    editor.open_function("main")
    builder.refresh()
    assert "@next takes 2 arguments" in builder._program["error"]
    editor.set_argument(editor.draft.outputs[0], 1, wb.const(5))
    assert wb.run(builder.module, [], "interpreter") == 15 and "let %unused1 = abs" in editor.text
    editor.apply_text(editor.text)
    assert "abs" not in wb.analysis.op_counts(builder.module)
    editor.delete(editor.draft.outputs[0])
    editor.open_function("next")
    editor.delete_function()
    assert list(editor.draft.shown.functions) == ["main"]


def test_a_folded_card_of_an_onnx_node_is_wired_from_its_last_call_and_deleted_whole():
    builder = Builder(DATA / "resnet.onnx")
    drawing = builder.drawings["graph"]
    card = next(each.part for each in drawing.scene.cards if getattr(each.part, "kind", "") == "origin")
    assert not call(builder, "select_in_pane", pane="graph", id=card.id)
    call(builder, "_begin", what="abs")
    assert builder._panel._adding.args == [card.children[-1].node]
    call(builder, "_cancel")
    card = builder.drawings["graph"].graph.place[card.node].parent
    call(builder, "select_in_pane", pane="graph", id=card.id)
    assert not use(builder, "delete")
    assert not any(term.origin == card.node.origin for term in wb.analysis.cost.op_calls(builder.module))


def test_reordered_outputs_keep_their_names():
    x = wb.var("x", "float32")
    outputs = [wb.exp(x).replace(value_name="first"), wb.tanh(x).replace(value_name="second")]
    module = wb.IRModule.from_expr(wb.Tuple(outputs))
    module.attrs["output_names"] = ["first", "second"]
    editor = Builder(module).editor
    editor.set_outputs(outputs[::-1])
    assert editor.module.attrs["output_names"] == ["second", "first"]


def test_a_draft_is_offered_only_to_the_same_start_and_only_for_work_in_the_browser():
    from_python = Builder()
    from_python.editor.add_input("x", (1,))
    from_python.refresh()
    assert Builder()._offered is None
    for name in "ab":
        builder = Builder()
        call(builder, "_begin", what="input")
        submit(builder, name=name)
    assert Builder(wb.var("x", "int8"))._offered is None
    builder = Builder()
    call(builder, "_answer_offer", is_wanted=False, offered=builder._offered)
    call(builder, "_answer_offer", is_wanted=True, offered=builder._offered)
    assert builder.editor.draft.names == {"a"} and builder._offered is None


def test_saving_replaces_a_file_only_when_told_to(tmp_path):
    (path := tmp_path / "mine.relay").write_text("precious")
    builder = Builder(wb.const(3))
    call(builder, "_begin_saving")
    assert "exists already" in submit(builder, file=str(path)) and path.read_text() == "precious"
    assert not submit(builder, file=str(path), **{"if it exists": "replace it"})
    assert wb.run(wb.load(path), [], "interpreter") == 3
