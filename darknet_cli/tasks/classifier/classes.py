"""A classifier's classes, as its data file describes them."""

import math

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.names import read_names
from darknet_cli.formats.tree import Tree
from darknet_cli.network.network import Network


def output_count(network: Network) -> int:
    return math.prod(network.architecture.shapes[-1])


def class_names(network: Network, data: DataFile, key: str) -> list[str]:
    """One for each output. The file may go on past `classes`, as ImageNet's lists do."""
    if network.architecture.heads:
        raise DarknetError("this network is a detector; use `darknet detector`", network.architecture.path)
    outputs = output_count(network)
    if (classes := data.integer("classes", outputs)) != outputs:
        raise data.error("classes", f"classes={classes}, but the network has {outputs} outputs; make them agree")
    if "classes" in data.values and len(names := data.names(key)) >= outputs:
        return names[:outputs]
    return data.names(key, classes=outputs)


def eligible_classes(tree: Tree | None, data: DataFile) -> NDArray[np.bool_]:
    """A mask of the classes that may be predicted: of a tree its leaves, as a parent always outscores its children."""
    if "leaves" not in data.values:
        return tree.leaves if tree else np.ones(1, bool)
    if tree is None:
        raise data.error("leaves", "`leaves` picks nodes of a tree, but the cfg has no [softmax] with tree=")
    if not (leaves := np.isin(tree.names, read_names(data.file("leaves")))).any():
        raise DarknetError("none of these names is a node of the cfg's tree", data.file("leaves"))
    return leaves
