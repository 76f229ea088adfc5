"""Backends, and running one program over several of them."""

from workbench.backends.backend import Backend, Restricted, create
from workbench.backends.hybrid import Hybrid
from workbench.backends.native import VM, Interpreter
from workbench.backends.onnx_runtime import OnnxRuntime
from workbench.backends.open_vino import OpenVINO
from workbench.backends.partition import PartitionRegions
from workbench.backends.placement import PlaceOperators, backend_of, on_backend
from workbench.backends.report import RegionMismatch

__all__ = [
    "VM",
    "Backend",
    "Hybrid",
    "Interpreter",
    "OnnxRuntime",
    "OpenVINO",
    "PartitionRegions",
    "PlaceOperators",
    "RegionMismatch",
    "Restricted",
    "backend_of",
    "create",
    "on_backend",
]
