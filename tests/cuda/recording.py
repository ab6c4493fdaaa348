"""A GPU that runs nothing, and notes the kernels that it is given."""

import numpy as np

from darknet_cli.backends.cuda.gpu import GpuSpec
from darknet_cli.backends.cuda.jobs import job_for
from darknet_cli.kernels.lang.memory import Buffer

SPECS = {
    "sm_61": GpuSpec((6, 1), 20, 48 * 1024),
    "sm_70": GpuSpec((7, 0), 80, 96 * 1024),
    "sm_75": GpuSpec((7, 5), 40, 64 * 1024, threads_per_sm=1024),
    "sm_80": GpuSpec((8, 0), 108, 163 * 1024),
    "sm_90": GpuSpec((9, 0), 132, 227 * 1024),
    "sm_120": GpuSpec((12, 0), 84, 99 * 1024, threads_per_sm=1536),
}


class RecordingGpu:
    name = "no GPU"
    host_memory = False

    def __init__(self, spec):
        self.spec, self.kernels = spec, []

    def allocate(self, size):
        return Buffer(0, None)

    def upload(self, target, array):
        pass

    def release_uploads(self):
        pass

    def download(self, source, count):
        return np.zeros(count, source.dtype)

    def holds_upload_to(self, buffer):
        return False

    def load(self, sequences):
        self.kernels += [
            kernel for sequence in sequences for item in sequence for kernel in getattr(item, "kernels", [item])
        ]
        return [None] * len(sequences)

    def jobs(self):
        return {job_for(kernel, self.spec)[0]: kernel for kernel in self.kernels}
