"""TVM's JSON and logs, laid out as its own writers lay them out."""

import json

import pytest

import workbench as wb


def saved_call(tmp_path, op, attrs_key, attrs, inputs=1):
    """A typed call in a `save_json` file. An attribute in a list or a tuple is an object, in rows of its own."""
    rows = [{"type_key": ""}]

    def add(key, make=dict):
        rows.append(row := {"type_key": key})
        index = len(rows) - 1
        row.update(make())
        return index

    def value(given):
        if isinstance(given, list):
            return add("Array", lambda: {"data": [value((each,)) for each in given]})
        return add("IntImm", lambda: {"attrs": {"dtype": "int32", "span": "0", "value": str(given[0])}})

    def tensor():
        return add("relay.TensorType", lambda: {"attrs": {"dtype": "int32", "shape": str(value([4, 4]))}})

    def var():
        def name():
            return {"attrs": {"name_hint": str(add("runtime.String", lambda: {"repr_str": "x"}))}}

        return add("relay.Var", lambda: {"attrs": {"vid": str(add("relay.Id", name)), "type_annotation": "0"}})

    def attributes():
        return {"attrs": {key: str(value(v) if isinstance(v, list | tuple) else v) for key, v in attrs.items()}}

    def call():
        fields = {
            "op": add("Op", lambda: {"repr_str": op}),
            "args": add("Array", lambda: {"data": [var() for _ in range(inputs)]}),
            "attrs": add(f"relay.attrs.{attrs_key}", attributes),
            "type_args": add("Array"),
            "_checked_type_": tensor(),
        }
        return {"attrs": {key: str(index) for key, index in fields.items()}}

    root = add("relay.Call", call)
    path = tmp_path / "call.json"
    path.write_text(json.dumps({"root": root, "nodes": rows, "b64ndarrays": [], "attrs": {"tvm_version": "0.19.0"}}))
    return wb.load(path)["main"].body


@pytest.mark.parametrize(
    ("op", "key", "attrs"),
    [
        ("reverse_sequence", "ReverseSequenceAttrs", {"seq_axis": (0,), "batch_axis": (1,)}),
        ("topk", "TopkAttrs", {"k": (2,), "axis": 1, "ret_type": "values"}),
        ("annotation.compiler_end", "CompilerAttrs", {"compiler": "3"}),
    ],
)
def test_an_integer_object_is_not_its_row_number(tmp_path, op, key, attrs):
    call = saved_call(tmp_path, op, key, attrs)
    for name, given in attrs.items():
        assert getattr(call.attrs, name) == (given[0] if isinstance(given, tuple) else given)


def test_an_unknown_operator_keeps_its_attributes_and_type(tmp_path):
    attrs = {"sizes": [3, 5], "count": 2, "stride": (7,), "rate": 0.5, "mode": "fast"}
    call = saved_call(tmp_path, "acme.squash", "SquashAttrs", attrs)
    assert call.attrs.as_dict() == {"sizes": (3, 5), "count": 2, "stride": 7, "rate": 0.5, "mode": "fast"}
    assert str(call.attrs.result_type) == "Tensor[(4, 4), int32]"


def test_a_log_of_chosen_passes(tmp_path):
    versions = [
        ("before", "FoldConstant", "%x + (1f + 2f)"),
        ("after", "FoldConstant", "%x + 3f"),
        ("after", "Bad", "%x"),
    ]
    text = "".join(
        f"Print IR {when}: {name}\ndef @main(%x: float32) {{\n  {body}\n}}\n\n\n\n" for when, name, body in versions
    )
    (tmp_path / "build.log").write_text(text)
    trace = wb.load_trace(tmp_path / "build.log")
    assert [(step.name, step.verdict.bad) for step in trace.steps] == [("FoldConstant", False), ("Bad", True)]
