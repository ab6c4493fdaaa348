"""The compiled-code cache, the thread pool and the other instruction sets."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import darknet_cli
from darknet_cli.backends.compilation.cache import machine_code
from darknet_cli.backends.compilation.jobs import Job
from darknet_cli.backends.cpu.backend import CpuBackend
from darknet_cli.backends.cpu.isa import INSTRUCTION_SETS, Machine, supported_instruction_sets
from darknet_cli.backends.cpu.runtime.loader import COMPILER, KernelLoader
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.graph.activation import ACTIVATIONS
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape
from tests.ops.harness import normal, run
from tests.ops.test_convolution import square

SCALING = """
import sys
from darknet_cli.backends.cpu.backend import CpuBackend
from darknet_cli.backends.program import Program
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.graph.activation import ACTIVATIONS
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape

graph = Graph()
y = graph.activate(graph.input("x", Shape(1, 1, 1, 1)), ACTIVATIONS["relu6"])
program = Program(graph, [y], ParameterStore(CpuBackend(), 0))
program.write("x", [9])
program.run()
print(program.read(y).item(), "numba" in sys.modules)
"""


def start(folder, **environment):
    environment = {**os.environ, "DARKNET_CACHE": str(folder), **environment}
    return subprocess.Popen([sys.executable, "-P", "-c", SCALING], env=environment, stdout=-1, stderr=-1, text=True)


def compiled_in(process, result="6.0"):
    out, err = process.communicate()
    assert out.split() == [result, "False"], err
    return "Compiling" in err


def test_processes_share_the_cache_and_mend_it(tmp_path):
    assert any([compiled_in(process) for process in (start(tmp_path), start(tmp_path))])  # noqa: C419
    assert not compiled_in(start(tmp_path))
    cut, flipped = tmp_path.iterdir()
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:200] + b"damage" + flipped.read_bytes()[206:])
    assert compiled_in(start(tmp_path))
    assert not compiled_in(start(tmp_path))


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert compiled_in(start(tmp_path / "file" / "cache"))


def test_a_changed_helper_in_another_file_is_compiled_anew(tmp_path):
    package = shutil.copytree(Path(darknet_cli.__file__).parent, tmp_path / "darknet_cli")
    assert compiled_in(start(tmp_path / "cache", PYTHONPATH=str(tmp_path)))
    source = package / "kernels" / "ops" / "activations.py"
    source.write_text(source.read_text().replace("minimum(6,", "minimum(7.0,"))
    assert compiled_in(start(tmp_path / "cache", PYTHONPATH=str(tmp_path)), result="7.0")


def chain(backend):
    """Many short steps, each of which needs all of the one before."""
    graph = Graph()
    x = graph.input("x", Shape(1, 64, 64, 16))
    for _ in range(30):
        x = graph.scale(graph.pool(x, square(3), "max"), 1, 1)
    program = Program(graph, [x], ParameterStore(backend, 0))

    def check(value):
        program.write("x", np.full(x.shape, value))
        program.run()
        assert (program.read(x) == value + 30).all()

    return check


def test_more_threads_than_cores_and_callers_from_several_threads():
    backend = CpuBackend(9)

    def caller(first):
        check = chain(backend)
        for value in range(first, first + 25):
            check(value)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(caller, (0, 100, 200)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_pool_works_after_a_fork():
    check = chain(CpuBackend(2))
    check(1)
    child = multiprocessing.get_context("fork").Process(target=check, args=(2,))
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("features", "best"),
    [
        ("avx2 avx512bw avx512vnni avx512bf16 sse4a", "avx512-amd"),
        ("avx2 avx512bw sse4a", "avx512"),  # As under a hypervisor that hides VNNI.
        ("avx2 avx512bw avx512vnni avx512bf16", "avx512-vnni"),
        ("avx2 avxvnni", "avx2-vnni"),
        ("avx2 sse4a", "avx2"),
        ("neon dotprod fullfp16", "neon-dotprod"),
        ("neon fullfp16", "neon"),  # Jetson Xavier.
        ("", "generic"),
    ],
)
def test_an_instruction_set_needs_every_feature_that_it_emits(features, best):
    assert next(iter(supported_instruction_sets(dict.fromkeys(features.split(), True)))) == best


def test_every_kind_of_kernel_compiles_for_neon_and_links_as_mach_o(monkeypatch):
    neon, signatures = Machine(INSTRUCTION_SETS["neon-dotprod"], "arm64-apple-darwin23.0.0", "apple-m1", ""), []
    backend = CpuBackend(2)
    backend.machine = neon

    def build(graph, x, first, wide, depthwise, pointwise, *norm):
        x = graph.convolve(graph.convolve(x, first, square(7)), wide, square(3))
        x = graph.batch_normalize(graph.convolve(x, depthwise, square(3), 32), *norm, ACTIVATIONS["mish"], False)
        return graph.convolve(x, pointwise, square(1))

    monkeypatch.setattr(KernelLoader, "functions", lambda _, wanted: signatures.extend(wanted) or [0] * len(wanted))
    monkeypatch.setattr(backend._pool, "run", lambda *_: backend._pool._start())
    monkeypatch.setattr("threading.Thread.start", lambda _: None)
    weights = [normal(32, 3, 7, 7), normal(32, 32, 3, 3), normal(32, 1, 3, 3), normal(32, 32, 1, 1)]
    run(backend, build, [normal(1, 32, 32, 3)], [*weights, *[normal(1, 1, 1, 32)] * 4])
    monkeypatch.undo()
    kernels = {signature.fields[0].detail.__name__ for signature in signatures}
    assert kernels >= {
        "worker_loop",
        "direct_conv",
        "winograd_conv",
        "im2col_conv",
        "depthwise_conv",
        "gemm_gradient",
        "run_map",
        "run_partial_sums",
    }
    arm64 = bytes.fromhex("cffaedfe 0c000001")  # Mach-O's magic number, and the processor type.
    assert {code[:8] for code in machine_code([Job(COMPILER, neon, each) for each in signatures])} == {arm64}
    assert all(KernelLoader(neon).functions(signatures))  # Relocated and found by name, though they cannot run here.
