"""Finding objects from Python."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet_cli import defaults
from darknet_cli.api.images import Image
from darknet_cli.api.model import Model, Names, check_fractions, check_sizes, read_data
from darknet_cli.api.results import Detection, Results, TrackedFrame, TrackedObject, detection_results, tracked_results
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import to_opencv
from darknet_cli.formats.text import PathName
from darknet_cli.inference.batching import MAX_QUEUED_BYTES, bounded_batches, plan_batches
from darknet_cli.inference.boxes import pixel_windows
from darknet_cli.inference.detector import DetectionPredictor, DetectOptions, tile_shape
from darknet_cli.inference.pipeline import predict
from darknet_cli.media import drawing
from darknet_cli.metrics.map import MapOptions
from darknet_cli.onnx import MAX_CANDIDATES, ExportOptions, Layout, NmsOptions, Precision
from darknet_cli.progress import Listener
from darknet_cli.tasks.detector.class_filter import class_ids, shown_classes
from darknet_cli.tasks.detector.evaluate import EvalOptions, Evaluation, evaluate


class Detector(Model):
    """A detector, as `darknet detector test` runs it. `letter_box`, `width` and `height` override the cfg's."""

    def __init__(
        self,
        cfg: PathName,
        weights: PathName,
        names: Names = None,
        *,
        device: Device | None = None,
        letter_box: bool | None = None,
        width: int | None = None,
        height: int | None = None,
    ) -> None:
        check_sizes(width=width, height=height)
        super().__init__(cfg, weights, device)
        net = self._network.architecture.net  # Changed in place, so that evaluating and exporting follow too.
        net.letter_box = net.letter_box if letter_box is None else letter_box
        self.width, self.height = net.width, net.height = width or net.width, height or net.height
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
        agnostic_nms: bool = False,
    ) -> Results[Detection]:
        """The objects in an image, best first. A box that passes `thresh` in two classes is listed for each."""
        predictor = self._configured(thresh, nms, classes, tile, hier, agnostic_nms)
        decoded = self._decode_without_copy(image)
        with self._lock:
            (detections,) = predict(predictor, [decoded])
        return detection_results(detections, self.names, decoded.shape)

    def detect_batch(
        self,
        images: Iterable[Image],
        thresh: float = defaults.THRESH,
        *,
        nms: float = defaults.NMS,
        classes: Iterable[str | int] | None = None,
        tile: bool | int = False,
        hier: float = defaults.HIER,
        agnostic_nms: bool = False,
        skip_bad: bool = False,
    ) -> list[Results[Detection]]:
        """`detect` for each of any number of images, decoding ahead and running them together where that is faster.

        With `skip_bad`, an image that cannot be read gets an empty list whose `error` says why.
        """
        predictor, errors = self._configured(thresh, nms, classes, tile, hier, agnostic_nms), dict[int, DarknetError]()
        predicted = self._predict_each(predictor, images, errors if skip_bad else None)
        results = [detection_results(detections, self.names, image.shape) for image, detections in predicted]
        for position in sorted(errors):
            results.insert(position, Results())
            results[position].error = errors[position]
        return results

    def track(
        self,
        video: PathName | int,
        thresh: float = defaults.THRESH,
        *,
        nms: float = defaults.NMS,
        classes: Iterable[str | int] | None = None,
        tile: bool | int = False,
        hier: float = defaults.HIER,
        agnostic_nms: bool = False,
        lost_sec: float = defaults.LOST_SEC,
        reconnect_sec: float = defaults.RECONNECT_SEC,
    ) -> Generator[TrackedFrame, None, None]:
        """`darknet detector demo -track`, for a file, a stream's address or a camera's number.

        If frames were lost, or a live source does not come back, it raises after the last frame.
        """
        from darknet_cli.media.video import VideoSource
        from darknet_cli.tracking.tracker import Tracker, TrackOptions

        predictor = self._configured(thresh, nms, classes, tile, hier, agnostic_nms)
        tracker = Tracker(TrackOptions(thresh, lost_sec).for_network(self._network.architecture))
        predictor.options = replace(predictor.options, thresh=tracker.options.lowest_score)
        if tracker.options.appearance and not tile:
            with self._lock:
                predictor = DetectionPredictor(self._network, predictor.options, embeddings=True)
        with closing(VideoSource(video, reconnect_sec=reconnect_sec)) as source:
            size = 1 if source.is_live else plan_batches(self._network).min_images
            for frames in bounded_batches(filter(None, source.frames()), size, attrgetter("bgr"), MAX_QUEUED_BYTES):
                with self._lock:
                    outputs = predict(predictor, [self._decode_without_copy(frame.bgr) for frame in frames])
                for frame, detections in zip(frames, outputs, strict=True):
                    seen = tracker.update(detections, frame.time).seen
                    yield TrackedFrame(*frame, tracked_results(seen, self.names, frame.bgr.shape))
        source.check()

    def draw(self, image: Image, detections: Sequence[Detection | TrackedObject]) -> NDArray[np.uint8]:
        """A BGR copy of the image, with boxes and labels."""
        canvas = to_opencv(self._decode(image, channels=3))
        best = {each.box: each for each in sorted(detections, key=lambda each: each.score)}  # Of each box's classes.
        marks = [
            drawing.LabelledBox(each.box, each.name, each.class_id, each.score, None, getattr(each, "track_id", None))
            for each in best.values()
        ]
        drawing.draw_labelled_boxes(canvas, marks, bgr=True)
        return canvas

    def crops(self, image: Image, detections: Sequence[Detection | TrackedObject]) -> list[NDArray[np.uint8]]:
        """A BGR copy of what each box covers, clipped to the image."""
        bgr = to_opencv(self._decode(image, channels=3))
        return [bgr[each].copy() for each in pixel_windows([each.box for each in detections], *bgr.shape[1::-1])]

    def evaluate(
        self,
        data: PathName,
        thresh: float = defaults.THRESH,
        *,
        iou_thresh: float = defaults.IOU_THRESH,
        points: int = defaults.POINTS,
        nms: float = defaults.NMS,
        tile: bool | int = False,
        report: PathName | None = None,
        progress: Listener | None = None,
    ) -> Evaluation:
        """`darknet detector map`. `report` is a folder for the page; `progress` hears (images done, images in all)."""
        check_fractions(thresh=thresh, iou_thresh=iou_thresh, nms=nms)
        if points < 0 or points == 1:
            raise DarknetError(f"points is 0 for the exact area, or at least 2, not {points}")
        data_file, title = read_data(data, self.names), f"{self._title} on {Path(data).name}"
        folder = None if report is None else Path(report).expanduser()
        options, detection = MapOptions(thresh, iou_thresh, points), EvalOptions(nms, tile=tile)
        with self._lock:
            return evaluate(self._network, data_file, options, title, folder, progress, detection=detection)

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
        precision: Precision = "fp32",
        calibration: Iterable[PathName] = (),
        layout: Layout = "darknet",
    ) -> Path:
        """`darknet export`, with this detector's names. `thresh` and `candidates` apply only with `nms`."""
        check_fractions(nms=nms or 0, thresh=thresh)
        if not 1 <= candidates <= MAX_CANDIDATES:
            raise DarknetError(f"candidates lies between 1 and {MAX_CANDIDATES:,}, but it is {candidates}")
        suppression = None if nms is None else NmsOptions(nms, thresh, candidates)
        options = ExportOptions(
            batch, width, height, precision, [os.fspath(path) for path in calibration], layout, suppression
        )
        return self._export(out, self.names, options)

    def _configured(
        self,
        thresh: float,
        nms: float,
        classes: Iterable[str | int] | None,
        tile: bool | int,
        hier: float,
        agnostic_nms: bool,
    ) -> DetectionPredictor:
        check_fractions(thresh=thresh, nms=nms, hier=hier)
        shown = self._shown
        if classes is not None:
            wanted = [classes] if isinstance(classes, str | int) else classes
            shown = [number for each in wanted for number in class_ids(self.names, each)]
        tiles = tile_shape(self._network, tile)
        options = DetectOptions(thresh, nms, hier, classes=shown, tile=tiles, agnostic_nms=agnostic_nms)
        return self._predictor.with_options(options)
