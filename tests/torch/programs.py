"""Small PyTorch programs, and what eager PyTorch makes of them."""

import copy

import numpy as np
import torch
from torch import nn

import workbench as wb
from workbench.formats.torch.eager import flat
from workbench.formats.torch.tensors import array_of

aten = torch.ops.aten


def module_of(forward, **parts):
    """`forward` takes `self` first. A tensor among `parts` is a buffer."""
    module = type("Model", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        module.register_buffer(name, part) if type(part) is torch.Tensor else setattr(module, name, part)
    return module.eval()


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape)))


def export(module, *args, **options):
    return torch.export.export(module, copy.deepcopy(args), **options)


def assert_agrees(imported, module, args, executor="interpreter", tolerance=2e-5):
    """Any further results of `imported` are returned."""
    with torch.no_grad():
        expected = [array_of(torch.as_tensor(each)) for each in flat(copy.deepcopy(module)(*copy.deepcopy(args)))]
    found = wb.run(imported, [array_of(torch.as_tensor(each)) for each in args], executor)
    found = list(found) if isinstance(found, tuple) else [found]
    assert len(found) >= len(expected)
    for index, (wanted, got) in enumerate(zip(expected, found, strict=False)):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"result {index}"
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, err_msg=f"result {index}")
    return found[len(expected) :]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return self.linear(x).softmax(-1) + x


def blocks():
    torch.manual_seed(0)
    return nn.Sequential(Block(), nn.Tanh(), Block()).eval()


def running_mean():
    def forward(self, x):
        y = (x - self.level).tanh()
        self.level.add_(x.mean(0))
        return y

    return module_of(forward, level=torch.ones(4))


def softmax_over_rows(module):
    for node in module.graph.find_nodes(op="call_function", target=aten.softmax.int)[-1:]:
        node.update_arg(1, 0)
