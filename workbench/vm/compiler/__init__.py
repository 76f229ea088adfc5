"""From a typed module to register bytecode."""

from workbench.vm.compiler.functions import compile_bytecode

__all__ = ["compile_bytecode"]
