"""Class hierarchies (YOLO9000's WordTree), as [softmax] and [region] use them."""

import numpy as np
from numpy.typing import NDArray

from darknet_cli.formats.tree import Tree
from darknet_cli.graph.losses import SOFTMAX
from darknet_cli.layers.heads.base import Segment


def tree_segments(tree: Tree) -> list[Segment]:
    return [(size, SOFTMAX) for size in np.diff(tree.group_starts).tolist()]


def flat_tree(classes: int) -> Tree:
    return Tree([], np.full(classes, -1, np.int32))


def node_table(tree: Tree) -> NDArray[np.int32]:
    """For each node: its parent, its group's start and size, and one of its children."""
    starts, groups = tree.group_starts, tree.groups
    children = np.full(len(groups), -1)
    np.maximum.at(children, tree.parents[tree.parents >= 0], np.flatnonzero(tree.parents >= 0))
    return np.stack([tree.parents, starts[groups], np.diff(starts)[groups], children], axis=-1).astype(np.int32)


def absolute_probabilities(tree: Tree, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each node's probability times those of its ancestors. The last axis runs over the nodes."""
    absolute, ancestors = np.array(outputs), tree.parents.copy()
    while len(below := np.flatnonzero(ancestors >= 0)):
        # Pointer jumping: each round doubles the length of the path that a node's product covers.
        absolute[..., below] *= absolute[..., ancestors[below]]
        ancestors[below] = ancestors[ancestors[below]]
    return absolute
