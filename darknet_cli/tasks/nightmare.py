"""`nightmare`: DeepDream (Mordvintsev and others, 2015) and feature inversion, by gradient ascent on the image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import cv2
import numpy as np

from darknet_cli.backends.program import Program
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.weights import Floats
from darknet_cli.graph.activation import Activation
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape, Value
from darknet_cli.inference.forward import Forward
from darknet_cli.layers.activations import above
from darknet_cli.layers.base import SizeError
from darknet_cli.network.network import Network
from darknet_cli.planner.differentiate import differentiate
from darknet_cli.progress import progress

OCTAVE = 3 / 4
MAX_JITTER = 8
FEATURE_NOISE = 0.19


@dataclass(frozen=True)
class NightmareOptions:
    """Fields are named after the command's flags."""

    layer: int
    rounds: int
    iters: int
    range: int
    octaves: int
    rate: float
    thresh: float
    norm: bool
    zoom: float
    rotate: float
    reconstruct: bool
    momentum: float
    smoothing: float  # -lambda
    smooth: int
    srand: int | None

    @property
    def layers(self) -> tuple[int, int]:
        """The first and the last that a step may pick."""
        first = self.layer - self.range // 2
        return (self.layer, self.layer) if self.reconstruct else (first, first + self.range - 1)


def nightmares(network: Network, decoded: ImageArray, options: NightmareOptions) -> Iterator[ImageArray]:
    """The image after each round."""
    count = len(network.architecture.layers)
    if options.layers[0] < 0 or options.layers[1] >= count:
        message = f"the layer, with its -range, must lie within 0 to {count - 1}"
        raise DarknetError(message, network.architecture.path)
    random = np.random.default_rng(options.srand)
    image: Floats = np.divide(decoded, 255, dtype=np.float32)
    if options.reconstruct:
        step = _inversion_step(network, image, options, random)
        image = random.uniform(0.25, 0.75, image.shape).astype(np.float32)
    else:
        step = _deep_dream_step(network, options, random)
    for _ in range(options.rounds):
        for _ in progress(range(options.iters), unit="step"):
            image = np.clip(image + np.float32(options.rate) * step(image), 0, 1)
        yield np.rint(image * 255).astype(np.uint8)
        centre = (image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2
        image = _warp(image, cv2.getRotationMatrix2D(centre, np.degrees(options.rotate), 1 / options.zoom))


class _InputGradient:
    """The image's δ (negative gradient), given a rule for a layer's. The network runs at about this size."""

    def __init__(self, network: Network, layer: int, width: int, height: int, rule: Callable[[Graph, Value], Value]):
        try:
            graph, x, output = self._lower(network, layer, width, height)
        except SizeError:  # Its branches meet only at round sizes.
            step = 2 * network.architecture.net.resize_step
            graph, x, output = self._lower(network, layer, *(max(1, round(n / step)) * step for n in (width, height)))
        graph.emit_delta(output, rule(graph, output))
        self._delta = differentiate(graph, [x])[x]
        self.size = x.shape.width, x.shape.height
        self.program = Program(graph, [self._delta], network.store)

    @staticmethod
    def _lower(network: Network, layer: int, width: int, height: int) -> tuple[Graph, Value, Value]:
        graph = Graph(training=True)
        x = graph.input("input", network.architecture.net.input_shape(1, width, height))
        return graph, x, network.architecture.lower(graph, x, last=layer, learning=False).output

    def __call__(self, image: Floats) -> Floats:
        self.program.write("input", _resize(image, *self.size))
        self.program.run()
        return _resize(self.program.read(self._delta)[0], image.shape[1], image.shape[0])


def _deep_dream_step(
    network: Network, options: NightmareOptions, random: np.random.Generator
) -> Callable[[Floats], Floats]:
    input_gradient = lru_cache(maxsize=4)(
        partial(_InputGradient, network, rule=partial(_above_threshold, options.thresh))
    )

    def step(image: Floats) -> Floats:
        layer, scale = random.integers(*options.layers, endpoint=True), OCTAVE ** int(random.integers(options.octaves))
        height, width = (max(1, int(side * scale)) for side in image.shape[:2])
        # Jitter and random flips keep the network's grid from printing itself on the image.
        (right, down), flip = random.integers(-MAX_JITTER, MAX_JITTER, 2), random.choice((1, -1))
        shifted = _warp(image, np.array([[1, 0, right], [0, 1, down]], float))
        delta = input_gradient(int(layer), width, height)(shifted[:, ::flip])[:, ::flip]
        delta = _warp(delta, np.array([[1, 0, -right], [0, 1, -down]], float))
        return (delta - delta.mean()) / (delta.std() + np.float32(1e-20)) if options.norm else delta

    return step


def _above_threshold(thresh: float, graph: Graph, output: Value) -> Value:
    """The outputs that are more than `thresh` deviations above their mean; 0 for the rest."""

    def mean(x: Value) -> Value:
        return graph.scale(graph.sum_to(x, Shape(1, 1, 1, 1)), 1 / x.shape.size)

    centred = graph.subtract(output, mean(output))
    deviation = graph.activate(mean(graph.multiply(centred, centred)), Activation("power", 0.5))
    return graph.multiply(output, above(graph, graph.subtract(centred, graph.scale(deviation, thresh))))


def _inversion_step(
    network: Network, original: Floats, options: NightmareOptions, random: np.random.Generator
) -> Callable[[Floats], Floats]:
    def rule(graph: Graph, output: Value) -> Value:
        return graph.subtract(graph.input("features", output.shape), output)

    input_gradient = _InputGradient(network, options.layer, original.shape[1], original.shape[0], rule)
    features = Forward(network, 1, *input_gradient.size, options.layer).floats(_resize(original, *input_gradient.size))
    features = features.transpose(0, 2, 3, 1)
    input_gradient.program.write("features", features + random.uniform(-FEATURE_NOISE, FEATURE_NOISE, features.shape))
    velocity, side = np.zeros_like(original), 2 * options.smooth + 1

    def step(image: Floats) -> Floats:
        towards_neighbours = (cv2.blur(image, (side, side)).reshape(image.shape) - image) * side**2
        velocity[:] = options.momentum * velocity + input_gradient(image) + options.smoothing * towards_neighbours
        return velocity

    return step


def _resize(image: Floats, width: int, height: int) -> Floats:
    return np.asarray(cv2.resize(np.ascontiguousarray(image), (width, height)), np.float32).reshape(height, width, -1)


def _warp(image: Floats, matrix: cv2.typing.MatLike) -> Floats:
    size = image.shape[1], image.shape[0]
    moved = cv2.warpAffine(np.ascontiguousarray(image), matrix, size, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.float32).reshape(image.shape)
