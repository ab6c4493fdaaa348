"""Portable kernels of the general ops."""
