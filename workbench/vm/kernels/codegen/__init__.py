"""Writing LLVM IR, and turning it into callable machine code."""
