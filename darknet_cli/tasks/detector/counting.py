"""`-line` and `-zone`: the regions in a video's pixels, their events as CSV, their drawing and their summary."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray
from darknet_cli.inference.detections import Detections
from darknet_cli.media.drawing import Legend, line_width
from darknet_cli.media.text import line_height, render
from darknet_cli.media.video import Frame
from darknet_cli.tasks.csv_file import Row, open_csv
from darknet_cli.tracking.counting import Line, Point, Position, Region, Zone

_HEADER = "time", "frame_id", "region", "event", "track_id", "class_id", "name", "seconds"
_MARGIN = 0.15  # Of a box's shorter side.
_YELLOW = 0, 230, 255


class CountOptions(NamedTuple):
    regions: Sequence[tuple[str, Sequence[Point]]]  # Names and points, in pixels or fractions. Two points are a line.
    count_at: str
    events: Path | None


class Counts:
    def __init__(self, names: Sequence[str], options: CountOptions) -> None:
        self._names, self._options = names, options
        self._regions: list[Region] = []
        self._size = np.zeros(2)  # The first frame's, which the regions keep if a stream changes its size.
        self._append: Callable[[Iterable[Row]], None] | None = None

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Opens the file of events, and prints the summary at the end."""
        with ExitStack() as stack:
            if self._options.events:
                self._append = stack.enter_context(open_csv(self._options.events, _HEADER))
            yield
        for region in self._regions:
            classes = sorted({class_id for _, class_id in region.counts})
            lines = [f"{self._names[class_id]}: {region.summary(class_id)}" for class_id in classes]
            print(f"\n{region.name}", *(lines or ["nothing was counted"]), sep="\n  ", flush=True)

    def update(self, frame: Frame, seen: Detections, ended: Sequence[int]) -> None:
        if not self._regions:
            self._size = np.array(frame.bgr.shape[1::-1])
            self._regions = [self._place(name, points) for name, points in self._options.regions]
        assert seen.track_ids is not None
        centres, sizes = seen.boxes[:, :2] * self._size, seen.boxes[:, 2:] * self._size
        margins = _MARGIN * sizes.min(axis=1)
        if self._options.count_at == "bottom":
            centres[:, 1] += sizes[:, 1] / 2
        columns = seen.track_ids, seen.classes, centres.clip(1, self._size - 1), margins
        positions = list(map(Position, *(column.tolist() for column in columns)))
        for region in self._regions:
            if (events := region.update(positions, ended, frame.time)) and self._append:
                start = round(frame.time, 3), frame.number, region.name
                self._append(
                    (*start, kind, track_id, class_id, self._names[class_id], seconds and round(seconds, 3))
                    for kind, track_id, class_id, seconds in events
                )

    def _place(self, name: str, given: Sequence[Point]) -> Region:
        points = np.array(given) * (self._size if np.abs(given).max() <= 1 else 1)
        if (points.min(axis=0) >= self._size).any() or (points.max(axis=0) <= 0).any():
            raise DarknetError(f"{name} lies outside the video, which is {self._size[0]} x {self._size[1]} pixels")
        return (Line if len(points) == 2 else Zone)(name, [(x, y) for x, y in points.tolist()])

    def status(self) -> dict[str, dict[str, int]]:
        return {region.name: region.status() for region in self._regions}

    def draw(self, canvas: ImageArray) -> list[Legend]:
        """Draw the outlines, and give the counts that go with them."""
        height, legends = line_height(canvas), []
        for number, region in enumerate(self._regions, 1):
            points = (region.points * (canvas.shape[1::-1] / self._size)).round().astype(np.int32)
            cv2.polylines(canvas, [points], True, _YELLOW, line_width(canvas))
            counts = ", ".join(f"{count} {kind}" for kind, count in region.status().items())
            text = np.hstack([render(region.name, height, f"region {number}"), render(f": {counts}", height)])
            legends.append(Legend(text, int(points[0, 0]), int(points[0, 1]) - height, _YELLOW))
        return legends
