"""The error that a user can fix."""

from os import PathLike


class DarknetError(Exception):
    """Bad input or an unusable setting. The command line prints it as one message, with no traceback."""

    def __init__(self, message: str, path: str | PathLike[str] | None = None, line: int | None = None) -> None:
        super().__init__(message, path, line)
        self.message, self.path, self.line = message, path, line

    def __str__(self) -> str:
        if self.path is None:
            return self.message
        return f"{self.path}: {self.message}" if self.line is None else f"{self.path}:{self.line}: {self.message}"
