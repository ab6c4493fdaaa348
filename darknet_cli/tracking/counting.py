"""Counting tracks that cross a line, and those that enter and leave a zone.

Boxes jitter, so an object has changed sides only once it is past the border by a margin (hysteresis).
"""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

Point = tuple[float, float]

# An object counts as inside a zone so long after it was last seen. With more, two tracks of it often would.
_PRESENT_SEC = 0.3


class Position(NamedTuple):
    """Of one tracked object, in pixels."""

    track_id: int
    class_id: int
    point: Point
    margin: float


class Event(NamedTuple):
    kind: str  # A line's direction, or "enter" or "exit".
    track_id: int
    class_id: int
    seconds: float | None = None  # How long an object that exits has stayed.


class Region(ABC):
    """A line or a zone. `counts` has the events so far, by kind and class."""

    def __init__(self, name: str, points: Sequence[Point]) -> None:
        self.name, self.points = name, points
        self.counts: Counter[tuple[str, int]] = Counter()

    def update(self, positions: Iterable[Position], ended: Iterable[int], time: float) -> list[Event]:
        events = list(self._events(positions, ended, time))
        self.counts.update((event.kind, event.class_id) for event in events)
        return events

    @abstractmethod
    def _events(self, positions: Iterable[Position], ended: Iterable[int], time: float) -> Iterator[Event]: ...

    @abstractmethod
    def status(self) -> dict[str, int]:
        """The counts of all classes together."""

    @abstractmethod
    def summary(self, class_id: int) -> str: ...


class Line(Region):
    """Directions are as on the screen: down and up across a level line, right and left across a steep one."""

    def __init__(self, name: str, points: Sequence[Point]) -> None:
        super().__init__(name, points)
        (x1, y1), (x2, y2) = points
        is_level = abs(x2 - x1) >= abs(y2 - y1)
        self.directions = ("down", "up") if is_level else ("right", "left")
        self._start, self._end = points if (x1 < x2 if is_level else y1 > y2) else points[::-1]
        self._last: dict[int, Point] = {}  # Where each track was last clear of the line.

    def _events(self, positions: Iterable[Position], ended: Iterable[int], time: float) -> Iterator[Event]:
        start, end = self._start, self._end
        length = math.dist(start, end)
        for track_id, class_id, point, margin in positions:
            last, distance = self._last.setdefault(track_id, point), _cross(start, end, point) / length
            if abs(distance) > margin:
                self._last[track_id] = point
                has_changed_sides = (_cross(start, end, last) > 0) != (distance > 0)
                if has_changed_sides and _cross(last, point, start) * _cross(last, point, end) <= 0:
                    yield Event(self.directions[distance < 0], track_id, class_id)
        for track_id in ended:
            self._last.pop(track_id, None)

    def status(self) -> dict[str, int]:
        return {way: sum(count for (kind, _), count in self.counts.items() if kind == way) for way in self.directions}

    def summary(self, class_id: int) -> str:
        return ", ".join(f"{self.counts[way, class_id]} {way}" for way in self.directions)


class _Visit(NamedTuple):
    class_id: int
    entered: float
    last_seen: float


class Zone(Region):
    """A polygon. An object whose track ends inside has left when it was last seen."""

    def __init__(self, name: str, points: Sequence[Point]) -> None:
        super().__init__(name, points)
        self._polygon = np.array(points, np.float32)
        self._inside: dict[int, _Visit] = {}
        self._outside: set[int] = set()
        self._time = 0.0
        self._total: dict[int, float] = defaultdict(float)  # Seconds of finished visits, by class.
        self._longest: dict[int, float] = defaultdict(float)

    def _events(self, positions: Iterable[Position], ended: Iterable[int], time: float) -> Iterator[Event]:
        self._time = time
        for track_id, class_id, point, margin in positions:
            depth = cv2.pointPolygonTest(self._polygon, point, measureDist=True)
            if visit := self._inside.get(track_id):
                self._inside[track_id] = _Visit(visit.class_id, visit.entered, time)
                if depth < -margin:
                    self._outside.add(track_id)
                    yield self._exit(track_id)
            elif depth >= (margin if track_id in self._outside else 0):
                self._inside[track_id] = _Visit(class_id, time, time)
                yield Event("enter", track_id, class_id)
            else:
                self._outside.add(track_id)
        for track_id in ended:
            self._outside.discard(track_id)
            if track_id in self._inside:
                yield self._exit(track_id)

    def _exit(self, track_id: int) -> Event:
        class_id, entered, last_seen = self._inside.pop(track_id)
        self._total[class_id] += last_seen - entered
        self._longest[class_id] = max(self._longest[class_id], last_seen - entered)
        return Event("exit", track_id, class_id, last_seen - entered)

    def status(self) -> dict[str, int]:
        return {"inside": len(self._present())}

    def _present(self) -> list[int]:
        """The class of each object that is inside."""
        return [visit.class_id for visit in self._inside.values() if visit.last_seen >= self._time - _PRESENT_SEC]

    def summary(self, class_id: int) -> str:
        stays = [visit.last_seen - visit.entered for visit in self._inside.values() if visit.class_id == class_id]
        entered, present = self.counts["enter", class_id], self._present().count(class_id)
        mean, longest = (self._total[class_id] + sum(stays)) / entered, max([self._longest[class_id], *stays])
        return f"{entered} entered, {present} still inside; stayed {mean:.1f} s on average, {longest:.1f} s at most"


def _cross(origin: Point, a: Point, b: Point) -> float:
    """The cross product. It is positive if `b` is clockwise of `a` on the screen, as seen from the origin."""
    return (a[0] - origin[0]) * (b[1] - origin[1]) - (a[1] - origin[1]) * (b[0] - origin[0])
