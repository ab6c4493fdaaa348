"""The machine code of `kernels.threads`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from darknet_cli.backends.compilation.extending import F32, I32, I64, Site, primitive
from darknet_cli.backends.compilation.vectors import call
from darknet_cli.backends.cuda.compiler.lanes import SharedPointer, vector_of
from darknet_cli.backends.cuda.compiler.ptx import ptx
from darknet_cli.backends.cuda.kernels import threads

SHARED_SPACE = 3
SHARED_NAME = "shared_memory"
SWIZZLE_PERIOD = 1024  # wgmma swizzles by absolute address.
BLOCK = types.UniTuple(types.int32, 3)


def _special_register(builder: Any, name: str, limit: int) -> Any:
    """The mask changes nothing, but tells the compiler that the value is small and not negative."""
    return builder.and_(call(builder, f"llvm.nvvm.read.ptx.sreg.{name}", I32), I32(limit - 1))


@primitive(threads.thread_index, types.int32)
def _thread_index(site: Site) -> Any:
    return _special_register(site.builder, "tid.x", 1024)


@primitive(threads.block_size, types.int32)
def _block_size(site: Site) -> Any:
    return _special_register(site.builder, "ntid.x", 2048)


@primitive(threads.block_index, BLOCK)
def _block_index(site: Site) -> Any:
    return site.context.make_tuple(
        site.builder, BLOCK, [_special_register(site.builder, f"ctaid.{a}", 2**31) for a in "xyz"]
    )


@primitive(threads.sync_threads, types.void)
def _sync_threads(site: Site) -> None:
    ptx(site.builder, "bar.sync 0;")


def shared_memory(builder: Any) -> Any:
    module = builder.module
    if SHARED_NAME not in module.globals:
        variable = ir.GlobalVariable(module, ir.ArrayType(F32, 0), SHARED_NAME, SHARED_SPACE)
        variable.linkage, variable.align = "external", SWIZZLE_PERIOD
    return module.globals[SHARED_NAME]


@primitive(threads.shared_floats, SharedPointer())
def _shared_floats(site: Site) -> Any:
    first = site.builder.gep(shared_memory(site.builder), [I32(0), I32(0)])
    return site.builder.addrspacecast(first, F32.as_pointer())


@primitive(threads.store_pair, types.void)
def _store_pair(site: Site) -> None:
    builder, pair = site.builder, vector_of(site.builder, list(site.values[2:]))
    builder.store(pair, builder.bitcast(site.address(), pair.type.as_pointer()), align=8)


@primitive(threads.registers, types.CPointer(types.float32))
def _registers(site: Site) -> Any:
    kind = ir.ArrayType(F32, threads.MAX_REGISTERS)
    return site.builder.gep(cgutils.alloca_once_value(site.builder, kind(None)), [I32(0), I32(0)])


@primitive(threads.atomic_increment, types.int32)
def _atomic_increment(site: Site) -> Any:
    return site.builder.atomic_rmw("add", site.values[0], I32(1), "monotonic")


@primitive(threads.take_ticket, types.int32)
def _take_ticket(site: Site) -> Any:
    builder = site.builder
    counter, last = site.address(), builder.sub(site.cast(2, types.int32), I32(1))
    return ptx(builder, "fence.acq_rel.gpu; atom.inc.u32 $0, [$1], $2; fence.acq_rel.gpu;", [I32], counter, last)[0]


@primitive(threads.i32, types.int32)
def _i32(site: Site) -> Any:
    return site.cast(0, types.int32)


@primitive(threads.in_range, types.boolean)
def _in_range(site: Site) -> Any:
    return site.builder.icmp_unsigned("<", site.cast(0, types.int32), site.cast(1, types.int32))


@primitive(threads.multiply_shift, types.int32)
def _multiply_shift(site: Site) -> Any:
    builder = site.builder
    value, multiplier, shift = (site.cast(position, types.int32) for position in range(3))
    product = builder.mul(builder.zext(builder.shl(value, I32(1)), I64), builder.zext(multiplier, I64))
    return builder.lshr(builder.trunc(builder.lshr(product, I64(32)), I32), shift)
