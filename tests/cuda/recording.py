"""A card that runs nothing, and notes the kernels that it is given."""

from darknet_cli.backends.cuda.gpu import Chip
from darknet_cli.backends.cuda.jobs import job_for
from darknet_cli.kernels.lang.memory import Buffer

CHIPS = {
    "sm_75": Chip((7, 5), 40, 64 * 1024, resident_threads=1024),
    "sm_80": Chip((8, 0), 108, 163 * 1024),
    "sm_90": Chip((9, 0), 132, 227 * 1024),
}


class RecordingCard:
    name = "no card"

    def __init__(self, chip):
        self.chip, self.kernels = chip, []

    def allocate(self, size):
        return Buffer(0, None)

    def upload(self, target, array):
        pass

    def release_uploads(self):
        pass

    def load(self, sequences):
        self.kernels += [
            kernel for sequence in sequences for item in sequence for kernel in getattr(item, "kernels", [item])
        ]
        return [None] * len(sequences)

    def jobs(self):
        return {job_for(kernel, self.chip.capability)[0]: kernel for kernel in self.kernels}
