import numpy as np

from darknet_cli.backends.workspace import Workspace
from darknet_cli.kernels.lang.memory import Buffer


def workspace():
    return Workspace(64, lambda size: Buffer(0, np.zeros(size, np.uint8)))


def test_scratch_is_aligned_and_reused_and_persistent_memory_is_not():
    space = workspace()
    pointers = [space.scratch(17), space.scratch(1, "uint8"), space.persistent(1)]
    space.reset_scratch()
    pointers += [space.scratch(1), space.persistent(1)]
    space.allocate()
    assert [pointer.offset for pointer in pointers] == [0, 128, 0, 0, 64]
    assert [pointer.buffer.owner.size for pointer in pointers] == [192, 192, 128, 192, 128]


def test_the_side_stream_shares_neither_scratch_nor_zeros():
    space = workspace()
    scratch, zeros = space.scratch(1), space.zeros(8)
    space.reset_scratch(side_stream=True)
    assert space.scratch(1).buffer is not scratch.buffer and space.zeros(8).offset != zeros.offset
    space.reset_scratch()
    assert space.zeros(8) is zeros


def test_a_replica_gets_its_own_scratch_alone():
    space = workspace()
    scratch, persistent = space.scratch(20), space.persistent(1)
    moved = space.replica_scratch()
    assert moved[scratch.buffer].owner.size == 128 and persistent.buffer not in moved
