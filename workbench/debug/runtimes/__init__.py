"""One program on two backends: running it on each, the verdict, and the nodes at fault."""
