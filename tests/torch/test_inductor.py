from unittest import mock

import pytest
import torch

import workbench as wb
from tests.torch.programs import assert_agrees, aten, blocks, export, module_of, randn, running_mean
from tests.torch.test_passes import failure_of
from workbench.ir import post_order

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


def assert_sound_and_whole(program, **options):
    trace = wb.trace(program, wb.optimizers.inductor(**options))
    assert {step.verdict.kind for step in trace.steps} <= GOOD, str(trace)
    assert not any(map(wb.analysis.opaque_ops, trace.modules))
    return trace


@pytest.mark.parametrize(
    "layer",
    [
        torch.nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
        torch.nn.LSTM(4, 3, bias=False),
        torch.nn.LSTM(4, 3, proj_size=2),
        torch.nn.GRU(4, 3),
        torch.nn.RNN(4, 3),
    ],
    ids=repr,
)
def test_recurrent_layers_need_no_opaque_call(layer):
    x = randn(3, 2, 4)
    assert_agrees(assert_sound_and_whole(export(layer.eval(), x)).modules[-1], layer, [x])


def convolutional_net():
    torch.manual_seed(0)
    norm = torch.nn.BatchNorm2d(4)
    for each in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        each.data.uniform_(0.5, 2)
    layers = torch.nn.Conv2d(2, 4, 3), norm, torch.nn.ReLU(), torch.nn.ConvTranspose2d(4, 6, 2, 2, groups=2)
    return torch.nn.Sequential(*layers, torch.nn.Linear(8, 3)).eval()


def test_freezing_is_stepped():
    net, x = convolutional_net(), randn(2, 2, 6, 6)
    program = export(net, x)
    trace = assert_sound_and_whole(program, freezing=True, freezing_discard_parameters=True)
    changed = {step.name for step in trace.steps if not step.is_noop}
    assert changed >= {"freezing.channels_last", "freezing.constant_fold", "freezing.binary_folding"}
    frozen = next(step for step in trace.steps if step.name == "freezing.cse").after
    assert "0.weight" in {getattr(each, "value_name", None) for each in post_order(frozen["main"])}
    assert "multiply" not in wb.analysis.op_counts(trace.modules[-1])  # The batch norm is in the weights.
    assert_agrees(trace.modules[-1], convolutional_net(), [x])
    assert torch.equal(program.module()(x), convolutional_net()(x))
    rest = [each for each in trace.passes if each.name != "freezing.binary_folding"]
    assert "multiply" in wb.analysis.op_counts(trace.retrace(rest).modules[-1])


def test_freezing_keeps_state_sizes_and_recurrence():
    assert_sound_and_whole(export(running_mean(), X), freezing=True)
    assert_sound_and_whole(export(blocks(), X, dynamic_shapes=[{0: torch.export.Dim("rows")}]), freezing=True)
    assert_sound_and_whole(export(torch.nn.LSTM(4, 3).eval(), randn(3, 2, 4)), freezing=True)


def test_a_fault_in_frozen_weights_is_found_and_reproduced(tmp_path):
    def doubles_the_constants(graph):
        for node in graph.find_nodes(op="get_attr"):
            setattr(graph.owning_module, node.target + "_doubled", 2 * getattr(graph.owning_module, node.target))
            node.target += "_doubled"

    program = export(module_of(lambda self, x: x * self.gain.exp(), gain=randn(4)), X)
    trace = wb.trace(program, wb.optimizers.inductor(freezing=True, post_grad_custom_pre_pass=doubles_the_constants))
    assert trace.first_bad.name == "post_grad.post_grad_custom_pre_pass" and trace.first_bad.verdict.is_confirmed
    wb.reduce(trace).save(tmp_path)
    with torch._inductor.config.patch(freezing=False):  # The script sets it.
        assert failure_of(tmp_path).startswith("FAILED: element")
