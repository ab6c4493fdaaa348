"""From a plan's calls to kernels, and which of them may run side by side."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from darknet_cli.backends.base import Call
from darknet_cli.backends.cuda.conv.context import ConvContext, Steps
from darknet_cli.backends.cuda.conv.selection import convolution_steps, weight_gradient_steps
from darknet_cli.backends.cuda.formats import FLOAT32, HALF_DTYPES, NumberFormat
from darknet_cli.backends.cuda.gpu import Branch, GpuSpec
from darknet_cli.backends.cuda.grids import kernels_for, nms_steps
from darknet_cli.backends.cuda.kernels.threads import Kernel
from darknet_cli.backends.cuda.matmul import matmul_steps
from darknet_cli.backends.workspace import Workspace
from darknet_cli.graph.boxes import DecodeNms
from darknet_cli.graph.convolution import Convolution, ConvolutionInputs, WeightGradient
from darknet_cli.graph.matmul import MatMul
from darknet_cli.kernels.catalog import portable_launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor


def lower(
    setup: Sequence[Call], step: Sequence[Call], spec: GpuSpec, workspace: Workspace, number_format: NumberFormat
) -> tuple[list[Kernel | Branch], list[list[Kernel]]]:
    """The kernels that prepare, and those of each call of the step."""
    context = ConvContext(spec, workspace, number_format)

    def to_kernels(steps: Steps) -> list[Kernel]:
        kernels = [[item] if isinstance(item, Kernel) else kernels_for(item, spec, workspace) for item in steps]
        return list(chain(*kernels))

    def lowered(call: Call) -> list[Kernel]:
        workspace.reset_scratch(side_stream=isinstance(call.op, WeightGradient))
        tensors: list[Any] = [tensor and _stored_as(tensor, number_format.dtype) for tensor in call.tensors]
        if isinstance(call.op, Convolution):
            return to_kernels(convolution_steps(context, call.op, ConvolutionInputs(*tensors[:-1]), tensors[-1]))
        if isinstance(call.op, WeightGradient):
            return to_kernels(weight_gradient_steps(context, call.op, *tensors))
        if isinstance(call.op, MatMul):
            return to_kernels(matmul_steps(ConvContext(spec, workspace, FLOAT32), *tensors))
        launches = portable_launches(call.op, tensors)
        return to_kernels(nms_steps(launches, spec) if isinstance(call.op, DecodeNms) else list(launches))

    preparing = [kernel for call in setup for kernel in lowered(call) + to_kernels(context.take_packing())]
    running = [lowered(call) for call in step]
    packing = to_kernels(context.take_packing())  # Many small kernels, none of which needs another.
    return [*preparing, Branch(packing[::2]), *packing[1::2]], running


def _stored_as(tensor: Tensor, dtype: str) -> Tensor:
    data = tensor.data
    return tensor._replace(data=Pointer(data.buffer, data.offset, dtype)) if data.dtype in HALF_DTYPES else tensor


def with_branches(calls: Sequence[Call], kernels: Sequence[Sequence[Kernel]]) -> list[Kernel | Branch]:
    """Nothing waits for a weight gradient, so each fills the gaps that the backward pass leaves on the GPU."""
    sequence: list[Kernel | Branch] = []
    in_use: Sequence[Tensor | None] = ()
    for call, own in zip(calls, kernels, strict=True):
        if isinstance(call.op, WeightGradient):
            sequence.append(Branch(own))
            in_use = call.tensors
            continue
        written = call.tensors[-1:] if isinstance(call.op, Convolution) else call.tensors  # At most these.
        if any(_overlap(a, b) for a in in_use for b in written if a and b):
            sequence.append(Branch())
            in_use = ()
        sequence += own
    return sequence


def _overlap(a: Tensor, b: Tensor) -> bool:
    def end(tensor: Tensor) -> int:
        return (tensor.data + (tensor.shape.pixels - 1) * tensor.pixel_stride + tensor.channels).offset

    return a.data.buffer is b.data.buffer and a.data.offset < end(b) and b.data.offset < end(a)
