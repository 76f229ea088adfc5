"""Pairing an ONNX model with what a float16 converter or a quantiser made of it, and splicing the two."""
