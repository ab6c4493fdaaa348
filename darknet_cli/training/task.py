"""What a task tells the training loop, and what it hears back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from darknet_cli.backends.device import Device
from darknet_cli.data.loader import Batch, BatchRequest
from darknet_cli.layers.loss import LossStats
from darknet_cli.network.network import Network
from darknet_cli.training.deadline import Deadline


class Progress(NamedTuple):
    """One finished iteration."""

    iteration: int
    loss: float
    average_loss: float
    rate: float
    seconds: float
    waited: float  # Of those seconds, the ones spent waiting for data.
    seen: int
    hours_left: float  # −1 where it is not known.
    loss_stats: list[LossStats]  # Of each loss layer, for each mini-batch.


@dataclass(frozen=True)
class TrainOptions:
    """The user's choices, whatever the task."""

    weights: Path | None = None
    clear: bool = False
    seed: int | None = None
    skip_bad: bool = False
    device: Device = Device()  # noqa: RUF009 (it is frozen)
    report: Callable[[Progress], None] | None = None  # Takes the place of Darknet's lines.
    on_chart: Callable[[bytes], None] | None = None  # Gets each new chart, as a PNG file.
    chart_folder: Path = Path()
    show_layers: bool = True
    resume_advice: str = ""  # In place of naming the last checkpoint.
    deadline: Deadline | None = None


class Score(NamedTuple):
    value: float  # From 0 to 1; more is better.
    report: str


class Validation(NamedTuple):
    name: str
    measure: Callable[[Network], Score]
    every: int  # Iterations, though the loop keeps a least distance.


class Batches(Protocol):
    def __next__(self) -> Batch: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class TrainTask:
    load: Callable[[Iterable[BatchRequest]], Batches]
    report: Callable[[Progress], None]
    size_range: float = 0  # See `size_at`.
    validation: Validation | None = None
    one_hot: bool = False  # The inputs are one-hot symbols, so the first layer is an embedding look-up.
