"""The workspace: memory that a program's kernels need beside its tensors."""

from collections.abc import Callable

from darknet_cli.graph.values import ITEM_BYTES
from darknet_cli.kernels.lang.memory import Buffer, Pointer


class Workspace:
    """A bump allocator. It hands out pointers first, and `allocate` gives them memory once the sizes are known."""

    def __init__(self, alignment: int, allocate: Callable[[int], Buffer]) -> None:
        """`allocate` gives so many zeroed bytes of the device's memory."""
        self._alignment, self._allocate = alignment, allocate
        self._persistent, self._main_scratch, self._side_scratch = (Buffer(0, None) for _ in range(3))
        self._sizes: dict[Buffer, int] = {}
        self._scratch, self._scratch_used = self._main_scratch, 0
        self._zeros: dict[tuple[int, str, Buffer], Pointer] = {}

    def persistent(self, count: int, dtype: str = "float32") -> Pointer:
        """Memory that starts at zero and is the caller's for good."""
        start = self._sizes.get(self._persistent, 0)
        self._sizes[self._persistent] = start + self._aligned_bytes(count, dtype)
        return Pointer(self._persistent, start, dtype)

    def scratch(self, count: int, dtype: str = "float32") -> Pointer:
        """Memory that is the caller's until the next `reset_scratch`."""
        start = self._scratch_used
        self._scratch_used += self._aligned_bytes(count, dtype)
        self._sizes[self._scratch] = max(self._sizes.get(self._scratch, 0), self._scratch_used)
        return Pointer(self._scratch, start, dtype)

    def reset_scratch(self, side_stream: bool = False) -> None:
        """Kernels on a GPU's side stream run at the same time as the others, so they get scratch of their own."""
        self._scratch, self._scratch_used = self._side_scratch if side_stream else self._main_scratch, 0

    def zeros(self, count: int, dtype: str = "float32") -> Pointer:
        """Memory that every kernel leaves at zero, shared by those that cannot run at the same time."""
        if (key := (count, dtype, self._scratch)) not in self._zeros:
            self._zeros[key] = self.persistent(count, dtype)
        return self._zeros[key]

    def allocate(self) -> None:
        for buffer, size in self._sizes.items():
            memory = self._allocate(size)
            buffer.address, buffer.owner = memory.address, memory.owner

    def replica_scratch(self) -> dict[Buffer, Buffer]:
        """New scratch for a replica of the program, by the buffer that it replaces. Persistent memory stays shared."""
        return {buffer: self._allocate(size) for buffer, size in self._sizes.items() if buffer is not self._persistent}

    def _aligned_bytes(self, count: int, dtype: str) -> int:
        size = count * ITEM_BYTES[dtype]
        return size + -size % self._alignment
