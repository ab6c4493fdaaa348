"""`darknet detector check` and `darknet classifier check`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from darknet_cli.cli.common import chosen_device, data_argument, network_arguments, together

if TYPE_CHECKING:
    from darknet_cli.tasks.check import Checker

_arguments = together(
    data_argument,
    network_arguments,
    click.option("-clear", is_flag=True, help="The weights are to be trained again from iteration 0."),
)


@click.command()
@_arguments
def detector_check(data: Path, cfg: Path, weights: Path | None, clear: bool) -> None:
    """Find the mistakes in a cfg, weights, images and labels, all at once."""
    from darknet_cli.tasks.check import check_detector

    _run(check_detector, data, cfg, weights, clear)


@click.command()
@_arguments
def classifier_check(data: Path, cfg: Path, weights: Path | None, clear: bool) -> None:
    """Find the mistakes in a cfg, weights, images and labels, all at once."""
    from darknet_cli.tasks.check import check_classifier

    _run(check_classifier, data, cfg, weights, clear)


def _run(check: "Checker", data: Path, cfg: Path, weights: Path | None, clear: bool) -> None:
    from darknet_cli.tasks.check import check_files

    report = check_files(check, data, cfg, weights, clear, chosen_device().threads)
    click.echo("\n".join([*report.findings.lines(), report.summary()]))
    if report.findings.error_count:
        raise SystemExit(1)
