import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import workbench as wb
from tests.torch.programs import assert_agrees, blocks, export, module_of, randn, running_mean

X, IMAGE = randn(3, 4), randn(2, 4, 7, 6)
PLACES = torch.tensor([[2, 0], [1, 1]])


def attention(q):
    mask = torch.ones(7, 7, dtype=torch.bool).tril(-1)  # Its first row hides every key.
    return [
        F.scaled_dot_product_attention(q, q.sin(), q.cos(), **options)
        for options in ({"attn_mask": mask}, {"attn_mask": mask.log()}, {"is_causal": True, "scale": 0.3})
    ] + [F.scaled_dot_product_attention(q, q[:, :2], q[:, 2:], enable_gqa=True)]


def writes(x):
    h = x * 2
    row, column = h[1], h.t()[2]
    row.add_(1)
    column.mul_(3)
    h[:, ::2] = h[:, 1::2].sin()
    h.view(-1).relu_()
    h[h > 2] = 0.5
    F.dropout(h, 0.5, training=False).sub_(1)
    h.t().reshape(-1).zero_()  # That reshape is a copy.
    h.diagonal().neg_()
    turned = h.clone().unsqueeze_(0).transpose_(1, 2)
    turned[0, 1] += 1
    return h, row, column, turned


def whole_numbers(x):
    n = (x * 5).long()
    return [
        *(n / 2, n // -3, n % -3, n.fmod(3), n.div(2, rounding_mode="trunc"), n * 0.5, n > 0.5, n.sum(), n.abs() ** 2),
        *((n > 0) + (n < 3), (n > 0).sum(0), ~n, n & 3, n.int().cumsum(1), n.clamp(-1.5, 2), n.sin(), n.round()),
    ]


def indexing(x, places):
    return [
        *(x[places], x[:, places], x[:, places, places - 2], x[places[0] % 2, :, places[1]], x[..., -1], x[:, 1:-1:2]),
        *(x[0, 0].gather(1, places), x[0, 0].scatter(1, places[:1], 2.0), x[0, 0].scatter_add(0, places, x[1, 1])),
        x[0, 0].scatter_reduce(1, places, x[1, 1], "amax", include_self=False),
        x[0].index_put((places, places), x[1, 0, 0], accumulate=True),
        *(
            x.index_select(1, places[0]),
            x.roll((2, -1), (3, 1)),
            x.roll(5),
            x.flip(1, 2),
            x.unfold(3, 3, 2),
            x.repeat_interleave(2, 1),
        ),
    ]


# Each gives many results, since exporting is what takes the time.
CASES = {
    "arithmetic": (
        lambda x: [
            *(torch.add(x, x.sin(), alpha=0.25), 1 - x, 2**x, x**3, x.abs() ** 0.5, x.reciprocal(), (x * 2).round()),
            *(x.clamp(1, -1), x.clamp(min=x[0]), x.masked_fill(x > 0, 3), torch.where(x > 0, 1, x), x.double() + x),
            *(F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.elu(x), F.softplus(x), F.hardswish(x), F.mish(x)),
            *(F.glu(x), F.normalize(x), x.log().nan_to_num(), x.lerp(x.sin(), 0.3), F.prelu(x, x[0]), x.sign()),
        ],
        X,
    ),
    "whole numbers": (whole_numbers, X),
    "reductions": (
        lambda x: [
            *(x.sum(), x.mean((0, -1), True), x.amax(1), x.max(2), x.argmin(), x.prod(0), x.var(1), x.std(), x.norm()),
            *(x.logsumexp(1), (x > 0).all(1), x.topk(2), x.sort(1, descending=True), x.cumsum(2), x.log_softmax(1)),
        ],
        IMAGE,
    ),
    "shapes": (
        lambda x: [
            *(x.chunk(3, 2), x.unbind(0), torch.stack([x, x], -1), x.flatten(1), x[:, :1].squeeze(), x.mT, x.triu(1)),
            *(x[:, :1].expand(-1, 3, -1, -1), x.repeat(2, 1, 1, 1, 2), torch.cat([x, x.long()], 1), x.movedim(0, 2)),
            *(
                F.pad(x, (1, -2, 0, 1), value=2),
                *(F.pad(x, (1, 2, 2, 0), m) for m in ("reflect", "replicate", "circular")),
            ),
            *(torch.arange(1, 9, 3), torch.arange(0, 1, 0.3), torch.linspace(0, 1, 5), torch.eye(3), x.new_ones(2)),
            *(torch.einsum("bcij,bckj->bik", x, x), F.pixel_shuffle(x, 2), x[:, :0].sum(1)),
        ],
        IMAGE,
    ),
    "indexing": (lambda x, places: indexing(x.repeat(2, 1, 1, 1), places), IMAGE, PLACES),
    "windows": (
        lambda x, w: [
            F.conv2d(x, w, w[:, 0, 0, 0], stride=2, padding=(1, 0), groups=2),
            F.conv2d(x[0], w, padding="same", dilation=(1, 3), groups=2),
            F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1, groups=2),
            F.conv1d(x[0], w[:, :1, 0].repeat(1, 7, 1)),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            F.avg_pool2d(x, 2, padding=1, divisor_override=3),
            *(F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_avg_pool1d(x[0], 4), F.max_pool1d(x[0], 2)),
            F.adaptive_max_pool2d(x, 1),
            F.interpolate(x, scale_factor=(2, 3)),
            *(F.interpolate(x, (9, 4), mode="bilinear", align_corners=aligns) for aligns in (False, True)),
            *(F.interpolate(x, scale_factor=1.5, mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
        ],
        IMAGE,
        randn(4, 2, 3, 2),
    ),
    "normalisation": (
        lambda x: [
            *(F.layer_norm(x, (7, 6), x[0, 0]), F.group_norm(x, 2, bias=x[0, :, 0, 0]), F.instance_norm(x)),
            *(F.rms_norm(x, (6,)), F.batch_norm(x, None, None, training=True), F.local_response_norm(x, 2)),
        ],
        IMAGE,
    ),
    "attention": (attention, IMAGE),
    "writes": (writes, X),
}


@pytest.mark.parametrize("name", CASES)
def test_operators_agree_with_eager_and_none_is_opaque(name):
    function, *args = CASES[name]
    module = module_of(lambda self, *args: function(*args))
    imported = wb.from_torch(module, args)
    assert_agrees(imported, module, args)
    assert not wb.analysis.opaque_ops(imported)


@pytest.mark.parametrize("name", ["normalisation", "indexing"])
def test_decomposed_programs_agree_too(name):
    function, *args = CASES[name]
    module = module_of(lambda self, *args: function(*args))
    assert_agrees(wb.from_torch(export(module, *args).run_decompositions()), module, args)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True),
        lambda: nn.GRU(4, 5, 2, bias=False),
        lambda: nn.RNN(4, 5, nonlinearity="relu", bidirectional=True),
        lambda: nn.LSTM(4, 5, proj_size=3),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        lambda: nn.Sequential(nn.Flatten(0, 1), nn.GRUCell(4, 5), nn.LSTMCell(5, 3)),
    ],
)
def test_usual_layers_need_no_opaque_call(make):
    module, args = make().eval(), [randn(2, 3, 4)]
    imported = wb.from_torch(module, args)
    assert_agrees(imported, module, args)
    assert not wb.analysis.opaque_ops(imported)


def test_half_precision_rounds_once_as_pytorch_does():
    module = module_of(lambda self, x: (x * 0.1, F.gelu(x), F.layer_norm(x, (4,)), x.half() + 1e-3))
    args = [X.bfloat16()]
    assert_agrees(wb.from_torch(module, args), module, args, tolerance=0)


def test_autocast_and_no_grad_blocks_keep_their_meaning():
    def forward(self, x):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            return x @ x.T

    module = module_of(forward)
    assert_agrees(wb.from_torch(module, [X]), module, [X], tolerance=1e-2)


def test_symbolic_sizes_stay_symbolic():
    def forward(self, x, y):
        n = x.shape[0]
        h = x.clone()
        h[1:] *= n**0.5
        return h.reshape(2 * n, -1)[1:], torch.arange(n)[:, None] + y[: 2 * n : 2, None], x.var(0), n // 2

    rows = torch.export.Dim("rows", min=3)
    module = module_of(forward)
    imported = wb.from_torch(export(module, X, randn(7), dynamic_shapes=[{0: rows}, {0: 2 * rows + 1}]))
    (size, _), (other,) = (param.checked_type.shape for param in imported["main"].params)
    assert other == 2 * size + 1
    for executor in ("interpreter", "vm"):
        assert_agrees(imported, module, [randn(5, 4), randn(11)], executor)


def test_images_of_any_size_are_resized():
    module = nn.Sequential(
        nn.Conv2d(4, 2, 3, 2), nn.Upsample(scale_factor=2), nn.Upsample(scale_factor=2, mode="bilinear")
    )
    shapes = [dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)]
    imported = wb.from_torch(export(module, IMAGE, dynamic_shapes=shapes))
    assert_agrees(imported, module, [randn(3, 4, 9, 11)])
    assert not wb.analysis.opaque_ops(imported)


def test_weights_are_shared_and_nodes_know_their_place():
    module = blocks()
    imported, nodes = wb.from_torch(module, [X]), []
    wb.analysis.post_order_visit(imported["main"], nodes.append)
    constants = {each.value_name: each.data for each in nodes if isinstance(each, wb.Constant)}
    assert all(np.shares_memory(constants[name], each.detach().numpy()) for name, each in module.named_parameters())
    last = [each for each in nodes if getattr(each, "op_name", None) == "nn.softmax"][-1]
    assert (last.origin, last.scope) == (("softmax_1",), ("2",))
    assert last.span.source.name.endswith("programs.py") and "self.linear(x).softmax(-1)" in last.span.excerpt()


def test_writes_to_buffers_and_inputs_end_the_results():
    module = running_mean()
    imported = wb.from_torch(module, [X])
    [level] = assert_agrees(imported, module, [X])
    np.testing.assert_allclose(level, 1 + X.mean(0), rtol=1e-6)
    assert imported.attrs["output_names"] == ("output0", "self.level")
    module(X)  # It moves the user's buffer, and not ours.
    np.testing.assert_array_equal(wb.run(imported, [X.numpy()], "interpreter")[1], level)

    module = module_of(lambda self, x: x[0].mul_(2).sum())
    [last] = assert_agrees(wb.from_torch(module, [X.clone()]), module, [X])
    np.testing.assert_array_equal(last, X * torch.tensor([[2], [1], [1]]))


def test_batch_norm_in_training_updates_its_statistics():
    module = nn.BatchNorm2d(4)
    count, mean, variance = assert_agrees(wb.from_torch(module, [IMAGE]), module, [IMAGE])
    module(IMAGE)
    assert count == 1
    np.testing.assert_allclose([mean, variance], [module.running_mean, module.running_var], atol=1e-6)


def test_cond_runs_one_branch():
    module = module_of(lambda self, x: torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a[:2].exp(), (x,)) + 1)
    imported = wb.from_torch(module, [X])
    for x in (X, -X):
        assert_agrees(imported, module, [x], "vm")


@torch.library.custom_op("workbench_test::accumulate", mutates_args=["total"])
def accumulate(x: torch.Tensor, total: torch.Tensor, scale: float) -> torch.Tensor:
    total.add_(x * scale)
    return x.flip(0)


accumulate.register_fake(lambda x, total, scale: torch.empty_like(x))


def test_other_operators_run_through_torch_even_from_a_saved_module(tmp_path):
    def forward(self, x):
        total = x.exp()
        turned = torch.view_as_real(torch.view_as_complex(x.reshape(3, 2, 2)) * self.turn)
        return accumulate(x, total, 0.5), total, x[x > 0].sum(), x.nonzero() + 1, torch.fft.rfft(x).abs(), turned

    module = module_of(forward, turn=torch.polar(torch.ones(2), torch.arange(2.0)))
    imported = wb.from_torch(module, [X])
    assert "torch.ops.workbench_test.accumulate.default" in wb.analysis.opaque_ops(imported)
    wb.save(imported, tmp_path / "model.wbir")
    for executor in ("interpreter", "vm"):
        assert_agrees(wb.load(tmp_path / "model.wbir"), module, [X.relu() - 0.1], executor)


def test_what_cannot_be_imported_says_why():
    with pytest.raises(wb.WorkbenchError, match="needs example arguments"):
        wb.from_torch(blocks())
    with pytest.raises(wb.WorkbenchError, match="not a str"):
        wb.from_torch("model.pt2")
    with pytest.raises(wb.FormatError, match=r"torch\.export cannot capture"):
        wb.from_torch(module_of(lambda self, x: x if x.sum() > 0 else -x), [X])
    with pytest.raises(wb.FormatError, match=r"the node _0_linear .* cannot be imported"):
        wb.from_torch(torch.fx.symbolic_trace(blocks()), [randn(3, 5)])
