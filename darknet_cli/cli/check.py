"""`darknet detector check` and `darknet classifier check`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from darknet_cli.cli.common import data_argument, network_arguments, together

if TYPE_CHECKING:
    from darknet_cli.tasks.check import Inspector

_arguments = together(
    data_argument,
    network_arguments,
    click.option("-clear", is_flag=True, help="The weights are to be trained again from iteration 0."),
)


@click.command()
@_arguments
def detector_check(data: Path, cfg: Path, weights: Path | None, clear: bool) -> None:
    """Find the mistakes in a cfg, weights, images and labels, all at once."""
    from darknet_cli.tasks.check import inspect_detector

    _run(inspect_detector, data, cfg, weights, clear)


@click.command()
@_arguments
def classifier_check(data: Path, cfg: Path, weights: Path | None, clear: bool) -> None:
    """Find the mistakes in a cfg, weights, images and labels, all at once."""
    from darknet_cli.tasks.check import inspect_classifier

    _run(inspect_classifier, data, cfg, weights, clear)


def _run(inspect: "Inspector", data: Path, cfg: Path, weights: Path | None, clear: bool) -> None:
    from darknet_cli.data.threads import limit_threads
    from darknet_cli.tasks.check import check_files

    limit_threads(click.get_current_context().find_root().params["threads"])
    report = check_files(inspect, data, cfg, weights, clear)
    click.echo("\n".join([*report.findings.lines(), report.summary()]))
    if report.findings.error_count:
        raise SystemExit(1)
