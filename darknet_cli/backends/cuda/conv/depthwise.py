"""The direct method for depthwise convolution."""

from dataclasses import dataclass

from darknet_cli.backends.cuda.conv.context import ConvContext, GradientPartials, Steps
from darknet_cli.backends.cuda.conv.geometry import Geometry
from darknet_cli.backends.cuda.kernels import depthwise
from darknet_cli.backends.cuda.kernels.threads import LANES, FastDivisor
from darknet_cli.backends.cuda.kernels.weights import Partials
from darknet_cli.graph.convolution import ConvolutionInputs
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.launch import Fixed, Map, Sum
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.ops.epilogue import Epilogue


@dataclass
class Depthwise:
    context: ConvContext
    geometry: Geometry

    def supports(self, weight_gradient: bool) -> bool:
        return self.geometry.depthwise

    def steps(self, inputs: ConvolutionInputs[Tensor], epilogue: Epilogue) -> Steps:
        # The weights are packed as those of a plain convolution with one channel: a line for each tap.
        geometry = self.geometry._replace(groups=1, filters=self.geometry.groups, transposed=False)
        weights = self.context.pack_weights(geometry, inputs, geometry.taps(1))
        taps = geometry.vertical.taps, geometry.horizontal.taps
        rows, columns = map(Fixed, taps) if taps in ((2, 2), (3, 3)) else taps
        source = self._source(inputs.x)
        arguments = depthwise.DepthwiseArgs(source, weights.data, geometry.phases, rows, columns, epilogue)
        return [Map(depthwise.depthwise_pixel, arguments, epilogue.output.shape)]

    def weight_gradient_steps(self, x: Tensor, delta: Tensor) -> tuple[Steps, GradientPartials]:
        vectors, pairs = ceil_div(x.channels, LANES), ceil_div(self.geometry.window.taps, 2)
        partials = Partials(self.context.workspace.scratch(2 * pairs * vectors * LANES), 1, 0, 1, vectors * LANES)
        columns = FastDivisor.of(self.geometry.horizontal.taps)
        arguments = depthwise.WeightGradientArgs(
            self._source(x), delta, columns, FastDivisor.of(vectors), partials.data
        )
        shape = Shape(*delta.shape[:3], pairs * vectors * LANES)
        launch = Sum(depthwise.weight_gradient_terms, depthwise.store_weight_gradient, arguments, shape)
        return [launch], GradientPartials(partials, 1)

    def _source(self, x: Tensor) -> depthwise.Source:
        return depthwise.Source(x, self.geometry.vertical.axis, self.geometry.horizontal.axis)
