"""The label files of regressors and segmenters."""

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.labels import label_path, read_records
from darknet_cli.formats.text import PathName


def values_of(image: PathName, count: int) -> NDArray[np.float32]:
    """The `count` numbers that a regressor should give for an image."""
    path = label_path(image)
    values = []
    for line, fields in read_records(path, count):
        try:
            values += [float(field) for field in fields]
        except ValueError:
            raise DarknetError(f"{' '.join(fields)[:60]!r} is not a row of numbers", path, line) from None
        if not all(abs(value) < 1e38 for value in values[-len(fields) :]):
            raise DarknetError("a number is not finite", path, line)
    if len(values) != count:
        raise DarknetError(f"the file has {len(values)} numbers, but the network has {count} outputs", path)
    return np.array(values, np.float32)


def runs_of(image: PathName, pixels: int, classes: int) -> list[tuple[int, NDArray[np.int64]]]:
    """The class and the run lengths of each object: a line `class r1,r2,...` in a file under `mask/`.

    Runs go along the rows, outside and inside the object in turn. The one returned last reaches the image's end.
    """
    path = label_path(image, "mask")
    objects = []
    for line, fields in read_records(path, None):
        try:
            numbers = np.array(fields, np.int64)
        except (ValueError, OverflowError):
            raise DarknetError("expected a class and whole run lengths, as in `0 120,30,98`", path, line) from None
        label, runs = int(numbers[0]), numbers[1:]
        if not 0 <= label < classes:
            raise DarknetError(f"class {label} is not in 0 to {classes - 1}", path, line)
        if (runs < 0).any() or runs.sum(dtype=float) > pixels:
            raise DarknetError(f"the run lengths do not fit the image's {pixels:,} pixels", path, line)
        objects.append((label, np.append(runs, pixels - runs.sum())))
    return objects
