"""onnxoptimizer, pass by pass."""

import inspect
from typing import Any

import onnxoptimizer


def default_steps(options: dict[str, Any]) -> list[str]:
    inspect.signature(onnxoptimizer.optimize).bind(None, **options)
    return list(options.get("passes") or onnxoptimizer.get_fuse_and_elimination_passes())


def all_steps(options: dict[str, Any]) -> list[str]:
    return list(onnxoptimizer.get_available_passes())


def call_for(steps: list[str], options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    return "run_onnxoptimizer", options if steps == default_steps(options) else {**options, "passes": steps}
