"""Elementwise operators, and those that are short formulas of them."""

import numpy as np

from workbench.numerics.dtypes import is_float
from workbench.vm.kernels.codegen import arithmetic
from workbench.vm.kernels.lazy import Tensor
from workbench.vm.kernels.operators.registry import LoweringSite, along, lowers, require, widened


@lowers(*arithmetic.names() - {"floor_divide", "power", "at_least", "at_most", "checked_index"}, is_pointwise=True)
def _primitive(site: LoweringSite, *operands: Tensor) -> Tensor:
    return site.graph.apply(site.name, *operands, dtype=site.dtype)


@lowers("floor_divide", is_pointwise=True)
def _floor_divide(site: LoweringSite, dividend: Tensor, divisor: Tensor) -> Tensor:
    if is_float(site.dtype):
        return site.graph.apply("floor", site.graph.apply("divide", dividend, divisor))
    return site.graph.apply("floor_divide", dividend, divisor)


@lowers("power", is_pointwise=True)
def _power(site: LoweringSite, base: Tensor, exponent: Tensor) -> Tensor:
    graph = site.graph
    if base.shape == site.shape and site.contents[1] == (2,):
        return graph.apply("multiply", base, base)
    if base.shape == site.shape and site.contents[1] == (3,) and base.dtype != "float16":
        return graph.apply("multiply", graph.apply("multiply", base, base), base)
    return graph.apply("power", base, exponent)


@lowers("where", is_pointwise=True)
def _where(site: LoweringSite, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return site.graph.apply("where", condition, chosen, otherwise, dtype=site.dtype)


@lowers("cast", "copy", is_pointwise=True)
@lowers("cast_like")
def _cast(site: LoweringSite, data: Tensor, *_: Tensor) -> Tensor:
    return site.graph.cast(data, site.dtype)


@lowers("nn.relu", is_pointwise=True)
def _relu(site: LoweringSite, data: Tensor) -> Tensor:
    return site.graph.apply("at_least", data, 0)


@lowers("clip", is_pointwise=True)
def _clip(site: LoweringSite, data: Tensor) -> Tensor:
    bounds = [site.attrs.a_min, site.attrs.a_max]
    require(not np.isnan(bounds).any())
    if site.dtype == "bool":
        bounds = [bool(bound) for bound in bounds]
    elif not is_float(site.dtype):
        limits = np.iinfo(site.dtype)
        bounds = [int(min(max(bound, limits.min), limits.max)) for bound in bounds]
    return site.graph.apply("at_least", site.graph.apply("at_most", data, bounds[1]), bounds[0])


def _leak(site: LoweringSite, data: Tensor, slope: Tensor | float) -> Tensor:
    graph = site.graph
    positive = graph.apply("greater", data, 0, dtype="bool")
    return graph.apply("where", positive, data, graph.apply("multiply", data, slope), dtype=site.dtype)


@lowers("nn.leaky_relu", is_pointwise=True)
def _leaky_relu(site: LoweringSite, data: Tensor) -> Tensor:
    return _leak(site, data, site.attrs.alpha)


@lowers("nn.prelu")
def _prelu(site: LoweringSite, data: Tensor, slope: Tensor) -> Tensor:
    return _leak(site, data, along(site.graph, slope, site.attrs.axis, len(site.shape)))


@lowers("nn.bias_add")
def _bias_add(site: LoweringSite, data: Tensor, bias: Tensor) -> Tensor:
    return site.graph.apply("add", data, along(site.graph, bias, site.attrs.axis, len(site.shape)))


@lowers("nn.dropout")
def _dropout(site: LoweringSite, data: Tensor) -> tuple[Tensor, Tensor]:
    return data, site.graph.scalar(1, data.dtype).broadcast(data.shape)


@lowers("nn.batch_norm")
def _batch_norm(site: LoweringSite, data: Tensor, *statistics: Tensor) -> tuple[Tensor, ...]:
    graph = site.graph
    vectors = (along(graph, each, site.attrs.axis, len(site.shape)) for each in statistics)
    gamma, beta, mean, variance, data = (widened(graph, each) for each in (*vectors, data))
    deviation = graph.apply("sqrt", graph.apply("add", variance, site.attrs.epsilon))
    result = graph.apply("divide", graph.apply("subtract", data, mean), deviation)
    return scale_and_shift(site, result, gamma, beta), *statistics[2:]


def scale_and_shift(site: LoweringSite, data: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    graph = site.graph
    if site.attrs.scale:
        data = graph.apply("multiply", data, graph.cast(gamma, data.dtype))
    if site.attrs.center:
        data = graph.apply("add", data, graph.cast(beta, data.dtype))
    return graph.cast(data, site.dtype)
