"""Kernel bodies for every device, as plain Python. Nothing here imports Numba; a back end compiles them."""
