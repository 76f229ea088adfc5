"""Traces: every version of a program on its way through some passes, and the steps between them."""
