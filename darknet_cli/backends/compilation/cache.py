"""The cache of compiled code. A run that finds all its kernels here never imports Numba."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_dir

from darknet_cli.backends.compilation.jobs import Job, key_of
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

_DIGEST_BYTES = 32


def machine_code(jobs: Sequence[Job]) -> list[bytes]:
    """Each job's code, compiled now if the cache lacks it. A damaged or read-only cache only costs time."""
    found = {job: code for job in jobs if (code := _read(job))}
    if missing := [job for job in dict.fromkeys(jobs) if job not in found]:
        from darknet_cli.backends.compilation.workers import compile_all

        for job, code in compile_all(missing):
            found[job] = code
            with suppress(OSError, DarknetError):
                cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
                write_atomically(cache_folder() / key_of(job), hashlib.sha256(code).digest() + code, durable=False)
    return [found[job] for job in jobs]


def cache_folder() -> Path:
    try:
        return Path(os.environ.get("DARKNET_CACHE") or user_cache_dir("darknet-cli", appauthor=False))
    except RuntimeError:  # The user has no home, as in some containers.
        return Path(_temporary_folder().name)


@cache
def _temporary_folder() -> "TemporaryDirectory[str]":
    """Private, as machine code is loaded from it, and deleted at exit."""
    from tempfile import TemporaryDirectory

    return TemporaryDirectory(prefix="darknet-cli-")


def _read(job: Job) -> bytes | None:
    try:
        content = (cache_folder() / key_of(job)).read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None
