"""`classifier train`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from darknet_cli import defaults
from darknet_cli.data.classes import ClassifiedImages
from darknet_cli.data.classification import ClassifierSampler
from darknet_cli.formats.datafile import DataFile
from darknet_cli.inference.reading import Skipped
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.heads.softmax import Softmax
from darknet_cli.network.network import Network
from darknet_cli.ranks import ranks
from darknet_cli.tasks.check import checked_classifier_images
from darknet_cli.tasks.classifier.evaluate import evaluate
from darknet_cli.tasks.other import tag
from darknet_cli.tasks.other.training import EPOCHS_BETWEEN_VALIDATIONS
from darknet_cli.tasks.ranking import training_remarks
from darknet_cli.tasks.samples import augmentation, batch_loader
from darknet_cli.training.checkpoint.files import Checkpoints
from darknet_cli.training.console import report_classifier
from darknet_cli.training.loop import open_trainer
from darknet_cli.training.task import Score, TrainOptions, TrainTask, Validation


def train_classifier(
    data: DataFile,
    architecture: Architecture,
    options: TrainOptions,
    validating: bool = False,
    show_samples: bool = False,
) -> Path:
    if data.integer("tag", 0):
        return tag.train(data, architecture, options, validating, show_samples)
    threads, checkpoints = options.device.threads, Checkpoints.named_in(data, architecture.path)
    with open_trainer(architecture, options, checkpoints, may_be_endless=True) as trainer:
        images = ranks().run_on_root(
            lambda: checked_classifier_images(data, architecture, threads, options.skip_bad, validating)
        )
        task = classifier_task(architecture, images, trainer.seed, threads, show_samples)
        iterations = EPOCHS_BETWEEN_VALIDATIONS * len(images) // architecture.net.samples_per_iteration
        validation = Validation("top 1", partial(_measure, data), iterations) if validating else None
        return trainer.run(replace(task, validation=validation))


def classifier_task(
    architecture: Architecture, images: ClassifiedImages, seed: int, threads: int | None, show_samples: bool
) -> TrainTask:
    trees = [layer.tree for layer in architecture.layers if isinstance(layer, Softmax) and layer.tree]
    parents = trees[-1].parents.tolist() if trees else None
    sampler = ClassifierSampler(images, augmentation(architecture.net), seed, parents)
    return TrainTask(batch_loader(sampler, threads, show_samples), partial(report_classifier, len(images)))


def _measure(data: DataFile, network: Network) -> Score:
    accuracy = evaluate(network, data, data.integer("top", defaults.TOP), Skipped())
    return Score(accuracy.top1, "\n".join([accuracy.line(), *training_remarks(accuracy.training_share)]))
