"""`darknet classifier`, apart from training and checking, and `darknet classify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknet_cli import defaults
from darknet_cli.cli.common import (
    data_argument,
    demo_options,
    images_argument,
    load_models,
    load_network,
    models_arguments,
    network_arguments,
    read_data,
    score_options,
)
from darknet_cli.cli.parallel import on_all_ranks
from darknet_cli.errors import DarknetError

if TYPE_CHECKING:
    from darknet_cli.backends.device import Device

IMAGENET = Path("cfg/imagenet1k.data")

top_option = click.option(
    "-t", "top", type=click.IntRange(min=0), default=0, help="The k of top-k; 0 for the data file's `top`."
)


@click.command()
@data_argument
@network_arguments
@images_argument
@top_option
def classifier_predict(data: Path, cfg: Path, weights: Path | None, images: tuple[str, ...], top: int) -> None:
    """Print the likeliest classes of images.

    IMAGES are files, folders, patterns or .txt lists. Without any, paths are read from standard input.
    """
    from darknet_cli.tasks.classifier.predict import print_predictions
    from darknet_cli.tasks.image_paths import ImagePaths

    data_file, inputs = read_data(data), ImagePaths(images)
    print_predictions(load_network(cfg, weights), data_file, inputs, top)


@click.command()
@network_arguments
@images_argument
@top_option
@click.pass_context
def classify(ctx: click.Context, /, top: int, **flags: Any) -> None:
    """`classifier predict` with cfg/imagenet1k.data and the top 5."""
    if not IMAGENET.exists():
        advice = "Run this in a Darknet folder, or name a data file: darknet classifier predict DATA CFG WEIGHTS IMAGE"
        raise DarknetError(f"no such file. {advice}", IMAGENET)
    ctx.invoke(classifier_predict, data=IMAGENET, top=top or defaults.TOP, **flags)


@click.command()
@data_argument
@network_arguments
@top_option
@demo_options
def classifier_demo(data: Path, cfg: Path, weights: Path | None, top: int, **flags: Any) -> None:
    """Classify each frame of a video file, a stream or a camera."""
    from darknet_cli.tasks.classifier.demo import run_demo
    from darknet_cli.tasks.demo import DemoOptions

    data_file = read_data(data)
    run_demo(load_network(cfg, weights), data_file, top, DemoOptions(**flags))


@click.command()
@data_argument
@network_arguments
def classifier_label(data: Path, cfg: Path, weights: Path | None) -> None:
    """Print the best class's name for each image of the `test` list."""
    from darknet_cli.tasks.classifier.predict import print_labels

    data_file = read_data(data)
    print_labels(load_network(cfg, weights), data_file)


@click.command()
@data_argument
@network_arguments
@click.option("-layer", type=click.IntRange(min=0), help="Print this layer's outputs.  [default: the last]")
def classifier_test(data: Path, cfg: Path, weights: Path | None, layer: int | None) -> None:
    """Print any network's raw outputs for each image of the `test` list."""
    from darknet_cli.tasks.classifier.predict import print_outputs

    data_file = read_data(data)
    print_outputs(load_network(cfg, weights), data_file, layer)


def _validation(verb: str, how: str) -> click.Command:
    @click.command(
        help=f"Print top-1 and top-k accuracy on the `valid` list, {how}.\n\nSeveral WEIGHTS are ranked, and tested "
        "for differences beyond chance. A cfg among them applies to those after it."
    )
    @data_argument
    @models_arguments
    @top_option
    @score_options
    @on_all_ranks
    def validate(data: Path, cfg: Path, weights: tuple[Path, ...], top: int, device: "Device", **flags: Any) -> None:
        from darknet_cli.tasks.classifier.evaluate import print_accuracy

        print_accuracy(load_models(cfg, weights, device), read_data(data), verb, top, flags["report"], flags["out"])

    return validate


classifier_valid = _validation("valid", "from a centre crop")
classifier_valid10 = _validation("valid10", "from five crops and their mirror images")
classifier_validcrop = _validation("validcrop", "from the stretched image")
classifier_validfull = _validation("validfull", "with the network resized to each image's proportions")
classifier_validmulti = _validation("validmulti", "from five sizes and their mirror images")
