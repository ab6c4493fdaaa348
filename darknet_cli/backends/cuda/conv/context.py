"""What the convolution methods share while one program is lowered: the workspace, and the packed weights."""

from typing import NamedTuple

from darknet_cli.backends.cuda.conv.geometry import Geometry
from darknet_cli.backends.cuda.formats import FLOAT32, NumberFormat
from darknet_cli.backends.cuda.gpu import GpuSpec
from darknet_cli.backends.cuda.kernels.gemm_mma import TILE_K
from darknet_cli.backends.cuda.kernels.im2col import Matrix, Taps
from darknet_cli.backends.cuda.kernels.threads import FastDivisor, Kernel, round_up
from darknet_cli.backends.cuda.kernels.weights import PackArgs, Partials, pack_weight
from darknet_cli.backends.workspace import Workspace
from darknet_cli.graph.convolution import ConvolutionInputs
from darknet_cli.kernels.lang.launch import Each, Fixed, Launch
from darknet_cli.kernels.lang.memory import Pointer, Tensor

Steps = list[Launch | Kernel]


class GradientPartials(NamedTuple):
    """Where a method leaves the weight gradient, for `reduce_weight_gradient`."""

    partials: Partials
    padded_channels: int  # Of each tap.


class ConvContext:
    def __init__(self, spec: GpuSpec, workspace: Workspace, number_format: NumberFormat) -> None:
        self.spec, self.workspace, self.format = spec, workspace, number_format
        self._packed: dict[object, Matrix] = {}
        self._packing: Steps = []

    def zero_bias(self, filters: int) -> Pointer:
        """Rounded up, so that layers share one."""
        return self.workspace.zeros(round_up(filters, 1024))

    def take_packing(self) -> Steps:
        """The launches, since the last call, that depend on the weights alone."""
        packing, self._packing = self._packing, []
        return packing

    def pack_weights(
        self, geometry: Geometry, inputs: ConvolutionInputs[Tensor], taps: Taps, number_format: NumberFormat = FLOAT32
    ) -> Matrix:
        """Tensor cores read a line for each filter, and CUDA cores one for each k.

        The steps of a recurrent layer share one packing.
        """
        weights, gain, phases = geometry.weight_view(inputs.weights), inputs.gain and inputs.gain.data, geometry.phases
        places = [(place.buffer, place.offset) for place in (weights.data, gain) if place]
        key = (*places, weights[1:], taps, phases, number_format)
        if key not in self._packed:
            columns, line_per_k = geometry.groups * phases.columns, not number_format.tensor_cores
            lines, line = (taps.k, columns) if line_per_k else (columns, round_up(taps.k, TILE_K))
            target = self.workspace.persistent(lines * line, number_format.dtype)
            # One variant serves all: as a run-time value, this flag costs the packing next to nothing.
            phases = phases._replace(strided=int(phases.strided))  # type: ignore[arg-type]
            taps = taps._replace(has_padding=Fixed(True))
            arguments = PackArgs(
                weights, gain, taps, phases, FastDivisor.of(phases.columns), target, FastDivisor.of(line), line_per_k
            )
            self._packing.append(Each(pack_weight, arguments, lines * line))
            self._packed[key] = Matrix(target, lines, line, line)
        return self._packed[key]
