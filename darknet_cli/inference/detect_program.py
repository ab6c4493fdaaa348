"""From images to boxes: the resize, the forward pass, decoding and NMS as one program."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from darknet_cli import defaults
from darknet_cli.backends.program import Program
from darknet_cli.backends.streams import Streams
from darknet_cli.errors import DarknetError
from darknet_cli.graph.boxes import Predictions
from darknet_cli.graph.graph import Graph, flat_indices
from darknet_cli.graph.values import BATCH
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.embeddings import Embeddings
from darknet_cli.inference.postprocess import Postprocessor, Settings
from darknet_cli.inference.preprocess import ImageArray, ImageInput, ResizeGeometry, letterbox, stretch
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.heads.base import DetectionHead, scale_channels
from darknet_cli.network.network import Network


class DetectProgram:
    """Finds boxes in up to `batch` images at a time, of any sizes, for up to `streams` threads at once.

    `letter_box` overrides the cfg's. `mirror` is flip test-time augmentation, averaged over the heads' values.
    With a class tree, `class_map` names the nodes to report. `by_objectness` ignores classes: every box is of class 0,
    is scored by its objectness, and is suppressed by plain IoU. `embeddings` adds those of `embedding_layer`.
    """

    def __init__(
        self,
        network: Network,
        batch: int = 1,
        streams: int = 1,
        *,
        width: int | None = None,
        height: int | None = None,
        letter_box: bool | None = None,
        mirror: bool = False,
        class_map: ArrayLike | None = None,
        by_objectness: bool = False,
        embeddings: bool = False,
    ) -> None:
        architecture, graph = network.architecture, Graph()
        last = last_head(architecture, mirror)
        self.batch, self._mirror = batch, mirror
        self._letter_box = architecture.net.letter_box if letter_box is None else letter_box
        self._input = ImageInput(graph, architecture.net.input_shape(batch * (1 + mirror), width, height))
        scope = architecture.lower(graph, self._input.value)
        graph.layer = last.index
        heads = [head.predictions(scope) for head in architecture.heads]
        if mirror:
            heads = [_averaged_with_mirror(graph, head) for head in heads]

        nodes = np.asarray(class_map) if class_map is not None and all(head.tree for head in heads) else None
        if nodes is not None and nodes.max() >= last.classes:
            raise last.error(f"the map file names class {nodes.max()}, but classes={last.classes}", "classes")
        self.classes = 1 if by_objectness else last.classes if nodes is None else len(nodes)
        exponent = 0.0 if by_objectness else last.distance_exponent
        self._postprocessor = Postprocessor(graph, heads, self.classes, exponent, by_objectness, nodes)
        self._embeddings = Embeddings(architecture, scope) if embeddings else None
        outputs = [self._postprocessor.output, *(self._embeddings.values if self._embeddings else ())]
        self._streams = Streams(graph, outputs, network.store, streams)

    def detect(
        self,
        images: Sequence[ImageArray],
        thresh: float,
        nms: float = defaults.NMS,
        *,
        hier: float = defaults.HIER,
        in_pixels: bool = False,
    ) -> list[Detections]:
        """`nms` 0 keeps overlapping boxes. The DIoU kinds measure in fractions of the image, or `in_pixels`."""
        assert len(images) <= self.batch
        if not images:
            return []
        _, height, width, _ = self._input.shape
        fit = letterbox if self._letter_box else stretch
        geometries = [fit(image.shape[1], image.shape[0], width, height) for image in images]
        settings: list[Settings] = []
        for image, geometry in zip(images, geometries, strict=True):
            aspect = (width * geometry.height) / (height * geometry.width)
            settings.append((thresh, nms, hier, aspect * image.shape[1] / image.shape[0] if in_pixels else aspect))

        def run(program: Program) -> list[Detections]:
            self._write(program, list(images), geometries)
            found = self._postprocessor.run(program, settings)
            return self._embeddings.attach(program, found) if self._embeddings else found

        outputs = self._streams.run(run)
        return list(map(self._undo_letterbox, outputs, geometries)) if self._letter_box else outputs

    def _write(self, program: Program, images: list[ImageArray], geometries: list[ResizeGeometry]) -> None:
        if self._mirror:
            spare = self.batch - len(images)
            images, geometries = (images + images[:1] * spare) * 2, geometries + geometries[:1] * spare
            geometries += [geometry._replace(mirrored=True) for geometry in geometries]
        self._input.write(program, images, geometries)

    def _undo_letterbox(self, detections: Detections, geometry: ResizeGeometry) -> Detections:
        """As in Darknet, the border counts as equal on both sides, even where it is an odd number of pixels."""
        across, down = self._input.shape.width / geometry.width, self._input.shape.height / geometry.height
        gains = np.array([across, down, across, down], np.float32)
        return replace(
            detections, boxes=detections.boxes * gains + np.array([1 - across, 1 - down, 0, 0], np.float32) / 2
        )


def last_head(architecture: Architecture, mirror: bool = False) -> DetectionHead:
    if not architecture.heads:
        advice = "for a classifier, use `darknet classifier`"
        raise DarknetError(
            f"this is no detector, as it has no [yolo], [region] or [detection]; {advice}", architecture.path
        )
    last = architecture.heads[-1]
    for head in architecture.heads:
        if head.classes != last.classes:
            other = f"the [{last.kind}] on line {last.section.line} has classes={last.classes}"
            raise head.error(f"classes={head.classes}, but {other}; all heads need the same", "classes")
        if mirror and getattr(head, "yolo_point", "center") != "center":
            raise head.error("a head that predicts corners cannot be averaged with its mirror image", "yolo_point")
    return last


def _averaged_with_mirror(graph: Graph, head: Predictions) -> Predictions:
    """The batch's second half saw the mirrored images. An offset x there is 1 − x here, and σ(−t) = 1 − σ(t)."""
    values, encoding = head.values, head.decoding.encoding
    batch = values.shape.batch // 2
    mirrored = graph.gather(graph.slice(values, BATCH, batch, batch), flat_indices(values)[:, ::-1])
    is_x = np.arange(values.shape.channels) % encoding.fields == 0
    mirrored = scale_channels(graph, mirrored, np.where(is_x, -1, 1), is_x * (not encoding.logistic_centre))
    return head._replace(values=graph.scale(graph.add(graph.slice(values, BATCH, 0, batch), mirrored), 0.5))
