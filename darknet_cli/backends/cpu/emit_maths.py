"""Machine code for the CPU's maths. Runs in compiler processes only."""

import math
from functools import partial
from typing import Any

from llvmlite import ir

from darknet_cli.backends.compilation.extending import I32
from darknet_cli.backends.compilation.vectors import call, like, maths, pick
from darknet_cli.backends.cpu.isa import InstructionSet
from darknet_cli.kernels.lang.lanes import EXP_LIMIT

ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest integer in a float32's low bits.
LN2_HIGH, LN2_LOW = 0.693359375, math.log(2) - 0.693359375
EXP_DEGREE = 6  # Taylor's series errs by 1.2e-7 at ±ln 2 / 2.
USUAL_ROUNDING, ALL_LANES = I32(4), ir.IntType(16)(-1)


class Maths:
    """With AVX-512, LLVM's generic forms come out at twice the instructions, so those are asked for by name."""

    def __init__(self, instructions: InstructionSet) -> None:
        self._lanes = instructions.lanes

    def _is_avx512(self, value: Any) -> bool:
        return self._lanes == 16 and isinstance(value.type, ir.VectorType)

    def maximum(self, builder: Any, a: Any, b: Any) -> Any:
        if self._is_avx512(a):
            return call(builder, "llvm.x86.avx512.max.ps.512", a.type, a, b, USUAL_ROUNDING)
        return pick(">", builder, a, b)

    def minimum(self, builder: Any, a: Any, b: Any) -> Any:
        if self._is_avx512(a):
            return call(builder, "llvm.x86.avx512.min.ps.512", a.type, a, b, USUAL_ROUNDING)
        return pick("<", builder, a, b)

    def exp(self, builder: Any, x: Any) -> Any:
        """2ⁿ·eʳ with a short series for eʳ. The C library's `exp` would be called once for each lane."""
        fma = partial(maths, "fmuladd", builder)
        x = self.minimum(builder, like(x, EXP_LIMIT), self.maximum(builder, like(x, -EXP_LIMIT), x))
        rounded = fma(x, like(x, 1 / math.log(2)), like(x, ROUNDER))
        n = builder.fsub(rounded, like(x, ROUNDER))
        r = fma(n, like(x, -LN2_LOW), fma(n, like(x, -LN2_HIGH), x))
        series = like(x, 1 / math.factorial(EXP_DEGREE))
        for power in reversed(range(EXP_DEGREE)):
            series = fma(series, r, like(x, 1 / math.factorial(power)))
        if self._is_avx512(x):
            return call(
                builder, "llvm.x86.avx512.mask.scalef.ps.512", x.type, series, n, series, ALL_LANES, USUAL_ROUNDING
            )
        shift = like(x, 23, I32)
        exponent = builder.add(builder.shl(builder.bitcast(rounded, shift.type), shift), like(x, 127 << 23, I32))
        return builder.fmul(series, builder.bitcast(exponent, x.type))
