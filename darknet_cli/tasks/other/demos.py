"""`regressor demo` and `segmenter demo`: what their `test` says, of each frame of a video."""

import json
import math
from collections.abc import Sequence

import cv2
import numpy as np

from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, to_opencv
from darknet_cli.inference.classifier import Scores
from darknet_cli.inference.views import letterboxed
from darknet_cli.media.text import line_height, put_text, render
from darknet_cli.media.video import Frame
from darknet_cli.network.network import Network
from darknet_cli.tasks.demo import DemoOptions, FrameResult, play, record_start
from darknet_cli.tasks.other.prediction import output_names, raw_predictor
from darknet_cli.tasks.other.segmenter import Masks, class_count

_MASK_OPACITY = 0.5


def regressor(network: Network, data: DataFile, options: DemoOptions) -> None:
    names = output_names(data, network.architecture.shapes[-1].size)

    def describe(frame: Frame, values: Scores) -> FrameResult:
        def draw(canvas: ImageArray) -> None:
            height = line_height(canvas)
            for row, (name, value) in enumerate(zip(names[: len(canvas) // height], values, strict=False)):
                text = render(name, height, str(row)), render(f": {value:.4g}", height)
                put_text(canvas, np.hstack(text), 0, row * height, (0, 0, 0))

        return FrameResult(lambda: _lines(names, values), lambda: _record(frame, "outputs", names, values), draw)

    play(raw_predictor(network, letterboxed), describe, options)


def segmenter(network: Network, data: DataFile, options: DemoOptions) -> None:
    names = output_names(data, class_count(network.architecture))

    def describe(frame: Frame, output: Scores) -> FrameResult:
        masks = Masks(network.architecture, output, (frame.bgr.shape[1], len(frame.bgr)))

        def draw(canvas: ImageArray) -> None:
            colours = masks.classes() if (instances := masks.instances()) is None else instances
            cv2.addWeighted(canvas, 1 - _MASK_OPACITY, to_opencv(colours), _MASK_OPACITY, 0, canvas)

        return FrameResult(
            lambda: _lines(names, masks.coverage()), lambda: _record(frame, "coverage", names, masks.coverage()), draw
        )

    play(raw_predictor(network, letterboxed), describe, options)


def _lines(names: Sequence[str], values: Scores) -> str:
    return "".join(f"{name}: {value:f}\n" for name, value in zip(names, values, strict=True))


def _record(frame: Frame, key: str, names: Sequence[str], values: Scores) -> bytes:
    numbers = (round(value, 6) if math.isfinite(value) else None for value in values.tolist())
    entries = [{"name": name, "value": number} for name, number in zip(names, numbers, strict=True)]
    return record_start(frame) + f' "{key}": {json.dumps(entries)} \n}}'.encode()
