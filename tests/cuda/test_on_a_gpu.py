"""Sizes that only a real GPU gets through. They run with TEST_GPU=N."""

import pytest

from darknet_cli.backends.base import DeviceMemoryError
from darknet_cli.backends.cuda.backend import CudaBackend
from darknet_cli.backends.cuda.conv import tiling
from darknet_cli.graph.values import Shape
from darknet_cli.inference.postprocess import suppress
from tests.cuda.conftest import ON_A_GPU
from tests.cuda.exact import check_exactly, square
from tests.heads.test_suppression import assert_rows, naive, scattered
from tests.ops.harness import assert_close, normal, run
from tests.ops.test_convolution import GEOMETRIES

pytestmark = pytest.mark.skipif(not ON_A_GPU, reason="needs a GPU, and TEST_GPU set to its number")

LARGE = {
    "image": ((4, 96, 80, 3), 32, square(3, 2), 1),
    "narrow": ((4, 65, 67, 32), 32, square(3), 1),
    "strided": ((4, 65, 66, 32), 64, square(3, 2), 1),
    "wide": ((9, 45, 47, 72), 264, square(3), 1),
    "deep": ((1, 13, 13, 512), 255, square(3), 1),
    "pointwise": ((8, 52, 52, 136), 128, square(1), 1),
    "groups": ((2, 30, 30, 64), 96, square(3), 4),
    "groups of four": ((2, 30, 30, 64), 64, square(3), 16),
    "depthwise": ((4, 60, 50, 136), 136, square(3, 2), 136),
}


@pytest.mark.parametrize(
    "case", [*GEOMETRIES.values(), *LARGE.values()], ids=[*GEOMETRIES, *map("large {}".format, LARGE)]
)
def test_tensor_cores(tensor_cores, case):
    check_exactly(tensor_cores, *case)
    check_exactly(tensor_cores, *case, training=False)


@pytest.mark.parametrize("name", LARGE)
def test_float32(gpu, name):
    check_exactly(CudaBackend(gpu, "fp32"), *LARGE[name])


@pytest.mark.parametrize("number", range(6))
@pytest.mark.parametrize("shared_bytes", [None, 99 * 1024])
def test_every_tile(tensor_cores, monkeypatch, number, shared_bytes):
    """Also with the shorter rings that a desktop GPU's shared memory allows."""
    spec = tensor_cores.gpu.spec
    sizes = tiling.tiles_for(spec)[number:][:1]
    if not sizes or (shared_bytes and (spec.has_wgmma or not spec.has_cp_async)):
        pytest.skip("there is no such tile")
    monkeypatch.setattr(tensor_cores.gpu, "spec", spec._replace(shared_bytes=shared_bytes or spec.shared_bytes))
    monkeypatch.setattr(tiling, "tiles_for", lambda _: sizes)
    check_exactly(tensor_cores, *LARGE["wide"])


def test_sums_over_many_blocks_are_right_and_repeat_exactly(gpu):
    x = normal(8, 100, 100, 72)
    sums = [
        run(CudaBackend(gpu, "fp32"), lambda g, x: g.sum_to(x, Shape(1, 1, 1, 72)), [x], (), False) for _ in range(3)
    ]
    assert_close(sums[0].output, x.sum((0, 1, 2), keepdims=True))
    assert all((other.output == sums[0].output).all() for other in sums)


@pytest.mark.parametrize("limit", [0.1, 0.7])
def test_nms_of_many_boxes(gpu, limit):
    found = scattered(5000, [0, 3])
    assert_rows(suppress(found, limit, CudaBackend(gpu, "fp32")), found, naive(found, limit))


def test_running_out_of_memory(gpu):
    with pytest.raises(DeviceMemoryError, match="out of memory") as failure:
        gpu.allocate(1 << 42)
    assert 0 < failure.value.available < failure.value.needed
    assert gpu.allocate(1 << 20).address
