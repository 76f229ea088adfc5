"""Random numbers. A seeded call outside loops always gives the same ones, so its reference makes them in advance."""

import ctypes
import math
import os
from dataclasses import dataclass

import numpy as np

from workbench.ir import get_op
from workbench.vm.kernels.codegen import maths
from workbench.vm.kernels.codegen.builder import KernelBuilder
from workbench.vm.kernels.lazy import LazyGraph, Tensor
from workbench.vm.kernels.operators.registry import LoweringSite, lowers, require
from workbench.vm.kernels.views import Shape, View

_HAS_ENTROPY = os.name == "posix" and hasattr(ctypes.CDLL(None), "getentropy")
_GOLDEN_GAMMA, _MIXERS = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


@dataclass(frozen=True)
class Uniform:
    """Steele, Lea and Flood's SplitMix64, which each part seeds from the system on each call."""

    def emit(self, code: KernelBuilder) -> None:
        seed = code.local_array("uint64", 1)
        code.call("getentropy", "int32", 1, [seed, code.index(8)])
        with code.loop(*code.share(code.integer("count"))) as at:
            bits = at.bits_as("uint64") * _GOLDEN_GAMMA + seed[0]
            for shift, factor in _MIXERS:
                bits = (bits ^ (bits >> shift)) * factor
            (code.pointer("output", "float64") + at).store(
                maths.cast((bits >> 11).bits_as("int64"), "float64") * 2.0**-53
            )


def _uniform(graph: LazyGraph, shape: Shape) -> View:
    """Uniform float64 numbers in [0, 1)."""
    output = graph.schedule.scratch("float64", shape)
    graph.schedule.launch(Uniform(), {"output": output, "count": output.size}, cycles=4 * output.size)
    return output


@lowers("random_normal", "random_uniform")
def _noise(site: LoweringSite, _: Tensor, *iteration: Tensor) -> Tensor:
    graph, attrs = site.graph, site.attrs
    if attrs.seed is not None:
        require(not iteration)
        numbers = get_op(site.name).definition.reference(np.array(site.shape, np.int64), **attrs.as_dict())
        return graph.schedule.table(numbers, site.dtype)
    require(_HAS_ENTROPY)
    noise: Tensor = _uniform(graph, site.shape)
    if site.name == "random_uniform":
        scale, offset = attrs.high - attrs.low, attrs.low
    else:  # Box and Muller's transform.
        radius = graph.apply("sqrt", graph.apply("multiply", graph.apply("log1p", graph.apply("negative", noise)), -2))
        angle = graph.apply("multiply", _uniform(graph, site.shape), 2 * math.pi)
        noise, scale, offset = graph.apply("multiply", radius, graph.apply("cos", angle)), attrs.scale, attrs.mean
    return graph.cast(graph.apply("add", graph.apply("multiply", noise, scale), offset), site.dtype)
