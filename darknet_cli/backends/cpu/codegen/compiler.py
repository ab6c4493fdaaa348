"""Compiling one CPU kernel to an object file. Runs in compiler processes only."""

from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from darknet_cli.backends.compilation.extending import I64, OPTIONS, Site, assemble, numba_type, register_bodies
from darknet_cli.backends.compilation.jobs import Job, key_of
from darknet_cli.backends.cpu.codegen.emit_integers import install_integers
from darknet_cli.backends.cpu.codegen.emit_memory import ITEM_TYPES, CpuVectors
from darknet_cli.backends.cpu.codegen.emit_packing import install_packing
from darknet_cli.backends.cpu.codegen.emit_threads import install_threads
from darknet_cli.backends.cpu.codegen.emit_winograd import install_transforms
from darknet_cli.backends.cpu.gemm.microkernel import install_microkernel
from darknet_cli.backends.cpu.isa import Machine

ENTRY = types.void(types.CPointer(types.int64), types.int64, types.CPointer(types.float32))


def _stop_at_llvm_ir() -> None:
    """Numba would make the host's machine code for every helper. None is run, and the target may be another."""
    JITCodeLibrary._finalize_specific = lambda library: None
    JITCPUCodegen.set_env = lambda *_: None


@cache
def _install(machine: Machine) -> None:
    llvm.initialize_native_asmparser()
    _stop_at_llvm_ir()
    vectors = CpuVectors(machine)
    vectors.install()
    install_microkernel(vectors)
    install_transforms(vectors)
    install_integers(vectors)
    install_packing(vectors)
    install_threads(machine)


def compile_kernel(job: Job) -> bytes:
    """Its one symbol calls `kernel(arguments, task, scratch)`, reading the arguments from an array of words."""
    assert isinstance(job.target, Machine)
    return _optimised(*translate(job), f"kernel_{key_of(job)}", job.target)


def translate(job: Job) -> tuple[str, str]:
    """The kernel's LLVM IR, and the name of its entry."""
    _install(job.target)
    register_bodies()
    cpu_target.target_context.refresh()
    kernel: Any = job.signature.fields[0].detail
    signature = job.signature.fields[1]
    kind = numba_type(signature, cpu_target.typing_context, ITEM_TYPES)

    def emit(*state: Any) -> Any:
        site = Site(*state)
        site.builder.function.attributes.alignstack = 64  # Or every spilled vector would straddle two cache lines.
        words = (site.builder.load(site.builder.gep(site.values[0], [I64(index)])) for index in count())
        return assemble(site, signature, kind, words)

    unpack = intrinsic(lambda typing_context, words: (kind(words), emit))

    def entry(words: Any, task: int, scratch: Any) -> None:
        kernel(unpack(words), task, scratch)

    (result,) = numba.njit(ENTRY, no_cpython_wrapper=True, **OPTIONS)(entry).overloads.values()
    return result.library.get_llvm_str(), result.fndesc.mangled_name


def _optimised(text: str, entry: str, symbol: str, machine: Machine) -> bytes:
    target = machine.target()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    for defined in (*module.functions, *module.global_variables):
        if not defined.is_declaration:
            defined.linkage = "external" if defined.name == entry else "internal"
    module.get_function(entry).name = symbol
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False  # Kernels are in vectors already.
    passes = llvm.create_pass_builder(target, tuning)
    passes.getModulePassManager().run(module, passes)
    code: bytes = target.emit_object(module)
    return code
