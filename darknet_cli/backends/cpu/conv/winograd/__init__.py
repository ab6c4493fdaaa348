"""Winograd convolution: the transforms' matrices, and the kernels that use them."""
