"""`detector test`: printing, drawing and saving what is found in images."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknet_cli.data.threads import prefetch
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.images import ImageArray, write_image
from darknet_cli.formats.lists import is_image_name
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.detector import DetectionPredictor
from darknet_cli.inference.pipeline import ImageResult, predict_files
from darknet_cli.inference.reading import Skipped
from darknet_cli.media.drawing import draw
from darknet_cli.tasks.csv_file import open_csv
from darknet_cli.tasks.detector.class_filter import ClassChoice
from darknet_cli.tasks.detector.crops import CropSaver
from darknet_cli.tasks.detector.pseudo_labels import PseudoLabels
from darknet_cli.tasks.detector.records import CSV_HEADER, JsonRecords, csv_rows, head_lines, image_lines
from darknet_cli.tasks.file_names import FileNames
from darknet_cli.tasks.image_paths import ImagePaths
from darknet_cli.tasks.json_array import open_json_array

PREDICTIONS = "predictions.jpg"


@dataclass(frozen=True)
class SaveOptions:
    """The names are those of the flags."""

    ext_output: bool
    out: Path | None
    out_dir: Path | None
    save_crops: bool
    save_labels: bool
    overwrite_labels: bool
    dontdraw_bbox: bool


def run_test(predictor: DetectionPredictor, classes: ClassChoice, inputs: ImagePaths, options: SaveOptions) -> None:
    names, heads = classes.names, head_lines(predictor.network)
    saver = _Saver(classes, options)
    with Skipped() as skipped, ExitStack() as stack:
        record, before = _open_results(stack, options.out, names), 0
        for paths in inputs:
            saver.check_out_dir(paths)
            last, found = None, predict_files(predictor, paths, skipped)
            stream = (each._replace(output=classes.apply(each.image, each.output)) for each in found)
            for last in (
                prefetch(saver.save, map(saver.assign_stem, stream), predictor.threads) if saver.has_work else stream
            ):
                lines = image_lines(last.output, names, last.size, options.ext_output)
                inputs.answer(f"{heads}{last.path}: Predicted in {1000 * last.seconds:f} milli-seconds.\n{lines}")
                if record:
                    record(before + last.position + 1, last)
            before += len(paths)
            # Each image would replace the one before, so only the last before a pause is drawn.
            if last:
                write_image(PREDICTIONS, saver.annotated(last))


def _open_results(
    stack: ExitStack, path: Path | None, names: Sequence[str]
) -> Callable[[int, ImageResult[Detections]], None] | None:
    """Gives a function that records an image's number and result."""
    if path is None:
        return None
    if is_image_name(path):
        raise DarknetError("-out names a JSON or CSV file. For images, use -out_dir FOLDER", path)
    if path.suffix.lower() == ".csv":
        append_rows = stack.enter_context(open_csv(path, CSV_HEADER))
        return lambda _, result: append_rows(csv_rows(result.path, result.output, names, result.size))
    append, records = stack.enter_context(open_json_array(path)), JsonRecords(names)
    return lambda number, result: append(records.record(number, result.output, result.path))


class _Saver:
    """The files that each image gets to itself."""

    def __init__(self, classes: ClassChoice, options: SaveOptions) -> None:
        self._names, self._options = classes.names, options
        self.has_work = bool(options.out_dir or options.save_crops or options.save_labels)
        self._labels = PseudoLabels(classes.names, classes.shown, options.overwrite_labels)
        self._stems = FileNames()
        if options.out_dir:
            prepare_folder(options.out_dir)
        self._crops = CropSaver(classes.names, options.out_dir) if options.save_crops else None

    def check_out_dir(self, paths: Sequence[str]) -> None:
        if folder := self._options.out_dir:
            parents = {Path(parent) for parent in set(map(os.path.dirname, paths))}
            if any(parent.is_dir() and parent.samefile(folder) for parent in parents):
                raise DarknetError("-out_dir holds images that are being read, and would overwrite them", folder)

    def assign_stem(self, result: ImageResult[Detections]) -> tuple[ImageResult[Detections], str]:
        """Apart from `save`, which runs in threads, so that equal names are numbered in the list's order."""
        return result, self._stems.take(Path(result.path).stem)

    def save(self, named: tuple[ImageResult[Detections], str]) -> ImageResult[Detections]:
        result, stem = named
        if self._options.out_dir:
            suffix = ".png" if result.path.lower().endswith(".png") else ".jpg"
            write_image(self._options.out_dir / (stem + suffix), self.annotated(result))
        if self._crops:
            self._crops.save(result.image, result.output, stem)
        if self._options.save_labels:
            self._labels.save(result.path, result.output)
        return result

    def annotated(self, result: ImageResult[Detections]) -> ImageArray:
        canvas = np.repeat(result.image, 3, axis=2) if result.image.shape[2] == 1 else result.image[..., :3].copy()
        if not self._options.dontdraw_bbox:
            draw(canvas, result.output, self._names)
        return canvas
