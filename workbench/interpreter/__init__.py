"""The reference interpreter, in NumPy, and the values that all executors exchange with Python."""

from workbench.interpreter.evaluate import Interpreter
from workbench.interpreter.values import ConstructorValue

__all__ = ["ConstructorValue", "Interpreter"]
