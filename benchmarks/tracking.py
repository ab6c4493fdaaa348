"""The tracker against Roboflow's ByteTrack and OC-SORT: HOTA by TrackEval, and CPU time as the objects grow.

    pip install trackers trackeval     # In an environment of their own: they bring another OpenCV.
    python -m benchmarks.tracking FOLDER...

Each FOLDER is a MOTChallenge sequence, with det/det.txt, gt/gt.txt and a seqinfo.ini that gives frameRate, imWidth and
imHeight. Every tracker runs with its defaults, and then with each score threshold.
"""

import configparser
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_cli.inference.boxes import corners, iou
from darknet_cli.inference.detections import Detections
from darknet_cli.tracking.tracker import Tracker, TrackOptions

THRESHOLDS = None, 0.7, 0.8, 0.9, 0.95


class Sequence(NamedTuple):
    name: str
    rate: float
    size: tuple[int, int]
    detections: list[Detections]
    truth: list[tuple[np.ndarray, np.ndarray]]  # Each frame's ids and boxes.


def detections_of(boxes, scores):
    count = len(boxes)
    return Detections(
        np.float32(boxes), np.zeros(count, np.int32), np.float32(scores), np.arange(count, dtype=np.int32)
    )


def read_sequence(folder):
    (info := configparser.ConfigParser()).read(folder / "seqinfo.ini")
    rate, width, height = (info.getint("Sequence", key) for key in ("frameRate", "imWidth", "imHeight"))
    found, truth = (np.loadtxt(folder / name, delimiter=",") for name in ("det/det.txt", "gt/gt.txt"))
    truth, frames = truth[truth[:, 6] != 0], range(1, int(max(found[:, 0].max(), truth[:, 0].max())) + 1)
    for table in found, truth:
        table[:, 2:6] = np.hstack([table[:, 2:4] + table[:, 4:6] / 2, table[:, 4:6]]) / ([width, height] * 2)
    found, truth = ([table[table[:, 0] == frame] for frame in frames] for table in (found, truth))
    detections = [detections_of(rows[:, 2:6], rows[:, 6]) for rows in found]
    return Sequence(folder.name, rate, (width, height), detections, [(rows[:, 1], rows[:, 2:6]) for rows in truth])


def ours(sequence, thresh):
    tracker = Tracker(TrackOptions() if thresh is None else TrackOptions(thresh))
    for frame, detections in enumerate(sequence.detections):
        seen = tracker.update(detections, frame / sequence.rate).seen
        yield seen.track_ids, seen.boxes


def roboflow(name, keys, sequence, thresh):
    import supervision
    import trackers

    tracker = getattr(trackers, name)(frame_rate=sequence.rate, **dict.fromkeys(keys if thresh else (), thresh))
    for each in sequence.detections:
        seen = tracker.update(supervision.Detections(corners(each.boxes, *sequence.size), confidence=each.scores))
        ids = np.zeros(0) if seen.tracker_id is None else seen.tracker_id
        low, high = np.hsplit(seen.xyxy[ids >= 0] / (sequence.size * 2), 2)
        yield ids[ids >= 0], np.hstack([(low + high) / 2, high - low])


def hota(sequences, track):
    """Each sequence's, and that of them all together."""
    from trackeval.metrics import HOTA

    results = {}
    for sequence in sequences:
        tracked, data = list(track(sequence)), {}
        for side, frames in ("gt", sequence.truth), ("tracker", tracked):
            distinct = np.unique(np.concatenate([ids for ids, _ in frames]))
            data[f"{side}_ids"] = [np.searchsorted(distinct, ids) for ids, _ in frames]
            data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(distinct), sum(len(ids) for ids, _ in frames)
        data["similarity_scores"] = [iou(a, b) for (_, a), (_, b) in zip(sequence.truth, tracked, strict=True)]
        results[sequence.name] = HOTA().eval_sequence(data)
    return [100 * each["HOTA"].mean() for each in (*results.values(), HOTA().combine_sequences(results))]


def milliseconds(count, frames=200):
    """A frame's CPU time, for objects that cover a fifth of the image between them. One in ten is missed."""
    random, side = np.random.default_rng(0), (0.2 / count) ** 0.5
    places, steps = random.random((count, 2)), random.normal(0, side / 20, (count, 2))
    video = []
    for frame in range(frames):
        centres = np.abs((places + frame * steps + 1) % 2 - 1) + random.normal(0, side / 40, (count, 2))
        boxes = np.hstack([centres, np.full((count, 2), side)])[random.random(count) > 0.1]
        video.append(detections_of(boxes, np.full(len(boxes), 0.9)))
    tracker, start = Tracker(TrackOptions()), time.process_time()
    for frame, detections in enumerate(video):
        tracker.update(detections, frame / 30)
    return 1000 * (time.process_time() - start) / frames


TRACKERS = {
    "ours": ours,
    "ByteTrack": partial(roboflow, "ByteTrackTracker", ["track_activation_threshold", "high_conf_det_threshold"]),
    "OC-SORT": partial(roboflow, "OCSORTTracker", ["high_conf_det_threshold"]),
}

if __name__ == "__main__":
    for count in 10, 30, 100, 300, 1000:
        print(f"{count} objects: {milliseconds(count):.2f} ms a frame")
    if sequences := [read_sequence(Path(folder)) for folder in sys.argv[1:]]:
        print("| HOTA | Threshold |", " | ".join(each.name for each in sequences), "| All |")
        for name, tracker in TRACKERS.items():
            for thresh in THRESHOLDS:
                scores = hota(sequences, partial(tracker, thresh=thresh))
                print(f"| {name} | {thresh or 'default'} |", *(f"{score:.1f} |" for score in scores), flush=True)
