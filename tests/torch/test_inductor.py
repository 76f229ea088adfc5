from unittest import mock

import pytest
import torch

import workbench as wb
from tests.torch.programs import aten, blocks, export, module_of, randn, running_mean
from tests.torch.test_passes import failure_of

X = randn(3, 4)
GOOD = {"alpha_equal", "proved", "equivalent", "tested"}


def sine_for_tanh(graph):
    for node in graph.find_nodes(op="call_function", target=aten.tanh.default):
        node.target = aten.sin.default


def test_sound_compilations_are_stepped_and_never_accused():
    def branches(self, x):
        return torch.cond(x.sum() > 0, lambda a: (a * 1).sin() + torch.zeros(4), lambda a: a.cos(), (x,))

    layers = torch.nn.Conv2d(2, 4, 3), torch.nn.GroupNorm(2, 4), torch.nn.MaxPool2d(2), torch.nn.Dropout(0.5)
    programs = [
        export(blocks(), X, dynamic_shapes=[{0: torch.export.Dim("rows")}]),
        export(running_mean(), X),
        export(module_of(branches), X),
        export(torch.nn.Sequential(*layers), randn(2, 2, 6, 6)),
    ]
    for program in programs:
        trace = wb.trace(program, wb.optimizers.inductor())
        assert {step.name.partition(".")[0] for step in trace.steps} == {"aot_autograd", "joint", "post_grad"}
        assert {step.verdict.kind for step in trace.steps} <= GOOD, str(trace)
        assert not wb.analysis.opaque_ops(trace.modules[-1])


def test_sizes_that_depend_on_data_are_traced():
    trace = wb.trace(export(module_of(lambda self, x: x[x > 0].sum()), X), wb.optimizers.inductor())
    assert {step.verdict.kind for step in trace.steps} <= GOOD, str(trace)


def test_options_reach_inductor_and_its_script(tmp_path):
    steps = wb.optimizers.inductor(options={"post_grad_custom_post_pass": sine_for_tanh})
    trace = wb.trace(export(blocks(), X), steps)
    assert trace.first_bad.name == "post_grad.post_grad_custom_post_pass"
    assert [(each.origin, each.scope) for each in trace.first_bad.verdict.culprits] == [(("tanh",), ("1",))]
    wb.reduce(trace).save(tmp_path)
    assert failure_of(tmp_path).startswith("FAILED: element")


def test_a_step_that_is_left_out_does_not_run():
    program = export(module_of(lambda self, x, w: torch.add(x @ w, x, alpha=0.25).sin()), X, randn(4, 4))
    whole = wb.trace(program, wb.optimizers.inductor())
    assert whole.first_bad.name == "post_grad.pass_pattern_2"  # True of torch 2.13.0.
    rest = [each for each in wb.optimizers.inductor() if each.name != whole.first_bad.name]
    assert whole.retrace(rest).first_bad is None
    assert wb.trace(program, wb.optimizers.inductor(pattern_matcher=False)).first_bad is None


def test_a_crash_is_laid_to_its_step():
    def broken(graph):
        raise KeyError("no such node")

    trace = wb.trace(export(blocks(), X), wb.optimizers.inductor(joint_custom_post_pass=broken))
    assert (trace.first_bad.name, trace.first_bad.verdict.kind) == ("joint.joint_custom_post_pass", "crashed")


def test_mistakes_and_moved_internals_are_explained():
    with pytest.raises(wb.PassError, match="no option no_such"):
        wb.optimizers.inductor(no_such=1)
    with pytest.raises(wb.PassError, match="no step named nothing; its steps are: aot_autograd"):
        wb.optimizers.inductor("nothing")
    for name in ("_recursive_joint_graph_passes", "view_to_reshape"):
        with mock.patch.dict(vars(torch._inductor.compile_fx)) as names:
            del names[name]
            with pytest.raises(wb.PassError, match=r"private parts of PyTorch 2\.13.*torch==2\.13"):
                wb.optimizers.inductor(dce=True)
