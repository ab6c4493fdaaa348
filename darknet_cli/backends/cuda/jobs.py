"""What a kernel is compiled for: its signature, the GPU's architecture, and what is known of its addresses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from darknet_cli.backends.compilation.jobs import Job
from darknet_cli.backends.compilation.signature import Signature, split
from darknet_cli.backends.cuda.gpu import GpuSpec
from darknet_cli.backends.cuda.kernels.gemm import GemmArgs
from darknet_cli.backends.cuda.kernels.portable import MapArgs, SumArgs
from darknet_cli.backends.cuda.kernels.threads import LANES, Kernel
from darknet_cli.kernels.lang.memory import Pointer, Tensor

COMPILER = "darknet_cli.backends.cuda.compiler.entry"
VECTOR_BYTES = 16
MAX_THREADS = 256

# A letter for each run-time word of a kernel's arguments.
NUMBER, LANE_MULTIPLE = "n", "r"  # Any 32 bits; a multiple of the lanes.
POINTER, ALIGNED, MISALIGNED = "p", "A", "M"


class Target(NamedTuple):
    architecture: tuple[int | str, ...]
    real_capability: tuple[int, int] | None  # What to assemble for, if that is newer.
    toolkit: int
    dependent_launch: bool
    words: str
    noalias: bool  # No thread reads through one pointer what it has written through another.
    threads: int  # At most, in a block.
    blocks: int  # That should fit on an SM, which limits the registers.


def job_for(kernel: Kernel, spec: GpuSpec) -> tuple[Job, list[Any]]:
    """The job, and the kernel's run-time words."""
    words: list[Any] = []
    signature = split((kernel.body, kernel.arguments), words)
    letters = [POINTER if type(word) is Pointer else NUMBER for word in words]
    noalias = isinstance(kernel.arguments, MapArgs | GemmArgs)
    if noalias or isinstance(kernel.arguments, SumArgs):
        _note_alignment(signature, words, letters, iter(range(len(words))))
    threads = kernel.threads if kernel.blocks_per_sm > 1 else max(kernel.threads, MAX_THREADS)
    bounds = threads, kernel.blocks_per_sm
    gpu = spec.architecture, spec.real_capability, spec.toolkit
    target = Target(*gpu, spec.has_dependent_launch, "".join(letters), noalias, *bounds)
    return Job(COMPILER, target, signature), words


def _note_alignment(signature: Signature, words: list[Any], letters: list[str], places: Iterator[int]) -> None:
    """Loads test their alignment. Told this much, the compiler settles most tests, and drops the other branch."""
    if signature.detail is Tensor and all(field.kind != "fixed" for field in signature.fields):
        data, *_, image, row, pixel = (next(places) for _ in signature.fields)
        if words[data].offset % VECTOR_BYTES == 0 and all(words[at] % LANES == 0 for at in (image, row, pixel)):
            letters[data], letters[image], letters[row], letters[pixel] = ALIGNED, *LANE_MULTIPLE * 3
    elif signature.kind == "tuple":
        for field in signature.fields:
            _note_alignment(field, words, letters, places)
    elif signature.kind == "pointer":
        at = next(places)
        letters[at] = MISALIGNED if words[at].offset % VECTOR_BYTES else ALIGNED
    elif signature.kind in ("int", "float"):
        next(places)
