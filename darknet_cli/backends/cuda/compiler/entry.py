"""From a job to a cubin, with no driver. Every call into numba-cuda's compiler is here."""

# ruff: noqa: E402
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda.bindings import nvjitlink
from llvmlite import ir

# numba-cuda 0.30 still overloads this function, which NumPy 2.5 has dropped.
vars(np).setdefault("row_stack", lambda arrays: np.vstack(arrays))

from numba import cuda, types
from numba.cuda import dispatcher
from numba.cuda.extending import intrinsic

from darknet_cli.backends.compilation.extending import I32, I64, Site, assemble, numba_type, register_bodies
from darknet_cli.backends.compilation.jobs import Job
from darknet_cli.backends.compilation.signature import Signature
from darknet_cli.backends.compilation.vectors import call
from darknet_cli.backends.cuda import jobs
from darknet_cli.backends.cuda.compiler import mma  # noqa: F401 (registers its primitives)
from darknet_cli.backends.cuda.compiler.lanes import ITEM_TYPES, ThreadLanes, is_aligned
from darknet_cli.backends.cuda.compiler.legalize import legalize
from darknet_cli.backends.cuda.compiler.ptx import ptx
from darknet_cli.backends.cuda.kernels.threads import LANES

ThreadLanes(LANES).install()

# It asks the driver for the architecture of every function that a kernel calls, though their code is the same for all.
dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(7, 5))


def compile_kernel(job: Job) -> bytes:
    assert isinstance(job.target, jobs.Target)
    return assemble_ptx(translate(job), job.target.real_capability)[0]


def translate(job: Job) -> str:
    """The PTX of a kernel named `kernel`. Its parameters are the overflow flag's address and the run-time words."""
    target = job.target
    assert isinstance(target, jobs.Target)
    register_bodies()

    def emit(context: Any, *state: Any) -> Any:
        _enter(Site(context, *state), job.signature, target)
        return context.get_dummy_value()

    launch = intrinsic(lambda typing_context, words: (types.void(words), emit))

    def kernel(flag: int, words: Any) -> None:
        launch(words)

    context = cuda.descriptor.cuda_target.typing_context
    context.refresh()
    kinds = types.void(types.int64, types.Tuple(list(_word_types(job.signature))))
    bounds = target.threads, target.blocks
    text: str = cuda.compile_ptx(kernel, kinds, cc=target.architecture, opt=True, launch_bounds=bounds)[0]
    return legalize(text.replace(_find(r"\.entry (\w+)", text), "kernel"), target.architecture)


def assemble_ptx(text: str, capability: tuple[int, int] | None = None) -> tuple[bytes, str]:
    """The cubin, and the assembler's report of registers and spills."""
    architecture = "sm_{}{}".format(*capability) if capability else _find(r"\.target (\w+)", text)
    options = [f"-arch={architecture}", "-Xptxas=-v", "-no-cache"]
    linker, source = nvjitlink.create(len(options), options), text.encode()
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        return _fetch(linker, "linked_cubin"), _fetch(linker, "info_log").decode()
    except nvjitlink.nvJitLinkError as error:
        raise RuntimeError(_fetch(linker, "error_log").decode()) from error
    finally:
        nvjitlink.destroy(linker)


def _fetch(linker: int, what: str) -> bytes:
    content = bytearray(getattr(nvjitlink, f"get_{what}_size")(linker))
    if content:
        getattr(nvjitlink, f"get_{what}")(linker, content)
    return bytes(content)


def _find(pattern: str, text: str) -> str:
    return str(re.findall(pattern, text)[0])


def _word_types(signature: Signature) -> Iterator[Any]:
    if signature.kind == "pointer":
        yield types.CPointer(ITEM_TYPES[str(signature.detail)])
    elif signature.kind in ("int", "float"):
        yield types.int32
    for field in signature.fields:
        yield from _word_types(field)


def _enter(site: Site, signature: Signature, target: jobs.Target) -> None:
    builder, context = site.builder, site.context
    parameters = builder.function.args[len(builder.function.args) - len(target.words) :]
    words = [_as_promised(builder, *pair, target) for pair in zip(parameters, target.words, strict=True)]
    if target.dependent_launch:
        # It may have been started before the previous kernel's writes are visible.
        ptx(builder, "griddepcontrol.wait;")
    body, kind = numba_type(signature, context.typing_context, ITEM_TYPES)
    arguments = assemble(site, signature.fields[1], kind, iter(words))
    context.get_function(body, context.typing_context.resolve_function_type(body, (kind,), {}))(builder, [arguments])


def _as_promised(builder: Any, parameter: Any, letter: str, target: jobs.Target) -> Any:
    if letter in (jobs.NUMBER, jobs.LANE_MULTIPLE):
        return builder.sext(builder.and_(parameter, I32(-LANES if letter == jobs.LANE_MULTIPLE else -1)), I64)
    if target.noalias:
        parameter.add_attribute("noalias")
    if letter == jobs.ALIGNED:
        parameter.attributes.align = jobs.VECTOR_BYTES
    if letter == jobs.MISALIGNED:
        call(builder, "llvm.assume", ir.VoidType(), builder.not_(is_aligned(builder, parameter)))
    return parameter
