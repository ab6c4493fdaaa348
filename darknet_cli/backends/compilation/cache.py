"""The cache of compiled code. A run that finds all its kernels here never imports Numba."""

import hashlib
import os
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import darknet_cli
from darknet_cli.backends.compilation.signature import Signature
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically

_IMPORT = re.compile(r"^from (darknet_cli[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_DIGEST_BYTES = 32


class Job(NamedTuple):
    """One kernel for one target. A compiler process calls `compiler.compile_kernel(job)` for its code."""

    compiler: str  # A module's name.
    target: Hashable  # Whatever else decides the code, with a faithful repr.
    signature: Signature  # Of the pair (kernel, arguments).


@cache
def key_of(job: Job) -> str:
    """Changes with the job, with the compilers, and with any source file that the kernel could draw on."""
    digest = hashlib.sha256(f"{job.compiler} {job.target!r} {job.signature}".encode() + _versions())
    pending, seen = [job.compiler, *job.signature.modules()], set()
    while pending:
        if (module := pending.pop()) not in seen:
            seen.add(module)
            content, imported = _source(module)
            digest.update(content)
            pending += imported
    return digest.hexdigest()[:32]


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
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's form can raise)
    return Path(os.environ.get("DARKNET_CACHE") or Path(base, "darknet-cli"))


def _read(job: Job) -> bytes | None:
    try:
        content = (cache_folder() / key_of(job)).read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


@cache
def _versions() -> bytes:
    """Read as files, since importing Numba or the package metadata would cost more than the rest of start-up."""
    specs = [find_spec(package) for package in ("numba", "llvmlite")]
    return b"".join(Path(spec.origin).with_name("_version.py").read_bytes() for spec in specs if spec and spec.origin)


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """A digest of one of our modules, and the modules of ours that it imports."""
    path = _path(module)
    if not module.startswith("darknet_cli.") or not path.is_file():
        return b"", []
    text, imported = path.read_bytes(), []
    for origin, names in _IMPORT.findall(text.decode()):
        imported += [origin] if _path(origin).is_file() else [f"{origin}.{name}" for name in re.findall(r"\w+", names)]
    return hashlib.sha256(text).digest(), imported


@cache
def _path(module: str) -> Path:
    return Path(darknet_cli.__file__).parents[1] / f"{module.replace('.', '/')}.py"
