"""Darknet (YOLO) in Python. Names load on first use, so that the command line does not wait for them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from darknet_cli.api import (
        Accuracy,
        Classifier,
        DarknetError,
        Detection,
        Detector,
        Device,
        Evaluation,
        Network,
        Prediction,
        Progress,
        Results,
        TrackedFrame,
        TrackedObject,
        train_classifier,
        train_detector,
    )

__all__ = [
    "Accuracy",
    "Classifier",
    "DarknetError",
    "Detection",
    "Detector",
    "Device",
    "Evaluation",
    "Network",
    "Prediction",
    "Progress",
    "Results",
    "TrackedFrame",
    "TrackedObject",
    "train_classifier",
    "train_detector",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("darknet_cli.api"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
