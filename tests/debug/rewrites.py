"""Sound rewrites on tiny tensors, as (before, after). A name in capitals is a constant, drawn at random."""

import re
from functools import cache

import workbench as wb
from workbench.analysis import infer_types
from workbench.ir import Constant, Function, IRModule, substitute

TYPES = {
    **dict.fromkeys(["x", "y", "z", "M"], "Tensor[(2, 3), float32]"),
    **dict.fromkeys(["s", "t", "A", "B", "W"], "Tensor[(3, 3), float32]"),
    **dict.fromkeys(["v", "G", "H", "U"], "Tensor[(3), float32]"),
    **dict.fromkeys(["C", "D", "E"], "Tensor[(2), float32]"),
    **dict.fromkeys(["r", "q"], "Tensor[(n, m, 3), float32]"),
    **dict.fromkeys(["i", "j", "J"], "Tensor[(3), int32]"),
    **dict.fromkeys(["a", "b"], "Tensor[(3), int8]"),
    **dict.fromkeys(["c", "d"], "Tensor[(3), uint8]"),
    **dict.fromkeys(["p", "o"], "Tensor[(2, 3), bool]"),
    **dict.fromkeys(["K", "L", "w"], "Tensor[(2, 2, 2, 2), float32]"),
    "image": "Tensor[(n, 2, 3, 3), float32]",
    "cube": "Tensor[(2, 2, 2), float32]",
    "h": "Tensor[(2, 3), float16]",
    "k": "int32",
    "f": "float32",
    "DEPTHWISE": "Tensor[(2, 1, 2, 2), float32]",
    "TABLE": "Tensor[(2, 3), float32]",
}


def _channels(vector):
    return f"expand_dims({vector}, axis=1, num_newaxis=2)"


def _cut(data, begin, end, axis, step=1):
    return f"strided_slice({data}, begin=[{begin}], end=[{end}], strides=[{step}], axes=[{axis}])"


def _size(data, axis):
    return _cut(f'shape_of({data}, dtype="int64")', axis, axis + 1, 0)


def _vector(size):
    return f"expand_dims({size}i64, axis=0)"


def _padded(data, *widths):
    return f"nn.pad({data}, 0f, pad_width={[list(each) for each in widths]})"


_NO = (0, 0)
_SCALE = "(%C / sqrt(%E * %E + 0.001f))"
_CENTRED = "let %u = %r - mean(%r, axis=[2], keepdims=True);"
_LOOP = (
    "let %loop = fn (%n: int32, %u: Tensor[(2, 3), float32]) -> Tensor[(2, 3), float32] "
    "{{ if (%n < 1) {{ %u }} else {{ %loop(%n - 1, {}) }} }}; %loop(minimum(%k, 3), %x)"
)

EXACT = {
    "commuted": ("exp(%x + %y) * %v", "%v * exp(%y + %x)"),
    "folded": ("%x * (sqrt(%G * %G + 1f) - %H)", "(sqrt(1f + %G * %G) - %H) * %x"),
    "neutral": ("(%x * 1f - 0f) / 1f + -0f + (%y + %y)", "%x + negative(negative(%y)) * 2f"),
    "fills": ("%r * ones_like(%r) + full_like(%q, 2f)", "2f + %r"),
    "transposes": ("transpose(transpose(%cube, axes=[1, 2, 0]), axes=[0, 2, 1])", "transpose(%cube, axes=[1, 0, 2])"),
    "sunk_transpose": ("transpose(tanh(transpose(%s)) + transpose(%A))", "tanh(%s) + %A"),
    "reshapes": ("reshape(reshape(%x * %M, newshape=[3, 2]), newshape=[-1])", "reshape(%M * %x, newshape=[6])"),
    "heads": (
        "transpose(reshape(transpose(%r, axes=[1, 0, 2]), newshape=[0, 0, 1, 3]), axes=[1, 2, 0, 3])",
        "expand_dims(%r, axis=1)",
    ),
    "uneven_reshape": (
        "transpose(reshape(transpose(%x), newshape=[2, 3])) * 1f",
        "transpose(reshape(transpose(%x), newshape=[2, -1]))",
    ),
    "slices": (_cut(_cut("%s + %A", 1, 3, 0), 1, 2, 0), _cut("%s", 2, 3, 0) + " + " + _cut("%A", -1, 9, 0)),
    "named_slice": (_cut(_cut("%r", 1, 3, 2), 1, 99, 1), _cut(_cut("%r", 1, 99, 1), -2, 3, 2)),
    "reversed": ("reverse(%r * %G, axis=2)", _cut("%r", -1, -9, 2, -1) + " * reverse(%G, axis=0)"),
    "split": (
        "let %u = split(%r, indices_or_sections=[1], axis=2); (%u.1, %u.0)",
        f"({_cut('%r', 1, 3, 2)}, {_cut('%r', 0, 1, 2)})",
    ),
    "rejoined": (f"concatenate(({_cut('%s', 0, 1, 1)}, {_cut('%s', 1, 3, 1)}), axis=1)", "%s"),
    "slice_of_join": (
        _cut("concatenate((%x, %y, %z), axis=1)", 3, 8, 1),
        f"concatenate((%y, {_cut('%z', 0, 2, 1)}), axis=1)",
    ),
    "slice_of_pad": (_cut(_padded("%s", (1, 2), (0, 1)), 1, 4, 0), _padded("%s", _NO, (0, 1))),
    "stacked": ("stack((%x, %y), axis=1)", "concatenate((expand_dims(%x, axis=1), expand_dims(%y, axis=1)), axis=1)"),
    "taken": ('take(%r, 1, axis=2, mode="fast")', f"squeeze({_cut('%r', 1, 2, 2)}, axis=[2])"),
    "taken_evenly": ('take(%s, arange(2, -1, -2, dtype="int32"), axis=1, mode="wrap")', _cut("%s", 2, -9, 1, -2)),
    "tiled": ("tile(%v, reps=[2, 1]) + %x", "broadcast_to(%v, shape=[2, 3]) + %x"),
    "repeated": (
        "repeat(repeat(%image, repeats=2, axis=2), repeats=2, axis=3)",
        "nn.upsampling(%image, scale_h=2f, scale_w=2f)",
    ),
    "depth_to_space": (
        'nn.depth_to_space(reshape(%w, newshape=[1, 8, 1, 2]), block_size=2, mode="CRD")',
        "reshape(transpose(reshape(%w, newshape=[2, 2, 2, 2]), axes=[0, 1, 3, 2]), newshape=[1, 2, 2, 4])",
    ),
    "space_to_depth": (
        'nn.depth_to_space(nn.space_to_depth(%w, block_size=2, mode="DCR"), block_size=2, mode="DCR")',
        "%w",
    ),
    "named_image": (
        "nn.upsampling(expand_dims(%r, axis=0), scale_h=2f, scale_w=1f)",
        "repeat(expand_dims(%r, axis=0), repeats=2, axis=2)",
    ),
    "relaid": ('layout_transform(%w, src_layout="NCHW", dst_layout="NHWC")', "transpose(%w, axes=[0, 2, 3, 1])"),
    "shape_arithmetic": (
        f"dyn.reshape(%r, concatenate(({_size('%r', 0)}, {_size('%q', 1)}, {_size('%r', 2)} / 3i64, {_vector(3)})))",
        "expand_dims(%r, axis=2)",
    ),
    "expanded": (f"dyn.expand(%v, concatenate(({_size('%r', 1)}, {_vector(1)}))) + %r", "%r + %v"),
    "positions": (
        f'%r + take(%TABLE, arange(0i64, squeeze({_size("%r", 1)}), 1i64, dtype="int64"), axis=0, mode="fast")',
        f"%r + dyn.strided_slice(%TABLE, {_vector(0)}, {_size('%r', 1)}, {_vector(1)}, axes=[0])",
    ),
    "pooled_channel": (
        _cut("nn.max_pool2d(%image, pool_size=[2, 2])", 1, 2, 1),
        f"nn.max_pool2d({_cut('%image', 1, 2, 1)}, pool_size=[2, 2])",
    ),
    "bias": ("nn.bias_add(%s, %G, axis=0)", "%s + expand_dims(%G, axis=1)"),
    "clip": ("clip(%x, a_min=0f, a_max=1f)", "maximum(minimum(%x, 1f), 0f)"),
    "negated_mask": ("where(logical_not(%p), -1f / 0f, %x)", "where(%p, %x, -1f / 0f)"),
    "casts": ('cast(cast(%h, dtype="float32"), dtype="float64")', 'cast(%h, dtype="float64")'),
    "integer_casts": (
        'cast(cast(%a, dtype="int32") + cast(%c, dtype="int32"), dtype="int8")',
        '%a + cast(%c, dtype="int8")',
    ),
    "through_float": ('cast(cast(%a, dtype="float32"), dtype="int32")', 'cast(%a, dtype="int32")'),
    "shift": ("%i * 8 + %j", "%j + left_shift(%i, 3)"),
    "wrapping": ("(%i + %j + %J) - %j + 2", "%i + (%J + 2)"),
    "select": ("where(%a < %b, %b, %a)", "maximum(%a, %b)"),
    "unsigned": ("%c / 4u8 + mod(%d, 8u8)", "right_shift(%c, 2u8) + bitwise_and(%d, 7u8)"),
    "flooring": ("floor_divide(%a, 4i8) + floor_mod(%b, 4i8)", "right_shift(%a, 2i8) + bitwise_and(%b, 3i8)"),
    "remainder": ("%a - %a / 3i8 * 3i8", "mod(%a, 3i8)"),
    "signs": ("abs(%a) * sign(%a)", "%a"),
    "division": ("%a / %b + 0i8 * (%b / %a)", "%a / %b"),
    "logic": ("logical_not(logical_and(%p, %o))", "logical_or(logical_not(%o), logical_not(%p))"),
    "branch": ("if (%k < 3) { %i + 1 } else { %j }", "where(%k >= 3, %j, 1 + %i)"),
    "guarded_division": ("if (%k == 0) { %i } else { %i / %k * 1 }", "if (0 == %k) { %i } else { %i / %k }"),
    "loop": (_LOOP.format("copy(%u) * (1f + 2f) + %y"), _LOOP.format("%y + %u * 3f")),
}

REAL = {
    "distributed": ("(%x + %y) * 3f - %G", "%x * 3f + (%y * 3f - %G)"),
    "reciprocal": ("%x / 3f + %y / (%G * %G + 1f)", "%x * 0.333333343f + %y * (1f / (%G * %G + 1f))"),
    "square": ("power(%x + %y, 2f)", "%x * %x + 2f * %x * %y + %y * %y"),
    "quotients": ("%x / %y / %z", "%x / (%y * %z)"),
    "cancelled": ("%x * %y / %y + 0f * sqrt(%z)", "%x"),
    "roots": ("2f / sqrt(%x * %x + 1f)", "2f * rsqrt(1f + %x * %x) + power(%y, 1f) - %y"),
    "half": ("(%h + 1f16) * 3f16", 'cast(cast(%h, dtype="float32") * 3f + 3f, dtype="float16")'),
    "clamps": ("clip(nn.relu(%x), a_min=-1f, a_max=2f)", "minimum(maximum(0f, %x), 2f)"),
    "relu_as_select": ("nn.relu(%x) - nn.relu(negative(%x)) + abs(%y)", "%x + where(%y < 0f, negative(%y), %y)"),
    "prelu": ("nn.prelu(%x, %G)", "where(%x < 0f, %x * %G, %x)"),
    "leaky": ("nn.leaky_relu(%x, alpha=0.25f)", "maximum(%x, %x * 0.25f)"),
    "hard_swish": ("%x * clip(%x + 2f, a_min=0f, a_max=4f) / 4f", "%x * clip(%x * 0.25f + 0.5f, a_min=0f, a_max=1f)"),
    "guarded_root": ("where(%x > 0f, sqrt(%x), 0f)", "where(%x <= 0f, 0f, sqrt(%x))"),
    "guarded_quotient": ("where(%y == 0f, 1f, %x / %y)", "where(%y != 0f, %x / %y, 1f)"),
    "floors": ("floor(%x + 1f) + ceil(%y)", "floor(%x) + 1f - floor(negative(%y))"),
    "gelu": ("%x * (erf(%x / 1.41421354f) + 1f) * 0.5f", "(%x * 0.5f) * (1f + erf(%x * 0.707106769f))"),
    "sigmoid": ("sigmoid(%x) * %x", "%x / (1f + exp(negative(%x)))"),
    "softmax": (
        "let %u = exp(%s - max(%s, axis=[1], keepdims=True)); %u / sum(%u, axis=[1], keepdims=True)",
        "nn.softmax(%s, axis=1)",
    ),
    "log_softmax": ("log(nn.softmax(%r, axis=1))", "nn.log_softmax(%r, axis=1)"),
    "mean": ("mean(%s * %G + %t, axis=[0])", "sum(%s, axis=[0]) * %G / 3f + mean(transpose(%t), axis=[1])"),
    "named_sum": ("sum(%r + %q * 2f + %G, axis=[1])", "sum(%r + %G, axis=[1]) + 2f * sum(%q, axis=[1])"),
    "variance": (
        "variance(%s, mean(%s, axis=[1], keepdims=True), axis=[1])",
        "mean(%s * %s, axis=[1]) - power(mean(%s, axis=[1]), 2f)",
    ),
    "average_pool": ("nn.global_avg_pool2d(%image)", "mean(%image, axis=[3, 2], keepdims=True)"),
    "layer_norm": (
        _CENTRED + "%u / sqrt(mean(power(%u, 2f), axis=[2], keepdims=True) + 0.01f) * %G + %H",
        "nn.layer_norm(%r, %G, %H, axis=2, epsilon=0.01f)",
    ),
    "rms_norm": (
        "%G * (%r * (1f / sqrt(mean(power(%r, 2f), axis=[2], keepdims=True) + 0.01f)))",
        "%r * rsqrt(mean(%r * %r, axis=[2], keepdims=True) + 0.01f) * %G",
    ),
    "group_norm": (
        "nn.group_norm(%image, %C, %D, num_groups=2, epsilon=0.1f)",
        "nn.instance_norm(%image, %C, %D, epsilon=0.1f)",
    ),
    "batch_norm": (
        "nn.batch_norm(nn.conv2d(%image, %K, padding=[1, 0]), %C, %D, %D * 2f, %E * %E, epsilon=0.001f).0",
        f"nn.bias_add(nn.conv2d(%image, %K * expand_dims({_SCALE}, axis=1, num_newaxis=3),"
        f" padding=[1, 0]), %D - %D * 2f * {_SCALE})",
    ),
    "scale_before": (
        f"nn.conv2d(%image * {_channels('%C')}, %K, padding=[1, 1])",
        f"nn.conv2d(%image, %K * {_channels('%C')}, padding=[1, 1])",
    ),
    "bias_before": (
        f"nn.conv2d(%image + {_channels('%C')}, %K, padding=[0, 0])",
        f"nn.bias_add(nn.conv2d(%image, %K, padding=[0, 0]), sum(%K * {_channels('%C')}, axis=[1, 2, 3]))",
    ),
    "depthwise": (
        f"nn.conv2d(%image * {_channels('%C')}, %DEPTHWISE, groups=2)",
        f"nn.conv2d(%image, %DEPTHWISE, groups=2) * {_channels('%C')}",
    ),
    "transposed_convolution": (
        f"nn.conv2d_transpose(%image, %K, strides=[2, 1]) * {_channels('%C')}",
        f"nn.conv2d_transpose(%image, %K * {_channels('%C')}, strides=[2, 1])",
    ),
    "channels_last": (
        f"transpose(nn.conv2d(%image, %K) * {_channels('%C')}, axes=[0, 2, 3, 1])",
        "nn.conv2d(transpose(%image, axes=[0, 2, 3, 1]), transpose(%K, axes=[2, 3, 1, 0]) * %C,"
        ' data_layout="NHWC", kernel_layout="HWIO")',
    ),
    "pad_into_convolution": (
        f"nn.conv2d({_padded('%image', _NO, _NO, (1, 0), (0, 2))}, %K, padding=[0, 1, 0, 0])",
        "nn.conv2d(%image, %K, padding=[1, 1, 0, 2])",
    ),
    "padded_channels": (
        "nn.conv2d(nn.relu(nn.conv2d(%image, %K)), %L)",
        f"nn.conv2d(nn.relu(nn.conv2d(%image, {_padded('%K', (0, 1), _NO, _NO, _NO)})),"
        f" {_padded('%L', _NO, (0, 1), _NO, _NO)})",
    ),
    "merged_convolutions": ("nn.conv2d(%image, %K) - nn.conv2d(%image, %w)", "nn.conv2d(%image, %K - %w)"),
    "through_relu": (
        "nn.relu(nn.dense(%x, %A) + %H) * (%G * %G + 1f)",
        "nn.relu(nn.dense(%x, %A * expand_dims(%G * %G + 1f, axis=1)) + %H * (%G * %G + 1f))",
    ),
    "out_of_relu": ("nn.dense(nn.relu(%x * 3f + %G), %A)", "nn.dense(nn.relu(%x + %G / 3f), %A * 3f)"),
    "merged_weights": ("nn.dense(%r, %A) + nn.dense(%r, %B) * %G", "nn.dense(%r, %A + %B * expand_dims(%G, axis=1))"),
    "unknown_weights": (
        "nn.dense(%x * %v, %s) + nn.dense(%x, %t) * %v",
        "nn.dense(%x, %s * %v + %t * expand_dims(%v, axis=1))",
    ),
    "two_layers": ("matmul(matmul(%x, %A) + %G, %B)", "matmul(%x, matmul(%A, %B)) + matmul(%G, %B)"),
    "gemm": (
        "matmul(%r, %A) + %G",
        "reshape_like(nn.bias_add(nn.dense(reshape(%r, newshape=[-1, 3]), transpose(%A)), %G), %r)",
    ),
    "transposed_operands": (
        "matmul(transpose(%s), transpose(%t)) / 2f",
        "nn.matmul(%s * 0.5f, %t, transpose_a=True, transpose_b=True)",
    ),
    "attention_scale": (
        "matmul(%r * 0.6f, transpose(%q, axes=[0, 2, 1]) * 0.6f)",
        "nn.batch_matmul(%r, %q, transpose_b=True) * 0.36f",
    ),
    "parallel_products": (
        "(nn.dense(%x, %A), nn.dense(%x, %B))",
        "let %u = split(nn.dense(%x, concatenate((%A, %B))), indices_or_sections=2, axis=1); (%u.0, %u.1)",
    ),
    "batched_products": (
        "nn.relu(nn.dense(reshape(%r, newshape=[-1, 3]), %B) + %H)",
        "let %u = reshape(%r, newshape=[-1, 3]); let %all = nn.batch_matmul(stack((%u, %u)), stack((%A, %B)),"
        " transpose_b=True);"
        'take(nn.relu(%all + expand_dims(stack((%G, %H)), axis=1)), 1, axis=0, mode="fast")',
    ),
    "channel_means": (
        f"mean(%image * {_channels('%C')} + {_channels('%D')}, axis=[2, 3])",
        "mean(%image, axis=[2, 3]) * %C + %D",
    ),
    "split_product": (
        "matmul(concatenate((%x, %y), axis=1), concatenate((%A, %B)))",
        "matmul(%x, %A) + matmul(%y, %B)",
    ),
    "real_loop": (_LOOP.format("(%u + %y) / 2f"), _LOOP.format("%u * 0.5f + %y * 0.5f")),
    "real_branch": ("if (%f * 2f > 1f) { %x * 2f } else { %y }", "if (%f <= 0.5f) { %y } else { %x + %x }"),
}
REWRITES = EXACT | REAL


@cache
def _parsed(name):
    names = dict.fromkeys(each for each in re.findall(r"%(\w+)", " ".join(REWRITES[name])) if each in TYPES)
    params = ", ".join(f"%{each}: {TYPES[each]}" for each in names)
    return [wb.parse(f"def @main({params}) {{ {body} }}")["main"] for body in REWRITES[name]]


def rewrite_pair(name, random):
    """The two typed modules, with fresh constants."""
    functions, constants = _parsed(name), {}
    for param in functions[0].params:
        if param.name_hint.isupper():
            type_ = param.type_annotation
            values = random.uniform(-2, 2, type_.shape) * (1 if type_.dtype == "float32" else 9)
            constants[param.name_hint] = Constant(values.astype(type_.dtype))
    modules = []
    for function in functions:
        bound = {param: constants[param.name_hint] for param in function.params if param.name_hint in constants}
        params = [param for param in function.params if param not in bound]
        modules.append(infer_types(IRModule({"main": Function(params, substitute(function.body, bound))})))
    return modules
