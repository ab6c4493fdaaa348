"""`imtest`: what each augmentation does to an image, drawn by the samplers that training uses."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from darknet_cli.data.classes import ClassifiedImages
from darknet_cli.data.classification import ClassifierSampler
from darknet_cli.data.detection import DetectionSampler
from darknet_cli.data.loader import BatchRequest, Loader, Sampler
from darknet_cli.data.patches import downscale
from darknet_cli.data.settings import Augmentation
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray, read_image, write_image
from darknet_cli.media.text import put_text, render

_SIDE, _COLUMNS, _GAP, _TEXT_HEIGHT = 160, 6, 4, 20
# Each row's cfg keys. Mixing an image with itself shows only if its copies are moved.
_DETECTOR_ROWS: list[dict[str, Any]] = [
    {},
    {"hue": 0.1},
    {"saturation": 1.5},
    {"exposure": 1.5},
    {"flip": 1},
    {"jitter": 0.3},
    {"resize": 1.5},
    {"blur": 7},
    {"gaussian_noise": 30},
    {"mosaic": 1, "jitter": 0.3},
    {"mixup": 1, "jitter": 0.3},
]
_CLASSIFIER_ROWS: list[dict[str, Any]] = [
    {"max_crop": 2 * _SIDE},
    {"angle": 15},
    {"aspect": 0.75},
    {"cutmix": 1, "max_crop": 2 * _SIDE},
]


def write_sheet(path: Path, out: Path) -> None:
    image, plain = read_image(path), Augmentation(_SIDE, _SIDE)
    if out.exists() and out.samefile(path):
        raise DarknetError("this is the image itself; choose another name for the sheet", out)
    shrink = min(1, 2 * _SIDE / min(image.shape[:2]))
    with TemporaryDirectory() as folder:
        copy = [str(Path(folder, "image.png"))]  # It is small, and has no label file beside it.
        write_image(copy[0], downscale(image, round(image.shape[1] * shrink), round(image.shape[0] * shrink)))
        labelled = ClassifiedImages.of(["image"], copy, [0])
        rows = [_row("detector", keys, DetectionSampler(copy, 1, replace(plain, **keys), 0)) for keys in _DETECTOR_ROWS]
        rows += [
            _row("classifier", keys, ClassifierSampler(labelled, replace(plain, **keys), 0))
            for keys in _CLASSIFIER_ROWS
        ]
    write_image(out, np.vstack(rows))
    print(f"Saved {out}")


def _row(task: str, keys: Mapping[str, Any], sampler: Sampler) -> ImageArray:
    with Loader(sampler, [BatchRequest(0, _COLUMNS, _SIDE, _SIDE)], threads=1) as batches:
        samples = np.pad(next(batches)["pixels"], ((0, 0), (_TEXT_HEIGHT, _GAP), (_GAP, _GAP), (0, 0)))
    row: ImageArray = np.hstack(list(samples))
    title = f"{task}: {' '.join(f'{key}={value}' for key, value in keys.items())}" if keys else "no augmentation"
    put_text(row, render(title, _TEXT_HEIGHT), 0, 0, (0, 0, 0))
    return row
