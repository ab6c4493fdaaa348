"""The number formats in which a program stores its values, and in which its GEMMs take their operands."""

from dataclasses import dataclass
from typing import Literal

from darknet_cli.backends.cuda.gpu import GpuSpec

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
# Turing's tensor cores take no bfloat16. It can still be stored, and multiplied as float32 on CUDA cores.
BFLOAT16_SIMT = NumberFormat("bfloat16", tensor_cores=False)
TURING_FLOAT16 = NumberFormat("float16", tensor_cores=True, fallback=BFLOAT16_SIMT)
SCALED_FLOAT16 = NumberFormat("float16", tensor_cores=True)  # An overflow shows in the gradients.
HALF_DTYPES = FLOAT16.dtype, BFLOAT16.dtype


def choose_format(precision: Precision, spec: GpuSpec, repeatable: bool, loss_scaled: bool = False) -> NumberFormat:
    """float16 has three more bits than bfloat16 but can overflow, so it is for runs that can be repeated or skipped."""
    if precision == "fp32":
        return FLOAT32
    if spec.has_bfloat16_mma:
        return FLOAT16 if repeatable else BFLOAT16
    if loss_scaled:
        return SCALED_FLOAT16
    return TURING_FLOAT16 if repeatable else BFLOAT16_SIMT
