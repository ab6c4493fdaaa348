import pytest

from darknet_cli.graph.activation import ACTIVATIONS
from darknet_cli.graph.values import CHANNELS
from darknet_cli.graph.window import Span, Window
from tests.ops import reference
from tests.ops.harness import assert_close, check, normal, run


def square(size, stride=1, pad=None, dilation=1):
    pad = size // 2 * dilation if pad is None else pad
    return Window(*[Span(size, stride, pad, pad, dilation)] * 2)


def check_convolution(backend, shape, filters, window, groups=1):
    x, weights = normal(*shape), normal(filters, shape[3] // groups, window.rows.kernel, window.columns.kernel)
    result = run(backend, lambda graph, x, w: graph.convolve(x, w, window, groups), [x], [weights])
    assert_close(result.output, reference.convolve(x, weights, window, groups))
    assert_close(result.gradients[0], reference.input_gradient(shape, weights, result.delta, window, groups))
    assert_close(result.gradients[1], reference.weight_gradient(x, result.delta, window, groups))


GEOMETRIES = {
    "pointwise": ((2, 3, 5, 9), 7, square(1), 1),
    "image": ((1, 7, 6, 3), 8, square(3), 1),
    "strided": ((2, 7, 6, 5), 6, square(3, 2), 1),
    "stride past the window": ((1, 7, 8, 4), 5, square(1, 2), 1),
    "7x7 stride 3": ((1, 10, 11, 2), 3, square(7, 3), 1),
    "even": ((1, 5, 6, 3), 4, square(2), 1),
    "unpadded": ((1, 6, 5, 3), 4, square(3, pad=0), 1),
    "overpadded": ((1, 3, 4, 3), 4, square(1, pad=2), 1),
    "dilated": ((1, 7, 7, 3), 4, square(3, dilation=2), 1),
    "dilated and strided": ((1, 9, 10, 2), 3, square(3, 2, dilation=3), 1),
    "unequal axes": ((1, 7, 9, 3), 4, Window(Span(3, 1, 1, 0), Span(2, 3, 0, 1)), 1),
    "connected": ((3, 3, 4, 5), 11, Window(Span(3), Span(4)), 1),
    "groups": ((1, 5, 4, 12), 21, square(3), 3),
    "depthwise": ((2, 5, 6, 19), 19, square(3), 19),
    "depthwise strided": ((1, 7, 6, 8), 8, square(3, 2), 8),
    "depthwise 5x5": ((1, 4, 7, 5), 5, square(5), 5),
    "depthwise multiplier": ((1, 4, 4, 10), 20, square(3), 10),
}


@pytest.mark.parametrize("name", GEOMETRIES)
def test_geometry(backend, name):
    check_convolution(backend, *GEOMETRIES[name])


def test_reference_gradients_are_those_of_its_convolution():
    window, x, weights, other = square(3, 2), normal(2, 6, 5, 4), normal(6, 2, 3, 3), normal(6, 2, 3, 3, seed=1)
    delta = normal(2, 3, 3, 6)
    inner = (reference.convolve(x, weights, window, 2) * delta).sum()
    assert (reference.input_gradient(x.shape, weights, delta, window, 2) * x).sum() == pytest.approx(inner)
    inner = (reference.convolve(x, other, window, 2) * delta).sum()
    assert (reference.weight_gradient(x, delta, window, 2) * other).sum() == pytest.approx(inner)


def test_deconvolution(backend):
    window, shape = square(3, 2), (1, 5, 5, 3)
    check(
        backend,
        lambda graph, x, w: graph.deconvolve(x, w, window, 5, 5),
        lambda x, w: reference.input_gradient(shape, w, x, window),
        [normal(1, 3, 3, 4)],
        [normal(4, 3, 3, 3)],
    )


@pytest.mark.parametrize(("size", "groups"), [(1, 1), (3, 1), (3, 10)])
@pytest.mark.parametrize("residual", ["before", "after"])
def test_fused_epilogue_between_slices_of_wider_buffers(backend, size, groups, residual):
    window, leaky = square(size), ACTIVATIONS["leaky"]
    x, weights, gain, bias = (
        normal(1, 4, 5, 13),
        normal(10, 10 // groups, size, size),
        normal(1, 1, 1, 10),
        normal(1, 1, 1, 10, seed=1),
    )

    def build(graph, x, weights, gain, bias):
        part = graph.slice(x, CHANNELS, 3, 10)
        y = graph.add(graph.multiply(graph.convolve(part, weights, window, groups), gain), bias)
        y = (
            graph.activate(graph.add(y, part), leaky)
            if residual == "before"
            else graph.add(part, graph.activate(y, leaky))
        )
        return graph.concatenate([x, y, x])

    y, activate = reference.convolve(x[..., 3:], weights, window, groups) * gain + bias, reference.ACTIVATIONS["leaky"]
    y = activate(y + x[..., 3:]) if residual == "before" else activate(y) + x[..., 3:]
    output = run(backend, build, [x], [weights, gain, bias], training=False).output
    assert_close(output[..., 13:23], y)
    assert (output[..., :13] == x).all() and (output[..., 23:] == x).all()


def test_shared_weights_sum_their_gradients(backend):
    window = square(3)

    def twice(convolve):
        return lambda x, w: convolve(convolve(x, w, window), w, window)

    check(
        backend,
        lambda graph, x, w: twice(graph.convolve)(x, w),
        twice(reference.convolve),
        [normal(1, 3, 4, 2)],
        [normal(2, 2, 3, 3)],
    )
