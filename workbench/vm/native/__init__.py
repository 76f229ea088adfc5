"""The machine itself, in numba's nopython mode. `export` compiles it, when `runtime.jitted` finds no cached copy."""

STAGES = ("heap", "scalars", "workers", "invoke", "dispatch")
