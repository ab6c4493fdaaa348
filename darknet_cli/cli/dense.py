"""The verbs of regressors and segmenters."""

from pathlib import Path
from typing import Any

import click

from darknet_cli.cli.common import (
    FILE,
    data_argument,
    images_argument,
    load_network,
    network_arguments,
    read_data,
    together,
)
from darknet_cli.cli.parallel import on_all_ranks
from darknet_cli.cli.train import image_options, read_options


def _dense_train(task: str, summary: str) -> click.Command:
    @click.command(help=summary)
    @data_argument
    @network_arguments
    @image_options
    @on_all_ranks
    def train(data: Path, cfg: Path, **flags: Any) -> None:
        from darknet_cli.tasks import dense

        dense.train(getattr(dense, task), read_data(data), cfg, read_options(**flags))

    return train


regressor_train = _dense_train("regression", "Learn the numbers in each image's label file.")
segmenter_train = _dense_train("segmentation", "Learn a mask for each class, from the run lengths under mask/.")
isegmenter_train = _dense_train(
    "instance_segmentation", "Learn classes and instances, from the run lengths under mask/."
)
test_arguments = together(click.argument("data", type=FILE, expose_value=False), network_arguments, images_argument)


@click.command()
@test_arguments
def regressor_test(cfg: Path, weights: Path | None, images: tuple[str, ...]) -> None:
    """Print the network's numbers for images."""
    from darknet_cli.tasks.dense import test

    test(load_network(cfg, weights), images)


@click.command()
@test_arguments
@click.option("-out_dir", type=FILE, help="Keep each image's masks here, in place of predictions.png.")
def segmenter_test(cfg: Path, weights: Path | None, images: tuple[str, ...], out_dir: Path | None) -> None:
    """Paint what the network finds at each pixel into predictions.png."""
    from darknet_cli.tasks.dense import MaskWriter, test

    network = load_network(cfg, weights)
    test(network, images, MaskWriter(network.architecture, out_dir))


isegmenter_test = segmenter_test
