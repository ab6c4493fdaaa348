"""The tensor-core kernels' indexing, at sizes that the simulator can take."""

import pytest

from tests.cuda.exact import check_exactly, square

CASES = {
    "an image": ((1, 7, 6, 3), 8, square(3, 2)),
    "past every edge of a tile": ((1, 9, 8, 9), 35, square(3)),
}


@pytest.mark.parametrize("name", CASES)
def test_convolution_and_its_gradients(tensor_cores, name):
    check_exactly(tensor_cores, *CASES[name])
