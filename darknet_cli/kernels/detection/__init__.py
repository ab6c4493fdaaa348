"""Portable kernels for boxes: decoding, IoU and NMS."""
