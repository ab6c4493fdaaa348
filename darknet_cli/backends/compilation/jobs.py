"""A compilation job, and the cache key that names its result."""

import hashlib
import re
from collections.abc import Hashable, Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

import darknet_cli
from darknet_cli.backends.compilation.signature import Signature

# Every warm start reads these sources, and `ast.parse` would take several times as long as the whole key does.
_IMPORT = re.compile(r"\n *(?:from ([\w.]+) )?import (\([^)]*\)|.*)")
_COMMENT_OR_ALIAS = re.compile(r"#.*| as \w+")
_TYPE_CHECKING_BLOCK = re.compile(r"\nif TYPE_CHECKING:(?:\n+ .*)+")
_ROOT = Path(darknet_cli.__file__).parents[1]


class Job(NamedTuple):
    """One kernel for one target. A compiler process calls `compiler.compile_kernel(job)` for its code."""

    compiler: str  # A module's name.
    target: Hashable  # Whatever else decides the code, with a faithful repr.
    signature: Signature  # Of the pair (kernel, arguments).


@cache
def key_of(job: Job) -> str:
    """Changes with the job, with the compilers, and with any source file that the kernel could draw on."""
    facts = f"{job.compiler} {job.target!r} {job.signature}".encode()
    sources = _sources_digest(frozenset([job.compiler, *job.signature.modules()]))
    return hashlib.sha256(facts + _versions() + sources).hexdigest()[:32]


def imports_in(text: str, package: str) -> Iterator[str]:
    """The modules that a source file of this package may import when it runs, at any depth of indentation."""
    for origin, listed in _IMPORT.findall(_TYPE_CHECKING_BLOCK.sub("", "\n" + text.replace("\r", ""))):
        names = re.findall(r"[\w.]+", _COMMENT_OR_ALIAS.sub("", listed))
        if not origin:
            yield from names
            continue
        yield (origin := resolve_name(origin, package))
        if (path := _path(origin)) and path.name == "__init__.py":  # What comes from a package may be a module.
            yield from (f"{origin}.{name}" for name in names)


@cache
def _sources_digest(modules: frozenset[str]) -> bytes:
    """Of these modules, and of all that they import, directly or not."""
    pending, digests = list(modules), {}
    while pending:
        if (module := pending.pop()) not in digests:
            digests[module], imported = _source(module)
            pending += imported
    return b"".join(digests[module] for module in sorted(digests))


@cache
def _versions() -> bytes:
    """Read as files, since importing Numba or the package metadata would cost more than the rest of start-up."""
    specs = [find_spec(package) for package in ("numba", "llvmlite")]
    return b"".join(Path(spec.origin).with_name("_version.py").read_bytes() for spec in specs if spec and spec.origin)


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """A digest of one of our modules, and what importing it runs: its package's __init__.py, and its own imports."""
    if not (path := _path(module)):
        return b"", []
    content, parent = path.read_bytes(), module.rpartition(".")[0]
    package = module if path.name == "__init__.py" else parent
    return hashlib.sha256(content).digest(), [parent, *imports_in(content.decode(), package)]


@cache
def _path(module: str) -> Path | None:
    """The source file, if the name is that of a module or package of ours."""
    if module.partition(".")[0] != darknet_cli.__name__:
        return None
    stem = module.replace(".", "/")
    return next(filter(Path.is_file, (_ROOT / f"{stem}{ending}" for ending in (".py", "/__init__.py"))), None)
