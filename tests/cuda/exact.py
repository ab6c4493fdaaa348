"""Convolutions of small whole numbers, which every precision must get exactly right."""

import numpy as np

from tests.ops import harness, reference
from tests.ops.test_convolution import square

__all__ = ["check_exactly", "square", "whole"]


def whole(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(float)


def check_exactly(backend, shape, filters, window, groups=1, training=True):
    x, weights = whole(*shape), whole(filters, shape[3] // groups, window.rows.kernel, window.columns.kernel)
    wanted = reference.convolve(x, weights, window, groups)
    delta = whole(*wanted.shape, seed=1)
    result = harness.run(
        backend, lambda graph, x, w: graph.convolve(x, w, window, groups), [x], [weights], training, delta
    )
    np.testing.assert_array_equal(result.output, wanted)
    if training:
        np.testing.assert_array_equal(
            result.gradients[0], reference.input_gradient(shape, weights, delta, window, groups)
        )
        np.testing.assert_array_equal(result.gradients[1], reference.weight_gradient(x, delta, window, groups))
