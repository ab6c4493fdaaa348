"""The kernel cache's key follows every form of import, so that an edit never runs stale machine code."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import darknet_cli
from darknet_cli.backends.compilation import jobs
from darknet_cli.backends.compilation.signature import Signature

HELPER, PACKAGE = "tools/helper.py", "tools/__init__.py"


def forget():
    for function in (jobs.key_of, jobs._sources_digest, jobs._source, jobs._path):
        function.cache_clear()


@pytest.fixture
def key_changes(tmp_path, monkeypatch):
    """Whether an edit of one file changes the key of a kernel with this source."""
    monkeypatch.setattr(jobs, "_ROOT", tmp_path)

    def key():
        forget()
        return jobs.key_of(jobs.Job("darknet_cli.kernels.kernel", None, Signature("int")))

    def changes(source, edited):
        files = {"kernels/kernel.py": source, PACKAGE: "from .deep import x", "tools/deep.py": "", HELPER: ""}
        for name, text in {**files, "__init__.py": "", "kernels/__init__.py": "", "kernels/near.py": ""}.items():
            (tmp_path / "darknet_cli" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "darknet_cli" / name).write_text(text)
        before = key()
        (tmp_path / "darknet_cli" / edited).write_text("x = 2")
        return key() != before

    yield changes
    forget()


@pytest.mark.parametrize(
    ("source", "edited"),
    [
        ("from darknet_cli.tools.helper import x", HELPER),
        ("from darknet_cli.tools import (\n    deep,  # A remark.\n    helper as h,\n)", HELPER),
        ("from ..tools.helper import x", HELPER),
        ("from . import near", "kernels/near.py"),
        ("from .near import x", "kernels/near.py"),
        ("def f():\n    from darknet_cli.tools.helper import x", HELPER),
        ("import os, darknet_cli.tools.helper as h", HELPER),
        ("from darknet_cli.tools import x", PACKAGE),
        ("from darknet_cli.tools import x", "tools/deep.py"),
        ("from darknet_cli.tools.helper import x", PACKAGE),
        ("if TYPE_CHECKING:\n    import os\nelse:\n    from .near import x", "kernels/near.py"),
    ],
)
def test_an_edit_of_an_imported_file_changes_the_key(key_changes, source, edited):
    assert key_changes(source, edited)


@pytest.mark.parametrize("source", ["from ..tools.deep import x", "if TYPE_CHECKING:\n    from ..tools import helper"])
def test_an_edit_of_a_file_that_never_runs_keeps_the_key(key_changes, source):
    assert not key_changes(source, HELPER)


def imported_by(node, package):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        origin = resolve_name("." * node.level + (node.module or ""), package)
        yield from (origin, *(f"{origin}.{alias.name}" for alias in node.names))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_by(child, package)


def test_the_scan_finds_what_pythons_parser_does_in_every_source():
    root = Path(darknet_cli.__file__).parent
    for path in root.rglob("*.py"):
        text, package = path.read_text("utf-8"), ".".join(path.parent.relative_to(root.parent).parts)
        assert set(filter(jobs._path, imported_by(ast.parse(text), package))) <= set(jobs.imports_in(text, package))
