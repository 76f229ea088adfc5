"""Weights in fewer bits than their sums: integers, float16, bfloat16 and blocks of codes."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from llvmlite import binding

import workbench as wb
from tests.vm.kernels.guarded import ROUNDS, check, module_of, op, run_function, sizes, tensor
from tests.vm.kernels.test_products import check_lowered, random_convolution
from workbench.ir import post_order
from workbench.vm import target
from workbench.vm.kernels import Planner
from workbench.vm.kernels.codegen import jit
from workbench.vm.kernels.library import product
from workbench.vm.passes import PackWeights, lowering_pipeline


def extremes(rng, shape, dtype):
    """Mostly the ends of the range, whose products overflow a sum in sixteen bits."""
    limits = np.iinfo(dtype)
    ordinary = rng.integers(limits.min, limits.max + 1, shape)
    return np.choose(rng.integers(0, 3, shape), [limits.min, limits.max, ordinary]).astype(dtype)


def centred(data, zero_point):
    return op("cast")(data, dtype="int32") - op("cast")(zero_point, dtype="int32")


def panels_in(module):
    return PackWeights()(module)["main"].body.args[1].data


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_integer_products_are_exact(build, rng, dtype):
    for weight_zero, per_row in [(0, False), (-100, False), (0, True)] * ROUNDS:
        rows, depth, columns = int(rng.choice([1, 2, 29])), *sizes(rng, 2, 150)
        weight = wb.const(extremes(rng, (depth, columns), "int8").astype("int32") - weight_zero)
        inputs = [extremes(rng, (2, rows, depth), dtype)[: 1 + per_row], extremes(rng, (rows, 1) * per_row, dtype)]

        def layer(x, zero_point, weight=weight):
            return op("cast")(op("matmul")(centred(x, zero_point), weight), dtype="float32") * 0.25

        check_lowered(rng, layer, inputs, "packed.dense", tolerance=0)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_integer_convolutions_are_exact(build, rng, dtype):
    for rank in (1, 2) * ROUNDS:
        data, weight, attrs = random_convolution(rng, rank)
        weight = wb.const(extremes(rng, weight.shape, "int8").astype("int32") // rank)

        def layer(x, zero_point, weight=weight, attrs=attrs, rank=rank):
            return op(f"nn.conv{rank}d")(centred(x, zero_point), weight, **attrs)

        inputs = [extremes(rng, data.shape, dtype), extremes(rng, (), dtype)]
        check_lowered(rng, layer, inputs, f"packed.conv{rank}d")


@pytest.mark.parametrize("largest", [64, 65])
def test_sums_of_byte_pairs_never_saturate(build, rng, largest):
    weight = wb.const(np.int8(np.repeat(rng.choice([-largest, largest, 3], (37, 20)), 2, axis=1)))
    for rows in (1, 23):
        inputs = [np.maximum(extremes(rng, (rows, 40), "uint8"), np.uint8(250))]
        check_lowered(rng, lambda x: op("nn.dense")(x, weight, out_dtype="int32"), inputs, "packed.dense")


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_narrow_operands_with_a_wide_result(build, rng, dtype):
    weight = wb.const(extremes(rng, (21, 35), dtype))
    inputs = [extremes(rng, (7, 35), dtype)]
    check_lowered(rng, lambda x: op("nn.dense")(x, weight, out_dtype="int32"), inputs, "packed.dense")


@pytest.mark.parametrize(("zero_point", "largest", "is_packed"), [(300, 9, 1), (40_000, 9, 0), (1, 40_000, 0)])
def test_integers_are_narrowed_only_if_they_fit(build, rng, zero_point, largest, is_packed):
    weight, inputs = wb.const(np.full((5, 9), largest, np.int32)), [extremes(rng, (4, 9), "uint8")]
    module = module_of(lambda x: op("nn.dense")(centred(x, wb.const(zero_point)), weight), inputs)
    lowered = wb.transform.Sequential([wb.transform.FoldConstant(), *lowering_pipeline()])(module)
    assert wb.analysis.op_counts(lowered)["packed.dense"] == is_packed
    expected = (inputs[0].astype(np.int32) - zero_point) @ weight.data.T
    np.testing.assert_array_equal(run_function(lowered["main"], inputs), expected)


@pytest.mark.parametrize(("stored", "dtype"), [("float16", "float16"), ("float16", "float32"), ("bfloat16", "float32")])
def test_sixteen_bit_weights(build, rng, stored, dtype):
    weight = wb.const(tensor(rng, (130, 37)).astype(getattr(ml_dtypes, stored, stored)).astype(dtype))
    for rows in (1, 13):
        inputs = [tensor(rng, (rows, 37), dtype, specials=rows // 2)]
        check_lowered(rng, lambda x: op("nn.dense")(x, weight), inputs, "packed.dense")
    panels = panels_in(module_of(lambda x: op("nn.dense")(x, weight), inputs))
    assert panels.itemsize == 2 or (stored != dtype and not target.current_target().converts_half)


def test_one_long_weight_keeps_all_in_float32(rng):
    weight = np.ones((130, 37), np.float32)
    weight[-1, -1] = 0.1
    panels = panels_in(module_of(lambda x: op("nn.dense")(x, wb.const(weight)), [tensor(rng, (1, 37))]))
    assert panels.dtype == np.float32


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_blocks_of_codes(build, rng, bits):
    for rows, dtype, block in [(1, "float32", 32), (9, "float16", 16), (25, "float32", 64)] * ROUNDS:
        depth, units = sizes(rng, 2, 200)
        blocks = -(-depth // block)
        codes = wb.const(extremes(rng, (units, blocks, block * bits // 8), "uint8"))
        scales, zero_points = (
            tensor(rng, (units, blocks), dtype),
            rng.integers(0, 2**bits, (units, blocks)).astype(dtype),
        )

        weights = codes, wb.const(scales), wb.const(zero_points)

        def layer(x, weights=weights):
            return op("nn.dense_nbits")(x, *weights, bits=bits)

        check_lowered(rng, layer, [tensor(rng, (rows, depth), dtype)], "packed.dense")
        given = tensor(rng, (rows, depth), dtype), codes.data, scales, zero_points
        check(rng, lambda *inputs: op("nn.dense_nbits")(*inputs, bits=bits), *given)


@pytest.mark.skipif(not target.current_target().is_x86, reason="needs LLVM's x86 target")
@pytest.mark.parametrize(
    ("changes", "largest", "instruction", "register"),
    [
        ({}, 127, "vpdpbusd", "zmm"),
        ({}, 300, "vpdpwssd", "zmm"),
        ({"features": "", "has_vnni": False}, 127, "vpmaddwd", "zmm"),
        ({"features": "", "has_vnni": False}, 64, "vpmaddubsw", "zmm"),
        ({"cpu": "alderlake", "features": "", "vector_bytes": 32, "registers": 16}, 127, "vpdpbusd", "ymm"),
    ],
)
def test_builds_for_other_processors_compile(rng, monkeypatch, changes, largest, instruction, register):
    build, weight = dataclasses.replace(target.AVX512, **changes), wb.const(np.full((64, 64), largest, np.int16))
    monkeypatch.setattr(target, "_target", lambda _: build)
    module = module_of(lambda x: op("nn.dense")(x, weight, out_dtype="int32"), [extremes(rng, (12, 64), "uint8")])
    planner, terms = Planner(), post_order(PackWeights()(module)["main"])
    planner.plan(next(term for term in terms if getattr(term, "op_name", None) == "packed.dense"))
    (text,) = planner._unlinked
    assembly = jit._new_machine(build).emit_assembly(binding.parse_assembly(text))
    assert any(instruction in line and register in line for line in assembly.splitlines())


def test_deep_panels_are_multiplied_in_slices(build, rng, monkeypatch):
    made, emit = [], product.Product.emit
    monkeypatch.setattr(product, "_SLICE_BYTES", 512)
    monkeypatch.setattr(product.Product, "emit", lambda self, code: made.append(self) or emit(self, code))
    monkeypatch.setattr(product, "CACHED_BYTES", 1)
    codes, inputs = wb.const(extremes(rng, (70, 256), "int8")), [extremes(rng, (300, 256), "uint8")]
    check_lowered(rng, lambda x: op("nn.dense")(x, codes, out_dtype="int32"), inputs, "packed.dense", tolerance=0)
    test_blocks_of_codes(build, rng, 4)
    for depth, columns in [(96, 130), (200, 7)]:
        check(rng, op("matmul"), tensor(rng, (2, 300, depth), specials=1), tensor(rng, (depth, columns)))
    data, weight = tensor(rng, (1, 24, 11, 9)), wb.const(tensor(rng, (70, 24, 3, 3)))
    check_lowered(rng, lambda x: wb.nn.relu(op("nn.conv2d")(x, weight, padding=1)), [data], "packed.conv2d", False)
    assert {each.tile.dtype for each in made if each.is_sliced} == {"int32", "float32"}
