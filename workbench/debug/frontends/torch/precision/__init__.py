"""Ranking and repairing what float16 or bfloat16 costs a PyTorch program."""
