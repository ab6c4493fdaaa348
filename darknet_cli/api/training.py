"""Training from Python. It writes the same checkpoints, log and chart as the `train` commands."""

from collections.abc import Callable
from pathlib import Path

from darknet_cli.api.model import given_device, read_data
from darknet_cli.backends.device import Device
from darknet_cli.formats.text import PathName
from darknet_cli.training.task import Progress, TrainOptions


def train_detector(
    data: PathName,
    cfg: PathName,
    weights: PathName | None = None,
    *,
    validate: bool = False,
    clear: bool = False,
    seed: int | None = None,
    skip_bad: bool = False,
    device: Device | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Path:
    """`darknet detector train`, with `validate` for -map. Gives the path of the weights that it ends with.

    `progress` is called after each iteration, in place of the printed lines. If it raises, the run saves and stops.
    """
    from darknet_cli.tasks.detector import train

    options = TrainOptions(_path(weights), clear, seed, skip_bad, given_device(device), report=progress)
    return train.train_detector(read_data(data), Path(cfg), options, train.MapSettings() if validate else None)


def train_classifier(
    data: PathName,
    cfg: PathName,
    weights: PathName | None = None,
    *,
    validate: bool = False,
    clear: bool = False,
    seed: int | None = None,
    skip_bad: bool = False,
    device: Device | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Path:
    """`darknet classifier train`, with `validate` for -topk. Otherwise like `train_detector`."""
    from darknet_cli.tasks.classifier import train

    options = TrainOptions(_path(weights), clear, seed, skip_bad, given_device(device), report=progress)
    return train.train_classifier(read_data(data), Path(cfg), options, validate)


def _path(weights: PathName | None) -> Path | None:
    return None if weights is None else Path(weights).expanduser()
