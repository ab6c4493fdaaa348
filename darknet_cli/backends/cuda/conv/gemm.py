"""The implicit GEMM methods: on tensor cores (MMA) in a 16-bit format, and on CUDA cores (SIMT) in float32."""

from abc import ABC, abstractmethod

from darknet_cli.backends.cuda.conv.context import ConvContext, GradientPartials, Steps
from darknet_cli.backends.cuda.conv.geometry import Geometry
from darknet_cli.backends.cuda.conv.tiling import GemmPlan, GemmShape, plan_mma, plan_simt
from darknet_cli.backends.cuda.formats import FLOAT32, NumberFormat
from darknet_cli.backends.cuda.kernels.epilogue import SplitKArgs, reduce_split_k
from darknet_cli.backends.cuda.kernels.gemm import GemmArgs
from darknet_cli.backends.cuda.kernels.im2col import Im2col, Matrix
from darknet_cli.backends.cuda.kernels.portable import Channels
from darknet_cli.backends.cuda.kernels.threads import LANES, FastDivisor, Kernel, round_up
from darknet_cli.backends.cuda.kernels.weights import Partials
from darknet_cli.graph.activation import LINEAR
from darknet_cli.graph.convolution import ConvolutionInputs
from darknet_cli.kernels.lang.launch import Map
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.ops.elementwise import copy
from darknet_cli.kernels.ops.epilogue import Epilogue
from darknet_cli.kernels.ops.unary import formula

NARROW_COPY = 4  # Items in an 8-byte cp.async, which holds an image's pixel. The usual one has LANES.


def pixel_stride(channels: int) -> int:
    """Room for whole copies of 16 bytes, or for an image's pixel in one of 8."""
    return NARROW_COPY if channels <= NARROW_COPY else round_up(channels, LANES)


class ImplicitGemm(ABC):
    def __init__(self, context: ConvContext, geometry: Geometry, number_format: NumberFormat, copy_width: int) -> None:
        self.context, self.geometry = context, geometry
        self.format = number_format  # Of the operands, as they are multiplied.
        self.copy_width = copy_width  # The items of x in one load.

    @abstractmethod
    def plan(self, shape: GemmShape) -> GemmPlan: ...

    @abstractmethod
    def operand(self, x: Tensor, copy_width: int, steps: Steps) -> Tensor:
        """x itself if the kernel can load it, or else a copy, whose launches are added to the steps."""

    def steps(self, inputs: ConvolutionInputs[Tensor], epilogue: Epilogue) -> Steps:
        context, geometry, y = self.context, self.geometry, epilogue.output
        steps: Steps = []
        im2col = geometry.im2col(self.operand(inputs.x, self.copy_width, steps), self.copy_width)
        weights = context.pack_weights(geometry, inputs, im2col.taps, self.format)
        shape = GemmShape(im2col.pixels.total, geometry.phases.columns, im2col.taps.k, geometry.groups, False)
        plan = self.plan(shape)
        if plan.splits == 1:
            return [*steps, self._kernel(plan, shape, im2col, weights, epilogue)]
        # Split-K: the GEMM stores bare partial sums, and the kernel that adds them up applies the epilogue.
        stride = round_up(y.channels, LANES)
        partials = Tensor.at(context.workspace.scratch(plan.splits * y.shape.pixels * stride), y.shape, stride)
        bare = Epilogue(partials, context.zero_bias(y.channels), None, None, formula(LINEAR), LINEAR.parameter)
        reduction = Map(reduce_split_k, SplitKArgs(partials, plan.splits, epilogue), y.shape)
        return [*steps, self._kernel(plan, shape, im2col, weights, bare), reduction]

    def weight_gradient_steps(self, x: Tensor, delta: Tensor) -> tuple[Steps, GradientPartials]:
        geometry = self.geometry
        steps: Steps = []
        im2col = geometry.im2col(self.operand(x, self.copy_width, steps), self.copy_width)
        delta = self.operand(delta, LANES, steps)
        shape = GemmShape(im2col.taps.k, geometry.filters, im2col.pixels.total, geometry.groups, True)
        plan = self.plan(shape)
        rows, filters = plan.tiles_m * plan.tile.rows, round_up(delta.channels, LANES)
        strides = (rows, 1) if self.format.tensor_cores else (1, filters)
        memory = self.context.workspace.scratch(plan.splits * rows * filters)
        partials = Partials(memory, plan.splits, rows * filters, *strides)
        matrix = Matrix(delta.data, delta.shape.pixels, delta.channels, delta.pixel_stride)
        steps.append(self._kernel(plan, shape, im2col, matrix, partials))
        return steps, GradientPartials(partials, im2col.taps.padded_channels.value)

    def _kernel(
        self, plan: GemmPlan, shape: GemmShape, im2col: Im2col, matrix: Matrix, result: Epilogue | Partials
    ) -> Kernel:
        columns = Channels.of(self.geometry.filters), self.geometry.phases, shape.n, FastDivisor.of(plan.tiles_n)
        arguments = GemmArgs(plan.tile, im2col, matrix, *columns, plan.steps, plan.steps_per_split, result)
        blocks = plan.tiles_m * plan.tiles_n, plan.splits, shape.groups
        return Kernel(plan.body, arguments, blocks, plan.tile.threads, plan.shared_bytes, plan.blocks_per_sm)


class MmaGemm(ImplicitGemm):
    def __init__(self, context: ConvContext, geometry: Geometry) -> None:
        narrow = geometry.channels <= NARROW_COPY or (geometry.groups > 1 and geometry.channels % LANES != 0)
        super().__init__(context, geometry, context.format, NARROW_COPY if narrow else LANES)

    def supports(self, weight_gradient: bool) -> bool:
        """cp.async needs each group to start at an aligned address: in x, and for the weight gradient in δ too."""
        geometry = self.geometry
        aligned = geometry.channels % NARROW_COPY == 0 and not (weight_gradient and geometry.filters % LANES)
        return self.format.tensor_cores and (geometry.groups == 1 or aligned)

    def plan(self, shape: GemmShape) -> GemmPlan:
        return plan_mma(shape, self.copy_width, self.context.spec)

    def operand(self, x: Tensor, copy_width: int, steps: Steps) -> Tensor:
        """cp.async neither converts nor realigns."""
        dtype = self.format.dtype
        if x.data.dtype == dtype and x.data.offset % (2 * copy_width) == x.pixel_stride % copy_width == 0:
            return x
        stride = round_up(x.channels, copy_width)
        converted = Tensor.at(self.context.workspace.scratch(x.shape.pixels * stride, dtype), x.shape, stride)
        steps += copy(x, converted)
        return converted


class SimtGemm(ImplicitGemm):
    """It converts as it loads, so it takes any stored type and alignment."""

    def __init__(self, context: ConvContext, geometry: Geometry) -> None:
        super().__init__(context, geometry, FLOAT32, LANES)

    def supports(self, weight_gradient: bool) -> bool:
        return True

    def plan(self, shape: GemmShape) -> GemmPlan:
        return plan_simt(shape, self.context.spec)

    def operand(self, x: Tensor, copy_width: int, steps: Steps) -> Tensor:
        return x
