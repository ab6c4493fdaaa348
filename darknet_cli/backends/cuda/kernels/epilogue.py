"""What every kind of convolution does with its sums."""

from typing import NamedTuple

from darknet_cli.backends.cuda.kernels.threads import narrow
from darknet_cli.kernels.lang.lanes import At, Lanes, add_optional, index_of, load, write
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor


class Epilogue(NamedTuple):
    """See `ConvolutionInputs`. The gain is already in the packed weights."""

    output: Tensor
    bias: Pointer
    before: Tensor | None
    after: Tensor | None
    function: Body
    parameter: float


@compiled
def emit(a: Epilogue, at: At, sums: Lanes, wanted: bool) -> None:
    """An unwanted run gets no lanes. With no branch around it, one run's loads can start before the last is written."""
    sums = sums + load(a.bias, at.channel, at.lanes)
    at = At(at.image, at.row, at.column, at.channel, at.lanes if wanted else narrow(0))
    activated = a.function(add_optional(sums, a.before, at), a.parameter)
    write(a.output, at, add_optional(activated, a.after, at))


class Joining(NamedTuple):
    """A product that was split along its depth, to keep the card busy. The parts lie one after another."""

    parts: Tensor
    splits: int
    epilogue: Epilogue


@compiled
def join_parts(a: Joining, at: At) -> None:
    parts = a.parts
    index = index_of(parts, at.image, at.row, at.column, at.channel)
    sums = load(parts.data, index, at.lanes)
    for split in range(1, a.splits):
        sums = sums + load(parts.data, index + split * parts.batch * parts.image_stride, at.lanes)
    emit(a.epilogue, at, sums, True)
