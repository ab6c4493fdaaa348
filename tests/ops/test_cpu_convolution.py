"""Each of the CPU's convolution methods, forced in turn, across the edges of its tiles, blocks and panels."""

import numpy as np
import pytest

from darknet_cli.backends.cpu.backend import CpuBackend
from darknet_cli.backends.cpu.conv import selection
from darknet_cli.backends.cpu.conv.direct import DirectConv
from darknet_cli.backends.cpu.conv.gemm import Im2colConv
from darknet_cli.backends.cpu.conv.weight_gradient import GemmGradient
from darknet_cli.backends.cpu.conv.winograd.conv import WinogradConv
from darknet_cli.backends.cpu.conv.winograd.fused_filter import FusedFilterConv
from darknet_cli.backends.cpu.conv.winograd.matrices import F4X3
from darknet_cli.backends.cpu.gemm.formats import BFLOAT16, FLOAT16, FLOAT32, INT8
from darknet_cli.graph.activation import ACTIVATIONS
from darknet_cli.graph.window import Span, Window
from darknet_cli.kernels.lang.memory import downcast, upcast
from tests.ops import reference
from tests.ops.harness import assert_close, normal, run
from tests.ops.test_convolution import check_convolution, square

HALF_TOLERANCE = 5e-3


@pytest.fixture(scope="module", params=[1, 3], ids="{} threads".format)
def cpu(request):
    return CpuBackend(request.param)


@pytest.fixture
def force(cpu, monkeypatch):
    """Take this Winograd algorithm wherever it suits the window, and otherwise im2col or the direct method."""

    def first_supported(methods, problem, context):
        return next((method for method in methods if method.supports(problem, context)), None)

    def choose(algorithm, half=False, fused_filter=False, format=None):
        format = format or (cpu.machine.instructions.half_format if half else FLOAT32)
        direct = FLOAT32 if format == FLOAT16 else format.unpaired  # float16 has no direct method.
        methods, gradients = [Im2colConv(format), DirectConv(direct)], [GemmGradient(None, format)]
        if algorithm:
            methods.insert(0, WinogradConv(algorithm.for_format(format), format))
            gradients.insert(0, GemmGradient(algorithm.for_format(format), format))
        if fused_filter:
            methods = [FusedFilterConv(format.unpaired)]
        monkeypatch.setattr(selection, "select", first_supported)
        monkeypatch.setattr(selection, "general_methods", lambda _: methods)
        monkeypatch.setattr(selection, "general_gradient_methods", lambda _: gradients)

    return choose


@pytest.fixture
def half_cpu(cpu):
    if not cpu.machine.instructions.half_format:
        pytest.skip("this processor has no fast 16-bit GEMM")
    return cpu


def forward(cpu, x, weights, window):
    return run(cpu, lambda graph, x, w: graph.convolve(x, w, window), [x], [weights], training=False).output


@pytest.mark.parametrize("size", [1, 3])
def test_im2col_and_direct_at_every_count_of_rows_and_around_every_panel_width(cpu, force, size):
    force(None)
    for pixels in [*range(1, 27), 95, 97, 191, 192, 193, 400]:
        check_convolution(cpu, (1, 1, pixels, 5), 33, square(size))
    for count in (1, 7, 8, 9, 15, 16, 17, 24, 31, 32, 47, 48, 49, 63, 64, 65, 129, 255):
        check_convolution(cpu, (2, 3, 5, count), count, square(size))
        check_convolution(cpu, (1, 4, 9, 3), count, square(size))


@pytest.mark.parametrize("filters", [1, 2, 3, 4, 5, 8])
def test_few_filters_with_a_whole_epilogue(cpu, filters):
    def build(graph, x, other, weights, gain, bias):
        y = graph.add(graph.multiply(graph.convolve(x, weights, square(1)), gain), bias)
        return graph.add(graph.activate(y, ACTIVATIONS["leaky"]), other)

    for width in (7, 120):
        x, other, weights = normal(2, 3, width, 6), normal(2, 3, width, filters), normal(filters, 6, 1, 1)
        gain, bias = normal(1, 1, 1, filters), normal(1, 1, 1, filters, seed=1)
        wanted = reference.ACTIVATIONS["leaky"](reference.convolve(x, weights, square(1)) * gain + bias) + other
        assert_close(run(cpu, build, [x, other], [weights, gain, bias], training=False).output, wanted)
        check_convolution(cpu, (2, 3, width, filters), filters, square(1))


@pytest.mark.parametrize("algorithm", selection.WINOGRADS, ids=str)
def test_winograd_at_every_remainder_of_its_tile(cpu, force, algorithm):
    force(algorithm)
    for side in range(1, 2 * algorithm.side + 1):
        check_convolution(
            cpu, (2, side, 2 * algorithm.side + 1 - side, 61), 61, square(algorithm.taps, algorithm.stride)
        )
    check_convolution(cpu, (1, 11, 12, 61), 61, square(algorithm.taps, algorithm.stride, pad=0))


def test_winograd_around_every_panel_width_and_block_size(cpu, force):
    force(F4X3)
    for count in (1, 15, 16, 17, 32, 33, 48, 64, 65, 130):
        check_convolution(cpu, (1, 9, 6, count), count, square(3))
    for tiles in (11, 12, 13, 25, 53, 55, 109, 260):
        check_convolution(cpu, (1, 3, 4 * tiles, 64), 128, square(3))


@pytest.mark.parametrize("half", [False, True])
def test_winograd_with_a_fused_filter_transform(cpu, force, half):
    if not cpu.machine.instructions.int16_dot:
        pytest.skip("this method is built on pmaddwd, and is never offered without it")
    force(F4X3, half, fused_filter=True)
    for height, width in [(1, 1), (7, 8), (4, 20), (8, 13), (13, 13), (19, 20), (5, 5), (9, 9), (13, 1), (17, 6)]:
        for channels, filters in [(17, 1), (20, 64), (32, 65), (31, 130)]:
            x, weights = normal(1 + filters % 2, height, width, channels), normal(filters, channels, 3, 3)
            wanted = reference.convolve(x, weights, square(3))
            assert_close(forward(cpu, x, weights, square(3)), wanted, HALF_TOLERANCE if half else 2e-5)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1)])
def test_depthwise_at_every_width_and_remainder_of_channels(cpu, size, stride):
    for width in range(1, 9):
        for channels in (2, 4, 8, 15, 16, 17, 33):
            check_convolution(cpu, (2, 9 - width, width, channels), channels, square(size, stride), channels)


@pytest.mark.parametrize("window", [square(3, 2, dilation=3), square(3, dilation=9), square(2, 3, 0), square(7)])
def test_depthwise_with_unusual_windows(cpu, window):
    check_convolution(cpu, (2, 11, 13, 18), 18, window, 18)


@pytest.mark.parametrize(("channels", "filters"), [(1, 1), (37, 21), (256, 64)])
def test_sparse_inputs_and_their_weight_gradient(cpu, channels, filters):
    def build(graph, x, weights):
        graph.sparse.add(x)
        y = graph.convolve(x, weights, Window())
        assert graph.nodes[-1].op.sparse
        return y

    x, weights = normal(50, 1, 1, channels), normal(filters, channels, 1, 1)
    x *= abs(x) > 1.5  # Rows with none, one and several values.
    result = run(cpu, build, [x], [weights])
    assert_close(result.output, reference.convolve(x, weights, Window()))
    assert_close(result.gradients[1], reference.weight_gradient(x, result.delta, Window()))


@pytest.mark.parametrize("algorithm", [None, F4X3], ids=str)
@pytest.mark.parametrize("half", [False, True])
def test_fused_pooling(cpu, force, algorithm, half, request):
    if half:
        request.getfixturevalue("half_cpu")
    force(algorithm, half)
    window, block = square(3), Window(*[Span(2, 2, 0, 1)] * 2)

    def build(graph, x, weights):
        return graph.pool(graph.activate(graph.convolve(x, weights, window), ACTIVATIONS["leaky"]), block, "max")

    for height, width in [(2, 2), (4, 6), (6, 10), (10, 44), (5, 6)]:
        x, weights = normal(2, height, width, 3), normal(31, 3, 3, 3)
        wanted = reference.pool(reference.ACTIVATIONS["leaky"](reference.convolve(x, weights, window)), block, "max")
        got = run(cpu, build, [x], [weights], training=False).output
        assert_close(got, wanted, HALF_TOLERANCE if half else 2e-5)


@pytest.mark.parametrize(("size", "algorithm"), [(1, None), (3, None), (3, F4X3)], ids=str)
def test_half_precision(half_cpu, force, size, algorithm):
    force(algorithm, half=True)
    for shape, filters in [
        ((1, 5, 6, 1), 64),
        ((2, 9, 31, 3), 20),
        ((1, 3, 14, 4), 7),
        ((2, 7, 9, 33), 61),
        ((1, 4, 4, 256), 128),
        ((1, 30, 30, 16), 64),
    ]:
        x, weights = normal(*shape), normal(filters, shape[3], size, size)
        wanted = reference.convolve(x, weights, square(size))
        assert_close(forward(half_cpu, x, weights, square(size)), wanted, HALF_TOLERANCE)


@pytest.mark.parametrize("algorithm", selection.WINOGRADS, ids=str)
def test_half_precision_in_float16_with_each_winograd_that_it_takes(cpu, force, algorithm):
    if cpu.machine.instructions.half_format != FLOAT16:
        pytest.skip("this processor has no float16 GEMM")
    force(algorithm, half=True)
    window = square(algorithm.taps, algorithm.stride)
    for channels in (33, 150):  # Within a block of steps, and across several.
        x, weights = normal(2, 7, 9, channels), normal(61, channels, algorithm.taps, algorithm.taps)
        got, wanted = forward(cpu, x, weights, window), reference.convolve(x, weights, window)
        assert_close(got, wanted, HALF_TOLERANCE)
        assert relative_error(got, wanted) > 1e-4


@pytest.mark.parametrize("value", [0, 1e-12, -1, 1e30, np.nan])
def test_half_direct_convolution_cannot_overflow_or_hide_a_nan(half_cpu, force, value):
    force(None, half=True)
    x, weights = np.full((1, 9, 20, 3), value), np.ones((16, 3, 7, 7))
    got, wanted = forward(half_cpu, x, weights, square(7, 2)), reference.convolve(x, weights, square(7, 2))
    np.testing.assert_allclose(got, wanted, rtol=HALF_TOLERANCE)


@pytest.mark.parametrize("magnitude", [0, 1e-12, 1, 1e12, 1e30])
def test_half_precision_cannot_overflow(half_cpu, force, magnitude):
    force(None, half=True)
    # Inputs that are parallel to the weights reach the bound on the sum; a lone value reaches the bound on a factor,
    # and two of them, in the two steps of a pair, the bound on its terms.
    patterns = np.array(
        [np.ones(4096), -np.ones(4096), normal(4096), *np.eye(4096)[[0, 2, 7]], -np.eye(4096)[0], np.arange(4096) < 4]
    )
    x, weights = magnitude * patterns.reshape(1, 1, 8, -1), np.tile(patterns, (8, 1)).reshape(64, -1, 1, 1)
    assert_close(forward(half_cpu, x, weights, square(1)), reference.convolve(x, weights, square(1)), HALF_TOLERANCE)


@pytest.fixture
def bfloat16_cpu(cpu):
    if cpu.machine.instructions.half_training_format != BFLOAT16:
        pytest.skip("this processor has no fast bfloat16 GEMM")
    return cpu


def in_bfloat16(*shape):
    return upcast(downcast(normal(*shape), "bfloat16"), "bfloat16").astype(float)


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def training_errors(cpu, shape, filters, window, groups=1):
    """Against float64, of the output and both gradients, for operands that bfloat16 holds exactly."""
    x, weights = in_bfloat16(*shape), in_bfloat16(filters, shape[3] // groups, *(span.kernel for span in window))
    y = reference.convolve(x, weights, window, groups)
    delta = in_bfloat16(*y.shape)
    result = run(cpu, lambda graph, x, w: graph.convolve(x, w, window, groups), [x], [weights], delta=delta)
    return [
        relative_error(result.output, y),
        relative_error(result.gradients[0], reference.input_gradient(shape, weights, delta, window, groups)),
        relative_error(result.gradients[1], reference.weight_gradient(x, delta, window, groups)),
    ]


@pytest.mark.parametrize("window", [square(1), square(3), square(3, 2), square(1, 2), square(5, dilation=2)])
def test_bfloat16_im2col_loses_nothing_of_such_operands(bfloat16_cpu, force, window):
    force(None, format=BFLOAT16)
    for shape, filters in [((1, 7, 9, 62), 50), ((3, 19, 21, 50), 64), ((2, 8, 8, 128), 126)]:
        assert max(training_errors(bfloat16_cpu, shape, filters, window)) < 1e-6


def test_bfloat16_winograd_is_within_its_rounding(bfloat16_cpu, force):
    """Two operands, each off by 0.17% in the mean square, magnified 4.8 times. The usual points would give 2.5%."""
    force(F4X3, format=BFLOAT16)
    for shape, filters in [((1, 11, 9, 62), 50), ((3, 35, 41, 50), 64), ((2, 8, 8, 128), 126)]:
        assert all(1e-3 < error < 1.5e-2 for error in training_errors(bfloat16_cpu, shape, filters, square(3)))


def test_half_training_through_bfloat16_maps(bfloat16_cpu):
    def build(graph, x, first, second):
        return graph.convolve(graph.convolve(x, first, square(1)), second, square(1))

    x, weights = normal(2, 9, 7, 64), [normal(64, 64, 1, 1, seed=seed) for seed in (0, 1)]
    result, between = run(CpuBackend(1, "half"), build, [x], weights), reference.convolve(x, weights[0], square(1))
    delta = reference.input_gradient(x.shape, weights[1], result.delta, square(1))
    wanted = [
        reference.convolve(between, weights[1], square(1)),
        reference.input_gradient(x.shape, weights[0], delta, square(1)),
        reference.weight_gradient(x, delta, square(1)),
        reference.weight_gradient(between, result.delta, square(1)),
    ]
    for got, each in zip([result.output, *result.gradients], wanted, strict=True):
        assert 1e-3 < relative_error(got, each) < 5e-3


@pytest.fixture
def int8_cpu(cpu):
    if not cpu.machine.instructions.int8_dot:
        pytest.skip("this processor has no int8 dot product")
    return cpu


@pytest.mark.parametrize(("size", "algorithm", "tolerance"), [(1, None, 0.013), (3, None, 0.013), (3, F4X3, 0.05)])
def test_int8_is_within_its_rounding(int8_cpu, force, size, algorithm, tolerance):
    """With 127 steps up to 4σ, each operand is off by 0.9% in the mean square. Winograd magnifies that."""
    force(algorithm, format=INT8)
    for shape, filters in [((2, 7, 9, 33), 61), ((1, 12, 10, 256), 128), ((1, 30, 30, 70), 64)]:
        x, weights = normal(*shape), normal(filters, shape[3], size, size)
        for each in (x, np.maximum(x, 0), -abs(x)):
            got = forward(int8_cpu, each, weights, square(size))
            assert 1e-3 < relative_error(got, reference.convolve(each, weights, square(size))) < tolerance


@pytest.mark.parametrize("value", [0, 1e-12, 1, -1, 1e30, np.nan])
def test_int8_cannot_overflow_or_hide_a_nan(int8_cpu, force, value):
    """At the longest k, with every product at its largest. One pixel has the value in a single channel."""
    force(None, format=INT8)
    x, weights = np.full((1, 1, 6, INT8.max_k), float(value)), np.ones((64, INT8.max_k, 1, 1))
    x[0, 0, 0, np.arange(INT8.max_k) != 21] = 0
    weights[::2] = -1
    wanted = x.sum(axis=3, keepdims=True) * weights[:, 0].ravel()
    np.testing.assert_allclose(forward(int8_cpu, x, weights, square(1)), wanted, rtol=1e-2)
