"""ONNX models, their checker and runtime, and the optimisers that work on them."""
