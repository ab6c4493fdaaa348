"""A run's figures, iteration by iteration, and their CSV log."""

import csv
import math
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.text import read_lines


class Record(NamedTuple):
    iteration: int
    loss: float
    average_loss: float
    rate: float
    seconds: float
    score: float = math.nan  # mAP or top-k accuracy, where it was measured.


_ITERATION, _AVERAGE_LOSS, _SCORE = map(Record._fields.index, ("iteration", "average_loss", "score"))


class History:
    def __init__(self, rows: NDArray[np.float64] | None = None) -> None:
        self._figures = array("d", b"" if rows is None else rows.astype(np.float64).tobytes())

    @classmethod
    def from_log(cls, path: Path) -> Self:
        """What can be read of a log. A killed run may have left half a line."""
        history = cls()
        for cells in csv.reader(line for _, line in read_lines(path)) if path.is_file() else ():
            try:
                record = Record(int(cells[0]), *(float(cell or "nan") for cell in cells[1:]))
            except (TypeError, ValueError):
                continue
            if math.isfinite(record.average_loss):
                history.add(record)
        return history

    def __len__(self) -> int:
        return len(self._figures) // len(Record._fields)

    @property
    def rows(self) -> NDArray[np.float64]:
        """A copy, with the fields of `Record` as columns."""
        return np.array(self._figures).reshape(-1, len(Record._fields))

    def add(self, record: Record) -> None:
        self._figures.extend(record)

    def average_with(self, loss: float) -> float:
        """The running average, once this loss is counted."""
        return 0.9 * self._figures[_AVERAGE_LOSS - len(Record._fields)] + 0.1 * loss if self._figures else loss

    def score_last(self, score: float) -> None:
        self._figures[_SCORE - len(Record._fields)] = score

    def last_scored(self) -> int | None:
        """The iteration of the last validation."""
        rows = self.rows
        scored = rows[~np.isnan(rows[:, _SCORE]), _ITERATION]
        return int(scored[-1]) if len(scored) else None

    def up_to(self, iteration: int) -> "History":
        rows = self.rows
        return History(rows[rows[:, _ITERATION] <= iteration])


def write_log(path: Path, history: History) -> None:
    write_atomically(path, ",".join(Record._fields) + "\n" + "".join(map(_line, history.rows.tolist())))


def extend_log(path: Path, record: Record) -> None:
    with path.open("a") as file:
        file.write(_line(record))


def _line(figures: Iterable[float]) -> str:
    return ",".join("" if math.isnan(figure) else f"{figure:.9g}" for figure in figures) + "\n"
