"""Convolution: the methods, the selection among them, and the lowering of graph ops to them."""
