"""Legalisation: rewriting the few PTX instructions that older GPUs lack.

It works on the finished PTX, since a compiler process shares each helper's IR among all architectures.
"""

import re

# Rounding to even in integers, as `downcast` in kernels/lang/memory.py does. A NaN must not carry into the sign.
_TO_BFLOAT16 = (
    r"{ .reg .b32 bits, odd; .reg .b16 rest; .reg .pred unordered; mov.b32 bits, \2; bfe.u32 odd, bits, 16, 1; "
    r"add.u32 bits, bits, odd; add.u32 bits, bits, 0x7FFF; setp.nan.f32 unordered, \2, \2; "
    r"selp.b32 bits, 0x7FFF0000, bits, unordered; mov.b32 {rest, \1}, bits; }"
)
_ONE_BY_ONE = r"{ .reg .b16 low, high; cvt.rn.\1.f32 low, \4; cvt.rn.\1.f32 high, \3; mov.b32 \2, {low, high}; }"

# The compute capability that brought an instruction, its pattern, and what stands in for it. They apply in order.
_RULES = [
    ((8, 0), r"cvt\.rn\.(b?f16)x2\.f32 (\S+), (\S+), ([^\s;]+);", _ONE_BY_ONE),
    ((8, 0), r"cvt\.rn\.bf16\.f32 (\S+), ([^\s;]+);", _TO_BFLOAT16),
    ((7, 0), r"fence\.acq_rel\.gpu;", "membar.gl;"),
]


def legalize(text: str, architecture: tuple[int | str, ...]) -> str:
    for since, pattern, replacement in _RULES:
        if architecture[:2] < since:
            text = re.sub(pattern, replacement, text)
    return text
