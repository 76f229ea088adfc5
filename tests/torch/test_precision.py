import copy
from random import Random

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from tests.torch.programs import blocks, export, module_of, randn, running_mean

X = randn(3, 4)
DATA = [[X.numpy()], [-X.numpy()]]


class Norm(nn.Module):
    def forward(self, x):
        return x * x.pow(2).mean(-1, keepdim=True).rsqrt()


def loud_net():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), Norm(), nn.Linear(8, 2)).eval()
    net[0].weight.data *= 1000
    return net


def lowered(module, dtype, **options):
    return export(copy.deepcopy(module).to(dtype), X.to(dtype), **options)


def distance(expected, found):
    return float((found.double() - expected).norm() / expected.norm())


@pytest.mark.parametrize("shapes", [None, [{0: torch.export.Dim("rows")}]], ids=["static", "dynamic"])
@torch.no_grad()
def test_an_overflow_is_named_and_repaired(shapes, tmp_path):
    net = loud_net()
    after = lowered(net, torch.float16, dynamic_shapes=shapes)
    report = wb.accuracy(export(net, X, dynamic_shapes=shapes), after, [[X.numpy()]])
    assert report.error == pytest.approx(distance(net(X), after.module()(X.half())), rel=0.01) and report.error > 0.1
    assert (report.ranking[0].name, report.ranking[0].cause, report.dtypes) == ("pow_1", "overflow", ["float16"])
    repair = report.find_repair(0.01)
    assert [node.operator for node in repair.kept] == ["pow", "mean", "rsqrt"] and repair.added_bytes == 0
    result = repair.model(X.half())
    assert result.dtype == torch.float16 and distance(net(X), result) < 0.01
    repair.save(tmp_path / "repaired.pt2")
    np.testing.assert_allclose(wb.run(wb.load(tmp_path / "repaired.pt2"), [X.half().numpy()]), result, atol=0.01)
    assert report.bytes_with(["linear"]) == 2 * (4 * 8 + 8)


def test_a_sound_conversion_is_healthy_and_its_view_opens():
    def forward(self, x):
        first, second = self.inner(x).chunk(2, -1)
        return {"sum": first + second, "gate": (first.float().softmax(-1) > 0.5).to(x.dtype)}

    net = module_of(forward, inner=blocks())
    report = wb.accuracy(export(net, X), lowered(net, torch.bfloat16), DATA)
    assert report.is_healthy and report.error > 0 and report.dtypes == ["bfloat16"]
    assert report.keep(node.name for node in report.ranking).model(X.bfloat16()).keys() == {"sum", "gate"}
    view = wb.widgets.AccuracyView(report)
    assert not view.error and "softmax" in view.picture()
    view.close()


def test_any_choice_of_nodes_splices_into_a_program_with_the_error_that_was_foreseen():
    def forward(self, x):
        for _ in range(2):  # In float32 this cast returns its input, and later nodes then read the cast.
            scale = x.to(torch.float32).pow(2).mean(-1, keepdim=True).rsqrt()
            x = x + torch.dropout(self.inner((x * scale).to(x.dtype)), 0.1, False)
        return x

    torch.manual_seed(0)
    net, random = module_of(forward, inner=nn.Linear(4, 4)), Random(0)
    report = wb.accuracy(export(net, X), lowered(net, torch.bfloat16), DATA)
    for _ in range(8):
        names = [node.name for node in report.ranking if random.random() < 0.6]
        assert report.keep(names).error == pytest.approx(report.error_with(names), rel=1e-3)


def test_a_step_to_float16_leads_to_its_report():
    def narrows_the_square(module):
        [node] = module.graph.find_nodes(op="call_function", target=torch.ops.aten.pow.Tensor_Scalar)
        [user], cast = node.users, torch.ops.aten.to.dtype
        with module.graph.inserting_before(node):
            node.update_arg(0, module.graph.call_function(cast, (node.args[0], torch.float16)))
        with module.graph.inserting_before(user):
            user.update_arg(0, module.graph.call_function(cast, (node, torch.float32)))

    [step] = wb.trace(export(loud_net(), X), wb.fx_pass(narrows_the_square)).steps
    assert step.lowers_precision
    report = step.accuracy()
    assert (report.ranking[0].name, report.ranking[0].cause) == ("pow_1", "overflow")
    assert report.find_repair(0.001).is_reached


def test_writes_that_others_can_see_are_refused():
    with pytest.raises(wb.WorkbenchError, match="cannot rank add_, which writes to a buffer"):
        wb.accuracy(export(running_mean(), X), lowered(running_mean(), torch.float16), DATA)
