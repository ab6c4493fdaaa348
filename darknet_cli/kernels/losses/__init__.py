"""Portable kernels of the losses. Each gives δ, the negative gradient, directly."""
