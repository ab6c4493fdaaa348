"""Writing that never leaves half a file under the real name."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from darknet_cli.errors import DarknetError
from darknet_cli.formats.text import PathName

IN_USE_SECONDS = 5.0  # How long to wait for another program to close a file.


class FileInUseError(DarknetError):
    """Windows does not replace a file that another program has open, as sync tools, scanners and Excel do."""


@contextmanager
def open_atomically(path: PathName, durable: bool = True) -> Iterator[BinaryIO]:
    """A binary file that takes the name `path` once the block ends without an error.

    `durable` waits for the disk, so that a power cut cannot empty the file. Output that is cheap to redo goes without.
    """
    try:
        if Path(path).exists() and not Path(path).is_file():
            # A pipe or a device such as /dev/stdout must not be replaced by a file.
            with Path(path).open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.part")
        try:
            with partial.open("xb") as file:
                yield file
                if durable:
                    file.flush()
                    _sync(file.fileno())
            _replace(partial, target)
        finally:
            with suppress(OSError):
                partial.unlink()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DarknetError(f"cannot write the file: {error.strerror or error}", path) from None


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There fsync stops at the drive's own cache.
        import fcntl

        with suppress(OSError):  # Network file systems lack it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _replace(partial: Path, target: Path) -> None:
    deadline = time.monotonic() + IN_USE_SECONDS
    while True:
        try:
            partial.replace(target)
            return
        except PermissionError as error:
            if not hasattr(error, "winerror"):
                raise
        if time.monotonic() > deadline:
            raise FileInUseError("cannot replace the file: another program has it open, or it is read-only", target)
        time.sleep(0.05)


def write_atomically(path: PathName, content: bytes | str, durable: bool = True) -> None:
    """Text is written as UTF-8."""
    with open_atomically(path, durable) as file:
        file.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)


def prepare_folder(path: PathName) -> Path:
    """Create an output folder and try it, so that a long job does not fail when it first saves."""
    folder = Path(path)
    trial = folder / f".{os.urandom(4).hex()}.part"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        trial.write_bytes(b"\0")
    except OSError as error:
        raise DarknetError(f"cannot write in this folder: {error.strerror}", path) from None
    finally:
        with suppress(OSError):
            trial.unlink()
    return folder
