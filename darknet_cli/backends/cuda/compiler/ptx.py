"""Inline PTX in LLVM's terms."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from darknet_cli.backends.compilation.extending import F32, I32, I64

I16 = ir.IntType(16)
_CONSTRAINTS = {str(I16): "h", str(I32): "r", str(I64): "l", str(F32): "f"}


class Immediate:
    """An operand that will be a constant by the time that everything is inlined."""

    def __init__(self, value: Any) -> None:
        self.value = value


def ptx(builder: Any, text: str, results: Sequence[Any] = (), *operands: Any, pure: bool = False, tied: int = 0) -> Any:
    """Emit the text, in which $0, $1, ... are the results and then the operands, and give the list of results.

    The first `tied` operands are in the same registers as the results.
    """
    values = [operand.value if isinstance(operand, Immediate) else operand for operand in operands]
    constraints = [f"={_CONSTRAINTS[str(kind)]}" for kind in results] + [str(number) for number in range(tied)]
    for operand in operands[tied:]:
        constraints.append("n" if isinstance(operand, Immediate) else _CONSTRAINTS.get(str(operand.type), "l"))
    returned = ir.LiteralStructType(results) if len(results) > 1 else (results or [ir.VoidType()])[0]
    kind = ir.FunctionType(returned, [value.type for value in values])
    code = ir.InlineAsm(kind, text, ",".join(constraints + ["~{memory}"] * (not pure)), side_effect=not pure)
    call = builder.call(code, values, attrs=("nounwind", "readnone" if pure else "convergent"))
    return [builder.extract_value(call, number) for number in range(len(results))] if len(results) > 1 else [call]


def register_list(first: int, count: int) -> str:
    return "{" + ",".join(f"${number}" for number in range(first, first + count)) + "}"
