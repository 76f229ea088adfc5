"""The kernels. Each file has a generator of shape-generic code, and the function that launches it."""
