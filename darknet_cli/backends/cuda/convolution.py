"""Lowering `Convolve`, `ConvTranspose` and `WeightGradient` to kernels."""

from darknet_cli.backends.cuda import tiling
from darknet_cli.backends.cuda.geometry import Geometry
from darknet_cli.backends.cuda.gpu import Chip
from darknet_cli.backends.cuda.kernels import depthwise, tensor_cores
from darknet_cli.backends.cuda.kernels.epilogue import Epilogue, Joining, join_parts
from darknet_cli.backends.cuda.kernels.patches import Matrix, Patches, Taps
from darknet_cli.backends.cuda.kernels.portable import Channels
from darknet_cli.backends.cuda.kernels.products import Product
from darknet_cli.backends.cuda.kernels.threads import LANES, Divisor, Kernel, ceiling, round_up
from darknet_cli.backends.cuda.kernels.weights import Collecting, Packing, Parts, collect_gradient, pack_weight
from darknet_cli.backends.cuda.workspace import Workspace
from darknet_cli.graph.activation import LINEAR
from darknet_cli.graph.convolution import Convolution, ConvolutionInputs, ConvTranspose, WeightGradient
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.launch import Each, Fixed, Launch, Map, Sum
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.elementwise import copy
from darknet_cli.kernels.ops.unary import formula

IMAGE_PIECE = 4

Work = list[Launch | Kernel]


def pixel_stride(channels: int) -> int:
    """Room for whole copies of 16 bytes, or for an image's pixel in one of 8."""
    return IMAGE_PIECE if channels <= IMAGE_PIECE else round_up(channels, LANES)


class Convolutions:
    """`dtype` is what the products are made of."""

    def __init__(self, chip: Chip, workspace: Workspace, dtype: str) -> None:
        self._chip, self._workspace, self._dtype = chip, workspace, dtype
        self._packed: dict[object, Matrix] = {}
        self._packing: Work = []

    def take_packing(self) -> Work:
        """The launches, since the last taking, that depend on the weights alone."""
        packing, self._packing = self._packing, []
        return packing

    def convolve(self, op: Convolution, inputs: ConvolutionInputs[Tensor], y: Tensor) -> Work:
        geometry = Geometry.of(op.window, op.groups, inputs.x, y, isinstance(op, ConvTranspose))
        bias = inputs.bias.data if inputs.bias else self._zeros(y.channels)
        function = formula(op.activation), float(op.activation.parameter)
        epilogue = Epilogue(y, bias, inputs.before, inputs.after, *function)
        if geometry.depthwise:
            return [self._filter_channels(geometry, inputs, epilogue)]
        work: Work = []
        patches, piece = self._patches(geometry, inputs.x, work, self._fits_tensor_cores(geometry))
        weights = self._pack(geometry, inputs, patches.taps, by_depth=not piece)
        problem = tiling.Problem(patches.pixels.total, geometry.phases.columns, patches.taps.depth, op.groups, False)
        plan = self._tile(problem, piece)
        if plan.splits == 1:
            return [*work, _product(plan, problem, geometry, patches, weights, epilogue)]
        stride = round_up(y.channels, LANES)
        parts = Tensor.at(self._workspace.borrow(plan.splits * y.shape.pixels * stride), y.shape, stride)
        plain = Epilogue(parts, self._zeros(y.channels), None, None, formula(LINEAR), LINEAR.parameter)
        join = Map(join_parts, Joining(parts, plan.splits, epilogue), y.shape)
        return [*work, _product(plan, problem, geometry, patches, weights, plain), join]

    def weight_gradient(self, op: WeightGradient, x: Tensor, delta: Tensor, target: Tensor) -> Work:
        geometry = Geometry.of(op.window, op.groups, x, delta)
        work: Work = []
        if geometry.depthwise:
            parts, room = self._correlate_channels(geometry, x, delta, work), 1
        else:
            parts, room = self._correlate(geometry, x, delta, work)
        collecting = Collecting(parts, target.data, Divisor.of(op.window.taps), Divisor.of(geometry.channels), room)
        return [*work, Each(collect_gradient, collecting, target.shape.size)]

    def _correlate(self, geometry: Geometry, x: Tensor, delta: Tensor, work: Work) -> tuple[Parts, int]:
        fits = self._fits_tensor_cores(geometry) and (geometry.groups == 1 or geometry.filters % LANES == 0)
        patches, piece = self._patches(geometry, x, work, fits)
        delta = self._in_pieces(delta, LANES, work) if piece else delta
        problem = tiling.Problem(patches.taps.depth, geometry.filters, patches.pixels.total, geometry.groups, True)
        plan = self._tile(problem, piece)
        depth, filters = plan.tiles_down * plan.tile.rows, round_up(delta.channels, LANES)
        strides = (depth, 1) if piece else (1, filters)
        parts = Parts(self._workspace.borrow(plan.splits * depth * filters), plan.splits, depth * filters, *strides)
        matrix = Matrix(delta.data, delta.shape.pixels, delta.channels, delta.pixel_stride)
        work.append(_product(plan, problem, geometry, patches, matrix, parts))
        return parts, patches.taps.room.value

    def _filter_channels(self, geometry: Geometry, inputs: ConvolutionInputs[Tensor], epilogue: Epilogue) -> Launch:
        geometry = geometry._replace(groups=1, filters=geometry.groups, transposed=False)
        weights = self._pack(geometry, inputs, geometry.taps(1), by_depth=True)
        taps = geometry.down.taps, geometry.across.taps
        rows, columns = map(Fixed, taps) if taps in ((2, 2), (3, 3)) else taps
        source = depthwise.Source(inputs.x, geometry.down.axis, geometry.across.axis)
        arguments = depthwise.Filtering(source, weights.data, geometry.phases, rows, columns, epilogue)
        return Map(depthwise.filter_pixel, arguments, epilogue.output.shape)

    def _correlate_channels(self, geometry: Geometry, x: Tensor, delta: Tensor, work: Work) -> Parts:
        runs, pairs = ceiling(x.channels, LANES), ceiling(geometry.window.taps, 2)
        parts = Parts(self._workspace.borrow(2 * pairs * runs * LANES), 1, 0, 1, runs * LANES)
        source = depthwise.Source(x, geometry.down.axis, geometry.across.axis)
        arguments = depthwise.Correlating(source, delta, Divisor.of(geometry.across.taps), Divisor.of(runs), parts.data)
        shape = Shape(*delta.shape[:3], pairs * runs * LANES)
        work.append(Sum(depthwise.correlate_pixel, depthwise.keep_correlations, arguments, shape))
        return parts

    def _zeros(self, count: int) -> Pointer:
        return self._workspace.zeros(round_up(count, 1024))

    def _fits_tensor_cores(self, geometry: Geometry) -> bool:
        return self._dtype != "float32" and (geometry.groups == 1 or geometry.channels % IMAGE_PIECE == 0)

    def _tile(self, problem: tiling.Problem, piece: int) -> tiling.Tiling:
        if piece:
            return tiling.choose_tensor_tiling(problem, piece, self._chip)
        return tiling.choose_float_tiling(problem, self._chip)

    def _patches(self, geometry: Geometry, x: Tensor, work: Work, on_tensor_cores: bool) -> tuple[Patches, int]:
        """Also gives the items in one asynchronous copy, or 0 on the float32 path."""
        if not on_tensor_cores:
            return geometry.patches(x, LANES), 0
        small = geometry.channels <= IMAGE_PIECE or (geometry.groups > 1 and geometry.channels % LANES != 0)
        piece = IMAGE_PIECE if small else LANES
        return geometry.patches(self._in_pieces(x, piece, work), piece), piece

    def _in_pieces(self, x: Tensor, piece: int, work: Work) -> Tensor:
        """x itself if asynchronous copies can fetch it, or else a copy that they can."""
        if x.data.dtype == self._dtype and x.data.offset % (2 * piece) == x.pixel_stride % piece == 0:
            return x
        stride = round_up(x.channels, piece)
        converted = Tensor.at(self._workspace.borrow(x.shape.pixels * stride, self._dtype), x.shape, stride)
        work += copy(x, converted)
        return converted

    def _pack(self, geometry: Geometry, inputs: ConvolutionInputs[Tensor], taps: Taps, by_depth: bool) -> Matrix:
        """The steps of a recurrent layer share one packing."""
        filters, gain, phases = geometry.view(inputs.weights), inputs.gain and inputs.gain.data, geometry.phases
        places = [(place.buffer, place.offset) for place in (filters.data, gain) if place]
        key = (*places, filters[1:], taps, phases, by_depth)
        if key not in self._packed:
            columns = geometry.groups * phases.columns
            lines, line = (taps.depth, columns) if by_depth else (columns, round_up(taps.depth, tensor_cores.STEP))
            target = self._workspace.keep(lines * line, "float32" if by_depth else self._dtype)
            # One variant serves all: as a run-time value, this flag costs the packing next to nothing.
            phases = phases._replace(several=int(phases.several))  # type: ignore[arg-type]
            taps = taps._replace(ragged=Fixed(True))
            packing = Packing(
                filters, gain, taps, phases, Divisor.of(phases.columns), target, Divisor.of(line), by_depth
            )
            self._packing.append(Each(pack_weight, packing, lines * line))
            self._packed[key] = Matrix(target, lines, line, line)
        return self._packed[key]


def _product(
    plan: tiling.Tiling,
    problem: tiling.Problem,
    geometry: Geometry,
    patches: Patches,
    matrix: Matrix,
    result: Epilogue | Parts,
) -> Kernel:
    columns = Channels.of(geometry.filters), geometry.phases, problem.columns, Divisor.of(plan.tiles_across)
    arguments = Product(plan.tile, patches, matrix, *columns, plan.steps, plan.share, result)
    blocks = plan.tiles_down * plan.tiles_across, plan.splits, problem.groups
    return Kernel(plan.body, arguments, blocks, plan.tile.threads, plan.shared_bytes, plan.resident)
