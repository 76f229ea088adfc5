"""Marks that TVM's passes leave in a program. Each gives its input unchanged."""

from typing import Any

from workbench.ir import DType, Expr
from workbench.op.expansion import define
from workbench.op.relations import no_flops

_MARK: dict[str, Any] = {"flops": no_flops, "is_foldable": False}
DEVICE_TYPES = {
    1: "cpu",
    2: "cuda",
    4: "opencl",
    7: "vulkan",
    8: "metal",
    10: "rocm",
    12: "ext_dev",
    16: "hexagon",
}  # DLPack's.
UNCONSTRAINED = "VirtualDevice(?)"


@define("annotation.stop_fusion", **_MARK)
def stop_fusion(data: Any) -> Any:
    """No fused group crosses it."""
    return data


@define("annotation.checkpoint", **_MARK)
def checkpoint(data: Any) -> Any:
    return data


@define("annotation.cast_hint", **_MARK)
def cast_hint(data: Expr, *, dtype: DType) -> Expr:
    """Where TVM's quantiser will cast."""
    return data


@define("annotation.bitpack_start", **_MARK)
def bitpack_start(data: Expr) -> Expr:
    return data


@define("annotation.bitpack_end", **_MARK)
def bitpack_end(data: Expr) -> Expr:
    return data


@define("annotation.compiler_begin", **_MARK)
def compiler_begin(data: Any, *, compiler: str) -> Any:
    """An input of a region that `compiler` takes."""
    return data


@define("annotation.compiler_end", **_MARK)
def compiler_end(data: Any, *, compiler: str) -> Any:
    """An output of a region that `compiler` takes."""
    return data


@define("on_device", **_MARK)
def on_device(
    body: Any, *, virtual_device: str = UNCONSTRAINED, constrain_result: bool = False, constrain_body: bool = True
) -> Any:
    """`body` is computed on this device."""
    return body


@define("device_copy", **_MARK)
def device_copy(data: Any, *, src_virtual_device: str = UNCONSTRAINED, dst_virtual_device: str = UNCONSTRAINED) -> Any:
    """`data`, moved from one device to another."""
    return data
