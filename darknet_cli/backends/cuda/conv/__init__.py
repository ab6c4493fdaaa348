"""Lowering convolutions to kernels, on the host. selection.py chooses the method."""
