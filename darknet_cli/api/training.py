"""Training from Python. It writes the same project, checkpoints, log and chart as the `train` commands."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from darknet_cli.api.model import given_device, read_data
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.text import PathName
from darknet_cli.training.recipe import read_architecture
from darknet_cli.training.task import Progress, TrainOptions


class TrainArguments(TypedDict, total=False):
    validate: bool  # -map or -topk. A project always validates.
    recipe: Literal["modern", "darknet"]
    clear: bool
    seed: int | None
    skip_bad: bool
    device: Device | None
    progress: Callable[[Progress], None] | None
    # Only without a cfg.
    out: PathName
    minutes: float
    epochs: float
    max_batches: int
    model: PathName
    pretrained: PathName  # -from
    names: PathName
    labels: str
    width: int
    height: int
    batch: int


def train_detector(
    data: PathName, cfg: PathName | None = None, weights: PathName | None = None, **arguments: Unpack[TrainArguments]
) -> Path:
    """`darknet detector train`. Gives the path of the weights that it ends with or, without a cfg, of the best.

    `progress` is called after each iteration, in place of the printed lines. If it raises, the run saves and stops.
    """
    from darknet_cli.tasks.detector import train

    options, recipe, validate, rest = _split(weights, dict(arguments))
    if cfg is None:
        return _train_project("detector", data, options, recipe, rest)
    _refuse(rest)
    scoring = train.MapSettings() if validate else None
    return train.train_detector(read_data(data), read_architecture(cfg, recipe), options, scoring)


def train_classifier(
    data: PathName, cfg: PathName | None = None, weights: PathName | None = None, **arguments: Unpack[TrainArguments]
) -> Path:
    """`darknet classifier train`. Otherwise like `train_detector`."""
    from darknet_cli.tasks.classifier import train

    options, recipe, validate, rest = _split(weights, dict(arguments))
    if cfg is None:
        return _train_project("classifier", data, options, recipe, rest)
    _refuse(rest)
    return train.train_classifier(read_data(data), read_architecture(cfg, recipe), options, validate)


def _split(weights: PathName | None, given: dict[str, Any]) -> tuple[TrainOptions, str | None, bool, dict[str, Any]]:
    """The run's options, the recipe, whether to validate, and the arguments that describe a project."""
    if unknown := given.keys() - TrainArguments.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    run = {key: given.pop(key) for key in ("clear", "seed", "skip_bad") if key in given}
    device, report = given_device(given.pop("device", None)), given.pop("progress", None)
    options = TrainOptions(None if weights is None else _path(weights), device=device, report=report, **run)
    recipe, validate = given.pop("recipe", None), given.pop("validate", False)
    return options, recipe, validate, {key: value for key, value in given.items() if value is not None}


def _refuse(project: dict[str, Any]) -> None:
    if project:
        raise DarknetError(f"{min(project)}= describes a new project, so leave out the cfg or change it there")


def _train_project(
    command: str, data: PathName, options: TrainOptions, recipe: str | None, given: dict[str, Any]
) -> Path:
    from darknet_cli.tasks.project.create import ProjectOptions
    from darknet_cli.tasks.project.kinds import KINDS
    from darknet_cli.tasks.project.train import train_project

    if options.weights:
        raise DarknetError("without a cfg, name the weights to start from with pretrained=")
    given |= {key: _path(given[key]) for key in ("out", "names") if key in given}
    given |= {key: str(given[key]) for key in ("model", "pretrained") if key in given}
    return train_project(KINDS[command], _path(data), ProjectOptions.of(recipe=recipe, **given), options).weights


def _path(name: PathName) -> Path:
    return Path(name).expanduser()
