"""`nightmare`."""

from pathlib import Path
from typing import Any

import click

from darknet_cli.cli.common import FILE, POSITIVE, load_network


@click.command()
@click.argument("cfg", type=FILE)
@click.argument("weights", type=FILE)
@click.argument("image", type=FILE)
@click.argument("layer", type=click.IntRange(min=0))
@click.option("-rounds", type=POSITIVE, default=1, help="Images to write, each carrying on from the last.")
@click.option("-iters", type=POSITIVE, default=10, help="Steps in a round.")
@click.option("-range", type=POSITIVE, default=1, help="Each step picks one of so many layers around LAYER.")
@click.option("-octaves", type=click.IntRange(1, 32), default=4, help="Each step picks one of so many scales.")
@click.option("-rate", default=0.04, help="The size of a step.")
@click.option("-thresh", default=1.0, help="Strengthen the outputs that are this many deviations above the mean.")
@click.option("-norm", type=click.BOOL, default=True, help="1 gives every step the same size; 0 does not.")
@click.option("-zoom", type=click.FloatRange(0.01, 100), default=1.0, help="The share to keep between rounds.")
@click.option("-rotate", default=0.0, help="Radians to turn between rounds.")
@click.option("-prefix", type=FILE, default=".", help="The folder for the images.")
@click.option("-reconstruct", is_flag=True, help="Start from noise, and match the image's features at LAYER.")
@click.option("-momentum", default=0.9, help="For -reconstruct.")
@click.option("-lambda", "smoothing", default=0.01, help="For -reconstruct: the pull towards neighbouring pixels.")
@click.option("-smooth", type=click.IntRange(0, 1000), default=1, help="For -reconstruct: how far that pull reaches.")
@click.option("-srand", type=click.IntRange(min=0), help="The random seed.")
def nightmare(cfg: Path, weights: Path, image: Path, prefix: Path, **flags: Any) -> None:
    """Change an image so that it excites a layer."""
    from darknet_cli.formats.atomic import prepare_folder
    from darknet_cli.formats.images import read_image, write_image
    from darknet_cli.tasks.nightmare import NightmareOptions, nightmares
    from darknet_cli.tasks.samples import image_channels
    from darknet_cli.training.checkpoint.files import base_name

    folder, network, options = prepare_folder(prefix), load_network(cfg, weights), NightmareOptions(**flags)
    decoded = read_image(image, image_channels(network.architecture.net))
    for number, result in enumerate(nightmares(network, decoded, options)):
        name = folder / f"{base_name(image)}_{base_name(cfg)}_{options.layer}_{number:06}"
        write_image(f"{name}.jpg", result)
        print(number, name, flush=True)
