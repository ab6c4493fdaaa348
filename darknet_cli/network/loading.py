"""Fitting a weights file to an architecture, and saying why one does not fit."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.weights import Floats, StoredArray, WeightsFile, is_flat, unpack
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.base import Layer
from darknet_cli.layers.block import NORM_ROLES


class Supplied(NamedTuple):
    """What a file gives to a network: its leading values are these arrays."""

    file: WeightsFile
    arrays: list[StoredArray]
    other_classes: int | None = None  # The file's number of classes, if it is not the cfg's.


def initial_weights(
    architecture: Architecture,
    file: WeightsFile | None,
    arrays: Sequence[StoredArray],
    seed: int | None,
    training: bool,
) -> Floats:
    """The flat buffer: these arrays from the file, and fresh values for the rest."""
    if file and is_flat(arrays, architecture.parameter_count):
        return file.values[: architecture.parameter_count]
    flat = np.zeros(architecture.parameter_count, np.float32)
    supplied = {(array.layer, array.role) for array in arrays}
    random = np.random.default_rng(seed)
    for parameter in architecture.parameters:
        if (parameter.layer, parameter.role) in supplied:
            continue
        values = flat[parameter.span]
        if parameter.spread:
            random.random(dtype=np.float32, out=values)
            values *= 2 * parameter.spread
            values += parameter.initial - parameter.spread
        else:
            values[:] = 1 if parameter.role == "variance" and not training else parameter.initial
    for head in architecture.heads:
        for block in architecture.outline.blocks[head.index - 1] if (prior := head.initial_bias()) is not None else ():
            flat[block.parameters["bias"].span] = prior
            flat[block.parameters["weights"].span] *= 0.1  # So that the prior decides the first outputs.
    if file:
        unpack(file.values, arrays, flat)
    return flat


def supplied_arrays(
    architecture: Architecture, file: WeightsFile, *, partial: bool = False, resuming: bool = False
) -> list[StoredArray]:
    """The arrays to take from a file. It must hold the whole network or, with `partial`, its leading layers.

    `dontload` and `dontloadscales` say what a file lacks, or what to learn anew. They do not apply to a file that
    has everything, if it is run or `resuming` training.
    """
    arrays = architecture.stored_arrays(file.header)
    if file.size != file.size_for(_count(arrays)) or (partial and not resuming):
        wanted = [array for array in arrays if _is_loaded(array, architecture.layers[array.layer])]
        ends_unloaded = bool(arrays) and architecture.layers[arrays[-1].layer].dontload
        skips_only_the_end = ends_unloaded and wanted == arrays[: len(wanted)]
        if not (skips_only_the_end and len(file.values) >= _count(wanted)):
            wanted = _fitting_arrays(architecture, file, wanted, partial)
        arrays = wanted
    check_finite(file, arrays)
    return arrays


def supplied_for_training(architecture: Architecture, file: WeightsFile, resuming: bool = False) -> Supplied:
    """Training may also start from leading layers, or from the whole network for another number of classes.

    Such a file gives every layer whose size does not follow the classes, and counts as having seen no images.
    """
    classes = _other_classes(architecture, file)
    if classes is None:
        return Supplied(file, supplied_arrays(architecture, file, partial=True, resuming=resuming))
    resized = {layer.index for layer, _ in class_layers(architecture)}
    taken = [
        (array, values)
        for array, values in _split(file, _arrays_for_classes(architecture, file, classes))
        if array.layer not in resized and (resuming or _is_loaded(array, architecture.layers[array.layer]))
    ]
    arrays, values = [array for array, _ in taken], np.concatenate([file.values[:0], *(values for _, values in taken)])
    rest = file._replace(header=file.header._replace(seen=0), values=values, size=file.size_for(len(values)))
    check_finite(rest, arrays)
    return Supplied(rest, arrays, classes)


def leading_arrays(architecture: Architecture, file: WeightsFile, layers: int) -> list[StoredArray]:
    """The arrays of the first so many layers. The file may be for other classes, if only later layers differ."""
    arrays = [array for array in architecture.stored_arrays(file.header) if array.layer < layers]
    rest_differs = _other_classes(architecture, file) and layers <= class_layers(architecture)[0][0].index
    if not rest_differs and len(supplied_arrays(architecture, file, partial=True, resuming=True)) < len(arrays):
        raise _mismatch(architecture, file, arrays)
    check_finite(file, arrays)
    return arrays


def check_finite(file: WeightsFile, arrays: Sequence[StoredArray]) -> None:
    values = file.values[: _count(arrays)]
    if values.size and not np.isfinite([values.min(), values.max()]).all():
        array = _array_at(arrays, int(np.isfinite(values).argmin()))
        message = f"layer {array.layer} holds values that are not finite: training had diverged, or the file is damaged"
        raise DarknetError(message, file.path)


def _is_loaded(array: StoredArray, layer: Layer) -> bool:
    return not layer.dontload and not (layer.dontloadscales and array.role in NORM_ROLES)


def _count(arrays: Sequence[StoredArray]) -> int:
    return sum(array.size for array in arrays)


def _ends(arrays: Sequence[StoredArray]) -> list[int]:
    return list(accumulate(array.size for array in arrays))


def _split(file: WeightsFile, arrays: Sequence[StoredArray]) -> list[tuple[StoredArray, Floats]]:
    return [(array, file.values[end - array.size : end]) for array, end in zip(arrays, _ends(arrays), strict=True)]


def _array_at(arrays: Sequence[StoredArray], position: int) -> StoredArray:
    return arrays[bisect_right(_ends(arrays), position)]


def _fitting_arrays(
    architecture: Architecture, file: WeightsFile, arrays: list[StoredArray], partial: bool
) -> list[StoredArray]:
    held = arrays[: bisect_right(_ends(arrays), len(file.values))]
    if file.size == file.size_for(_count(held)):
        if len(held) == len(arrays):
            return held
        if held and held[-1].layer != arrays[len(held)].layer:
            if partial:
                return held
            message = f"this file ends before layer {arrays[len(held)].layer} of {architecture.path.name}"
            raise DarknetError(f"{message}: it can start training, but is not a whole network", file.path)
    raise _mismatch(architecture, file, arrays)


def _mismatch(architecture: Architecture, file: WeightsFile, arrays: list[StoredArray]) -> DarknetError:
    needed = file.size_for(_count(arrays))
    sizes = f"it has {file.size:,} bytes, and {architecture.path.name} needs {needed:,}"
    if (classes := _other_classes(architecture, file)) is not None:
        layer, per_class = class_layers(architecture)[0]
        ours, outputs = class_count(architecture), architecture.shapes[layer.index].channels
        message = (
            f"these weights seem to be for {classes} classes, and the cfg is for {ours}: layer {layer.index} has "
            f"{outputs + (classes - ours) * per_class} outputs in the file and {outputs} in the cfg ({sizes}). "
            "They can start training with this cfg, but run only with their own"
        )
    elif file.size < needed:
        index = _array_at(arrays, len(file.values)).layer
        start = file.size_for(_count([array for array in arrays if array.layer < index]))
        own = 4 * _count([array for array in arrays if array.layer == index])
        message = (
            f"this file is cut short, or made for another cfg: {sizes}. It ends in layer {index}, "
            f"with {file.size - start:,} of that layer's {own:,} bytes"
        )
    else:
        last = f"layer {arrays[-1].layer}, the last with weights" if arrays else "the header"
        message = f"this file is too long, so it was made for another cfg: {sizes}, up to the end of {last}"
    return DarknetError(message, file.path)


def class_count(architecture: Architecture) -> int:
    return architecture.heads[-1].classes if architecture.heads else architecture.outline.output.shape.size


def class_layers(architecture: Architecture) -> list[tuple[Layer, int]]:
    """Each layer whose size follows the number of classes, with the outputs that one class adds to it."""
    readers = [(head.index, head.values_per_class) for head in architecture.heads]
    readers = readers or [(layer.index, 1) for layer in architecture.layers if layer.kind == "softmax"]
    found = []
    for index, per_class in readers:
        feeders = [layer for layer in architecture.layers[:index] if architecture.outline.blocks[layer.index]]
        found += [(feeder, per_class) for feeder in feeders[-1:]]
    return found


def _arrays_for_classes(architecture: Architecture, file: WeightsFile, classes: int) -> list[StoredArray]:
    """The arrays of the file, with the sizes that they have for so many classes."""
    more = classes - class_count(architecture)
    added = {layer.index: more * per_class for layer, per_class in class_layers(architecture)}
    return [
        array._replace(size=array.size + added[array.layer] * array.size // architecture.shapes[array.layer].channels)
        if array.layer in added
        else array
        for array in architecture.stored_arrays(file.header)
    ]


def _other_classes(architecture: Architecture, file: WeightsFile) -> int | None:
    """The number of classes, if it is not the cfg's, at which the file would fit exactly."""
    ours = class_count(architecture)
    size, next_size = (file.size_for(_count(_arrays_for_classes(architecture, file, n))) for n in (ours, ours + 1))
    if size in (file.size, next_size):
        return None
    more, rest = divmod(file.size - size, next_size - size)
    if rest or ours + more < 1:
        return None
    # Another network's file may have such a size by chance. It then has weights, of both signs, where variances belong.
    arrays = _split(file, _arrays_for_classes(architecture, file, ours + more))
    return None if any((values < 0).any() for array, values in arrays if array.role == "variance") else ours + more
