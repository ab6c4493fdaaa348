"""Finding an op's portable kernels."""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from darknet_cli import kernels
from darknet_cli.graph.op import Op
from darknet_cli.kernels.launch import Launch, launches
from darknet_cli.kernels.memory import Tensor

# Each module registers its launchers as it is imported.
for _module in iter_modules(kernels.__path__):
    import_module(f"{kernels.__name__}.{_module.name}")


def portable_launches(op: Op, tensors: Sequence[Tensor | None]) -> Sequence[Launch]:
    return launches(op, *tensors)
