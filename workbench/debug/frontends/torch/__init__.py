"""PyTorch programs in the debugger: fx passes, Inductor's steps, and cases that need only torch."""
