"""Integer arithmetic that every layer of the package shares."""


def ceil_div(value: int, divisor: int) -> int:
    """value / divisor, rounded up. The divisor must be positive."""
    return (value + divisor - 1) // divisor
