"""One folder for each format that the debugger knows. See `workbench.debug.frontend`."""
