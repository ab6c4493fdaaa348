"""The packed layout of B, in panels of nr columns that the micro-kernel reads in the order of memory."""

from typing import NamedTuple

from darknet_cli.kernels.lang.memory import Pointer


class PackedWeights(NamedTuple):
    """Weights as [panel][position][channel][filter]. A position is a tap of the filter, or one of Winograd's GEMMs."""

    data: Pointer
    width: int  # Filters in a panel.
    panels: int
    channel_stride: int
    position_stride: int
    panel_stride: int

    @property
    def floats(self) -> int:
        return self.panels * self.panel_stride
