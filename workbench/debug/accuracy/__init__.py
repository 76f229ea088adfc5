"""What a lower precision costs a program, at which nodes and why, and which of them to put back."""
