"""How time grows with a program's size: `python -m tests.benchmarks.bench_scaling [SHAPE or TASK ...]`.

Each row is the CPU time for 10,000 nodes and for 100,000, and their ratio, which should be at most 15.
The `vm` row is `wb.run` on a new, untyped module, which should take at most 6 s for 100,000 additions.
The last line is onnx-ir's time over ours for dead-code elimination, so above 1 means that we are faster.
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import workbench as wb
from tests.transform.support import EVERY_PASS

SMALL, LARGE = 10_000, 100_000


def dataflow(length):
    x = body = wb.var("x", shape=(), dtype="int32")
    one = wb.const(1)
    for _ in range(length):
        body = body + one
    return wb.Function([x], body)


def float_dataflow(length):
    """No pass may shorten it, since float addition is not associative."""
    x = body = wb.var("x", shape=(), dtype="float32")
    one = wb.const(1.0)
    for _ in range(length):
        body = body + one
    return wb.Function([x], body)


def lets(length):
    variables = [wb.var("x", shape=(), dtype="int32"), *(wb.Var(f"v{index}") for index in range(length))]
    body, one = variables[-1], wb.const(1)
    for index in range(length, 0, -1):
        body = wb.Let(variables[index], variables[index - 1] + one, body)
    return wb.Function(variables[:1], body)


def doubling(length):
    """Each node uses the one before it twice, so the unshared form is exponential."""
    x = body = wb.var("x", shape=(), dtype="int32")
    for _ in range(length // 2):
        body = body * (body + x)
    return wb.Function([x], body)


def cpu_seconds(fn):
    gc.collect()
    start = time.process_time()
    fn()
    return time.process_time() - start


def tasks(build, length, folder):
    untyped, fresh = (wb.IRModule.from_expr(build(length)) for _ in range(2))
    module, twin = (wb.transform.InferType()(each) for each in (untyped, build(length)))
    text, inputs = module.astext(), [np.zeros((), module["main"].params[0].checked_type.dtype)]
    return {
        "print": module.astext,
        "parse": lambda: wb.parse(text),
        "InferType": lambda: wb.transform.InferType()(untyped),
        **{name: lambda step=step: step(module) for name, step in EVERY_PASS.items()},
        "alpha_equal": lambda: wb.analysis.alpha_equal(module, twin),
        "save": lambda: wb.save(module, Path(folder) / "module.wbir"),
        "interpreter": lambda: wb.run(module, inputs, executor="interpreter"),
        "vm": lambda: wb.run(fresh, inputs, executor="vm"),
    }


def growth(build, wanted):
    with tempfile.TemporaryDirectory() as folder:
        tiny, small, large = (tasks(build, length, folder) for length in (10, SMALL, LARGE))
        for name in [name for name in small if name in wanted] or small:
            tiny[name]()  # Imports and compiles what the task needs.
            short, long = cpu_seconds(small[name]), cpu_seconds(large[name])
            print(f"{build.__name__:9} {name:34} {short:7.3f} s {long:7.3f} s {long / short:5.1f}x", flush=True)


def scan_outputs():
    """An ONNX Loop that gives a row in each trip."""
    import onnx

    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17]>
        g (int64 trips, float[64] x) => (float[n, 64] rows) {
            last, rows = Loop(trips, "", x) <body = b (int64 i, bool on, float[64] a)
                    => (bool go, float[64] next, float[64] row) { go = Identity(on)  next = Neg(a)  row = Abs(a) }>
        }""")
    module = wb.from_onnx(model)
    for executor in ("interpreter", "vm"):

        def seconds(trips, executor=executor):
            return cpu_seconds(lambda: wb.run(module, [np.int64(trips), np.ones(64, np.float32)], executor))

        _, short, long = map(seconds, (10, SMALL, LARGE))
        print(f"{'scan':9} {executor:34} {short:7.3f} s {long:7.3f} s {long / short:5.1f}x", flush=True)


def saved_weights():
    """A saved trace should hold a weight once, however the model stores it and however many steps change the model."""
    import onnx

    values = np.random.default_rng(0).standard_normal(2**20, np.float32)
    weight = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, values.shape, values)

    def negate_twice(model):
        last, name = model.graph.node[-1], f"v{len(model.graph.node)}"
        last.output[0] = name
        model.graph.node.append(onnx.helper.make_node("Neg", [name], [f"{name}_negated"]))
        model.graph.node.append(onnx.helper.make_node("Neg", [f"{name}_negated"], ["y"]))
        return model

    for storage in ("float_data", "a Constant node"):
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17]>
            g (float[{values.size}] x) => (float[{values.size}] y) {{ y = Mul(x, w) }}""")
        if storage == "float_data":
            model.graph.initializer.append(weight)
        else:
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=weight))
        for steps in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "trace.wbir")
                wb.trace(model, [wb.onnx_pass(negate_twice, f"step {at}") for at in range(steps)]).save(path)
                print(f"{'weights':9} {storage}, {steps} steps: {path.stat().st_size / values.nbytes:.2f}x their size")


def dead_code_ratio(pairs=LARGE // 2):
    """A live chain with one dead leaf on each link."""
    import onnx_ir
    from onnx_ir.passes.common import RemoveUnusedNodesPass

    live = [wb.var("x", shape=(4,)), *(wb.Var(f"v{index}") for index in range(pairs))]
    body = live[-1]
    for index in range(pairs, 0, -1):
        body = wb.Let(live[index], wb.nn.relu(live[index - 1]), wb.Let(wb.Var("dead"), wb.exp(live[index]), body))
    module = wb.transform.InferType()(wb.Function(live[:1], body))
    assert wb.analysis.op_counts(wb.transform.DeadCodeElimination()(module)) == {"nn.relu": pairs}

    def peer():
        value = first = onnx_ir.Value(name="x")
        nodes = []
        for _ in range(pairs):
            nodes.append(onnx_ir.node("Relu", [value]))
            value = nodes[-1].outputs[0]
            nodes.append(onnx_ir.node("Exp", [value]))
        model = onnx_ir.Model(onnx_ir.Graph([first], [value], nodes=nodes, opset_imports={"": 20}), ir_version=10)
        seconds = cpu_seconds(lambda: RemoveUnusedNodesPass()(model))
        assert len(model.graph) == pairs
        return seconds

    ours = min(cpu_seconds(lambda: wb.transform.DeadCodeElimination()(module)) for _ in range(3))
    return min(peer() for _ in range(3)) / ours


if __name__ == "__main__":
    shapes = [dataflow, float_dataflow, lets, doubling]
    if not sys.argv[1:] or set(sys.argv[1:]) - {"scan", "weights"}:
        for shape in [each for each in shapes if each.__name__ in sys.argv] or shapes:
            growth(shape, sys.argv[1:])
    if len(sys.argv) == 1 or "scan" in sys.argv:
        scan_outputs()
    if len(sys.argv) == 1 or "weights" in sys.argv:
        saved_weights()
    if len(sys.argv) == 1:
        print(f"dead code against onnx-ir: {dead_code_ratio():.2f}")
