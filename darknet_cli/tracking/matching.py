"""Data association: which tracks and detections overlap, and which of those pairs to take."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]
Floats = NDArray[np.floating]

_MOST_DENSE_PAIRS = 2500  # Up to here, trying all pairs is quicker than a grid.


def overlapping_pairs(first: Floats, second: Floats) -> tuple[Indices, Indices]:
    """The pairs of boxes that intersect, as indices into each."""
    if len(first) * len(second) <= _MOST_DENSE_PAIRS:
        near = 2 * np.abs(first[:, None, :2] - second[:, :2]) < first[:, None, 2:] + second[:, 2:]
        rows, columns = np.nonzero(near[..., 0] & near[..., 1])
        return rows, columns
    rows, columns = _grid_pairs(first, second)
    a, b = first[rows], second[columns]
    near = 2 * np.abs(a[:, :2] - b[:, :2]) < a[:, 2:] + b[:, 2:]
    return rows[kept := near[:, 0] & near[:, 1]], columns[kept]


def _grid_pairs(first: Floats, second: Floats) -> tuple[Indices, Indices]:
    """Spatial hashing: the pairs of boxes that share a cell of a grid. The cost grows with the boxes, not the pairs."""
    cell = np.maximum(2 * np.mean(np.concatenate([first, second])[:, 2:], axis=0), 1 / 256)
    (rows, keys), (columns, other_keys) = _cells(first, cell), _cells(second, cell)
    order = np.argsort(other_keys)
    starts, ends = (np.searchsorted(other_keys[order], keys, side) for side in ("left", "right"))
    which, offsets = _ragged_range(ends - starts)
    pairs = np.sort(rows[which] * len(second) + columns[order[starts[which] + offsets]])
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(second))


def _cells(boxes: Floats, cell: Floats) -> tuple[Indices, Indices]:
    """A box's index and a cell's key, for each cell that a box touches. Boxes are in fractions of the image."""
    low, high = (((boxes[:, :2] + half * boxes[:, 2:]).clip(0, 1) / cell).astype(np.intp) for half in (-0.5, 0.5))
    across, down = (high - low + 1).T
    which, offsets = _ragged_range(across * down)
    row, column = np.divmod(offsets, across[which])
    return which, (low[which, 1] + row) * 512 + low[which, 0] + column


def _ragged_range(counts: Indices) -> tuple[Indices, Indices]:
    """For counts 2, 3: (0, 0, 1, 1, 1) and (0, 1, 0, 1, 2)."""
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) - (np.cumsum(counts) - counts)[which]


def paired_iou(first: Floats, second: Floats) -> Floats:
    """The IoU of each box with the one in the same row."""
    a, b = first[:, 2:], second[:, 2:]
    sides = np.minimum(np.minimum(a, b), (a + b) / 2 - np.abs(first[:, :2] - second[:, :2])).clip(min=0)
    shared = sides[:, 0] * sides[:, 1]
    iou: Floats = shared / (a[:, 0] * a[:, 1] + b[:, 0] * b[:, 1] - shared + 1e-12)
    return iou


def match_greedily(rows: Indices, columns: Indices, affinity: Floats) -> tuple[Indices, Indices]:
    """The pairs with a positive affinity, best first, as long as both of a pair are still free."""
    order = np.argsort(-affinity, kind="stable")[: np.count_nonzero(affinity > 0)]
    matches: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in matches and column not in taken:
            matches[row] = column
            taken.add(column)
    return np.fromiter(matches, np.intp, len(matches)), np.fromiter(matches.values(), np.intp, len(matches))
