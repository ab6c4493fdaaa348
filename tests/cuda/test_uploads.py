"""The staging of uploads, over a driver that copies host memory at once."""

import ctypes
from unittest import mock

import numpy as np
import pytest

from darknet_cli.kernels.lang.memory import Buffer, Pointer


def allocate(size):
    memory = np.zeros(size, np.uint8)
    return Buffer(memory.ctypes.data, memory)


@pytest.fixture
def uploads(cuda_extra, monkeypatch):
    from darknet_cli.backends.cuda.driver import uploads

    driver = mock.MagicMock()
    driver.cuMemcpyHtoDAsync = driver.cuMemcpyDtoDAsync = lambda *arguments: ctypes.memmove(*arguments[:3])
    driver.cuEventQuery.return_value = [driver.CUresult.CUDA_SUCCESS]
    for name in ("new_event", "new_stream", "stream_wait"):
        monkeypatch.setattr(uploads, name, mock.Mock())
    monkeypatch.setattr(uploads, "driver", driver)
    monkeypatch.setattr(uploads, "call", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(uploads, "pinned", lambda size: allocate(size).owner)
    return uploads.UploadQueue(None, allocate)


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("count", [1, 1 << 20, (2 << 20) + 12345])
def test_every_piece_arrives_and_not_before_its_time(uploads, busy, count):
    values, target = np.arange(1, count + 1, dtype=np.float32), Pointer(allocate(4 * count + 8), 4)
    uploads.send(target, values, busy)
    assert uploads.holds(target.buffer) == busy == (not target.view(count).any())
    uploads.release()
    np.testing.assert_array_equal(target.buffer.owner.view(np.float32), np.pad(values, 1))
