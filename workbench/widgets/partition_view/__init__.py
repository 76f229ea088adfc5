"""Splitting a program over backends by ticking operators."""
