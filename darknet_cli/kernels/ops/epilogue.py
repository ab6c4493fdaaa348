"""The epilogue of a convolution: the bias, residual additions and activation that are fused into its last store."""

from typing import NamedTuple

from darknet_cli.kernels.lang.launch import Body, Fixed
from darknet_cli.kernels.lang.memory import Pointer, Tensor

_UNUSED = Fixed(0)  # A constant, so that it takes no kernel parameter.


class Epilogue(NamedTuple):
    """output = function(accumulator + bias + pre_residual, parameter) + post_residual.

    The gain is already in the packed weights.
    The steps are for kernels that address the output by pixel number: they turn (image, row, column) into one.
    Kernels that use the tensors' own strides leave them out.
    """

    output: Tensor
    bias: Pointer
    pre_residual: Tensor | None
    post_residual: Tensor | None
    function: Body
    parameter: float
    image_step: int = _UNUSED
    row_step: int = _UNUSED
    column_step: int = _UNUSED
