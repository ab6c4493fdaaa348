"""The fused epilogue of every kind of convolution, and the reduction that ends split-K."""

from typing import NamedTuple

from darknet_cli.backends.cuda.kernels.threads import i32
from darknet_cli.kernels.lang.lanes import At, Lanes, add_optional, index_of, load, write
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.ops.epilogue import Epilogue


@compiled
def apply_epilogue(a: Epilogue, at: At, acc: Lanes, wanted: bool) -> None:
    """Predicated: an unwanted vector gets no lanes. With no branch, one's loads can start before the last is stored."""
    acc = acc + load(a.bias, at.channel, at.lanes)
    at = At(at.image, at.row, at.column, at.channel, at.lanes if wanted else i32(0))
    activated = a.function(add_optional(acc, a.pre_residual, at), a.parameter)
    write(a.output, at, add_optional(activated, a.post_residual, at))


class SplitKArgs(NamedTuple):
    """Split-K cuts a GEMM along k, to occupy more SMs. The splits' float32 partial sums lie one after another."""

    partials: Tensor
    splits: int
    epilogue: Epilogue


@compiled
def reduce_split_k(a: SplitKArgs, at: At) -> None:
    partials = a.partials
    index = index_of(partials, at.image, at.row, at.column, at.channel)
    acc = load(partials.data, index, at.lanes)
    for split in range(1, a.splits):
        acc = acc + load(partials.data, index + split * partials.batch * partials.image_stride, at.lanes)
    apply_epilogue(a.epilogue, at, acc, True)
