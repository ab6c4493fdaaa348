"""`-save_crops`: an image file for each object, in a folder for each class."""

from collections.abc import Sequence
from pathlib import Path

from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.images import ImageArray, write_image
from darknet_cli.inference.boxes import best_classes, corners, pixel_windows
from darknet_cli.inference.detections import Detections
from darknet_cli.tasks.file_names import FileNames


class CropSaver:
    def __init__(self, names: Sequence[str], out_dir: Path | None) -> None:
        folder, class_folders = prepare_folder((out_dir or Path()) / "crops"), FileNames()
        self._folders = [folder / class_folders.take(name) for name in names]

    def save(self, image: ImageArray, detections: Detections, stem: str) -> None:
        """As STEM_N.jpg, where N is the track's id if there is one."""
        best, (height, width) = best_classes(detections), image.shape[:2]
        numbers = range(1, len(best) + 1) if best.track_ids is None else best.track_ids.tolist()
        windows = pixel_windows(corners(best.boxes, width, height), width, height)
        for number, class_id, window in zip(numbers, best.classes, windows, strict=True):
            if image[window].size:
                self._folders[class_id].mkdir(exist_ok=True)
                write_image(self._folders[class_id] / f"{stem}_{number}.jpg", image[window])
