"""What CPU launchers know and share while one program is being built."""

from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

from darknet_cli.backends.cpu.isa import InstructionSet
from darknet_cli.backends.cpu.product import Packed
from darknet_cli.backends.cpu.step import ALIGNMENT, Step, allocate, parts
from darknet_cli.kernels.lang.memory import Buffer, Pointer

TASKS_PER_THREAD = 8  # Enough to even out a thread that starts late or runs slowly.
LEAST_SHARE = 1000  # Cycles. Less work than this is not worth another core's cache misses.
LEAST_TASK = 100_000  # Nor is a smaller task worth taking from another core.


class Context:
    def __init__(self, instructions: InstructionSet, threads: int, training: bool, half: bool) -> None:
        self.instructions, self.threads, self.training, self.half = instructions, threads, training, half
        self.lanes = instructions.lanes
        self.preparation: list[Step] = []  # Runs whenever the weights have changed.
        self.packed: dict[Hashable, Packed] = {}
        # Launchers point into these two before their sizes are known; `allocate` gives them memory.
        self._workspace, self._workspace_bytes, self._taken = Buffer(0, None), 0, 0
        self._lasting, self._lasting_bytes = Buffer(0, None), 0

    def tasks(self, items: int, cycles: float) -> int:
        """Into how many tasks to cut items that take so many cycles in all."""
        if self.threads == 1:
            return 1
        sharing = min(self.threads, cycles / LEAST_SHARE)
        count = max(1, int(min(items, max(sharing, cycles / LEAST_TASK), self.threads * TASKS_PER_THREAD)))
        return count if count < self.threads else count - count % self.threads

    def free_workspace(self) -> None:
        self._taken = 0

    def workspace(self, floats: int) -> Pointer:
        """Memory that all threads share until `free_workspace`."""
        start, self._taken = self._taken, self._taken + _whole_lines(floats)
        self._workspace_bytes = max(self._workspace_bytes, self._taken)
        return Pointer(self._workspace, start)

    def lasting(self, floats: int) -> Pointer:
        start, self._lasting_bytes = self._lasting_bytes, self._lasting_bytes + _whole_lines(floats)
        return Pointer(self._lasting, start)

    def constant(self, array: NDArray[Any]) -> Pointer:
        pointer = Pointer(allocate(4 * array.size))
        pointer.view(array.size)[:] = array.ravel()
        return pointer

    def other_workspace(self) -> dict[Buffer, Buffer]:
        return {self._workspace: allocate(self._workspace_bytes)}

    def allocate(self) -> None:
        for buffer, size in ((self._workspace, self._workspace_bytes), (self._lasting, self._lasting_bytes)):
            memory = allocate(size)
            buffer.address, buffer.owner = memory.address, memory.owner


def _whole_lines(floats: int) -> int:
    return parts(4 * floats, ALIGNMENT) * ALIGNMENT
