"""The C library's network."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.api.bindings.image import as_images, planar
from darknet_cli.api.model import Model
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray
from darknet_cli.graph.values import Shape
from darknet_cli.inference.boxes import rows
from darknet_cli.inference.classifier import ClassificationPredictor
from darknet_cli.inference.detect_program import DetectProgram
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.forward import Forward
from darknet_cli.inference.pipeline import predict
from darknet_cli.inference.postprocess import suppress
from darknet_cli.inference.views import Views, letterboxed, stretched

Outputs = NDArray[np.float32] | None


class DetectRequest(NamedTuple):
    image: ImageArray
    thresh: float
    hier: float
    letter_box: bool


class Net(Model):
    """Keeps the last image, as the C network keeps its last outputs. A detector runs when its boxes are asked for."""

    def __init__(self, cfg: str, weights: str, device: Device) -> None:
        super().__init__(cfg, weights, device)
        network = self._network
        self.last: ImageArray | None = None
        self.skipped_classes: set[int] = set()
        self.is_recurrent = network.architecture.is_recurrent
        self._detects = bool(network.architecture.heads)
        self._program = lru_cache(partial(DetectProgram, network))
        self._predictors: dict[Views, ClassificationPredictor] = {
            each: ClassificationPredictor(network, each, raw=True) for each in (stretched, letterboxed)
        }
        self._forward = Forward(network)

    @property
    def classes(self) -> int:
        return self._network.architecture.heads[-1].classes

    def shape(self, batch: int) -> Shape:
        return self._network.architecture.net.input_shape(batch)

    def detect(self, request: DetectRequest, by_objectness: bool = False) -> Detections:
        """Without NMS."""
        with self._lock:
            program = self._program(letter_box=request.letter_box, by_objectness=by_objectness)
            (found,) = program.detect([self._check_channels(request.image)], request.thresh, 0, hier=request.hier)
        if by_objectness or not self.skipped_classes:
            return found
        return rows(found, np.isin(found.classes, list(self.skipped_classes), invert=True))

    def predict(self, image: ImageArray, views: Views) -> Outputs:
        self.last = self._check_channels(image)
        if self._detects:
            return None
        with self._lock:
            outputs: Outputs = predict(self._predictors[views], [image])[0]
        return outputs

    def predict_floats(self, data: Any) -> Outputs:
        if self._detects:
            return self.predict(as_images(data, self.shape(1))[0], stretched)
        with self._lock:
            return self._forward.floats(planar(data, self._forward.shape)).ravel()

    def suppress(self, detections: Detections, nms: float) -> Detections:
        with self._lock:
            return suppress(detections, nms, self._network.store.backend)

    def _check_channels(self, image: ImageArray) -> ImageArray:
        if image.shape[2] != self.channels:
            raise DarknetError(f"the image has {image.shape[2]} channels, but the network takes {self.channels}")
        return image
