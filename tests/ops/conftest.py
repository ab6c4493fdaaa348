import os

import pytest

from darknet_cli.backends.device import Device, open_backend


@pytest.fixture(scope="session")
def backend():
    """The CPU, or with TEST_GPU=N that card (or Numba's simulator) in float32."""
    card = os.environ.get("TEST_GPU")
    return open_backend(Device(gpu=False if card is None else int(card), precision="fp32"))
