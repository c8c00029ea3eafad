"""Numba kernels, each under a thin Python function that allocates and splits the work."""
