"""The kernel registry: finds an op's portable kernels."""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import walk_packages

from darknet_cli import kernels
from darknet_cli.graph.op import Op
from darknet_cli.kernels.lang.launch import Launch, launches
from darknet_cli.kernels.lang.memory import Tensor

# Each module registers its launchers as it is imported.
for _module in walk_packages(kernels.__path__, f"{kernels.__name__}."):
    import_module(_module.name)


def portable_launches(op: Op, tensors: Sequence[Tensor | None]) -> Sequence[Launch]:
    return launches(op, *tensors)
