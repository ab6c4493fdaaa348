"""Muon (Jordan and others, 2024): replacing each weight matrix's momentum by the nearest semi-orthogonal matrix."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darknet_cli.graph.activation import Activation
from darknet_cli.graph.elementwise import Assign
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.matmul import MatMul, Transpose
from darknet_cli.graph.values import BATCH, Parameter, Shape, Storage, Value
from darknet_cli.layers.architecture import Architecture

# Each step maps a singular value s to a·s + b·s³ + c·s⁵, which lifts the small ones and keeps all below about 1.2.
NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
STEPS = 4
MAX_ROWS = 64  # The cost grows with the square of the rows, so more filters than this are taken in blocks.
RATE_FACTOR = 10.0  # An orthogonalised step is this many times `learning_rate` long, for each filter.
EPSILON = 1e-24  # On the diagonal of a Gram matrix, which may have underflowed.


def hidden_matrices(architecture: Architecture) -> set[Parameter]:
    """The weights that Muon suits: dense and batch-normalised. Output layers and depthwise filters are left to Adam."""
    blocks = (block for blocks in architecture.outline.blocks.values() for block in blocks)
    return {block.parameters["weights"] for block in blocks if block.normalizes and block.groups == 1}


def matrix_shape(parameter: Parameter) -> Shape:
    """The weights as a batch of matrices with a row for each filter."""
    filters = parameter.shape[0]
    rows = max(rows for rows in range(1, min(filters, MAX_ROWS) + 1) if filters % rows == 0)
    return Shape(filters // rows, 1, rows, parameter.shape.size // filters)


def rate_factor(parameter: Parameter) -> float:
    """Scales a semi-orthogonal matrix so that every filter moves equally far, whatever the layer's shape."""
    _, _, rows, columns = matrix_shape(parameter)
    return RATE_FACTOR * math.sqrt(max(1, rows / columns))


def orthogonalize_gradients(graph: Graph, parameters: Sequence[Parameter]) -> None:
    """In place. For a wide matrix X the result is (XXᵀ)^-½·X, and for a tall one X·(XᵀX)^-½.

    Newton-Schulz iterates on the small Gram matrix, so the long side is multiplied only twice. Gram matrices of one
    size go through it as one batch.
    """
    by_size = defaultdict(list)
    for parameter in parameters:
        shape = matrix_shape(parameter)
        by_size[min(shape[2:])].append(Value(shape, Storage.GRADIENT, parameter=replace(parameter, shape=shape)))
    for size, matrices in by_size.items():
        grams = [_product(graph, x, graph.apply(Transpose(), x), x.shape.width == size) for x in matrices]
        roots, start = _inverse_root(graph, graph.concatenate(grams, BATCH)), 0
        for x in matrices:
            root = graph.slice(roots, BATCH, start, x.shape.batch)
            graph.apply_all(Assign(), x, _product(graph, root, x, x.shape.width == size))
            start += x.shape.batch


def _product(graph: Graph, a: Value, b: Value, in_order: bool) -> Value:
    return graph.apply(MatMul(), *((a, b) if in_order else (b, a)))


def _inverse_root(graph: Graph, gram: Value) -> Value:
    """A rough gram^-½. A step X ← Z·X, with Z a polynomial of the Gram matrix, takes that matrix to Z·gram·Z."""
    batch, _, size, _ = gram.shape
    (a, b, c), identity = NEWTON_SCHULZ, graph.constant(np.eye(size))

    def trace(x: Value) -> Value:
        diagonal = graph.sum_to(graph.multiply(x, identity), Shape(batch, 1, 1, size))
        return graph.sum_to(diagonal, Shape(batch, 1, 1, 1))

    def power(x: Value, exponent: float) -> Value:
        return graph.activate(x, Activation("power", exponent))

    # Scale the eigenvalues to at most 1: by the trace, against underflow, and then by the tighter Frobenius norm.
    gram = graph.add(gram, graph.constant(EPSILON * np.eye(size)))
    first_gain = power(trace(gram), -1)
    gram = graph.multiply(gram, first_gain)
    square = graph.apply(MatMul(), gram, gram)
    gain = power(trace(square), -0.5)
    gram, square = graph.multiply(gram, gain), graph.multiply(square, graph.multiply(gain, gain))
    root = None
    for step in range(STEPS):
        if step:
            square = graph.apply(MatMul(), gram, gram)
        z = graph.add(graph.add(graph.scale(square, c), graph.scale(gram, b)), graph.constant(a * np.eye(size)))
        root = graph.apply(MatMul(), z, root) if root else z
        if step < STEPS - 1:
            gram = graph.apply(MatMul(), graph.apply(MatMul(), z, gram), z)
    assert root
    return graph.multiply(root, graph.multiply(power(first_gain, 0.5), power(gain, 0.5)))
