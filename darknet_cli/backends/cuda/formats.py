"""The number formats in which a program stores its values, and in which its GEMMs take their operands."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["fp32", "half"]


@dataclass(frozen=True)
class NumberFormat:
    """Accumulators are float32 in every format."""

    dtype: str
    tensor_cores: bool
    fallback: "NumberFormat | None" = None  # If a store overflows, the run is repeated in this.


FLOAT32 = NumberFormat("float32", tensor_cores=False)
BFLOAT16 = NumberFormat("bfloat16", tensor_cores=True)
FLOAT16 = NumberFormat("float16", tensor_cores=True, fallback=BFLOAT16)
HALF_DTYPES = FLOAT16.dtype, BFLOAT16.dtype


def choose_format(precision: Precision, repeatable: bool) -> NumberFormat:
    """float16 has three more bits than bfloat16 but can overflow, so it is only for runs that can be repeated."""
    if precision == "fp32":
        return FLOAT32
    return FLOAT16 if repeatable else BFLOAT16
