"""Instruction sets with their capabilities, and the processor that kernels are compiled for."""

import ctypes
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from darknet_cli.backends.cpu.gemm.formats import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, INT16_PAIRED, GemmFormat
from darknet_cli.errors import DarknetError

TileShapes = tuple[tuple[int, int], ...]  # mr, and nr in vectors, best first. Each leaves registers for the operands.
AT_HWCAP, HWCAP_BITS = 16, {"fullfp16": 10, "dotprod": 20}  # Linux's HWCAP_ASIMDHP and HWCAP_ASIMDDP.


@dataclass(frozen=True, kw_only=True)
class InstructionSet:
    name: str
    features: str  # LLVM's name for each feature that the processor must have.
    triple: str
    model: str  # The oldest such processor.
    lanes: int
    microkernels: tuple[tuple[GemmFormat, TileShapes], ...]
    half_format: GemmFormat | None = None  # What `-precision half` multiplies in, if any format beats float32.
    half_training_format: GemmFormat | None = None  # The same in training. Weight gradients take no quantized one.
    int16_dot: str = ""  # LLVM's intrinsic that multiplies int16 and adds adjacent products (pmaddwd).
    int8_dot: str = ""  # The instruction that adds four products of unsigned and signed bytes to an int32.
    signed_int8: bool = False  # It takes only signed bytes, so A's are stored less 128. `int8_dot` is an intrinsic.
    by_element: bool = False  # A multiply can take one lane of a register for all lanes, which saves the broadcast.
    masked_memory: bool = True  # It has masked loads and stores, or LLVM's emulation of them will do.
    fast_masked_loads: bool = False  # They cost no more than plain ones.
    fast_masked_stores: bool = False
    bfloat16_storage: bool = False  # It can mask 16-bit lanes, as the last vector of a bfloat16 pixel needs.
    avx512_math: bool = False  # It has the 512-bit vmaxps, vminps and vscalefps.
    fused_filter_transform: bool = False  # Its arithmetic outruns memory, and 24 accumulators fit in its registers.

    def tile_shapes(self, format: GemmFormat) -> TileShapes:
        return dict(self.microkernels)[format]


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_32_REGISTERS, _16_REGISTERS = ((6, 4), (8, 3), (12, 2), (12, 1)), ((6, 2), (4, 3), (4, 2), (12, 1))
_AVX512 = InstructionSet(
    name="avx512",
    features="avx512bw",
    triple=_X86,
    model="skylake-avx512",
    lanes=16,
    microkernels=((FLOAT32, _32_REGISTERS), (INT16, _32_REGISTERS)),
    half_format=INT16,
    int16_dot="llvm.x86.avx512.pmaddw.d.512",
    fast_masked_loads=True,
    fast_masked_stores=True,
    bfloat16_storage=True,
    avx512_math=True,
    fused_filter_transform=True,
)
_AVX512_VNNI = replace(
    _AVX512,
    name="avx512-vnni",
    features="avx512bw avx512vnni",
    model="cascadelake",
    microkernels=(*_AVX512.microkernels, (INT8, _32_REGISTERS)),
    int8_dot="vpdpbusd",
)
# Zen's vector adders are separate from its multipliers, which the paired format exploits. Its micro-kernel is VNNI's
# vpdpwssd. Zen's bfloat16 dot product has twice the rate of float32, which Intel's has not. Only AMD has SSE4a.
_AVX512_AMD = replace(
    _AVX512_VNNI,
    name="avx512-amd",
    features="avx512bw avx512vnni avx512bf16 sse4a",
    model="znver4",
    microkernels=(
        *_AVX512_VNNI.microkernels,
        (BFLOAT16, _32_REGISTERS),
        (INT16_PAIRED, ((5, 4), (6, 3), (8, 2), (12, 1))),
    ),
    half_format=INT16_PAIRED,
    half_training_format=BFLOAT16,
)
_AVX2 = InstructionSet(
    name="avx2",
    features="avx2",
    triple=_X86,
    model="haswell",
    lanes=8,
    microkernels=((FLOAT32, _16_REGISTERS), (INT16, _16_REGISTERS)),
    half_format=INT16,
    int16_dot="llvm.x86.avx2.pmadd.wd",
    fast_masked_loads=True,
)
_AVX2_VNNI = replace(
    _AVX2,
    name="avx2-vnni",
    features="avx2 avxvnni",
    model="alderlake",
    microkernels=(*_AVX2.microkernels, (INT8, _16_REGISTERS)),
    int8_dot="{vex} vpdpbusd",
)
_BY_ELEMENT = (6, 4), (6, 3), (8, 2), (12, 1)  # Each row of A takes a register too.
_NEON = InstructionSet(
    name="neon",
    features="neon",
    triple=_ARM,
    model="generic",
    lanes=4,
    microkernels=((FLOAT32, _BY_ELEMENT),),
    by_element=True,
    masked_memory=False,
)
# Armv8.2's two options, which cores have together: Cortex-A55, A75 and later, and Apple's.
_NEON_DOTPROD = replace(
    _NEON,
    name="neon-dotprod",
    features="neon dotprod fullfp16",
    model="cortex-a76",
    microkernels=(*_NEON.microkernels, (FLOAT16, ((5, 4), (6, 3), (6, 2), (12, 1))), (INT8, _BY_ELEMENT)),
    half_format=FLOAT16,
    int8_dot="llvm.aarch64.neon.sdot.v4i32.v16i8",
    signed_int8=True,
)
_GENERIC = InstructionSet(
    name="generic", features="", triple=_X86, model="x86-64", lanes=4, microkernels=((FLOAT32, _16_REGISTERS),)
)
_BEST_FIRST = _AVX512_AMD, _AVX512_VNNI, _AVX512, _AVX2_VNNI, _AVX2, _NEON_DOTPROD, _NEON, _GENERIC
INSTRUCTION_SETS = {each.name: each for each in _BEST_FIRST}


def supported_instruction_sets(features: Mapping[str, bool]) -> dict[str, InstructionSet]:
    return {name: each for name, each in INSTRUCTION_SETS.items() if all(map(features.get, each.features.split()))}


@dataclass(frozen=True)
class Machine:
    instructions: InstructionSet
    triple: str
    model: str
    features: str

    @classmethod
    def oldest_with(cls, instructions: InstructionSet) -> "Machine":
        return cls(instructions, instructions.triple, instructions.model, "")

    @property
    def native_bfloat16(self) -> bool:
        """Whether one instruction, AVX512-BF16's vcvtneps2bf16, converts a vector of float32."""
        return self.instructions.bfloat16_storage and "+avx512bf16" in self.features.split(",")

    def target(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.model, features=self.features, opt=3, jit=True)


def this_machine() -> Machine:
    """The host, or the older instruction set that DARKNET_ISA holds it to."""
    return _machine(os.environ.get("DARKNET_ISA", ""))


def _arm_features() -> dict[str, bool]:
    """LLVM does not report all of these. Every 64-bit Arm has NEON, and every Mac both options."""
    if sys.platform == "linux":
        hwcap = ctypes.CDLL(None).getauxval(ctypes.c_ulong(AT_HWCAP))
        options = [name for name, bit in HWCAP_BITS.items() if hwcap >> bit & 1]
    else:
        options = list(HWCAP_BITS) if sys.platform == "darwin" else []
    return dict.fromkeys(["neon", *options], True)


@cache
def _machine(wanted: str) -> Machine:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if triple.startswith(("aarch64", "arm64")):
        features.update(_arm_features())
    usable = supported_instruction_sets(features)
    best = next(iter(usable.values()))
    if wanted in ("", best.name):
        return Machine(best, triple, llvm.get_host_cpu_name(), features.flatten())
    if wanted not in usable:
        raise DarknetError(f"DARKNET_ISA is {wanted!r}, but this processor can run only {', '.join(usable)}")
    return Machine(usable[wanted], triple, usable[wanted].model if triple.startswith("x86") else "generic", "")
