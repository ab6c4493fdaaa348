"""What a kernel is compiled for: its signature, the card's architecture, and what is known of its addresses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from darknet_cli.backends.compilation.cache import Job
from darknet_cli.backends.compilation.signature import Signature, split
from darknet_cli.backends.cuda.kernels.portable import Mapping, Summing
from darknet_cli.backends.cuda.kernels.products import Product
from darknet_cli.backends.cuda.kernels.threads import LANES, Kernel
from darknet_cli.kernels.lang.memory import Pointer, Tensor

COMPILER = "darknet_cli.backends.cuda.compiler.entry"
VECTOR_BYTES = 16
MOST_THREADS = 256

# A letter for each run-time word of a kernel's arguments.
NUMBER, WHOLE_RUNS = "n", "r"  # Any 32 bits; a multiple of the lanes.
POINTER, ALIGNED, MISALIGNED = "p", "A", "M"


class Target(NamedTuple):
    capability: tuple[int, int]
    words: str
    restricted: bool  # No thread reads through one pointer what it has written through another.
    threads: int  # At most, in a block.
    blocks: int  # That should fit on a multiprocessor, which limits the registers.


def job_for(kernel: Kernel, capability: tuple[int, int]) -> tuple[Job, list[Any]]:
    """The job, and the kernel's run-time words."""
    words: list[Any] = []
    signature = split((kernel.body, kernel.arguments), words)
    letters = [POINTER if type(word) is Pointer else NUMBER for word in words]
    restricted = isinstance(kernel.arguments, Mapping | Product)
    if restricted or isinstance(kernel.arguments, Summing):
        _note_alignment(signature, words, letters, iter(range(len(words))))
    threads = kernel.threads if kernel.resident > 1 else max(kernel.threads, MOST_THREADS)
    return Job(COMPILER, Target(capability, "".join(letters), restricted, threads, kernel.resident), signature), words


def _note_alignment(signature: Signature, words: list[Any], letters: list[str], places: Iterator[int]) -> None:
    """Loads test their alignment. Told this much, the compiler settles most tests, and drops the other branch."""
    if signature.detail is Tensor and all(field.kind != "fixed" for field in signature.fields):
        data, *_, image, row, pixel = (next(places) for _ in signature.fields)
        if words[data].offset % VECTOR_BYTES == 0 and all(words[at] % LANES == 0 for at in (image, row, pixel)):
            letters[data], letters[image], letters[row], letters[pixel] = ALIGNED, *WHOLE_RUNS * 3
    elif signature.kind == "tuple":
        for field in signature.fields:
            _note_alignment(field, words, letters, places)
    elif signature.kind == "pointer":
        at = next(places)
        letters[at] = MISALIGNED if words[at].offset % VECTOR_BYTES else ALIGNED
    elif signature.kind in ("int", "float"):
        next(places)
