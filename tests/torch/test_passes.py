import runpy
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch.fx.passes.dialect.common.cse_pass import CSEPass

import workbench as wb
from tests.torch.programs import aten, blocks, export, module_of, randn, running_mean, softmax_over_rows
from workbench.cli import main

X = randn(3, 4)


@pytest.fixture(scope="module")
def program():
    return export(blocks(), X)


def verdict_of(program, function):
    return wb.trace(program, wb.fx_pass(function)).steps[0].verdict


def first(module, target):
    return module.graph.find_nodes(op="call_function", target=target)[0]


def failure_of(folder):
    """What the script exits with, run in this process since importing torch again is slow."""
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(folder / "repro.py"), run_name="__main__")
    return stop.value.code


def test_a_wrong_pass_is_confirmed_and_blamed_at_the_users_line(program):
    verdict = verdict_of(program, softmax_over_rows)
    [culprit] = verdict.culprits
    assert verdict.kind == "differs" and verdict.is_confirmed
    assert (culprit.origin, culprit.scope) == (("softmax_1",), ("2",))
    assert f"softmax_1 in 2, programs.py:{culprit.span.line}" in str(verdict)


def test_passes_are_taken_as_people_write_them(program):
    def on_graph(graph: torch.fx.Graph):
        graph.find_nodes(op="call_function", target=aten.tanh.default)[0].target = torch.tanh

    def by_pattern(module):
        return torch.fx.replace_pattern(module, lambda x: aten.softmax.int(x, -1), lambda x: x.softmax(1))

    def exported_again(module):
        return torch.export.export(module, (X,))

    trace = wb.trace(program, map(wb.fx_pass, [CSEPass, on_graph, by_pattern, exported_again, lambda module: True]))
    assert len(trace.steps) == 5 and {step.verdict.kind for step in trace.steps} <= {
        "alpha_equal",
        "proved",
        "equivalent",
        "tested",
    }
    assert [step.is_noop for step in trace.steps] == [True, True, False, True, True]


def test_the_users_program_is_left_as_it_was(program):
    def vandal(module):
        for weight in module.parameters():
            weight.data.zero_()
        for node in module.graph.nodes:
            node.meta.clear()

    weights, text = {name: each.clone() for name, each in program.state_dict.items()}, str(program)
    assert verdict_of(program, vandal).kind == "differs"
    assert str(program) == text and all(torch.equal(program.state_dict[name], weights[name]) for name in weights)


def test_a_pass_cannot_fix_the_users_symbolic_sizes():
    program = export(blocks(), X, dynamic_shapes=[{0: torch.export.Dim("rows", max=9)}])
    text = str(program)

    def bakes_in_the_rows(module):
        node = first(module, aten.tanh.default)
        with module.graph.inserting_before(node):
            shape = list(map(int, node.meta["val"].shape))
            node.args = (module.graph.call_function(aten.reshape.default, (node.args[0], shape)),)

    trace = wb.trace(program, wb.fx_pass(bakes_in_the_rows))
    assert trace.first_bad.verdict.is_confirmed and str(program) == text
    assert len(trace.first_bad.verdict.counterexample["input"]) != 3


def test_broken_graphs_are_bad_steps(program):
    def out_of_order(module):
        first(module, aten.linear.default).prepend(first(module, aten.tanh.default))

    def wrong_shape(module):
        first(module, aten.tanh.default).target = aten.t.default

    def drops_contiguous(module):
        node = first(module, aten.contiguous.default)
        node.replace_all_uses_with(node.args[0])

    assert verdict_of(program, out_of_order).kind == "invalid"
    assert "now fails" in verdict_of(program, wrong_shape).reason
    viewed = export(module_of(lambda self, x: x.t().contiguous().view(-1)), X)
    assert "view size is not compatible" in verdict_of(viewed, drops_contiguous).reason


def test_lost_and_new_writes_differ():
    def loses_the_write(module):
        first(module, aten.add_.Tensor).target = aten.add.Tensor

    def writes_in_place(module):
        first(module, aten.sub.Tensor).target = aten.sub_.Tensor

    def takes_the_buffer_for_a_constant(module):
        first(module, aten.sub.Tensor).update_arg(1, 1.0)

    program = export(running_mean(), X)
    lost, new = verdict_of(program, loses_the_write), verdict_of(program, writes_in_place)
    assert lost.is_confirmed and "self.level" in lost.reason and lost.culprits[-1].origin == ("add_",)
    assert new.is_confirmed and "It writes to x, which the original does not." in new.notes
    folded = verdict_of(program, takes_the_buffer_for_a_constant)
    assert folded.is_confirmed and (folded.counterexample["self.level"] != 1).any()
    assert not verdict_of(program, lambda module: export(module, X).run_decompositions()).bad
    assert program.state_dict["level"].tolist() == [1] * 4


def test_a_merge_across_a_write_is_blamed_at_the_merged_node():
    def forward(self, x):
        h = x.tanh()
        row = h[1]
        early = row.sin()
        h.relu_()
        return early - 3 * row.sin(), h.sum(0)

    def merges(module):
        early, late = module.graph.find_nodes(op="call_function", target=aten.sin.default)
        late.replace_all_uses_with(early)
        module.graph.erase_node(late)

    assert ("sin_1",) in [each.origin for each in verdict_of(export(module_of(forward), X), merges).culprits]


def test_random_operators_do_not_make_a_sound_pass_wrong():
    def commutes(module):
        node = first(module, aten.add.Tensor)
        node.args = node.args[::-1]

    module = module_of(lambda self, x: torch.dropout(x, 0.5, True) + torch.poisson(x.abs()))
    assert verdict_of(export(module, X), commutes).kind in ("proved", "equivalent", "tested")


def test_a_case_is_a_script_that_needs_only_torch(program, tmp_path):
    case = wb.reduce(wb.trace(program, [wb.fx_pass(CSEPass()), wb.fx_pass(softmax_over_rows)]))
    assert case.summary == "1 node, 1 pass: softmax_over_rows changes the result"
    case.save(tmp_path)
    code = "import runpy, sys; sys.modules['workbench'] = None; runpy.run_path('repro.py', run_name='__main__')"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "FAILED: element" in result.stderr
    script = tmp_path / "repro.py"
    script.write_text(script.read_text().replace("update_arg(1, 0)", "update_arg(1, 1)"))
    assert failure_of(tmp_path) is None


def test_large_tensors_shrink_and_modules_are_copied(tmp_path):
    def swaps(module):
        module.get_submodule("1").negative_slope = 0.5

    traced = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.LeakyReLU()))
    case = wb.reduce(wb.trace(traced, wb.fx_pass(swaps), [randn(32, 64)]))
    assert sum(each.size for each in case.inputs.values()) <= 256
    case.save(tmp_path)
    assert failure_of(tmp_path).startswith("FAILED: element")


def test_a_saved_trace_keeps_its_graphs(program, tmp_path):
    wb.trace(program, wb.fx_pass(softmax_over_rows)).save(tmp_path / "trace.wbir")
    trace = wb.load_trace(tmp_path / "trace.wbir")
    assert trace.first_bad.verdict.is_confirmed and trace.retrace(wb.fx_pass(CSEPass())).first_bad is None
    case = wb.reduce(trace)
    assert case.summary.startswith("1 node against 1")
    case.save(tmp_path / "case")
    assert failure_of(tmp_path / "case").startswith("FAILED: element")
    with mock.patch.dict(sys.modules, {"workbench.formats.torch.encoding": None}):  # As where torch is missing.
        verdict = wb.load_trace(tmp_path / "trace.wbir").first_bad.verdict
    assert verdict.kind == "differs" and not verdict.is_confirmed


def test_our_own_passes_may_follow(program, tmp_path):
    @wb.transform.module_pass
    def returns_its_input(module, context):
        [param] = module["main"].params
        return wb.IRModule({"main": wb.Function([param], param)})

    trace = wb.trace(export(running_mean(), X), [wb.fx_pass(CSEPass()), wb.transform.default_pipeline()])
    assert trace.first_bad is None and len(trace.steps) > 2
    assert wb.trace(program, [returns_its_input]).first_bad.verdict.kind == "differs"
    [step] = wb.trace(wb.from_torch(program), wb.fx_pass(CSEPass())).steps
    assert step.verdict.kind == "unchecked" and "needs a PyTorch program" in step.verdict.reason


def test_plain_modules_are_compared_on_the_users_inputs():
    assert wb.compare(blocks(), torch.fx.symbolic_trace(blocks()), {"input": X}).kind == "alpha_equal"
    assert wb.compare(blocks(), blocks()[:2], [[X.numpy()], [-X.numpy()]]).kind == "differs"


def test_every_widget_takes_the_program(program, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_state_path", lambda name: tmp_path)  # For the Builder's drafts.
    for kind in ("GraphView", "Builder", "VMPanel", "PartitionView", "PassStepper"):
        widget = getattr(wb.widgets, kind)(program)
        assert not widget.error and "softmax" in widget.picture(), kind
        widget.close()
    bench = wb.widgets.Workbench(program)
    np.testing.assert_allclose(wb.run(bench.module, [X.numpy()]), blocks()(X).detach(), rtol=1e-5)
    bench.close()


def test_fx_passes_are_fuzzed_on_random_programs():
    def drops_alpha(module):
        for node in module.graph.find_nodes(op="call_function", target=aten.add.Tensor):
            node.kwargs = {}

    assert not wb.fuzz([wb.fx_pass(lambda module: module.graph.eliminate_dead_code())], count=4)
    [case] = wb.fuzz([wb.fx_pass(drops_alpha)], count=1, seed=14)
    assert case.summary == "1 node, 1 pass: drops_alpha changes the result"


def test_the_fuzz_command_takes_a_plain_function_for_an_fx_pass(tmp_path):
    (tmp_path / "own.py").write_text("def tidy(module):\n    module.graph.eliminate_dead_code()\n")
    result = CliRunner().invoke(main, ["fuzz", f"--passes={tmp_path / 'own.py'}:tidy", "--format=pytorch", "--count=2"])
    assert result.exit_code == 0 and "0 failures in 2 programs" in result.output
