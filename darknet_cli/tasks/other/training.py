"""Training on images with targets: the check, the sampler and the loop."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from darknet_cli.data.loader import Sampler
from darknet_cli.data.validate import LabelReader
from darknet_cli.formats.datafile import DataFile
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.ranks import ranks
from darknet_cli.tasks.check import checked_images
from darknet_cli.tasks.samples import batch_loader, image_channels
from darknet_cli.training.checkpoint.files import Checkpoints
from darknet_cli.training.console import report_classifier
from darknet_cli.training.loop import open_trainer
from darknet_cli.training.task import Score, TrainOptions, TrainTask, Validation

EPOCHS_BETWEEN_VALIDATIONS = 2


def read_architecture(cfg: Path) -> Architecture:
    architecture = Architecture.read(cfg)
    image_channels(architecture.net)
    return architecture


def run_training(
    data: DataFile,
    architecture: Architecture,
    options: TrainOptions,
    read_labels: LabelReader,
    make_sampler: Callable[[list[str], int], Sampler],
    *,
    places: Sequence[Path] | None = None,
    metric: tuple[str, Callable[[Network], Score]] | None = None,
    show_samples: bool = False,
) -> Path:
    """`make_sampler` gets the images that pass the check, and the seed. `places` stand in for the `train` list."""
    threads, checkpoints = options.device.threads, Checkpoints.named_in(data, Path(architecture.path))
    with open_trainer(architecture, options, checkpoints, may_be_endless=True) as trainer:
        images = ranks().run_on_root(
            lambda: checked_images(places or data.files("train"), read_labels, threads, options.skip_bad)
        )
        load = batch_loader(make_sampler(images, trainer.seed), threads, show_samples)
        every = EPOCHS_BETWEEN_VALIDATIONS * len(images) // architecture.net.samples_per_iteration
        report = partial(report_classifier, len(images), with_hours=False)
        return trainer.run(TrainTask(load, report, validation=Validation(*metric, every) if metric else None))
