"""`darknet export`."""

from pathlib import Path

import click
from click.core import ParameterSource

from darknet_cli import defaults
from darknet_cli.cli.common import FILE, FRACTION, POSITIVE, read_data
from darknet_cli.onnx import MAX_CANDIDATES, check_target
from darknet_cli.progress import note


@click.command()
@click.argument("cfg", type=FILE)
@click.argument("weights", type=FILE)
@click.argument("out", type=FILE)
@click.option("-names", type=FILE, help="Store the class names of this names, .data or .yaml file.")
@click.option("-nms", type=FRACTION, help="Give finished detections, with NMS at this overlap, such as 0.45.")
@click.option("-thresh", type=FRACTION, default=defaults.THRESH, help="With -nms, keep scores above this.")
@click.option(
    "-candidates",
    type=click.IntRange(1, MAX_CANDIDATES),
    default=defaults.CANDIDATES,
    help="With -nms, look at so many scores.",
)
@click.option("-batch", type=POSITIVE, help="Fix the number of images.  [default: any]")
@click.option("-width", type=POSITIVE, help="In place of the cfg's.")
@click.option("-height", type=POSITIVE, help="Likewise.")
@click.pass_context
def export(
    ctx: click.Context,
    /,
    cfg: Path,
    weights: Path,
    out: Path,
    names: Path | None,
    nms: float | None,
    thresh: float,
    candidates: int,
    **size: int | None,
) -> None:
    """Write a detector or a classifier as an ONNX model."""
    for flag in ("thresh", "candidates"):
        if nms is None and ctx.get_parameter_source(flag) is not ParameterSource.DEFAULT:
            ctx.fail(f"-{flag} needs -nms, as in -nms 0.45. Without it the model gives every box and score.")
    check_target(out)
    from darknet_cli.backends.device import Device
    from darknet_cli.network.network import Network
    from darknet_cli.onnx.export import describe, export_model, save
    from darknet_cli.onnx.nms import NmsOptions

    classes = _read_names(names) if names else None
    network = Network.load(cfg, weights, Device(gpu=False), quiet=True)
    model = export_model(network, classes, None if nms is None else NmsOptions(nms, thresh, candidates), **size)
    save(model, out)
    click.echo(f"Wrote {out}\n{describe(model)}")
    if not names:
        note("The model holds no class names; -names FILE adds them.")


def _read_names(path: Path) -> list[str]:
    from darknet_cli.formats.bundled import find_file
    from darknet_cli.formats.names import read_names

    return read_data(path).names() if path.suffix.lower() in (".data", ".yaml", ".yml") else read_names(find_file(path))
