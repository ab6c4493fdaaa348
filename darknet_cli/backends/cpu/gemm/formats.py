"""The number formats of a GEMM's operands. C is always float32.

A new format needs an entry here, a micro-kernel in isa.py for each instruction set that runs it, its multiply-add in
microkernel.py and, if it is quantized, its quantizers in quantize.py.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class GemmFormat:
    name: str
    per_word: int = 1  # Values in a 32-bit word. One step along k takes a word of each operand.
    k_unroll: int = 1  # Steps in one iteration of the micro-kernel. k is padded to a multiple of it.
    quantized: bool = False  # It has a scale for each row of A and each column of B.
    paired: bool = False  # Multiplied by Winograd's fast inner product: see quantize.py.
    affine: bool = False  # A's rows are unsigned and start from their least value: see quantize_int8.py.
    max_k: int | None = None  # The most values in a dot product whose accumulator cannot overflow.
    step_cost: float = 1  # The time of a step, relative to float32's.

    @property
    def header_rows(self) -> int:
        """Rows at the start of a packed panel of B: the columns' scales, then their offsets or sums."""
        return self.quantized + (self.paired or self.affine)

    @property
    def items_per_word(self) -> int:
        """Of A as im2col or a Winograd transform writes it. What is to be quantized is first written as float32."""
        return 1 if self.quantized else self.per_word

    @property
    def unpaired(self) -> "GemmFormat":
        """The same numbers, for a kernel whose A has no offsets."""
        return INT16 if self.paired else self


FLOAT32 = GemmFormat("float32")
BFLOAT16 = GemmFormat("bfloat16", per_word=2)
INT16 = GemmFormat("int16", per_word=2, quantized=True, max_k=65_536)
INT8 = GemmFormat("int8", per_word=4, quantized=True, affine=True, max_k=65_536)  # 255 × 127 × max_k is below 2³¹.
FLOAT16 = replace(INT16, name="float16", step_cost=1.55)  # Scaled as int16 is, which bounds its sums too.
INT16_PAIRED = replace(INT16, name="int16-paired", k_unroll=4, paired=True, step_cost=0.78)
