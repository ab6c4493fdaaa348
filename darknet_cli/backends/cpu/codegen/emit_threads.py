"""LLVM IR for the thread pool's atomics and calls. Runs in compiler processes only."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from darknet_cli.backends.compilation.extending import I32, I64, Site, primitive
from darknet_cli.backends.compilation.vectors import call
from darknet_cli.backends.cpu.codegen import intrinsics
from darknet_cli.backends.cpu.isa import Machine

VOID = ir.VoidType()
FTZ_AND_DAZ = 0x8040  # MXCSR's flush-to-zero and denormals-are-zero bits.


def _word(site: Site) -> Any:
    return site.builder.inttoptr(site.integer(0), I64.as_pointer())


def _call_address(site: Site, *arguments: Any) -> None:
    kind = ir.FunctionType(I32, [argument.type for argument in arguments])
    site.builder.call(site.builder.inttoptr(site.integer(0), kind.as_pointer()), arguments)


def install_threads(machine: Machine) -> None:
    x86 = machine.triple.startswith("x86")

    @primitive(intrinsics.atomic_load, types.int64)
    def atomic_load(site: Site) -> Any:
        return site.builder.load_atomic(_word(site), "acquire", 8)

    @primitive(intrinsics.atomic_store, types.void)
    def atomic_store(site: Site) -> None:
        site.builder.store_atomic(site.integer(1), _word(site), "release", 8)

    @primitive(intrinsics.atomic_add, types.int64)
    def atomic_add(site: Site) -> Any:
        return site.builder.atomic_rmw("add", _word(site), site.integer(1), "acq_rel")

    @primitive(intrinsics.atomic_cas, types.boolean)
    def atomic_cas(site: Site) -> Any:
        outcome = site.builder.cmpxchg(_word(site), site.integer(1), site.integer(2), "acq_rel", "acquire")
        return site.builder.extract_value(outcome, 1)

    @primitive(intrinsics.call_kernel, types.void)
    def call_kernel(site: Site) -> None:
        # Numba's convention starts with room for a result and for an exception; kernels use neither.
        room = cgutils.alloca_once(site.builder, I64)
        _call_address(site, room, room, *map(site.integer, (1, 2, 3)))

    @primitive(intrinsics.call_c, types.void)
    def call_c(site: Site) -> None:
        _call_address(site, site.cast(1, types.int32))

    @primitive(intrinsics.spin_pause, types.void)
    def spin_pause(site: Site) -> None:
        if x86:
            call(site.builder, "llvm.x86.sse2.pause", VOID)
        else:
            site.builder.fence("seq_cst")  # It takes about as long. Arm's own hint does nothing on most cores.

    def set_mode(builder: Any, mode: Any) -> None:
        call(builder, "llvm.x86.sse.ldmxcsr", VOID, cgutils.alloca_once_value(builder, mode))

    @primitive(intrinsics.flush_denormals, types.int32)
    def flush_denormals(site: Site) -> Any:
        if not x86:
            return I32(0)
        slot = cgutils.alloca_once(site.builder, I32)
        call(site.builder, "llvm.x86.sse.stmxcsr", VOID, slot)
        mode = site.builder.load(slot)
        set_mode(site.builder, site.builder.or_(mode, I32(FTZ_AND_DAZ)))
        return mode

    @primitive(intrinsics.restore_float_mode, types.void)
    def restore_float_mode(site: Site) -> None:
        if x86:
            set_mode(site.builder, site.values[0])
