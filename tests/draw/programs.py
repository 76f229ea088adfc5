"""Programs that the drawing and widget tests share."""

import numpy as np

import workbench as wb

HOSTILE_NAME = """<img src=x onerror="window.hacked=1">'\\N&amp;</script>\x01"""

SUM_WITH_A_COUNTER = """
type List[A] { Cons(A, List[A]), Nil }

def @sum(%items: List[float32], %visits: ref(int32)) -> float32 {
  match (%items) {
    Cons(%head, %tail) => {
      let %counted = ref_write(%visits, ref_read(%visits) + 1);
      %head + @sum(%tail, %visits)
    },
    Nil => 0f,
  }
}

def @main(%x: float32) {
  let %visits = ref(0);
  let %halve = fn (%y: float32) -> float32 { if (%y > 1f) { %halve(%y / 2f) } else { %y } };
  let %total = @sum(Cons(%x, Cons(%halve(%x), Nil)), %visits);
  (%total, ref_read(%visits))
}
"""


def small_cnn():
    weight = wb.const(np.linspace(-1, 1, 8 * 3 * 3 * 3, dtype="float32").reshape(8, 3, 3, 3))
    x = wb.var("x", shape=(1, 3, 16, 16))
    conv = wb.nn.conv2d(x, weight, strides=(2, 2), padding=(1, 1))
    pooled = wb.nn.max_pool2d(wb.nn.relu(conv), pool_size=(2, 2), strides=(2, 2))
    return wb.IRModule.from_expr(wb.nn.softmax(wb.nn.batch_flatten(pooled)))


def residual_chain(blocks):
    """Six calls a block, all of which use one mask."""
    x, mask = wb.var("x", shape=(4, 8)), wb.var("mask", shape=(4, 8))
    y = x
    for _ in range(blocks):
        y = y + wb.sigmoid(wb.tanh(wb.exp(wb.negative(y) * mask)))
    return wb.IRModule.from_expr(y)


def chain(length, edits=(), dropped=()):
    """Additions of 0, 1, 2 and so on. Those in `edits` are an `exp` instead, and those in `dropped` are left out."""
    y = wb.var("x", shape=(2,))
    for at in range(length):
        if at not in dropped:
            y = wb.exp(y) if at in edits else y + wb.const(float(at))
    return y


def named_model():
    """An ONNX model in which no node's name gives away that of a weight, a value or an output."""
    from onnx import TensorProto, helper, numpy_helper

    nodes = [
        helper.make_node("Mul", ["pixels", "encoder.kernel"], ["scaled"], "n0"),
        helper.make_node("Relu", ["scaled"], ["hidden_state"], "n1"),
        helper.make_node("Tanh", ["hidden_state"], ["logits"], "n2"),
    ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [8])] for name in ("pixels", "logits")]
    weight = numpy_helper.from_array(np.arange(8, dtype="float32"), "encoder.kernel")
    graph = helper.make_graph(nodes, "named", *ends, [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def epsilon_trace():
    """Three steps: one that drops dead code, one that does nothing, and one that wrongly drops `+ 1e-8`."""
    module = wb.parse(
        """def @main(%x: Tensor[(4), float32]) {
          let %unused = exp(%x);
          tanh(%x / (abs(%x) + 1e-8f))
        }"""
    )
    return wb.trace(module, [wb.transform.DeadCodeElimination(), wb.transform.FoldConstant(), drop_tiny_addend()])


def drop_tiny_addend():
    transform = wb.transform

    @transform.rule(transform.is_op("add")(transform.wildcard("x"), transform.is_constant("addend")))
    def tiny_is_zero(add, x, addend):
        return x if abs(addend.data).max() < 1e-6 else None

    return transform.RulePass([tiny_is_zero], "DropTiny")


def titles(drawing):
    return [card.title for card in drawing.scene.cards]


def one_wrong_of_many():
    """Twelve times `x * c` becomes `x + x`. In the ninth, `c` is not 2."""
    before = after = wb.var("x", shape=(4,))
    for at in range(12):
        before = wb.sin(before * wb.const(3.0 if at == 8 else 2.0))
        after = wb.sin(after + after)
    return wb.debug.Trace.of_pair(before, after)
