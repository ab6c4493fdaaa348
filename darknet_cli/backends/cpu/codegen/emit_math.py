"""LLVM IR for max, min and exp. Runs in compiler processes only."""

import math
from functools import partial
from typing import Any

from llvmlite import ir

from darknet_cli.backends.compilation.extending import I32
from darknet_cli.backends.compilation.vectors import call, like, maths, pick
from darknet_cli.backends.cpu.isa import InstructionSet
from darknet_cli.kernels.lang.lanes import EXP_LIMIT

ROUNDING_BIAS = 1.5 * 2**23  # Adding this leaves the nearest integer in a float32's low bits.
LN2_HIGH, LN2_LOW = 0.693359375, math.log(2) - 0.693359375
MANTISSA_BITS, EXPONENT_BIAS = 23, 127
EXP_DEGREE = 6  # Taylor's series errs by 1.2e-7 at ±ln 2 / 2.
CURRENT_ROUNDING, ALL_LANES = I32(4), ir.IntType(16)(-1)


class MathEmitter:
    """With AVX-512, LLVM's generic forms come out at twice the instructions, so those are asked for by name."""

    def __init__(self, instructions: InstructionSet) -> None:
        self._avx512 = instructions.avx512_math

    def _is_avx512(self, value: Any) -> bool:
        return self._avx512 and isinstance(value.type, ir.VectorType)

    def maximum(self, builder: Any, a: Any, b: Any) -> Any:
        if self._is_avx512(a):
            return call(builder, "llvm.x86.avx512.max.ps.512", a.type, a, b, CURRENT_ROUNDING)
        return pick(">", builder, a, b)

    def minimum(self, builder: Any, a: Any, b: Any) -> Any:
        if self._is_avx512(a):
            return call(builder, "llvm.x86.avx512.min.ps.512", a.type, a, b, CURRENT_ROUNDING)
        return pick("<", builder, a, b)

    def exp(self, builder: Any, x: Any) -> Any:
        """Cody-Waite range reduction to 2ⁿ·eʳ, and a series for eʳ. libm would be called once for each lane."""
        fma = partial(maths, "fmuladd", builder)
        x = self.minimum(builder, like(x, EXP_LIMIT), self.maximum(builder, like(x, -EXP_LIMIT), x))
        rounded = fma(x, like(x, 1 / math.log(2)), like(x, ROUNDING_BIAS))
        n = builder.fsub(rounded, like(x, ROUNDING_BIAS))
        r = fma(n, like(x, -LN2_LOW), fma(n, like(x, -LN2_HIGH), x))
        series = like(x, 1 / math.factorial(EXP_DEGREE))
        for power in reversed(range(EXP_DEGREE)):
            series = fma(series, r, like(x, 1 / math.factorial(power)))
        if self._is_avx512(x):
            return call(
                builder, "llvm.x86.avx512.mask.scalef.ps.512", x.type, series, n, series, ALL_LANES, CURRENT_ROUNDING
            )
        shift = like(x, MANTISSA_BITS, I32)
        exponent = builder.add(
            builder.shl(builder.bitcast(rounded, shift.type), shift), like(x, EXPONENT_BIAS << MANTISSA_BITS, I32)
        )
        return builder.fmul(series, builder.bitcast(exponent, x.type))
