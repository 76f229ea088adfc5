"""The pass manager and the passes."""

from workbench.transform.manager import (
    FunctionPass,
    InferType,
    Pass,
    PassContext,
    Sequential,
    function_pass,
    module_pass,
)

__all__ = ["FunctionPass", "InferType", "Pass", "PassContext", "Sequential", "function_pass", "module_pass"]
