"""`classifier train`."""

from functools import partial
from pathlib import Path

from darknet_cli.data.classification import ClassifierSampler
from darknet_cli.data.loader import Loader
from darknet_cli.formats.datafile import DataFile
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.heads.softmax import Softmax
from darknet_cli.network.network import Network
from darknet_cli.ranks import ranks
from darknet_cli.tasks.check import checked_classifier_pictures
from darknet_cli.tasks.classifier.accuracy import top_k_accuracy
from darknet_cli.tasks.reports import report_classifier
from darknet_cli.tasks.samples import augmentation, load_and_show
from darknet_cli.training.checkpoints import Checkpoints
from darknet_cli.training.course import Course, Options, Score, Validation
from darknet_cli.training.trainer import open_trainer

EPOCHS_BETWEEN_VALIDATIONS = 2


def train_classifier(
    data: DataFile, cfg: Path, options: Options, validating: bool = False, show_samples: bool = False
) -> Path:
    architecture = Architecture.read(cfg)
    net = architecture.net
    with open_trainer(architecture, options, Checkpoints.named_in(data, cfg), may_be_endless=True) as trainer:
        pictures = ranks().from_first(
            lambda: checked_classifier_pictures(data, architecture, options.skip_bad, validating)
        )
        trees = [layer.tree for layer in architecture.layers if isinstance(layer, Softmax) and layer.tree]
        settings = augmentation(net)
        sampler = ClassifierSampler(pictures, settings, trainer.seed, trees[-1].parents.tolist() if trees else None)
        iterations = EPOCHS_BETWEEN_VALIDATIONS * len(pictures) // net.samples_per_iteration
        validation = Validation("top 1", partial(_measure, data), iterations) if validating else None
        load = partial(load_and_show, sampler, ()) if show_samples and ranks().is_first else partial(Loader, sampler)
        return trainer.run(Course(load, partial(report_classifier, len(pictures)), validation=validation))


def _measure(data: DataFile, network: Network) -> Score:
    accuracy = top_k_accuracy(network, data, data.integer("top", 5))
    return Score(accuracy.top1, accuracy.line())
