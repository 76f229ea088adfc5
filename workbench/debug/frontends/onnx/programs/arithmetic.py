"""Motifs of elementwise arithmetic, casts, clamps, reductions and branches."""

import numpy as np

from workbench.debug.frontends.onnx.programs.builder import FLOATS, NUMBERS, FuzzValue, GraphBuilder, Motif, code_of

_BINARY = ("Add", "Sub", "Mul", "Div")
_UNARY = ("Relu", "Neg", "Abs", "Sigmoid", "Tanh", "Exp", "Floor", "Ceil", "Sign", "Round", "Identity", "Softplus")
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")


def neutral_element(g: GraphBuilder) -> None:
    x, op = g.tensor((0, 1, 2, 3), NUMBERS), g.one_of(*_BINARY, "Pow")
    value = (0 if op in ("Add", "Sub") else 1) + g.one_of(0, 0, 0, 0, 1e-9, 1e-6, 1)
    constant = g.scalar(value, x) if g.chance(0.6) else np.full(g.broadcastable(x), value).astype(x.dtype)
    g.op(g.one_of("Identity", "Abs"), g.either_way(op, g.op("Abs", x) if g.chance(0.5) else x, constant))


def chain_of_constants(g: GraphBuilder) -> None:
    x, op = g.tensor(dtypes=NUMBERS), g.one_of(*_BINARY)
    for _ in range(g.one_of(2, 2, 3)):
        x = g.either_way(op if g.chance(0.6) else g.one_of(*_BINARY), x, g.operand(g.broadcastable(x), x.dtype))


def reciprocal(g: GraphBuilder) -> None:
    x = g.tensor(dtypes=NUMBERS)
    g.either_way("Mul", g.op("Div", g.scalar(1, x), x), g.input(g.broadcastable(x), x.dtype))


def clamps(g: GraphBuilder) -> None:
    x = g.tensor(dtypes=NUMBERS)
    for _ in range(g.one_of(2, 2, 3)):
        low, high = (g.one_of(-2, -1, -0.5, 0, 0.5, 1, 2, 6) for _ in range(2))
        op = g.one_of("Relu", "Clip", "Clip", "Min", "Max")
        if op == "Clip":
            bounds = [np.array(each).astype(x.dtype) if g.chance(0.8) else None for each in sorted((low, high))]
            x = g.op(op, x, *bounds)
        else:
            x = g.op(op, x) if op == "Relu" else g.either_way(op, x, g.scalar(low, x))


def casts(g: GraphBuilder) -> None:
    x = start = g.tensor(dtypes=(*NUMBERS, "int64", "bool"))
    for _ in range(g.one_of(1, 2, 2, 3)):
        to = g.one_of(start.dtype, "float32", "float32", "float16", "float64", "int64", "int32", "int8", "bool")
        x = g.op("CastLike", x, g.input((1,), to)) if g.chance(0.15) else g.op("Cast", x, to=code_of(to))
    if x.dtype != "bool" and g.chance(0.5):
        g.op("Add", x, x)


def unary_chain(g: GraphBuilder) -> None:
    x, op = g.tensor(), g.one_of(*_UNARY)
    for _ in range(g.one_of(1, 2, 2)):
        x = g.op(op if g.chance(0.6) else g.one_of(*_UNARY), x)


def twins(g: GraphBuilder) -> None:
    """Nodes and constants that are the same, or all but the same."""
    x, kind = g.tensor((2, 3), NUMBERS), g.random.randrange(5)
    weights = g.weights(x.shape[-1:], x.dtype)
    twin = g.one_of(
        weights, weights, weights.reshape(1, -1), weights.reshape(-1, 1, 1), weights * np.float64(1 + 2**-20)
    )

    def made(is_second: bool) -> FuzzValue:
        if kind == 0:
            return g.op("LeakyRelu", x, alpha=g.one_of(None, 0.01, 0.2))
        if kind == 1:
            return g.op("Softmax", x, axis=g.one_of(None, -1, 0, 1))
        if kind == 2:
            return g.op("Clip", x, *[None] * g.one_of(0, 1), weights.flat[0])
        return g.either_way("Sub" if kind == 3 else "Mul", x, twin.astype(x.dtype) if is_second else weights)

    pair = made(False), made(True)
    if g.chance(0.6):
        g.op("Add", *pair)


def selection(g: GraphBuilder) -> None:
    x = g.tensor(dtypes=NUMBERS)
    other = g.operand(g.broadcastable(x), x.dtype)
    test = g.op(g.one_of("Less", "Greater", "Equal"), x, g.operand(g.broadcastable(x), x.dtype))
    mask = g.one_of(test, test, test, np.full(g.broadcastable(x), g.chance(0.5)))
    for _ in range(g.one_of(0, 1, 1, 2)):
        mask = g.op("Not", mask)
    if g.chance(0.3):
        mask = g.either_way(g.one_of("And", "Or", "Xor"), mask, np.full(g.broadcastable(x), g.chance(0.5)))
    g.op("Where", mask, x, x if g.chance(0.1) else other)


def reduction(g: GraphBuilder) -> None:
    x, keeps = g.tensor((2, 3, 4), NUMBERS), g.one_of(None, 0, 0, 1)
    axes = g.axes(x.rank) if g.chance(0.85) else None
    y = g.with_axes(g.one_of(*_REDUCTIONS), x, axes, keepdims=keeps)
    if g.chance(0.6):
        g.with_axes("Unsqueeze", y, axes if axes and g.chance(0.7) else g.axes(y.rank + 1)[:1])


def argmax_of_monotone(g: GraphBuilder) -> None:
    x, op = g.tensor((2, 3)), g.one_of("Softmax", "Softmax", "LogSoftmax", "Relu", "Neg", "Abs")
    y = g.op(op, x, axis=g.axis(x) if "Softmax" in op and g.chance(0.8) else None)
    last = g.one_of(None, None, 1) if g.opset > 11 else None
    g.op(g.one_of("ArgMax", "ArgMax", "ArgMin"), y, axis=g.axis(x), keepdims=g.one_of(0, 1), select_last_index=last)


def log_softmax(g: GraphBuilder) -> None:
    x = g.tensor((2, 3, 4))
    g.op("Log", g.op("Softmax", x, axis=g.axis(x) if g.chance(0.6) else None))


def dropout(g: GraphBuilder) -> None:
    x = g.op("Neg", g.tensor())
    ratio = [np.array(g.one_of(0, 0.5), np.float32), np.array(False)][: g.one_of(0, 1, 2)] if g.opset > 11 else []
    y, *_ = g.op_with_results("Dropout", g.one_of(1, 1, 2) if g.opset > 11 else 1, x, *ratio)
    if g.chance(0.5):
        g.op("Abs", y)


def folded_constants(g: GraphBuilder) -> None:
    """A tool folds with arithmetic of its own, which may not be the runtime's."""
    x = g.tensor(dtypes=(*NUMBERS, "int64"))
    left, right = ((g.weights(x.shape[-1:], "float32") * 4).astype("int64" if "int" in x.dtype else "f") for _ in "ab")
    op = g.one_of("Div", "Mod", "Sub", "Max", "Pow")
    right = np.abs(right) if op == "Pow" else right
    fmod = 1 if x.dtype in FLOATS else g.one_of(0, 1)
    folded = g.op(op, left, np.where(right == 0, 1, right).astype(right.dtype), fmod=fmod if op == "Mod" else None)
    g.op("Add", x, g.op("Cast", g.op("Round", folded) if x.dtype in FLOATS else folded, to=code_of(x.dtype)))


def quantised(g: GraphBuilder) -> None:
    x = g.tensor(dtypes=["float32"])
    x = g.op("Relu", x) if g.chance(0.4) else g.op("Clip", x, *np.array([0, 6], np.float32)) if g.chance(0.3) else x
    dtype = g.one_of("uint8", "int8")
    for _ in range(g.one_of(1, 2)):
        grid = np.float32(g.one_of(1 / 64, 1 / 8, 1 / 2)), np.array(g.one_of(0, 0, 10, 100), dtype)
        x = g.op("DequantizeLinear", g.op("QuantizeLinear", x, *grid), *grid)
        x = g.op("Transpose", x) if g.chance(0.2) else x


def branch(g: GraphBuilder) -> None:
    x = g.op(g.one_of("Identity", "Neg"), g.tensor())
    test = g.one_of(np.array(True), np.array(False), None)
    arms = {side: g.branch(x, g.one_of("Identity", "Relu", "Neg")) for side in ("then_branch", "else_branch")}
    g.op("If", g.input((), "bool") if test is None else test, shape=x.shape, **arms)


MOTIFS: list[Motif] = [
    *(neutral_element, neutral_element, chain_of_constants, reciprocal, clamps, clamps, casts, casts, unary_chain),
    *(twins, selection, reduction, argmax_of_monotone, log_softmax, dropout, folded_constants, quantised, branch),
]
