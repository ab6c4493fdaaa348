"""`super`: single-image super-resolution, learnt by restoring downscaled images."""

from collections.abc import Sequence
from pathlib import Path

import cv2

from darknet_cli.data.loader import Sampler
from darknet_cli.data.patches import PatchSampler, downscale
from darknet_cli.data.settings import Augmentation
from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, as_image, read_image
from darknet_cli.inference.pipeline import predict_stream
from darknet_cli.inference.reading import Skipped, decode_ahead
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.base import dimensions
from darknet_cli.network.network import Network
from darknet_cli.progress import progress
from darknet_cli.tasks.other.image_to_image import TiledPredictor, check_gives_images, psnr, psnr_line, save_results
from darknet_cli.tasks.other.prediction import valid_images
from darknet_cli.tasks.other.training import read_architecture, run_training
from darknet_cli.tasks.samples import image_channels
from darknet_cli.training.task import TrainOptions


def scale_of(architecture: Architecture) -> int:
    net, output = architecture.net, architecture.shapes[-1]
    channels = image_channels(net)
    scale = output.width // net.width
    if scale < 2 or output[1:] != (scale * net.height, scale * net.width, channels):
        sizes = f"the input, {dimensions(net.input_shape(1))}, but it is {dimensions(output)}"
        raise DarknetError(f"the output must be 2 or more times as wide and high as {sizes}", architecture.path)
    return scale


def train(data: DataFile, cfg: Path, options: TrainOptions) -> None:
    architecture = read_architecture(cfg)
    net = architecture.net
    scale_of(architecture)
    check_gives_images(architecture)

    def sampler(images: list[str], seed: int) -> Sampler:
        def load(index: int) -> tuple[ImageArray, ImageArray]:
            image = read_image(images[index], net.channels)
            return image, image

        # A recoloured input would no longer match its target.
        settings = Augmentation(net.width, net.height, net.channels, flip=net.flip)
        return PatchSampler(len(images), load, architecture.shapes[-1][1:], settings, seed)

    run_training(data, architecture, options, lambda _: None, sampler)


def test(network: Network, images: Sequence[str], out_dir: Path | None) -> None:
    save_results(TiledPredictor(network, scale_of(network.architecture)), images, out_dir)


def valid(network: Network, data: DataFile) -> None:
    scale, paths = scale_of(network.architecture), valid_images(data)
    predictor, scores = TiledPredictor(network, scale), []

    def decode(path: str) -> tuple[tuple[ImageArray, ImageArray], ImageArray]:
        image = read_image(path, predictor.channels)
        height, width = image.shape[0] // scale, image.shape[1] // scale
        if not width * height:
            raise DarknetError(f"the image is too small to be downscaled {scale} times", path)
        original = image[: height * scale, : width * scale]
        small = downscale(original, width, height)
        bicubic = as_image(cv2.resize(small, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC))
        return (original, bicubic), small

    with Skipped() as skipped:
        decoded = decode_ahead(decode, progress(paths), skipped.add, predictor.threads)
        for (original, bicubic), output in predict_stream(predictor, decoded, len(paths)):
            scores.append((psnr(output, original), psnr(bicubic, original)))
        print(psnr_line(scores, "bicubic"))
