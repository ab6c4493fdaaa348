"""What the `test` and `valid` verbs share."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, write_image
from darknet_cli.inference.classifier import ClassificationPredictor
from darknet_cli.inference.pipeline import ImageResult, Output, Predictor, predict_files
from darknet_cli.inference.reading import Skipped
from darknet_cli.inference.views import Views
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.tasks.file_names import FileNames
from darknet_cli.tasks.image_paths import ImagePaths
from darknet_cli.tasks.ranking import training_remarks
from darknet_cli.tasks.samples import image_channels

Target = TypeVar("Target")


def raw_predictor(network: Network, views: Views) -> ClassificationPredictor:
    image_channels(network.architecture.net)
    return ClassificationPredictor(network, views, raw=True)


def print_answers(
    predictor: Predictor[Output], images: Sequence[str], describe: Callable[[ImageResult[Output]], str]
) -> None:
    """For the images of the command line, or else those named on standard input."""
    inputs = ImagePaths(images)
    with Skipped() as skipped:
        for paths in inputs:
            for result in predict_files(predictor, paths, skipped, show_progress=False):
                inputs.answer(describe(result))


def timing_line(result: ImageResult[Output]) -> str:
    return f"{result.path}: Predicted in {result.seconds:f} seconds.\n"


def valid_images(data: DataFile) -> list[str]:
    """A plain folder of images stands for both lists, which says nothing about what was trained on."""
    is_plain_folder = data.files("valid")[0].resolve() == data.path.resolve()
    for remark in training_remarks(0 if is_plain_folder else data.training_share()):
        note(remark)
    return data.images("valid")


def with_targets(
    predictor: Predictor[Output], paths: Sequence[str], read_target: Callable[[str], Target], skipped: Skipped
) -> Iterator[tuple[ImageResult[Output], Target]]:
    """Each image's result with its target. It is an error if no image has both."""
    scored = False
    for result in predict_files(predictor, paths, skipped):
        try:
            target = read_target(result.path)
        except DarknetError as error:
            skipped.add(error)
        else:
            scored = True
            yield result, target
    if not scored:
        raise DarknetError("none of the images could be scored")


def output_names(data: DataFile, count: int) -> list[str]:
    """The data file's names, or else numbers."""
    return data.names(classes=count) if data.has_names() else list(map(str, range(count)))


class ImageWriter:
    """Saves results in a folder under their images' names, or else as `name`, `name-2` and so on."""

    def __init__(self, folder: Path | None, name: str) -> None:
        self._folder, self._name, self._names = folder and prepare_folder(folder), Path(name), FileNames()

    def write(self, source: str, image: ImageArray) -> Path:
        stem = self._names.take(Path(source).stem if self._folder else self._name.stem)
        path = (self._folder or Path()) / f"{stem}{self._name.suffix}"
        refuse_overwriting(source, path)
        write_image(path, image)
        return path


def refuse_overwriting(source: str, result: Path) -> None:
    """A file of the image's own name beside it is the image, or its twin in another format."""
    if result.exists() and result.stem == Path(source).stem and result.parent.samefile(Path(source).parent):
        raise DarknetError("the result would overwrite this image; give -out_dir another folder", result)
