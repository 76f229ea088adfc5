import gc
import weakref

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.backends.devices import Boxed
from workbench.backends import VM, Hybrid, Interpreter, OnnxRuntime, RegionMismatch, Restricted, create
from workbench.ir import DTYPES

X = np.float32([1, 2])


def main(body):
    return wb.parse(f"def @main(%x: Tensor[(2), float32]) {{ {body} }}")


def test_a_value_crosses_to_a_backend_once():
    device = Boxed()
    compiled = Hybrid([device, Interpreter()]).compile(main("%0 = %x + %x; %0 + (%x + negative(%0))"))
    report = compiled.report(X)
    routes = [("host", "boxed", 8), ("boxed", "interpreter", 8), ("interpreter", "boxed", 8), ("boxed", "host", 8)]
    assert [(each.source, each.target, each.bytes) for each in report.transfers] == routes
    assert [(each.source, each.target, each.bytes) for each in compiled.transfers] == routes
    assert len(device.uploads) == 2
    assert [len(times) for times in report.seconds.values()] == [1, 1, 1]
    assert report.result.tolist() == [1, 2]


def test_weights_cross_once_for_all_calls():
    device = Boxed()
    module = wb.parse("def @shift(%v: float32, %w: float32) { %v + %w } def @main(%x: float32) { @shift(%x, 5f) }")
    compiled = Hybrid([device]).compile(module)
    assert [compiled(value) for value in (1, 2)] == [6, 7]
    assert [float(array) for array in device.uploads] == [1, 5, 2]


def test_a_loop_stays_on_its_device_and_keeps_its_tail_calls():
    device = Boxed(["add"])
    module = wb.parse("""
        def @main(%n: int32, %x: float32) -> float32 { if (%n == 0) { %x } else { @main(%n - 1, %x + 1f) } }""")
    with wb.limits.override(call_depth=20):
        assert Hybrid([device, Interpreter()]).compile(module)(100, 0) == 100
    assert len(device.uploads) == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_tuples_cross(dtype):
    module = wb.parse(
        f"def @main(%t: (Tensor[(2), {dtype}], bool)) {{ split(concatenate((%t.0, %t.0)), indices_or_sections=2) }}"
    )
    result = Hybrid([Boxed(["concatenate"]), Interpreter()]).compile(module)((np.array([1, 0], dtype), True))
    assert [(part.dtype, part.tolist()) for part in result] == [(dtype, [1, 0])] * 2


def test_compilation_is_remembered_without_keeping_the_module():
    device, module = Boxed(), main("%x + %x")
    hybrid = Hybrid([device])
    text = module.astext()
    assert hybrid.compile(module) is hybrid.compile(module)
    assert (device.compilations, module.astext()) == (1, text)
    module["main"] = main("%x + %x + %x")["main"]
    assert hybrid.compile(module)(X).tolist() == [3, 6]
    watcher = weakref.ref(module)
    del module
    gc.collect()
    assert watcher() is None


def test_the_caller_may_supply_the_outputs():
    compiled = Hybrid([Boxed()]).compile(main("(%x + %x, %x)"))
    x, other = X.copy(), np.empty(2, np.float32)
    compiled(x, out=(x, other))
    assert (x.tolist(), other.tolist()) == ([2, 4], [1, 2])
    with pytest.raises(wb.ExecutionError, match=r"out\[1\] must be a writable array"):
        compiled(X, out=(other, np.empty(2)))
    assert other.tolist() == [1, 2]
    with pytest.raises(wb.ExecutionError, match="input x"):
        compiled(np.zeros(3, np.float32))


def test_checking_names_the_first_region_that_disagrees():
    module = main("negative(negative(%x) + %x * %x) + %x")
    assert Hybrid([Boxed(), Interpreter()]).compile(module).check(X).tolist() == [1, 0]
    compiled = Hybrid([Boxed(spoil=lambda result: result * np.float32(1.01)), Interpreter()]).compile(module)
    with pytest.raises(RegionMismatch, match=r"region 2 on boxed \(add\) disagrees .* element \[1\]") as caught:
        compiled.check(X)
    assert caught.value.expected.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("spoil", "message"), [(lambda result: 1 / 0, "ZeroDivisionError"), (lambda result: result[:1], "shape")]
)
def test_a_failure_in_a_backend_names_the_region(spoil, message):
    with pytest.raises(wb.ExecutionError, match=f"region 1 on boxed .*{message}"):
        Hybrid([Boxed(spoil=spoil)]).compile(main("%x + %x"))(X)


def test_backends_by_name_and_inside_one_another():
    assert isinstance(create("boxed", ops=["exp"]), Boxed)
    nested = Hybrid([Restricted(Hybrid([Boxed(), "interpreter"]), lambda call: call.op.name != "exp"), "vm"])
    assert nested.compile(main("exp((%x + %x) * 0f)"))(X).tolist() == [1, 1]


def test_convolutions_on_onnx_runtime_and_the_rest_on_the_vm():
    pytest.importorskip("onnxruntime")
    rng = np.random.default_rng(0)
    x, weight = wb.var("x", shape=("n", 4, 6, 6)), wb.const(rng.standard_normal((4, 4, 3, 3), np.float32))
    hidden = wb.nn.relu(wb.nn.conv2d(x, weight, padding=1))
    module = wb.IRModule.from_expr(wb.nn.conv2d(hidden, weight, padding=1) + x)
    compiled = Hybrid([Restricted(OnnxRuntime(), {"nn.conv2d"}), VM()]).compile(module)
    assert [region.backend.name for region in compiled.regions] == ["onnxruntime", "vm"] * 2
    image = rng.standard_normal((2, 4, 6, 6), np.float32)
    np.testing.assert_allclose(compiled(image), wb.run(module, [image], executor="interpreter"), atol=1e-3)


def test_onnx_runtime_leaves_what_it_cannot_run_and_survives_a_zero_divisor():
    pytest.importorskip("onnxruntime")
    cube = wb.op.register("mine.cube")(lambda data: data**3)
    x = wb.var("x", shape=(2,), dtype="int32")
    compiled = Hybrid([OnnxRuntime(), Interpreter()]).compile(wb.IRModule.from_expr(cube(x) / x))
    assert [region.backend.name for region in compiled.regions] == ["interpreter", "onnxruntime"]
    assert compiled([2, -3]).tolist() == [4, 9]
    with pytest.raises(wb.ExecutionError, match="region 2"):
        compiled([0, 1])
    with pytest.raises(wb.WorkbenchError, match="no provider Abacus"):
        OnnxRuntime("Abacus")


@pytest.mark.parametrize("on_runtime", ["SplitToSequence", "SequenceAt", "Sequence"])
def test_a_sequence_passes_between_regions(on_runtime):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[3] x) => (float[2] y) <int64[2] sizes = {1, 2}, int64 last = {1}> {
            parts = SplitToSequence(x, sizes)
            y = SequenceAt(parts, last)
        }""")
    runtime = Restricted(OnnxRuntime(), lambda call: on_runtime in call.attrs.name)
    compiled = Hybrid([runtime, Interpreter()]).compile(wb.from_onnx(model))
    assert compiled(np.array([1, 2, 3], np.float32)).tolist() == [2, 3]


def test_a_region_runs_on_its_backend_though_its_annotations_are_checked():
    module = wb.parse(
        """def @main(%x: Tensor[(?), float32], %shape: Tensor[(1), int64]) {
          let %y: Tensor[(2), float32] = dyn.reshape(%x, %shape);
          (exp(%y), negative(dyn.reshape(%y, shape_of(%y, dtype="int64"))))
        }"""
    )
    compiled = Hybrid([Restricted(VM(), {"shape_of", "exp"}), Interpreter()]).compile(module)
    report = compiled.report(X, np.int64([2]))
    assert report.result[1].tolist() == [-1, -2]
    assert all(len(times) == 1 for times in report.seconds.values())
    with pytest.raises(wb.WorkbenchError, match="must be"):
        compiled(np.float32([1, 2, 3]), np.int64([3]))
