"""`detector calc_anchors`: anchors by k-means on the box sizes, as in YOLO9000 (Redmon and Farhadi, 2017)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.datafile import DataFile
from darknet_cli.inference.reading import Skipped, decode_ahead
from darknet_cli.progress import progress
from darknet_cli.tasks.detector.ground_truth import labelled_images, true_boxes

Sizes = NDArray[np.float32]  # Widths in the first row and heights in the second.

_STARTS = 8
_MAX_ROUNDS = 1000
_SAMPLE = 20_000  # Enough boxes to tell a good start from a bad one.


class Anchors(NamedTuple):
    sizes: Sizes  # By ascending area.
    mean_iou: float


def report_anchors(data: DataFile, count: int, width: int, height: int, chart: bool, threads: int | None) -> None:
    """Print the anchors for the training list, and write Darknet's two files."""
    with Skipped() as skipped:
        paths = progress(labelled_images(data, "train"))
        labels = np.concatenate([np.zeros((0, 5), np.float32), *decode_ahead(_all_boxes, paths, skipped.add, threads)])
        sizes = np.ascontiguousarray(
            (labels[:, 3:] * np.array([width, height], np.float32))[labels[:, 3:].all(axis=1)].T
        )
        anchors = kmeans(sizes, count)

        counts = np.bincount(labels[:, 0].astype(int), minlength=min(data.integer("classes", 1), 1 << 20))
        counters = "counters_per_class = " + ", ".join(map(str, counts))
        pair = "{:3.0f},{:3.0f}" if width > 32 else "{:2.4f},{:2.4f}"  # A [region] head measures in grid cells.
        pairs = ", ".join(pair.format(*size) for size in anchors.sizes.T.tolist())
        write_atomically("counters_per_class.txt", counters)
        write_atomically("anchors.txt", pairs)
        print(f"\n num_of_clusters = {count}, width = {width}, height = {height} \n\n{counters}")
        print(f"\n avg IoU = {100 * anchors.mean_iou:2.2f} % \n\nSaving anchors to the file: anchors.txt ")
        print(f"anchors = {pairs}")
        if chart:
            _save_chart(sizes, anchors.sizes)


def _all_boxes(image: str) -> NDArray[np.float32]:
    return true_boxes(image, None)


def kmeans(sizes: Sizes, count: int, seed: int = 0) -> Anchors:
    """K-means with the distance 1 − IoU. Its result depends on the start, so the best of several is kept."""
    random = np.random.default_rng(seed)
    sample = sizes if sizes.shape[1] <= _SAMPLE else np.ascontiguousarray(random.choice(sizes, _SAMPLE, False, axis=1))
    if (distinct := np.unique(sample, axis=1).shape[1]) < count:
        raise DarknetError(f"{count} anchors need as many different box sizes, but the labels have {distinct}")
    tries = [_refine(sample, _kmeans_plus_plus(sample, count, random)) for _ in range(_STARTS)]
    best = max(tries, key=lambda anchors: anchors.mean_iou)
    return best if sample is sizes else _refine(sizes, best.sizes, rounds=10)


def _size_iou(sizes: Sizes, anchors: Sizes) -> NDArray[np.float32]:
    """The IoU of each anchor, down the rows, with each box when their centres meet."""
    shared = np.minimum(anchors[0, :, None], sizes[0]) * np.minimum(anchors[1, :, None], sizes[1])
    overlaps: NDArray[np.float32] = shared / (anchors.prod(axis=0)[:, None] + sizes.prod(axis=0) - shared)
    return overlaps


def _kmeans_plus_plus(sizes: Sizes, count: int, random: np.random.Generator) -> Sizes:
    """k-means++: a box is likelier to be picked the further it is from those already picked."""
    picks, distance = [], np.ones(sizes.shape[1])
    for _ in range(count):
        weights = distance**2 + 1e-30
        picks.append(random.choice(len(weights), p=weights / weights.sum()))
        distance = np.minimum(distance, 1 - _size_iou(sizes, sizes[:, picks[-1:]])[0])
    return sizes[:, picks]


def _refine(sizes: Sizes, anchors: Sizes, rounds: int = _MAX_ROUNDS) -> Anchors:
    for _ in range(rounds):
        nearest = _size_iou(sizes, anchors).argmax(axis=0)
        members, *sums = (np.bincount(nearest, weights, anchors.shape[1]) for weights in (None, *sizes))
        moved = np.where(members > 0, np.array(sums) / np.maximum(members, 1), anchors).astype(np.float32)
        if np.array_equal(moved, anchors):
            break
        anchors = moved
    return Anchors(anchors[:, anchors.prod(axis=0).argsort()], float(_size_iou(sizes, anchors).max(axis=0).mean()))


def _save_chart(sizes: Sizes, anchors: Sizes) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 7), layout="constrained")
    axes = figure.subplots()
    shown = sizes[:, :: 1 + sizes.shape[1] // _SAMPLE]
    axes.scatter(shown[0], shown[1], s=4, c=_size_iou(shown, anchors).argmax(axis=0), cmap="tab20")
    axes.scatter(anchors[0], anchors[1], s=90, c="black", marker="x")
    axes.set(xlabel="width", ylabel="height", title="Boxes by their nearest anchor")
    figure.savefig("cloud.png")
    print("Saved the boxes and their anchors as cloud.png")
