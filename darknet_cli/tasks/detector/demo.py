"""`detector demo`: what `detector test` finds on each frame of a video, and following, counting and hiding it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknet_cli.formats.images import ImageArray
from darknet_cli.inference.boxes import corners, rows
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.detector import DetectionPredictor
from darknet_cli.media.blur import blur
from darknet_cli.media.drawing import Trails, draw
from darknet_cli.media.video import Frame
from darknet_cli.tasks.csv_file import Row, open_csv
from darknet_cli.tasks.demo import DemoOptions, FrameResult, play, record_start
from darknet_cli.tasks.detector.class_filter import ClassChoice
from darknet_cli.tasks.detector.counting import CountOptions, Counts
from darknet_cli.tasks.detector.crops import CropSaver
from darknet_cli.tasks.detector.records import JsonRecords, frame_lines
from darknet_cli.tasks.file_names import FileNames
from darknet_cli.tasks.json_array import json_string
from darknet_cli.tracking.tracker import Tracker, TrackOptions

_UNSEEN_SCALE = 1.5  # Of the blur over an object whose place is only predicted.


@dataclass(frozen=True)
class ObjectOptions:
    """What to do with the objects. The names are those of the flags."""

    ext_output: bool
    save_crops: bool
    out_dir: Path | None
    mot: Path | None
    track: TrackOptions | None
    count: CountOptions


def run_demo(predictor: DetectionPredictor, classes: ClassChoice, objects: ObjectOptions, options: DemoOptions) -> None:
    is_file = options.video is not None and "://" not in options.video
    frames = _Frames(classes, objects, FileNames().take(Path(options.video or "").stem if is_file else "camera"))
    play(predictor, frames.describe, options, frames.files())


class _Frames:
    def __init__(self, classes: ClassChoice, options: ObjectOptions, stem: str) -> None:
        self._classes, self._options, self._stem = classes, options, stem
        self._records, self._trails = JsonRecords(classes.names), Trails()
        self._tracker = Tracker(options.track) if options.track else None
        self._counts = Counts(classes.names, options.count) if options.count.regions else None
        self._crops = CropSaver(classes.names, options.out_dir) if options.save_crops else None
        self._append_mot: Callable[[Iterable[Row]], None] | None = None

    @contextmanager
    def files(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._options.mot:
                self._append_mot = stack.enter_context(open_csv(self._options.mot, suffix=".txt"))
            if self._counts:
                stack.enter_context(self._counts.reporting())
            yield

    def describe(self, frame: Frame, found: Detections) -> FrameResult:
        names, size = self._classes.names, (frame.bgr.shape[1], frame.bgr.shape[0])
        shown = self._follow(frame, found, self._tracker) if self._tracker else self._classes.apply(frame.bgr, found)
        if self._crops:
            self._crops.save(frame.bgr[..., ::-1], shown, f"{self._stem}_{frame.number:08d}")
        if self._append_mot:
            self._append_mot(_mot_rows(frame.number, shown, size))
        return FrameResult(
            text=lambda: "Objects:\n\n" + frame_lines(shown, names, size, self._options.ext_output),
            record=lambda: record_start(frame) + self._counts_field() + self._records.objects(shown),
            draw=lambda canvas: self._draw(canvas, shown),
        )

    def _follow(self, frame: Frame, found: Detections, tracker: Tracker) -> Detections:
        seen, unseen, ended = tracker.update(found, frame.time)
        if self._classes.blurred:
            self._classes.apply(frame.bgr, rows(found, found.scores > tracker.options.thresh))
            blur(frame.bgr, unseen.boxes[np.isin(unseen.classes, self._classes.blurred)], _UNSEEN_SCALE)
        shown = self._classes.apply(frame.bgr, seen)
        self._trails.forget(ended)
        if self._counts:
            self._counts.update(frame, shown, ended)
        return shown

    def _counts_field(self) -> bytes:
        if not self._counts:
            return b""
        regions = (
            json_string(name) + b":{%s}" % b", ".join(b'"%s":%d' % (kind.encode(), n) for kind, n in counts.items())
            for name, counts in self._counts.status().items()
        )
        return b' "counts":{%s}, \n' % b", ".join(regions)

    def _draw(self, canvas: ImageArray, shown: Detections) -> None:
        self._trails.draw(canvas, shown)
        draw(canvas, shown, self._classes.names, bgr=True, legends=self._counts.draw(canvas) if self._counts else ())


def _mot_rows(number: int, tracks: Detections, size: tuple[int, int]) -> Iterator[Row]:
    """MOTChallenge's format, which counts pixels from 1 and ends in three world coordinates."""
    assert tracks.track_ids is not None
    boxes = np.hstack([corners(tracks.boxes, *size)[:, :2] + 1, tracks.boxes[:, 2:] * size]).round(2).tolist()
    for track_id, box, score in zip(tracks.track_ids.tolist(), boxes, tracks.scores.tolist(), strict=True):
        yield number, track_id, *box, round(score, 4), -1, -1, -1
