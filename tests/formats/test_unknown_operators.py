"""A dump with an operator that has no definition here."""

import pickle

import numpy as np
import pytest

import workbench as wb
from workbench.analysis import alpha_equal

TEXT = """
def @main(%x: Tensor[(1, 4), float32]) {
  %0 = acme.squash(%x, factor=2, mode="fast", sizes=[[1], [2]]) /* ty=(Tensor[(1, 2), float32], int32) */;
  %1 = %0.0;
  nn.relu(%1)
}
"""


def test_it_types_as_printed_and_survives_every_format(tmp_path):
    module = wb.parse(TEXT)
    assert str(wb.transform.InferType()(module)["main"].ret_type) == "Tensor[(1, 2), float32]"
    wb.save(module, tmp_path / "module.wbir")
    for copy in (wb.parse(str(module)), wb.load(tmp_path / "module.wbir"), pickle.loads(pickle.dumps(module))):
        assert alpha_equal(copy, module)
    assert 'acme.squash(%x, factor=2, mode="fast", sizes=[[1], [2]])' in str(module)


@pytest.mark.parametrize(("old", "new"), [("=2", "=3"), ("squash", "squish"), ("int32", "int8"), ("[2]", "[3]")])
def test_its_name_attributes_and_type_all_count(old, new):
    assert not alpha_equal(wb.parse(TEXT), wb.parse(TEXT.replace(old, new)))


def test_structure_is_proved_and_nothing_else_is_claimed():
    module = wb.parse(TEXT)
    steps = wb.trace(module, [wb.transform.ToANormalForm(), wb.transform.FuseOps()]).steps
    assert [step.verdict.kind for step in steps] == ["proved", "proved"]
    assert wb.compare(module, wb.parse(TEXT.replace("=2", "=3"))).kind == "unchecked"


def test_an_operator_that_writes_into_its_argument_is_kept():
    text = "def @main(%x: float32) { let %v = NAME(%x) /* ty=int8 */; %x }"
    for name, count in [("vm.invoke_tvm_op", 1), ("acme.pure", 0)]:
        cleaned = wb.transform.DeadCodeElimination()(wb.parse(text.replace("NAME", name)))
        assert wb.analysis.op_counts(cleaned)[name] == count


@pytest.mark.parametrize("executor", ["interpreter", "vm"])
def test_running_it_names_it_and_a_near_name(executor):
    module = wb.parse("def @main(%x: float32) {\n  nn.rleu(%x) /* ty=float32 */\n}")
    with pytest.raises(wb.ExecutionError, match=r"no operator nn\.rleu; did you mean nn\.relu\?") as caught:
        wb.run(module, [np.float32(1)], executor=executor)
    assert caught.value.span.line == 2


def test_without_a_printed_type_it_opens_but_does_not_type():
    module = wb.parse("def @main(%x: float32) -> float32 {\n  nn.rleu(%x)\n}")
    with pytest.raises(wb.TypeCheckError, match=r"no operator nn\.rleu; did you mean nn\.relu\?") as caught:
        wb.transform.InferType()(module)
    assert (caught.value.span.line, caught.value.span.column) == (2, 3)


def test_a_call_that_gives_nothing_is_kept_for_its_side_effect(tmp_path):
    module = wb.parse("def @main(%x: float32) { acme.log(%x) /* ty=() */; %x }")
    wb.save(module, tmp_path / "module.wbir")
    for each in (module, wb.load(tmp_path / "module.wbir")):
        assert list(wb.analysis.opaque_ops(wb.transform.DeadCodeElimination()(each))) == ["acme.log"]
    assert wb.compare(module, wb.parse("def @main(%x: float32) { %x }")).kind == "unchecked"
