"""onnxoptimizer, pass by pass."""

import onnx
import onnxoptimizer


def default_steps() -> list[str]:
    return list(onnxoptimizer.get_fuse_and_elimination_passes())


def all_steps() -> list[str]:
    return list(onnxoptimizer.get_available_passes())


def apply_step(model: onnx.ModelProto, step: str) -> onnx.ModelProto:
    result: onnx.ModelProto = onnxoptimizer.optimize(model, [step])
    return result
