"""`darknet export`."""

from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from darknet_cli import defaults
from darknet_cli.cli.common import FILE, FRACTION, POSITIVE
from darknet_cli.onnx import MAX_CANDIDATES, ExportOptions, Layout, NmsOptions, Precision, check_export
from darknet_cli.progress import note


@click.command()
@click.argument("cfg", type=FILE)
@click.argument("weights", type=FILE)
@click.argument("out", type=FILE)
@click.option("-names", type=FILE, help="Store the class names of this names, .data or .yaml file, or project.")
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
@click.option(
    "-layout", type=click.Choice(get_args(Layout)), default="darknet", help="Whose outputs a detector should give."
)
@click.option("-precision", type=click.Choice(get_args(Precision)), default="fp32", help="Of the model's layers.")
@click.option("-calibration", metavar="IMAGES", help="For int8: a folder, pattern or .txt list of typical images.")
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
    calibration: str | None,
    **flags: Any,
) -> None:
    """Write a detector or a classifier as an ONNX model."""
    for flag in ("thresh", "candidates"):
        if nms is None and ctx.get_parameter_source(flag) is not ParameterSource.DEFAULT:
            ctx.fail(f"-{flag} needs -nms, as in -nms 0.45. Without it the model gives every box and score.")
    from darknet_cli.backends.device import Device
    from darknet_cli.formats.datafile import DataFile
    from darknet_cli.network.network import Network
    from darknet_cli.tasks.image_paths import ImagePaths

    suppression = None if nms is None else NmsOptions(nms, thresh, candidates)
    images = ImagePaths([calibration]).given if calibration else []
    check_export(out, options := ExportOptions(**flags, calibration=images, suppression=suppression))
    from darknet_cli.onnx.export import describe, export_model, save

    classes = DataFile.of_names(names).names() if names else None
    model = export_model(Network.load(cfg, weights, Device(gpu=False), quiet=True), classes, options)
    save(model, out)
    click.echo(f"Wrote {out}\n{describe(model)}")
    if not names:
        note("The model holds no class names; -names FILE adds them.")
