"""The Python API: a thin layer over the tasks that the commands run. Import its names from `darknet_cli`."""

from darknet_cli.api.classifier import Classifier as Classifier
from darknet_cli.api.classifier import Prediction as Prediction
from darknet_cli.api.detector import Detector as Detector
from darknet_cli.api.network import Network as Network
from darknet_cli.api.results import Detection as Detection
from darknet_cli.api.results import Results as Results
from darknet_cli.api.results import TrackedFrame as TrackedFrame
from darknet_cli.api.results import TrackedObject as TrackedObject
from darknet_cli.api.training import train_classifier as train_classifier
from darknet_cli.api.training import train_detector as train_detector
from darknet_cli.backends.device import Device as Device
from darknet_cli.errors import DarknetError as DarknetError
from darknet_cli.metrics.accuracy import Accuracy as Accuracy
from darknet_cli.tasks.detector.evaluate import Evaluation as Evaluation
from darknet_cli.training.task import Progress as Progress
