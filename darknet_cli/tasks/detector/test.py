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
from darknet_cli.inference.boxes import best_classes, corners
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.detector import DetectionPredictor
from darknet_cli.inference.pipeline import ImageResult, predict_files
from darknet_cli.inference.reading import Skipped
from darknet_cli.media.drawing import draw
from darknet_cli.tasks.detector.pseudo_labels import PseudoLabels
from darknet_cli.tasks.detector.records import JsonRecords, head_lines, image_lines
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


def run_test(predictor: DetectionPredictor, names: Sequence[str], inputs: ImagePaths, options: SaveOptions) -> None:
    saver, records, heads = _Saver(names, options, predictor), JsonRecords(names), head_lines(predictor.network)
    with Skipped() as skipped, ExitStack() as stack:
        append, before = _open_json(stack, options.out), 0
        for paths in inputs:
            saver.check_out_dir(paths)
            last, stream = None, predict_files(predictor, paths, skipped)
            for last in (
                prefetch(saver.save, map(saver.assign_stem, stream), predictor.threads) if saver.has_work else stream
            ):
                lines = image_lines(last.output, names, last.size, options.ext_output)
                inputs.answer(f"{heads}{last.path}: Predicted in {1000 * last.seconds:f} milli-seconds.\n{lines}")
                if append:
                    append(records.record(before + last.position + 1, last.output, last.path))
            before += len(paths)
            # Each image would replace the one before, so only the last before a pause is drawn.
            if last:
                write_image(PREDICTIONS, _annotated(last, names))


def _open_json(stack: ExitStack, path: Path | None) -> Callable[[bytes], None] | None:
    if path is None:
        return None
    if is_image_name(path):
        raise DarknetError("-out names a JSON file. For images, use -out_dir FOLDER", path)
    return stack.enter_context(open_json_array(path))


def _annotated(result: ImageResult[Detections], names: Sequence[str]) -> ImageArray:
    canvas = np.repeat(result.image, 3, axis=2) if result.image.shape[2] == 1 else result.image[..., :3].copy()
    draw(canvas, result.output, names)
    return canvas


class _Saver:
    """The files that each image gets to itself."""

    def __init__(self, names: Sequence[str], options: SaveOptions, predictor: DetectionPredictor) -> None:
        self._names, self._options = names, options
        self.has_work = bool(options.out_dir or options.save_crops or options.save_labels)
        self._labels = PseudoLabels(names, predictor.options.classes, options.overwrite_labels)
        self._stems, class_folders = FileNames(), FileNames()
        if options.out_dir:
            prepare_folder(options.out_dir)
        if options.save_crops:
            crops = prepare_folder((options.out_dir or Path()) / "crops")
            self._crop_folders = [crops / class_folders.take(name) for name in names]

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
            write_image(self._options.out_dir / (stem + suffix), _annotated(result, self._names))
        if self._options.save_crops:
            self._save_crops(result, stem)
        if self._options.save_labels:
            self._labels.save(result.path, result.output)
        return result

    def _save_crops(self, result: ImageResult[Detections], stem: str) -> None:
        best, (height, width) = best_classes(result.output), result.image.shape[:2]
        edges = corners(best.boxes, width, height).clip(0, [width, height] * 2).round().astype(int).tolist()
        for number, (class_id, (left, top, right, bottom)) in enumerate(zip(best.classes, edges, strict=True), 1):
            if left < right and top < bottom:
                self._crop_folders[class_id].mkdir(exist_ok=True)
                write_image(self._crop_folders[class_id] / f"{stem}_{number}.jpg", result.image[top:bottom, left:right])
