"""`writing`: image-to-image translation, learnt from pairs such as a scan and its clean page."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from darknet_cli.data.loader import Sampler
from darknet_cli.data.patches import PatchSampler, downscale
from darknet_cli.data.validate import target_reader
from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, read_image
from darknet_cli.formats.targets import is_label_image, label_image
from darknet_cli.inference.reading import Skipped
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.tasks.other.image_to_image import TiledPredictor, check_gives_images, psnr, psnr_line, save_results
from darknet_cli.tasks.other.prediction import valid_images, with_targets
from darknet_cli.tasks.other.training import read_architecture, run_training
from darknet_cli.tasks.other.whole_images import asks_for_flips
from darknet_cli.tasks.samples import augmentation
from darknet_cli.training.task import TrainOptions


def _check(architecture: Architecture) -> None:
    check_gives_images(architecture)
    net, output = architecture.net, architecture.shapes[-1]
    if output.width > net.width or output.height > net.height:
        raise DarknetError("this network enlarges images; use `darknet super`", architecture.path)


def _sources(images: Sequence[str], place: Path) -> list[str]:
    """A folder holds the label images too."""
    if sources := [image for image in images if not is_label_image(image)]:
        return sources
    raise DarknetError("there are only label images in it; x-label.png is the label of x.png", place)


def _read_pair(path: str, source_channels: int, channels: int) -> tuple[ImageArray, ImageArray]:
    """The image, and its label image at the same size."""
    image, label = read_image(path, source_channels), read_image(label_image(path), channels)
    (height, width, _), (rows, columns, _) = image.shape, label.shape
    if abs(columns * height - rows * width) > max(width, height, columns, rows):  # By more than a pixel.
        raise DarknetError(
            f"it is {columns}×{rows}, out of proportion to its image's {width}×{height}", label_image(path)
        )
    return image, downscale(label, width, height)


def train(data: DataFile, cfg: Path, options: TrainOptions) -> None:
    architecture = read_architecture(cfg)
    _check(architecture)
    net, output = architecture.net, architecture.shapes[-1]
    read = partial(_read_pair, source_channels=net.channels, channels=output.channels)

    def sampler(images: list[str], seed: int) -> Sampler:
        settings = replace(augmentation(net), flip=asks_for_flips(net))
        return PatchSampler(len(images), lambda index: read(images[index]), output[1:], settings, seed)

    places = list(map(Path, _sources(data.images("train"), data.file("train"))))
    run_training(data, architecture, options, target_reader(read), sampler, places=places)


def test(network: Network, images: Sequence[str], out_dir: Path | None) -> None:
    _check(network.architecture)
    save_results(TiledPredictor(network), images, out_dir)


def valid(network: Network, data: DataFile) -> None:
    _check(network.architecture)
    channels, paths = network.architecture.shapes[-1].channels, _sources(valid_images(data), data.file("valid"))
    read = partial(_read_pair, source_channels=channels, channels=channels)
    with Skipped() as skipped:
        results = with_targets(TiledPredictor(network), paths, read, skipped)
        print(psnr_line([(psnr(each.output, label), psnr(image, label)) for each, (image, label) in results], "input"))
