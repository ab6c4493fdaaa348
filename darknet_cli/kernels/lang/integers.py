"""Integer helpers that kernel bodies may call, as may plain Python."""

from darknet_cli.integers import ceil_div
from darknet_cli.kernels.lang.launch import compiled

__all__ = ["ceil_div"]

compiled(ceil_div)
