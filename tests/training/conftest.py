import itertools
import signal

import pytest

from darknet_cli.training.checkpoint import writer as recorder
from darknet_cli.training.step import TrainStep


@pytest.fixture(autouse=True)
def _no_chart(request, monkeypatch):
    """Drawing takes longer than most of these runs."""
    if "chart" not in request.node.name:
        monkeypatch.setattr(recorder, "draw_chart", lambda *_: b"")


@pytest.fixture
def ctrl_c(monkeypatch):
    """Have Ctrl-C pressed once, during the nth iteration from now."""

    def press_during(nth):
        step, count = TrainStep.step, itertools.count(1)

        def interrupted_step(self):
            if next(count) == nth:
                signal.raise_signal(signal.SIGINT)
            return step(self)

        monkeypatch.setattr(TrainStep, "step", interrupted_step)

    return press_during
