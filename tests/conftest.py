import io
import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

if "TEST_GPU" not in os.environ:  # Or a GPU would be chosen, and with it half precision.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job and its children would ignore Ctrl-C.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def shared():
    """The reference models and data, which lie beside the checkout and are not part of it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the reference material in ../shared")
    return folder


@pytest.fixture
def darknet(tmp_path, monkeypatch, capfd):
    """Run the command line in this process, in `tmp_path`. It must exit with `status`."""
    from darknet_cli.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin="", status=0):
        data = stdin if isinstance(stdin, bytes) else stdin.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), encoding="utf-8"))
        capfd.readouterr()
        try:
            main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as stop:
            code = stop.code or 0
        outcome = Outcome(code, *capfd.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run
