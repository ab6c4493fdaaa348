"""The CPU's rounding to bfloat16, against the reference `downcast`."""

from dataclasses import replace

import numpy as np
import pytest

from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.gemm.formats import FLOAT32
from darknet_cli.backends.cpu.isa import this_machine
from darknet_cli.backends.cpu.portable import steps_of
from darknet_cli.backends.cpu.runtime.loader import KernelLoader
from darknet_cli.backends.cpu.runtime.memory import allocate
from darknet_cli.backends.cpu.runtime.step_table import StepTable
from darknet_cli.backends.cpu.runtime.thread_pool import ThreadPool
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.memory import Pointer, Tensor, downcast, upcast
from darknet_cli.kernels.ops.elementwise import copy


@pytest.mark.parametrize("native", [False, True])
def test_stores_round_to_nearest_even_and_keep_every_nan(native):
    machine = this_machine()
    if not (machine.native_bfloat16 if native else machine.instructions.bfloat16_storage):
        pytest.skip("this processor lacks the instructions")
    if not native:
        machine = replace(machine, model=machine.instructions.model, features="")
    # Every bfloat16, with the dropped half at zero, around the tie, and full.
    bits = (np.arange(1 << 16)[:, None] << 16 | [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF]).astype(np.uint32).ravel()
    values, shape = bits.view(np.float32), Shape(1, 1, 1, bits.size)
    source, target = Pointer(allocate(4 * bits.size)), Pointer(allocate(2 * bits.size), dtype="bfloat16")
    source.view(bits.size)[:] = values
    (launch,) = copy(Tensor.at(source, shape), Tensor.at(target, shape))
    loader, context = KernelLoader(machine), BuildContext(machine.instructions, 1, False, [FLOAT32])
    ThreadPool(1, loader).run(StepTable(steps_of(launch, context), loader), range(1))

    flushed = np.where(bits & 0x7F800000, bits, 0).view(np.float32)  # The thread pool takes denormals for zero.
    wanted = upcast(downcast(flushed, "bfloat16"), "bfloat16")
    np.testing.assert_array_equal(upcast(target.view(bits.size), "bfloat16"), wanted)
