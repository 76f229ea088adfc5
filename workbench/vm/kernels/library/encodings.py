"""How the tile reads a panel of weights in each of the encodings of `workbench.op.packed`.

Weights are widened in registers, so main memory delivers only their narrow form. Integer products are exact.
"""

from collections.abc import Iterator

from workbench.vm.kernels.codegen import maths
from workbench.vm.kernels.codegen.values import ITEMSIZE, Address, Lanes, Value


def sum_dtype(data: str) -> str:
    """The accumulators' dtype for a left operand of this dtype, in an encoding other than "plain"."""
    return "int32" if data in ("int16", "uint8") else "float32"


def decoded(encoding: str, dtype: str, word: Value) -> Value:
    """One vector of a panel's row, ready for `multiply_add`."""
    if encoding == "bfloat16":
        return (word.convert("zext", "uint32") << 16).bits_as("float32")
    if encoding == "int8" and word.dtype == "int16":
        return word.regrouped("int8").convert("sext", "int16").regrouped("int32")
    return maths.cast(word, dtype)


def dequantized(words: Address, header: Address, width: int, lanes: int, count: int) -> Iterator[Value]:
    """The `count` weights in each word of one vector, lowest bits first. `header` is at their block's scales."""
    whole, bits = Lanes(lanes), 32 // count
    for at in range(count):
        code = (words.load(whole) >> bits * at) & (2**bits - 1)
        scale, zero_point = (each.holding("float32").load(whole) for each in (header, header + width))
        yield (code.bits_as("int32").convert("sitofp", "float32") - zero_point) * scale


def add_dot_products(encoding: str, data: str, left: Value, weights: Value, totals: Value) -> Value:
    """Each int32 lane holds two int16 on both sides, or four uint8 of `data` and four int8 weights."""
    code, lanes, bits = left.code, left.lanes, 32 * left.lanes
    if bits >= 128 and code.target.has_vnni:
        name = "vpdpwssd" if data == "int16" else "vpdpbusd"
        return code.call(f"llvm.x86.avx512.{name}.{bits}", "int32", lanes, [totals, left, weights])
    if bits >= 128 and code.target.adds_byte_pairs and encoding == "int7":
        name = {128: "ssse3.pmadd.ub.sw.128", 256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}[bits]
        pairs = code.call(f"llvm.x86.{name}", "int16", 2 * lanes, [each.regrouped("int8") for each in (left, weights)])
        return add_dot_products("int16", "int16", pairs.regrouped("int32"), left.like(0x10001), totals)
    if bits >= 128 and code.target.is_x86 and data == "int16":
        name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        return totals + code.call(
            f"llvm.x86.{name}", "int32", lanes, [each.regrouped(data) for each in (left, weights)]
        )
    width = 8 * ITEMSIZE[data]
    for above in range(0, 32, width):
        factor, weight = ((each << above) >> 32 - width for each in (left, weights))
        totals += (factor & 0xFF if data == "uint8" else factor) * weight
    return totals
