"""`detector test`: printing, drawing and saving what is found in images."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknet_cli.data import prefetch
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.images import ImageArray, write_image
from darknet_cli.formats.labels import label_path, write_boxes
from darknet_cli.formats.lists import is_image_name
from darknet_cli.inference.batching import Skipped
from darknet_cli.inference.boxes import best_classes, corners
from darknet_cli.inference.predictor import ImageResult, Predictor
from darknet_cli.media.drawing import draw
from darknet_cli.progress import note
from darknet_cli.tasks.detector.records import JsonRecords, head_lines, image_lines
from darknet_cli.tasks.file_names import FileNames
from darknet_cli.tasks.json_array import open_json_array
from darknet_cli.tasks.requests import Requests

PREDICTIONS = "predictions.jpg"


@dataclass(frozen=True)
class Outputs:
    """The names are those of the flags."""

    ext_output: bool = False
    out: Path | None = None
    out_dir: Path | None = None
    save_crops: bool = False
    save_labels: bool = False
    overwrite_labels: bool = False


def run_test(seeker: Predictor, names: Sequence[str], requests: Requests, outputs: Outputs) -> None:
    saver, records, heads = _Saver(names, outputs), JsonRecords(names), head_lines(seeker.network)
    with Skipped() as skipped, ExitStack() as stack:
        append, before = _open_json(stack, outputs.out), 0
        for paths in requests:
            saver.protect(paths)
            last, stream = None, seeker.find_in_files(paths, skipped)
            for last in prefetch(saver.save, map(saver.name, stream)) if saver.has_work else stream:
                size = last.image.shape[1], last.image.shape[0]
                lines = image_lines(last.detections, names, size, outputs.ext_output)
                requests.answer(f"{heads}{last.path}: Predicted in {1000 * last.seconds:f} milli-seconds.\n{lines}")
                if append:
                    append(records.record(before + last.position + 1, last.detections, last.path))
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


def _annotated(found: ImageResult, names: Sequence[str]) -> ImageArray:
    canvas = np.repeat(found.image, 3, axis=2) if found.image.shape[2] == 1 else found.image[..., :3].copy()
    draw(canvas, found.detections, names)
    return canvas


class _Saver:
    """The files that each image gets to itself."""

    def __init__(self, names: Sequence[str], outputs: Outputs) -> None:
        self._names, self._outputs = names, outputs
        self.has_work = bool(outputs.out_dir or outputs.save_crops or outputs.save_labels)
        self._stems, class_folders = FileNames(), FileNames()
        if outputs.out_dir:
            prepare_folder(outputs.out_dir)
        if outputs.save_crops:
            crops = prepare_folder((outputs.out_dir or Path()) / "crops")
            self._crop_folders = [crops / class_folders.take(name) for name in names]

    def protect(self, paths: Sequence[str]) -> None:
        if folder := self._outputs.out_dir:
            parents = {Path(parent) for parent in set(map(os.path.dirname, paths))}
            if any(parent.is_dir() and parent.samefile(folder) for parent in parents):
                raise DarknetError("-out_dir holds images that are being read, and would overwrite them", folder)

    def name(self, found: ImageResult) -> tuple[ImageResult, str]:
        """Apart from `save`, which runs in threads, so that equal names are numbered in the list's order."""
        return found, self._stems.take(Path(found.path).stem)

    def save(self, named: tuple[ImageResult, str]) -> ImageResult:
        found, stem = named
        if self._outputs.out_dir:
            suffix = ".png" if found.path.lower().endswith(".png") else ".jpg"
            write_image(self._outputs.out_dir / (stem + suffix), _annotated(found, self._names))
        if self._outputs.save_crops:
            self._save_crops(found, stem)
        if self._outputs.save_labels:
            self._save_labels(found)
        return found

    def _save_crops(self, found: ImageResult, stem: str) -> None:
        best, (height, width) = best_classes(found.detections), found.image.shape[:2]
        edges = corners(best.boxes, width, height).clip(0, [width, height] * 2).round().astype(int).tolist()
        for number, (class_id, (left, top, right, bottom)) in enumerate(zip(best.classes, edges, strict=True), 1):
            if left < right and top < bottom:
                self._crop_folders[class_id].mkdir(exist_ok=True)
                write_image(self._crop_folders[class_id] / f"{stem}_{number}.jpg", found.image[top:bottom, left:right])

    def _save_labels(self, found: ImageResult) -> None:
        path = Path(label_path(found.path))
        if path.exists() and not self._outputs.overwrite_labels:
            note(f"Kept {path}. -overwrite_labels replaces label files.")
            return
        best = best_classes(found.detections)
        # Training expects boxes that lie within the image.
        edges = corners(best.boxes).clip(0, 1)
        centres, sizes = (edges[:, :2] + edges[:, 2:]) / 2, edges[:, 2:] - edges[:, :2]
        write_boxes(path, np.column_stack([best.classes, centres, sizes])[(sizes > 0).all(axis=1)], decimals=4)
