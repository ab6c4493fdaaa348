"""The processor that kernels are compiled for."""

import os
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from darknet_cli.errors import DarknetError


@dataclass(frozen=True)
class Tile:
    """The block of a matrix product that stays in registers."""

    rows: int
    vectors: int
    lanes: int
    half: bool = False  # Its operands are int16. This and the next are explained in `shortening`.
    paired: bool = False
    pooled: bool = False  # Four rows in a row make one result: their maximum.

    @property
    def rows_per_result(self) -> int:
        return 4 if self.pooled else 1

    @property
    def results(self) -> int:
        return self.rows // self.rows_per_result

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def per_word(self) -> int:
        return 2 if self.half else 1

    @property
    def group(self) -> int:
        """The steps of depth that go together."""
        return 4 if self.paired else 1

    @property
    def column_header(self) -> int:
        return self.half + self.paired


@dataclass(frozen=True)
class InstructionSet:
    name: str
    features: str  # What LLVM reports of a processor that has it.
    triple: str
    model: str  # The oldest such processor.
    lanes: int
    tile_shapes: tuple[tuple[int, int], ...]  # Rows and vectors, best first. Each leaves registers for its operands.
    masked_loads: bool = False  # Whether those cost no more than plain ones.
    masked_stores: bool = False
    short_product: str = ""  # LLVM's name for multiplying int16 and adding up neighbours, if that beats float32.
    paired_shapes: tuple[tuple[int, int], ...] = ()  # For int16, where adding has units of its own.

    def tiles(self, half: bool = False, may_pair: bool = True) -> list[Tile]:
        paired = half and may_pair and bool(self.paired_shapes)
        shapes = self.paired_shapes if paired else self.tile_shapes
        return [Tile(rows, vectors, self.lanes, half, paired) for rows, vectors in shapes]


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_32_REGISTERS, _16_REGISTERS = ((6, 4), (8, 3), (12, 2), (12, 1)), ((6, 2), (4, 3), (4, 2), (12, 1))
_PAIRED = (5, 4), (6, 3), (8, 2), (12, 1)
_AVX512 = InstructionSet(
    "avx512", "avx512bw", _X86, "skylake-avx512", 16, _32_REGISTERS, True, True, "llvm.x86.avx512.pmaddw.d.512"
)
INSTRUCTION_SETS = {
    each.name: each
    for each in (
        # Only AMD has SSE4a.
        replace(_AVX512, name="avx512-amd", features="avx512bw sse4a", model="znver4", paired_shapes=_PAIRED),
        _AVX512,
        InstructionSet("avx2", "avx2", _X86, "haswell", 8, _16_REGISTERS, True, False, "llvm.x86.avx2.pmadd.wd"),
        InstructionSet("neon", "neon", _ARM, "generic", 4, _32_REGISTERS),
        InstructionSet("generic", "", _X86, "x86-64", 4, _16_REGISTERS),
    )
}


@dataclass(frozen=True)
class Machine:
    instructions: InstructionSet
    triple: str
    model: str
    features: str

    @classmethod
    def oldest_with(cls, instructions: InstructionSet) -> "Machine":
        return cls(instructions, instructions.triple, instructions.model, "")

    def target(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.model, features=self.features, opt=3, jit=True)


def this_machine() -> Machine:
    """The host, or the older instruction set that DARKNET_ISA holds it to."""
    return _machine(os.environ.get("DARKNET_ISA", ""))


@cache
def _machine(wanted: str) -> Machine:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if triple.startswith(("aarch64", "arm64")):
        features["neon"] = True  # Every 64-bit Arm has it, though not every system says so.
    usable = {name: each for name, each in INSTRUCTION_SETS.items() if all(map(features.get, each.features.split()))}
    best = next(iter(usable.values()))
    if wanted in ("", best.name):
        return Machine(best, triple, llvm.get_host_cpu_name(), features.flatten())
    if wanted not in usable:
        raise DarknetError(f"DARKNET_ISA is {wanted!r}, but this processor can run only {', '.join(usable)}")
    return Machine(usable[wanted], triple, usable[wanted].model if triple.startswith("x86") else "generic", "")
