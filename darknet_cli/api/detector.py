"""Finding objects from Python."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.api.model import Image, Model, Names, check_fractions, read_data
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.images import ImageArray, to_opencv
from darknet_cli.formats.text import PathName
from darknet_cli.inference.batching import Skipped
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.predictor import DetectOptions, Predictor, class_ids, shown_classes, tile_shape
from darknet_cli.media import drawing
from darknet_cli.metrics.coco import coco_scores
from darknet_cli.metrics.map import Precision, mean_average_precision
from darknet_cli.onnx import MOST_CANDIDATES
from darknet_cli.progress import Listener
from darknet_cli.tasks.detector.examples import Example


class Detection(NamedTuple):
    class_id: int
    name: str
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in pixels. As in Darknet, it may reach past the image's edge."""


@dataclass(frozen=True)
class Evaluation(Precision):
    coco: dict[str, float | None]
    """By name: "AP", "AP50", "AP75", "AP small", "AP medium" and "AP large"; None where there is no object to score."""
    page: Path | None
    """The HTML report, if one was asked for."""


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
        with self._turn:
            self._seeker = Predictor(self._network, DetectOptions())
        self.names = self._naming(names, self._seeker.classes).names(classes=self._seeker.classes)
        self._shown = shown_classes(self.names, None)
        self._title = Path(weights).name

    def detect(
        self,
        image: Image,
        thresh: float = 0.25,
        *,
        nms: float = 0.45,
        classes: Iterable[str | int] | None = None,
        tile: bool | int = False,
        hier: float = 0.5,
    ) -> list[Detection]:
        """The objects in an image, surest first. A box that passes `thresh` in two classes is listed for each."""
        search, decoded = self._search(thresh, nms, classes, tile, hier), self._borrowed(image)
        return self._detect([decoded], search)[0]

    def detect_batch(
        self,
        images: Iterable[Image],
        thresh: float = 0.25,
        *,
        nms: float = 0.45,
        classes: Iterable[str | int] | None = None,
        tile: bool | int = False,
        hier: float = 0.5,
    ) -> list[list[Detection]]:
        """`detect` for each of any number of images, decoding ahead and running them together where that is faster."""
        search = self._search(thresh, nms, classes, tile, hier)
        return [found for batch in self._batches(images) for found in self._detect(batch, search)]

    def draw(self, image: Image, detections: Sequence[Detection]) -> NDArray[np.uint8]:
        """A BGR copy of the image, with boxes and labels."""
        canvas = to_opencv(self._image(image, channels=3))
        surest = {each.box: each for each in sorted(detections, key=lambda each: each.score)}  # Of each box's classes.
        marks = [drawing.Mark(each.box, each.name, each.class_id, each.score) for each in surest.values()]
        drawing.draw_marks(canvas, marks, bgr=True)
        return canvas

    def evaluate(
        self,
        data: PathName,
        thresh: float = 0.25,
        *,
        iou_thresh: float = 0.5,
        points: int = 0,
        report: PathName | None = None,
        progress: Listener | None = None,
    ) -> Evaluation:
        """`darknet detector map`. `report` is a folder for the page; `progress` hears (images done, images in all)."""
        check_fractions(thresh=thresh, iou_thresh=iou_thresh)
        if points < 0 or points == 1:
            raise DarknetError(f"points is 0 for the exact area, or at least 2, not {points}")
        described, examples, page = read_data(data, self.names), list[Example](), None
        folder = None if report is None else prepare_folder(Path(report).expanduser())
        with self._turn, Skipped() as skipped:
            precision = mean_average_precision(
                self._network, described, thresh, iou_thresh, points, skipped, progress, examples
            )
        coco = coco_scores(examples)
        if folder:
            from darknet_cli.tasks.detector.report.page import write_report

            page = write_report(folder, f"{self._title} on {Path(data).name}", precision, coco, examples)
        return Evaluation(**vars(precision), coco=coco.figures, page=page)

    def export(
        self,
        out: PathName,
        *,
        nms: float | None = None,
        thresh: float = 0.25,
        candidates: int = 1000,
        batch: int | None = None,
        width: int | None = None,
        height: int | None = None,
    ) -> Path:
        """`darknet export`, with this detector's names. `thresh` and `candidates` apply only with `nms`."""
        check_fractions(nms=nms or 0, thresh=thresh)
        if not 1 <= candidates <= MOST_CANDIDATES:
            raise DarknetError(f"candidates lies between 1 and {MOST_CANDIDATES:,}, but it is {candidates}")
        rules = None if nms is None else (nms, thresh, candidates)
        return self._export(out, self.names, rules, batch=batch, width=width, height=height)

    def _search(
        self, thresh: float, nms: float, classes: Iterable[str | int] | None, tile: bool | int, hier: float
    ) -> DetectOptions:
        check_fractions(thresh=thresh, nms=nms, hier=hier)
        shown = self._shown
        if classes is not None:
            wanted = [classes] if isinstance(classes, str | int) else classes
            shown = [number for each in wanted for number in class_ids(self.names, each)]
        return DetectOptions(thresh, nms, hier, classes=shown, tile=tile_shape(self._network, tile))

    def _detect(self, images: list[ImageArray], search: DetectOptions) -> list[list[Detection]]:
        with self._turn:
            found = self._seeker.find(images, search)
        return list(map(self._listed, found, images))

    def _listed(self, found: Detections, image: ImageArray) -> list[Detection]:
        """In plain Python: for an image's few boxes, NumPy's calls would cost more than they save."""
        height, width = image.shape[:2]
        listed = []
        for class_id, score, (x, y, w, h) in zip(
            found.classes.tolist(), found.scores.tolist(), found.boxes.tolist(), strict=True
        ):
            box = (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
            listed.append(Detection(class_id, self.names[class_id], score, box))
        return sorted(listed, key=attrgetter("score"), reverse=True)
