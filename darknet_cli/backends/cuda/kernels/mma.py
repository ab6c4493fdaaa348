"""The PTX instructions of the tensor-core (MMA) kernels, each as the reference in plain Python that the simulator runs.

Addresses in shared memory are in bytes. `like` is any pointer to the 16-bit type that is being multiplied.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_cli.backends.cuda.kernels.threads import WARP, current
from darknet_cli.kernels.lang.memory import Pointer, upcast


def cp_async(address: int, source: Pointer, index: int, count: int, width: int) -> None:
    """cp.async: fill `width` items of shared memory with `count` from source[index] on, and then zeros."""
    assert address % (2 * width) == 0 and (count == 0 or (source + index).address % (2 * width) == 0)
    items = np.zeros(width, np.uint16)
    if count:
        items[:count] = (source + index).view(count).view(np.uint16)
    current.copies[-1].append(lambda: np.copyto(_shared_items()[address // 2 :][:width], items))


def cp_async_commit() -> None:
    """cp.async.commit_group."""
    current.copies.append([])


def cp_async_wait(pending: int) -> None:
    """cp.async.wait_group: wait until at most the latest `pending` groups of this thread's copies are in flight."""
    while len(current.copies) > pending + 1:
        for land in current.copies.pop(0):
            land()


def load_global(target: Pointer, slot: int, source: Pointer, index: int, count: int, width: int) -> None:
    """ld.global: `width` items from source[index] on into the registers from target[slot] on; zeros if `count` is 0."""
    assert count == 0 or (source + index).address % (2 * width) == 0
    (target + slot).view(width // 2).view(np.uint16)[:] = (source + index).view(width).view(np.uint16) if count else 0


def store_shared(address: int, source: Pointer, slot: int, count: int, width: int) -> None:
    """st.shared: fill `width` items with `count` from the registers at source[slot] on, and then zeros."""
    assert address % (2 * width) == 0
    items = (source + slot).view(width // 2).view(np.uint16)
    _shared_items()[address // 2 :][:width] = np.where(np.arange(width) < count, items, 0)


def ldmatrix(target: Pointer, index: int, address: int, transposed: int) -> None:
    """ldmatrix: a warp loads four 8 × 8 matrices. Each lane names one row, and gets two items of each matrix."""
    starts = np.array(current.exchange(address)).reshape(4, 8, 1) // 2
    matrices = _shared_items()[starts + np.arange(8)]
    pairs = (matrices.swapaxes(1, 2) if transposed else matrices).reshape(4, WARP, 2)
    (target + index).view(4).view(np.uint16)[:] = pairs[:, current.index % WARP].ravel()


def mma_sync(acc: Pointer, index: int, a: Pointer, i: int, b: Pointer, j: int, like: Pointer) -> None:
    """mma.sync.m16n8k16: a warp adds the product of the fragments at a[i] and b[j] to four accumulators a lane."""
    mine = np.concatenate([(a + i).view(4).view(np.uint16), (b + j).view(2).view(np.uint16)])
    blocks = _values(np.array(current.exchange(mine)), like).reshape(8, 4, 6, 2).transpose(2, 0, 1, 3).reshape(6, 8, 8)
    product = np.block([[blocks[0], blocks[2]], [blocks[1], blocks[3]]]) @ np.hstack(list(blocks[4:])).T
    (acc + index).view(4)[:] += _lane_fragment(product)


def mma_sync_k8(acc: Pointer, index: int, a: Pointer, i: int, b: Pointer, j: int, like: Pointer) -> None:
    """mma.sync.m16n8k8, Turing's largest. Its fragments are the first or the second half of those above."""
    mine = np.concatenate([(a + i).view(2).view(np.uint16), (b + j).view(1).view(np.uint16)])
    blocks = _values(np.array(current.exchange(mine)), like).reshape(8, 4, 3, 2).transpose(2, 0, 1, 3).reshape(3, 8, 8)
    (acc + index).view(4)[:] += _lane_fragment(np.vstack(list(blocks[:2])) @ blocks[2].T)


@dataclass(frozen=True)
class WgmmaShape:
    """Which wgmma instruction is meant."""

    columns: int
    transposed: bool


def shared_address(address: int) -> int:
    """As the hardware counts: on a GPU, a block's own shared memory does not start at 0."""
    return address


def fence_proxy_async() -> None:
    """fence.proxy.async: let wgmma see what this thread's copies have written."""


def wgmma_fence() -> None:
    """wgmma.fence."""


def wgmma(acc: Pointer, index: int, a: int, b: int, shape: WgmmaShape, like: Pointer) -> None:
    """wgmma: four warps start to add the product of 64 × 16 and 16 × `shape.columns` items to their accumulators."""
    columns, transposed = shape.columns, shape.transposed
    rows = current.index // WARP % 4 * 16 + np.arange(16)
    left, right = _operand(a, rows, transposed), _operand(b, np.arange(columns), transposed)
    (acc + index).view(columns // 2)[:] += _lane_fragment(_values(left, like) @ _values(right, like).T)


def wgmma_commit() -> None:
    """wgmma.commit_group."""


def wgmma_wait(pending: int) -> None:
    """wgmma.wait_group."""


def _shared_items() -> NDArray[np.uint16]:
    items: NDArray[np.uint16] = current.shared.buffer.owner.view(np.uint16)
    return items


def _values(bits: NDArray[np.uint16], like: Pointer) -> NDArray[np.float32]:
    return upcast(bits, like.dtype)


def _operand(descriptor: int, outer: NDArray[Any], transposed: int) -> NDArray[np.uint16]:
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    outer, depth = outer[:, None], np.arange(16)
    row, column = (depth, outer) if transposed else (outer, depth)
    address = start + row // 8 * stride + row % 8 * 128 + column // 64 * leading + column % 64 * 2
    items: NDArray[np.uint16] = _shared_items()[(address ^ address >> 3 & 0x70) // 2]
    return items


def _lane_fragment(product: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of each 16 × 8 block, a lane holds two adjacent columns in two rows that are 8 apart."""
    row, pair = divmod(current.index % WARP, 4)
    return product.reshape(2, 8, -1, 4, 2)[:, row, :, pair].swapaxes(0, 1).ravel()
