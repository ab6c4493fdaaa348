"""The state that the launchers of one program share while it is built."""

from collections.abc import Hashable, Sequence
from typing import Any

from numpy.typing import NDArray

from darknet_cli.backends.cpu.gemm.formats import GemmFormat
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.isa import InstructionSet
from darknet_cli.backends.cpu.runtime.memory import ALIGNMENT, allocate
from darknet_cli.backends.cpu.runtime.step import Step
from darknet_cli.backends.workspace import Workspace
from darknet_cli.kernels.lang.memory import Pointer

TASKS_PER_THREAD = 8  # Enough to even out a thread that starts late or runs slowly.
MIN_THREAD_CYCLES = 1000  # Less work than this is not worth another core's cache misses.
MIN_TASK_CYCLES = 100_000  # A smaller task is not worth stealing.


class BuildContext:
    def __init__(
        self, instructions: InstructionSet, threads: int, training: bool, formats: Sequence[GemmFormat]
    ) -> None:
        self.instructions, self.threads, self.training = instructions, threads, training
        self.formats = formats  # Those that a GEMM may use.
        self.lanes = instructions.lanes
        self.preparation: list[Step] = []  # Runs whenever the weights have changed.
        self.packed: dict[Hashable, PackedWeights] = {}
        self.workspace = Workspace(ALIGNMENT, allocate)

    def tasks(self, items: int, cycles: float) -> int:
        """The number of tasks for so many items, which take so many cycles in all."""
        if self.threads == 1:
            return 1
        sharing = min(self.threads, cycles / MIN_THREAD_CYCLES)
        count = max(1, int(min(items, max(sharing, cycles / MIN_TASK_CYCLES), self.threads * TASKS_PER_THREAD)))
        return count if count < self.threads else count - count % self.threads

    def constant(self, array: NDArray[Any]) -> Pointer:
        pointer = Pointer(allocate(4 * array.size))
        pointer.view(array.size)[:] = array.ravel()
        return pointer
