"""Classifying images from Python."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from darknet_cli import defaults
from darknet_cli.api.images import Image
from darknet_cli.api.model import Model, Names, read_data
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.text import PathName
from darknet_cli.inference.classifier import ClassificationPredictor, Scores, top_k
from darknet_cli.inference.pipeline import predict
from darknet_cli.inference.reading import Skipped
from darknet_cli.metrics.accuracy import Accuracy
from darknet_cli.onnx import ExportOptions, Precision
from darknet_cli.progress import Listener
from darknet_cli.tasks.classifier.classes import class_names, output_count
from darknet_cli.tasks.classifier.evaluate import evaluate


class Prediction(NamedTuple):
    class_id: int
    name: str
    score: float


class Classifier(Model):
    """A classifier, as `darknet classifier predict` runs it: on a crop from the image's centre."""

    def __init__(self, cfg: PathName, weights: PathName, names: Names = None, *, device: Device | None = None) -> None:
        super().__init__(cfg, weights, device)
        self.names = class_names(self._network, self._names_file(names, output_count(self._network)), "names")
        self._predictor = ClassificationPredictor(self._network)
        self._title = Path(weights).name

    def classify(self, image: Image, top: int = defaults.TOP) -> list[Prediction]:
        """The `top` likeliest classes, best first."""
        decoded = self._decode_without_copy(image)
        with self._lock:
            (scores,) = predict(self._predictor, [decoded])
        return self._to_predictions(scores, top)

    def classify_batch(self, images: Iterable[Image], top: int = defaults.TOP) -> list[list[Prediction]]:
        """`classify` for each of any number of images, decoding ahead and running them together."""
        return [self._to_predictions(scores, top) for _, scores in self._predict_each(self._predictor, images)]

    def evaluate(
        self, data: PathName, top: int = 0, *, report: PathName | None = None, progress: Listener | None = None
    ) -> Accuracy:
        """What `darknet classifier valid` ends with. `report` is a folder for the page."""
        folder, title = None if report is None else Path(report).expanduser(), f"{self._title} on {Path(data).name}"
        with self._lock, Skipped() as skipped:
            return evaluate(self._network, read_data(data, self.names), top, skipped, progress, folder, title)

    def export(
        self,
        out: PathName,
        *,
        batch: int | None = None,
        width: int | None = None,
        height: int | None = None,
        precision: Precision = "fp32",
        calibration: Iterable[PathName] = (),
    ) -> Path:
        """`darknet export`, with this classifier's names. `calibration` is image files, for int8."""
        images = [os.fspath(path) for path in calibration]
        return self._export(out, self.names, ExportOptions(batch, width, height, precision, images))

    def _to_predictions(self, scores: Scores, top: int) -> list[Prediction]:
        if top < 1:
            raise DarknetError(f"top is at least 1, not {top}")
        return [Prediction(each, self.names[each], float(scores[each])) for each in top_k(scores, top).tolist()]
