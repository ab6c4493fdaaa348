"""`classifier train`."""

from functools import partial
from pathlib import Path

from darknet_cli import defaults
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
    data: DataFile, cfg: Path, options: TrainOptions, validating: bool = False, show_samples: bool = False
) -> Path:
    if data.integer("tag", 0):
        return tag.train(data, cfg, options, validating, show_samples)
    architecture = Architecture.read(cfg)
    net, threads = architecture.net, options.device.threads
    with open_trainer(architecture, options, Checkpoints.named_in(data, cfg), may_be_endless=True) as trainer:
        images = ranks().run_on_root(
            lambda: checked_classifier_images(data, architecture, threads, options.skip_bad, validating)
        )
        trees = [layer.tree for layer in architecture.layers if isinstance(layer, Softmax) and layer.tree]
        settings = augmentation(net)
        sampler = ClassifierSampler(images, settings, trainer.seed, trees[-1].parents.tolist() if trees else None)
        iterations = EPOCHS_BETWEEN_VALIDATIONS * len(images) // net.samples_per_iteration
        validation = Validation("top 1", partial(_measure, data), iterations) if validating else None
        load = batch_loader(sampler, threads, show_samples)
        return trainer.run(TrainTask(load, partial(report_classifier, len(images)), validation=validation))


def _measure(data: DataFile, network: Network) -> Score:
    accuracy = evaluate(network, data, data.integer("top", defaults.TOP), Skipped())
    return Score(accuracy.top1, "\n".join([accuracy.line(), *training_remarks(accuracy.training_share)]))
