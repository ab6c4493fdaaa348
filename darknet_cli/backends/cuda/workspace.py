"""The memory that a program's kernels need beside its values."""

from darknet_cli.backends.cuda.gpu import Gpu
from darknet_cli.backends.cuda.kernels.threads import round_up
from darknet_cli.graph.values import ITEM_BYTES
from darknet_cli.kernels.lang.memory import Buffer, Pointer

ALIGNMENT = 256


class Workspace:
    """Hands out places first, and allocates once their total is known."""

    def __init__(self) -> None:
        self._lasting, self._scratch, self._side_scratch = (Buffer(0, None) for _ in range(3))
        self._sizes = dict.fromkeys([self._lasting, self._scratch, self._side_scratch], 0)
        self._lending, self._lent = self._scratch, 0
        self._zeros: dict[tuple[int, str, Buffer], Pointer] = {}

    def keep(self, count: int, dtype: str = "float32") -> Pointer:
        """Memory that starts at zero and is the caller's for good."""
        place = Pointer(self._lasting, self._sizes[self._lasting], dtype)
        self._sizes[self._lasting] += round_up(count * ITEM_BYTES[dtype], ALIGNMENT)
        return place

    def zeros(self, count: int, dtype: str = "float32") -> Pointer:
        """Memory that every kernel leaves at zero, shared by those that cannot run at the same time."""
        if (key := (count, dtype, self._lending)) not in self._zeros:
            self._zeros[key] = self.keep(count, dtype)
        return self._zeros[key]

    def begin_call(self, aside: bool) -> None:
        """A call that is `aside` may run at the same time as those that are not."""
        self._lending, self._lent = self._side_scratch if aside else self._scratch, 0

    def borrow(self, count: int, dtype: str = "float32") -> Pointer:
        """Memory that is the caller's until the next call begins."""
        place = Pointer(self._lending, self._lent, dtype)
        self._lent += round_up(count * ITEM_BYTES[dtype], ALIGNMENT)
        self._sizes[self._lending] = max(self._sizes[self._lending], self._lent)
        return place

    def allocate(self, card: Gpu) -> None:
        for buffer, size in self._sizes.items():
            memory = card.allocate(size)
            buffer.address, buffer.owner = memory.address, memory.owner
