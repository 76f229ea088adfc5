"""The machine itself, in numba's nopython mode. Only `runtime.jitted` imports it, and only if the cache misses."""
