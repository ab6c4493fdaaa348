"""All-reduce over the GPUs of all ranks, by NCCL, on a stream of their own."""

from functools import cache

import numpy as np
from nccl.bindings import nccl

from darknet_cli.backends.cuda.driver.calls import new_event, new_stream, stream_wait
from darknet_cli.backends.cuda.driver.gpu import DriverGpu
from darknet_cli.errors import DarknetError
from darknet_cli.kernels.lang.memory import Pointer
from darknet_cli.ranks import ranks


class Communicator:
    def __init__(self, gpu: DriverGpu) -> None:
        self._gpu = gpu
        gpu.release_uploads()  # This also makes the GPU's context current, which is how NCCL finds it.
        name = bytearray(ranks().run_on_root(lambda: bytes(nccl.get_unique_id())))
        self._handle = nccl.comm_init_rank_scalable(ranks().world_size, ranks().rank, 1, name, 0)
        self._stream, self._event = new_stream(), new_event()

    def start(self, values: Pointer, count: int) -> None:
        self._gpu.release_uploads()
        stream_wait(self._gpu.stream, self._stream, self._event)
        kind, address = int(nccl.DataType.Float32), values.address
        nccl.all_reduce(address, address, count, kind, int(nccl.RedOp.Sum), self._handle, int(self._stream))

    def finish(self) -> None:
        stream_wait(self._stream, self._gpu.stream, self._event)


def load_library() -> None:
    nccl.get_version()  # The bindings load it at their first call.


@cache
def open_communicator(gpu: DriverGpu) -> Communicator:
    """A communicator whose trial all-reduce has come out right."""
    trial, count = np.arange(4096, dtype=np.float32), ranks().world_size
    values = Pointer(gpu.allocate(trial.nbytes))
    try:
        communicator = Communicator(gpu)
        gpu.upload(values, trial * (ranks().rank + 1))
        communicator.start(values, trial.size)
        communicator.finish()
    except nccl.NCCLError as error:
        raise DarknetError(str(error)) from None
    if not np.allclose(gpu.download(values, trial.size), trial * (count * (count + 1) // 2)):
        raise DarknetError("a trial sum came out wrong")
    return communicator
