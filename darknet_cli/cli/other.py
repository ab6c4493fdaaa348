"""The commands of Darknet's smaller tasks. They call into `tasks.other`, which has a module for each."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from darknet_cli.cli.common import (
    FILE,
    POSITIVE,
    data_argument,
    demo_options,
    images_argument,
    load_network,
    network_arguments,
    read_data,
    together,
)
from darknet_cli.cli.parallel import on_all_ranks
from darknet_cli.cli.train import chart_option, image_options, read_options, show_option


def _function(module: str, name: str) -> Callable[..., object]:
    function: Callable[..., object] = getattr(import_module(f"darknet_cli.tasks.other.{module}"), name)
    return function


train_arguments = together(data_argument, network_arguments, image_options, chart_option)


def _train(module: str, summary: str, **fixed: Any) -> click.Command:
    @click.command(help=summary)
    @train_arguments
    @on_all_ranks
    def train(data: Path, cfg: Path, **flags: Any) -> None:
        _function(module, "train")(read_data(data), cfg, read_options(**flags), **fixed)

    return train


def _inference(module: str, verb: str, summary: str, *parameters: Callable[[Any], Any]) -> click.Command:
    @click.command(help=summary)
    @together(*parameters)
    def run(cfg: Path, weights: Path | None, **arguments: Any) -> None:
        if "data" in arguments:
            arguments["data"] = read_data(arguments["data"])
        _function(module, verb)(load_network(cfg, weights), **arguments)

    return run


def _valid(module: str, summary: str) -> click.Command:
    return _inference(module, "valid", summary, data_argument, network_arguments)


def _test(module: str, summary: str, *options: Callable[[Any], Any], data: Any = data_argument) -> click.Command:
    return _inference(module, "test", summary, data, network_arguments, images_argument, *options)


def _demo(task: str, summary: str) -> click.Command:
    @click.command(help=summary)
    @data_argument
    @network_arguments
    @demo_options
    def demo(data: Path, cfg: Path, weights: Path | None, **flags: Any) -> None:
        from darknet_cli.tasks.demo import DemoOptions

        data_file = read_data(data)
        _function("demos", task)(load_network(cfg, weights), data_file, DemoOptions(**flags))

    return demo


_UNUSED_DATA = click.argument("data", type=FILE, expose_value=False)
_NO_DATA = together()
_out_dir = click.option("-out_dir", type=FILE, help="Keep each image's result here, under the image's name.")

regressor_train = _train("regressor", "Learn the numbers in each image's label file.")
regressor_test = _test("regressor", "Print the network's numbers for images.", data=_UNUSED_DATA)
regressor_valid = _valid("regressor", "Print each output's error on the `valid` list.")
regressor_demo = _demo("regressor", "Show the network's numbers for each frame of a video or a camera.")

segmenter_train = _train("segmenter", "Learn a mask for each class, from the run lengths under mask/.")
isegmenter_train = _train("segmenter", "Learn classes and instances, from the run lengths under mask/.", instances=True)
segmenter_test = isegmenter_test = _test(
    "segmenter", "Paint what the network finds at each pixel into predictions.png.", _out_dir, data=_UNUSED_DATA
)
segmenter_demo = isegmenter_demo = _demo("segmenter", "Paint the masks over each frame of a video or a camera.")


@click.command()
@train_arguments
@click.option("-map", "measure", is_flag=True, help="Measure mAP on the `valid` list, and keep the best weights.")
@show_option
@on_all_ranks
def tag_train(data: Path, cfg: Path, measure: bool, show_imgs: bool, **flags: Any) -> None:
    """Learn the class ids in each image's label file."""
    from darknet_cli.layers.architecture import Architecture
    from darknet_cli.tasks.other.tag import train

    train(read_data(data), Architecture.read(cfg), read_options(**flags), measure, show_imgs)


_top = click.option("-t", "top", type=POSITIVE, default=10, help="How many tags to print.")
tag_test = _test("tag", "Print the likeliest tags of images.", _top)
tag_valid = _valid("tag", "Print each tag's average precision on the `valid` list, and their mean.")

super_train = _train("super_resolution", "Learn to enlarge images, from any images.")
super_test = _test("super_resolution", "Enlarge images, into out.png.", _out_dir, data=_NO_DATA)
super_valid = _valid("super_resolution", "Print the PSNR on the `valid` list, beside that of bicubic interpolation.")

writing_train = _train("writing", "Learn to turn each x.png into its x-label.png.")
writing_test = _test("writing", "Turn images into the network's, as out.png.", _out_dir, data=_NO_DATA)
writing_valid = _valid("writing", "Print the PSNR on the `valid` list, beside that of the unchanged images.")

captcha_train = _train("captcha", "Learn the text in each image's file name.")
captcha_test = _test("captcha", "Print the text in images, and its probability.")
captcha_valid = _valid("captcha", "Print the share of texts and of characters that are read right in the `valid` list.")

compare_train = _train("compare", "Learn which of two images has the higher score in its label file.")
compare_valid = _valid("compare", "Print the share of pairs from the `valid` list that are put in the right order.")


@click.command()
@data_argument
@network_arguments
@click.option("-class", "class_id", type=click.IntRange(min=0), default=0, help="The class to rank by.")
def compare_sort(data: Path, cfg: Path, weights: Path | None, class_id: int) -> None:
    """Print the paths of the `test` list, or else of the `valid` list or the folder, highest first."""
    from darknet_cli.tasks.other.compare import sort

    data_file = read_data(data)
    paths = data_file.images("test" if "test" in data_file.values else "valid")
    sort(load_network(cfg, weights), paths, class_id)


swag_train = _train("swag", "Learn the largest box in each image's label file.")
swag_test = _test("swag", "Print the box of each image, and draw it into predictions.jpg.", _out_dir)


@click.command()
@click.argument("left", type=FILE)
@click.argument("right", type=FILE)
@click.argument("out", type=FILE, default="out")
@click.argument("shift", type=int, default=0)
def anaglyph(left: Path, right: Path, out: Path, shift: int) -> None:
    """Make a red and cyan image from a stereo pair.

    The right image is moved up or down to fit the left one, and SHIFT pixels to the left.
    """
    from darknet_cli.tasks.other.anaglyph import write_anaglyph

    write_anaglyph(left, right, out, shift)


@click.command()
@click.argument("image", type=FILE)
@click.argument("out", type=FILE, default="imtest.jpg")
def imtest(image: Path, out: Path) -> None:
    """Show what each augmentation does to an image, as one sheet."""
    from darknet_cli.tasks.other.augmentation_sheet import write_sheet

    write_sheet(image, out)
