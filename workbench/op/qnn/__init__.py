"""Relay's quantised dialect. A real number is `scale * (integer - zero_point)`, and each step rounds as TVM's does."""

from workbench.op.qnn import conversion, elementwise, layers  # noqa: F401 (importing them defines the operators)
