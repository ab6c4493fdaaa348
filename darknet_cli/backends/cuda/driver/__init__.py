"""A real GPU. Every call into NVIDIA's driver is in this package, and nothing here imports Numba."""
