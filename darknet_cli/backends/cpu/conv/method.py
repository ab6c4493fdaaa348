"""The interface of a convolution method."""

from typing import Protocol, TypeVar

from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.runtime.step import Step

Problem_contra = TypeVar("Problem_contra", contravariant=True)


class ConvMethod(Protocol[Problem_contra]):
    """One way to compute a `ConvProblem`, or a `GradientProblem`."""

    def supports(self, problem: Problem_contra, context: BuildContext) -> bool: ...

    def cost(self, problem: Problem_contra, context: BuildContext) -> float:
        """A rough count of cycles, to compare it with the other methods that support the problem."""

    def steps(self, problem: Problem_contra, context: BuildContext) -> list[Step]: ...
