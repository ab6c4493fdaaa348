"""Commands that inspect or rewrite a network's files."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from darknet_cli.cli.common import FILE, POSITIVE, network_arguments, together
from darknet_cli.errors import DarknetError
from darknet_cli.progress import note

if TYPE_CHECKING:
    from darknet_cli.layers.architecture import Architecture
    from darknet_cli.tasks.weights.edit import Weights


def _must_be_new(context: click.Context, parameter: click.Parameter, out: Path) -> Path:
    """If it is forgotten, the first of the trained models is taken for OUT."""
    if out.is_file():
        raise DarknetError("this file exists, and `average` replaces none; OUT comes before the weights", out)
    return out


def _must_not_be_an_input(context: click.Context, parameter: click.Parameter, out: Path) -> Path:
    inputs = context.params["cfg"], context.params["weights"]
    if out.exists() and any(path.exists() and path.samefile(out) for path in inputs):
        raise DarknetError("this file is being read; give OUT another name", out)
    return out


_cfg, _weights = (click.argument(name, type=FILE) for name in ("cfg", "weights"))
_rewriting = together(_cfg, _weights, click.argument("out", type=FILE, callback=_must_not_be_an_input))


def _architecture(cfg: Path) -> "Architecture":
    from darknet_cli.layers.architecture import Architecture

    architecture = Architecture.read(cfg)
    architecture.announce()
    return architecture


def _read(cfg: Path, weights: Path | None) -> "Weights":
    from darknet_cli.tasks.weights.edit import Weights

    return Weights.read(_architecture(cfg), weights)


def _save(weights: "Weights", out: Path) -> None:
    weights.save(out)
    note(f"Saved {out}")


@click.command()
@_rewriting
@click.argument("layers", type=POSITIVE)
def partial(cfg: Path, weights: Path, out: Path, layers: int) -> None:
    """Keep the first LAYERS layers, as a start for training."""
    from darknet_cli.network.weights import write_partial

    write_partial(_architecture(cfg), weights, out, layers)
    note(f"Saved {out}")


@click.command()
@_cfg
@click.argument("out", type=FILE, callback=_must_be_new)
@click.argument("weights", type=FILE, nargs=-1, required=True)
def average(cfg: Path, out: Path, weights: tuple[Path, ...]) -> None:
    """Average several weights files. OUT comes before them."""
    from darknet_cli.tasks.weights import edit

    _save(edit.average(_architecture(cfg), weights), out)


@click.command()
@_rewriting
def denormalize(cfg: Path, weights: Path, out: Path) -> None:
    """Fold batch normalisation into the weights, for a cfg without batch_normalize."""
    _save(_read(cfg, weights).denormalize(), out)


@click.command()
@_rewriting
def normalize(cfg: Path, weights: Path, out: Path) -> None:
    """Add batch normalisation's arrays, for a cfg with batch_normalize=1 throughout."""
    _save(_read(cfg, weights).normalize(), out)


@click.command()
@_rewriting
def reset(cfg: Path, weights: Path, out: Path) -> None:
    """Fold batch normalisation into the weights, for the same cfg."""
    _save(_read(cfg, weights).reset(), out)


@click.command()
@_rewriting
def rgbgr(cfg: Path, weights: Path, out: Path) -> None:
    """Swap red and blue in the first convolution."""
    _save(_read(cfg, weights).rgbgr(), out)


@click.command()
@_rewriting
def rescale(cfg: Path, weights: Path, out: Path) -> None:
    """Make weights that took inputs in [-1, 1] take [0, 1]."""
    _save(_read(cfg, weights).rescale(), out)


@click.command()
@_cfg
@_weights
def statistics(cfg: Path, weights: Path) -> None:
    """Print statistics of the connected and recurrent layers that have batch normalisation."""
    from darknet_cli.tasks.weights import summary

    click.echo("\n".join(summary.statistics(_read(cfg, weights))))


@click.command()
@_cfg
def ops(cfg: Path) -> None:
    """Count the floating-point operations for one image."""
    from darknet_cli.tasks.weights.summary import count_operations

    count = count_operations(_architecture(cfg))
    click.echo(f"Floating Point Operations: {count}\nFloating Point Operations: {count / 1e9:.2f} Bn")


@click.command()
@network_arguments
@click.option("-layer", type=click.IntRange(min=0), help="The layer to show.  [default: the first convolution]")
@click.option("-out", type=FILE, default="filters.png", help="The image to write.")
def visualize(cfg: Path, weights: Path | None, layer: int | None, out: Path) -> None:
    """Save a convolution's filters as an image."""
    from darknet_cli.formats.images import write_image
    from darknet_cli.tasks.weights.summary import filter_image

    write_image(out, filter_image(_read(cfg, weights), layer))
    note(f"Saved {out}")
