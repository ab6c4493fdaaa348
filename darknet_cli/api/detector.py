"""Finding objects from Python."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli import defaults
from darknet_cli.api.model import Image, Model, Names, check_fractions, read_data
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray, to_opencv
from darknet_cli.formats.text import PathName
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.detector import DetectionPredictor, DetectOptions, tile_shape
from darknet_cli.inference.pipeline import predict
from darknet_cli.media import drawing
from darknet_cli.metrics.map import MapOptions
from darknet_cli.onnx import MAX_CANDIDATES
from darknet_cli.progress import Listener
from darknet_cli.tasks.detector.class_filter import class_ids, shown_classes
from darknet_cli.tasks.detector.evaluate import Evaluation, evaluate


class Detection(NamedTuple):
    class_id: int
    name: str
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in pixels. As in Darknet, it may reach past the image's edge."""


class Detector(Model):
    """A detector, as `darknet detector test` runs it. `letter_box` overrides the cfg's."""

    def __init__(
        self,
        cfg: PathName,
        weights: PathName,
        names: Names = None,
        *,
        device: Device | None = None,
        letter_box: bool | None = None,
    ) -> None:
        super().__init__(cfg, weights, device)
        if letter_box is not None:
            self._network.architecture.net.letter_box = letter_box  # So that evaluating and exporting follow it too.
        with self._lock:
            self._predictor = DetectionPredictor(self._network, DetectOptions())
        self.names = self._names_file(names, self._predictor.classes).names(classes=self._predictor.classes)
        self._shown = shown_classes(self.names, None)
        self._title = Path(weights).name

    def detect(
        self,
        image: Image,
        thresh: float = defaults.THRESH,
        *,
        nms: float = defaults.NMS,
        classes: Iterable[str | int] | None = None,
        tile: bool | int = False,
        hier: float = defaults.HIER,
    ) -> list[Detection]:
        """The objects in an image, best first. A box that passes `thresh` in two classes is listed for each."""
        predictor, decoded = self._configured(thresh, nms, classes, tile, hier), self._decode_without_copy(image)
        with self._lock:
            (detections,) = predict(predictor, [decoded])
        return self._to_list(decoded, detections)

    def detect_batch(
        self,
        images: Iterable[Image],
        thresh: float = defaults.THRESH,
        *,
        nms: float = defaults.NMS,
        classes: Iterable[str | int] | None = None,
        tile: bool | int = False,
        hier: float = defaults.HIER,
    ) -> list[list[Detection]]:
        """`detect` for each of any number of images, decoding ahead and running them together where that is faster."""
        predictor = self._configured(thresh, nms, classes, tile, hier)
        return [self._to_list(*each) for each in self._predict_each(predictor, images)]

    def draw(self, image: Image, detections: Sequence[Detection]) -> NDArray[np.uint8]:
        """A BGR copy of the image, with boxes and labels."""
        canvas = to_opencv(self._decode(image, channels=3))
        best = {each.box: each for each in sorted(detections, key=lambda each: each.score)}  # Of each box's classes.
        marks = [drawing.LabelledBox(each.box, each.name, each.class_id, each.score) for each in best.values()]
        drawing.draw_labelled_boxes(canvas, marks, bgr=True)
        return canvas

    def evaluate(
        self,
        data: PathName,
        thresh: float = defaults.THRESH,
        *,
        iou_thresh: float = defaults.IOU_THRESH,
        points: int = defaults.POINTS,
        report: PathName | None = None,
        progress: Listener | None = None,
    ) -> Evaluation:
        """`darknet detector map`. `report` is a folder for the page; `progress` hears (images done, images in all)."""
        check_fractions(thresh=thresh, iou_thresh=iou_thresh)
        if points < 0 or points == 1:
            raise DarknetError(f"points is 0 for the exact area, or at least 2, not {points}")
        data_file, title = read_data(data, self.names), f"{self._title} on {Path(data).name}"
        folder = None if report is None else Path(report).expanduser()
        with self._lock:
            return evaluate(self._network, data_file, MapOptions(thresh, iou_thresh, points), title, folder, progress)

    def export(
        self,
        out: PathName,
        *,
        nms: float | None = None,
        thresh: float = defaults.THRESH,
        candidates: int = defaults.CANDIDATES,
        batch: int | None = None,
        width: int | None = None,
        height: int | None = None,
    ) -> Path:
        """`darknet export`, with this detector's names. `thresh` and `candidates` apply only with `nms`."""
        check_fractions(nms=nms or 0, thresh=thresh)
        if not 1 <= candidates <= MAX_CANDIDATES:
            raise DarknetError(f"candidates lies between 1 and {MAX_CANDIDATES:,}, but it is {candidates}")
        nms_options = None if nms is None else (nms, thresh, candidates)
        return self._export(out, self.names, nms_options, batch=batch, width=width, height=height)

    def _configured(
        self, thresh: float, nms: float, classes: Iterable[str | int] | None, tile: bool | int, hier: float
    ) -> DetectionPredictor:
        check_fractions(thresh=thresh, nms=nms, hier=hier)
        shown = self._shown
        if classes is not None:
            wanted = [classes] if isinstance(classes, str | int) else classes
            shown = [number for each in wanted for number in class_ids(self.names, each)]
        options = DetectOptions(thresh, nms, hier, classes=shown, tile=tile_shape(self._network, tile))
        return self._predictor.with_options(options)

    def _to_list(self, image: ImageArray, detections: Detections) -> list[Detection]:
        """In plain Python: for an image's few boxes, NumPy's calls would cost more than they save."""
        height, width = image.shape[:2]
        listed = []
        for class_id, score, (x, y, w, h) in zip(
            detections.classes.tolist(), detections.scores.tolist(), detections.boxes.tolist(), strict=True
        ):
            box = (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
            listed.append(Detection(class_id, self.names[class_id], score, box))
        return sorted(listed, key=attrgetter("score"), reverse=True)
