"""The Python side of a running machine: its memory, its values, and all that the jitted loop asks of the host."""
