"""Tracking by detection: a Kalman filter predicts each track's box, and detections are matched to those by IoU.

As in ByteTrack (Zhang and others, 2022), detections below the threshold continue tracks but start none. As in C-BIoU
(Yang and others, 2023), boxes are enlarged while a track's speed is unknown, so that quick objects still overlap.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from darknet_cli import defaults
from darknet_cli.inference.boxes import best_classes
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.embeddings import embedding_heads
from darknet_cli.layers.architecture import Architecture
from darknet_cli.tracking import kalman
from darknet_cli.tracking.matching import Floats, Indices, match_greedily, overlapping_pairs, paired_iou

_MIN_IOU, _MIN_WEAK_IOU, _MIN_OTHER_CLASS_IOU = 0.3, 0.5, 0.6
_BUFFER, _BUFFERED_HITS = np.array([1, 1, 3.0, 3.0]), 3
_AGE_PENALTY = 1.0  # A track that has gone unseen for a second is half as good a match.
_LOWEST_SCORE = 0.4  # Of a detection that may continue a track, as a share of the threshold.
_MOST_VOTES = 20  # So that a class that was wrong from the start is soon outvoted.

_ID, _HITS, _MISSES, _CLASS, _VOTES = range(5)


class Appearance(NamedTuple):
    """Re-identification by embeddings, with the keys of Darknet's [yolo]."""

    sim_thresh: float
    track_ciou_norm: float  # The share of the similarity that is IoU; the rest is the embeddings' cosine.
    track_history_size: int  # A track's embedding is a moving average over about so many frames.


@dataclass(frozen=True)
class TrackOptions:
    thresh: float = defaults.THRESH  # A detection above this score starts a track.
    lost_sec: float = defaults.LOST_SEC  # An unseen object keeps its identity so long.
    min_hits: int = 2  # A track is tentative, and has no id, until it has been seen in so many frames running.
    appearance: Appearance | None = None

    def for_network(self, architecture: Architecture) -> Self:
        """With the settings of the last head that has an `embedding_layer`, if any has."""
        if not (heads := embedding_heads(architecture)):
            return self
        head = heads[-1]
        appearance = Appearance(head.sim_thresh, head.track_ciou_norm, max(head.track_history_size, 1))
        return replace(self, appearance=appearance, min_hits=head.dets_for_show)

    @property
    def lowest_score(self) -> float:
        return _LOWEST_SCORE * self.thresh


class Tracks(NamedTuple):
    """The confirmed tracks after one frame."""

    seen: Detections  # Filtered boxes, with `track_ids`, each in the class that its track has had most.
    unseen: Detections  # Where the others should be, with a score of 0.
    ended: list[int]  # The ids that were given up in this frame.


class Tracker:
    def __init__(self, options: TrackOptions) -> None:
        self.options, self._time, self._last_id, self._frames = options, 0.0, 0, 0
        # A row for each track.
        self._state = kalman.start(np.zeros((0, 4)))
        self._counts, self._last_seen = np.zeros((0, 5), np.int32), np.zeros(0)
        self._embeddings: Floats | None = None

    def update(self, detections: Detections, time: float) -> Tracks:
        """The next frame's detections, down to the options' `lowest_score`, and its time in seconds."""
        detections = best_classes(detections)
        kalman.predict(self._state, time - self._time)
        self._time, self._frames = time, self._frames + 1
        is_strong = detections.scores > self.options.thresh
        tracks, matched = match_greedily(*self._candidates(detections, is_strong))
        scores = self._continue(tracks, matched, detections)
        is_strong[matched] = False
        if len(new := np.flatnonzero(is_strong)):
            self._start(new, detections)
            scores = np.concatenate([scores, detections.scores[new]])

        ids, hits, misses = self._counts.T[:3]
        # What is there from the first frame is confirmed at once.
        if len(confirmed := np.flatnonzero((hits >= min(self.options.min_hits, self._frames)) & (ids == 0))):
            ids[confirmed] = self._last_id + 1 + np.arange(len(confirmed))
            self._last_id += len(confirmed)
        # However far apart the frames are, a confirmed track survives one miss.
        is_over = np.where(ids, (misses > 1) & (self._last_seen < time - self.options.lost_sec), misses > 0)
        is_shown = (ids > 0) & ~is_over
        seen, unseen = self._report(is_shown & (misses == 0), scores), self._report(is_shown & (misses > 0), scores)
        ended = list(filter(None, ids[is_over].tolist()))
        if is_over.any():
            self._keep(~is_over)
        return Tracks(seen, unseen, ended)

    def _candidates(self, detections: Detections, is_strong: NDArray[np.bool_]) -> tuple[Indices, Indices, Floats]:
        """Pairs of a track and a detection, with their affinity. Its whole part ranks the stages of the cascade."""
        predicted, boxes = self._state[0], detections.boxes
        is_young = (self._counts[:, _HITS] <= _BUFFERED_HITS) & (self._counts[:, _MISSES] == 0)
        has_young = is_young.any()
        reach = np.where(is_young[:, None], predicted * _BUFFER, predicted) if has_young else predicted
        rows, columns = overlapping_pairs(reach, boxes)
        iou, counts, strong = paired_iou(predicted[rows], boxes[columns]), self._counts[rows], is_strong[columns]
        same, is_confirmed = counts[:, _CLASS] == detections.classes[columns], counts[:, _ID] > 0
        least = np.where(same, np.where(strong, _MIN_IOU, _MIN_WEAK_IOU), _MIN_OTHER_CLASS_IOU)
        recency = 1 / (1 + _AGE_PENALTY * (self._time - self._last_seen[rows]))
        affinity = (iou * recency + 1 + 4 * same + 2 * strong + is_confirmed) * (
            (iou > least) & (strong | is_confirmed)
        )
        if has_young:
            buffered = paired_iou(reach[rows], boxes[columns] * _BUFFER)
            affinity = np.maximum(affinity, buffered * (is_young[rows] & same & strong & (buffered > _MIN_IOU)))
        appearance = self.options.appearance
        if appearance is None or self._embeddings is None or detections.embeddings is None:
            return rows, columns, affinity
        # As in Darknet, a pair that looks alike is matched wherever the two are.
        similarity = (1 - appearance.track_ciou_norm) * _unit(self._embeddings) @ _unit(detections.embeddings).T
        similarity[rows, columns] += appearance.track_ciou_norm * iou
        is_alike = (similarity > appearance.sim_thresh) & is_strong & (self._counts[:, [_CLASS]] == detections.classes)
        alike = np.nonzero(is_alike)
        return np.append(rows, alike[0]), np.append(columns, alike[1]), np.append(affinity, 10 + similarity[alike])

    def _continue(self, tracks: Indices, matched: Indices, detections: Detections) -> NDArray[np.float32]:
        """Update the matched tracks. Gives each track's score."""
        state, boxes, counts = self._state[:, tracks], detections.boxes[matched], self._counts[tracks]
        if self.options.appearance and self._embeddings is not None and detections.embeddings is not None:
            jumped = paired_iou(state[0] * _BUFFER, boxes * _BUFFER) == 0
            state[:, jumped] = kalman.start(boxes[jumped])
            change = _unit(detections.embeddings[matched]) - self._embeddings[tracks]
            self._embeddings[tracks] += change / self.options.appearance.track_history_size
        self._state[:, tracks] = kalman.update(state, boxes)
        # Boyer and Moore's majority vote.
        classes = detections.classes[matched]
        votes = counts[:, _VOTES] + np.where(classes == counts[:, _CLASS], 1, -1)
        counts[:, _CLASS] = np.where(votes < 0, classes, counts[:, _CLASS])
        counts[:, _VOTES], counts[:, _MISSES] = np.minimum(np.abs(votes), _MOST_VOTES), 0
        counts[:, _HITS] += 1
        self._counts[:, _MISSES] += 1
        self._counts[tracks], self._last_seen[tracks] = counts, self._time
        scores = np.zeros(len(self._counts), np.float32)
        scores[tracks] = detections.scores[matched]
        return scores

    def _start(self, new: Indices, detections: Detections) -> None:
        counts = np.zeros((len(new), 5), np.int32)
        counts[:, _HITS], counts[:, _CLASS], counts[:, _VOTES] = 1, detections.classes[new], 1
        self._state = np.concatenate([self._state, kalman.start(detections.boxes[new])], axis=1)
        self._counts = np.concatenate([self._counts, counts])
        self._last_seen = np.concatenate([self._last_seen, np.full(len(new), self._time)])
        if detections.embeddings is not None:
            first = _unit(detections.embeddings[new])
            self._embeddings = first if self._embeddings is None else np.concatenate([self._embeddings, first])

    def _keep(self, kept: NDArray[np.bool_]) -> None:
        self._state, self._counts, self._last_seen = self._state[:, kept], self._counts[kept], self._last_seen[kept]
        if self._embeddings is not None:
            self._embeddings = self._embeddings[kept]

    def _report(self, which: NDArray[np.bool_], scores: NDArray[np.float32]) -> Detections:
        counts, boxes = self._counts[which], self._state[0, which].astype(np.float32)
        return Detections(boxes, counts[:, _CLASS], scores[which], counts[:, _ID], track_ids=counts[:, _ID])


def _unit(vectors: Floats) -> Floats:
    unit: Floats = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
    return unit
