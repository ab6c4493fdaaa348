"""Weights files of every age, and those that do not fit."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_cli.errors import DarknetError
from darknet_cli.formats.weights import open_weights
from darknet_cli.network.loading import supplied_arrays
from darknet_cli.network.network import Network
from darknet_cli.network.weights import HostWeights
from darknet_cli.tasks.weights.edit import Weights
from tests.layers.helpers import architecture, file_values, write_cfg, write_weights

LAYERS = "conv filters=2 batch_normalize=1 | maxpool stride=2 | connected output=3"  # 16 values, and then 39.
VALUES = np.arange(1, 56, dtype=np.float32)


def loaded(layers, path, **options):
    return Network.load(architecture(layers), path, quiet=True, seed=0, **options).store.read_weights()


def detector(classes):
    head = f"conv filters={2 * (classes + 5)} | yolo classes={classes} num=2 anchors=1,1,2,2"
    return f"conv filters=3 | {head} | route layers=0 | conv filters=5 | {head}"


@pytest.mark.parametrize(("version", "layout"), [((0, 1, 0), "<4i"), ((0, 2, 0), "<3iQ"), ((0, 2, 5), "<3iQ")])
def test_headers(tmp_path, version, layout):
    network = Network.load(architecture(LAYERS), write_weights(tmp_path / "w", VALUES, version, 640, layout))
    assert network.seen == 640
    assert np.array_equal(network.store.read_weights(), VALUES)


def test_the_oldest_header_transposes_connected_layers(tmp_path):
    path = write_weights(tmp_path / "w", VALUES, (0.01, 0.9, 0.0005), 640, "<3fi")
    assert open_weights(path).header.seen == 640
    assert np.array_equal(loaded(LAYERS, path), [*VALUES[:19], *VALUES[19:].reshape(12, 3).T.ravel()])


def test_a_backbone_starts_training_and_nothing_else(tmp_path):
    path = write_weights(tmp_path / "w", VALUES[:16])
    weights = loaded(LAYERS, path, for_training=True)
    assert np.array_equal(weights[:19], [*VALUES[:16], 0, 0, 0])
    assert 0.3 < np.abs(weights[19:]).max() <= (2 / 12) ** 0.5
    with pytest.raises(DarknetError, match="ends before layer 2"):
        loaded(LAYERS, path)


def test_dontload_and_dontloadscales_skip_no_bytes(tmp_path):
    path = write_weights(tmp_path / "w", VALUES[16:])
    assert np.array_equal(loaded(LAYERS.replace("=1", "=1 dontload=1"), path)[16:], VALUES[16:])
    path = write_weights(tmp_path / "w", np.delete(VALUES, range(2, 8)))
    weights = loaded(LAYERS.replace("=1", "=1 dontloadscales=1"), path, for_training=True)
    assert np.array_equal(weights, [1, 2, 1, 1, 0, 0, 0, 0, *VALUES[8:]])


def test_dontload_renews_the_last_layer_but_not_of_a_checkpoint(tmp_path):
    path, layers = write_weights(tmp_path / "w", VALUES), f"{LAYERS} dontload=1"
    assert np.array_equal(loaded(layers, path, for_training=True)[:19], [*VALUES[:16], 0, 0, 0])
    assert np.array_equal(loaded(layers, path, for_training=True, resuming=True), VALUES)
    assert np.array_equal(loaded(layers, path), VALUES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda data: data[:100],
            "it has 100 bytes, and net.cfg needs 240. It ends in layer 2, with 16 of that layer's",
        ),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:10], "cut short: it has only 10 bytes"),
        (lambda data: b"", "cut short: it has only 0 bytes"),
        (lambda data: data + bytes(8), "too long, so it was made for another cfg: it has 248 bytes, and net.cfg needs"),
        (lambda data: data[:-4] + b"\0\0\xc0\x7f", "layer 2 holds values that are not finite"),
        (lambda data: b"\n<!DOCTYPE html><html>", "a web page"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda data: b"PK\3\4" + bytes(8) + data, "PyTorch"),
        (lambda data: b"[net]\nwidth=416\nheight=416\n", "the cfg comes before the weights"),
    ],
)
def test_bad_files_get_a_message(darknet, change, message):
    Path("bad").write_bytes(change(Path(write_weights("good", VALUES)).read_bytes()))
    assert message in darknet("reset", write_cfg("net.cfg", LAYERS), "bad", "out", status=1).err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("made_for", "used_with", "message"),
    [
        (detector(80), detector(2), "for 80 classes, and the cfg is for 2: layer 1 has 170 outputs in the file and 14"),
        (detector(1), detector(2), "for 1 classes, and the cfg is for 2: layer 1 has 12 outputs in the file and 14"),
        ("conv filters=9 | avgpool | softmax", "conv filters=2 | avgpool | softmax", "for 9 classes"),
    ],
)
def test_weights_for_other_classes_are_recognised(darknet, made_for, used_with, message):
    Weights.read(architecture(made_for), None).save("w")
    assert message in darknet("reset", write_cfg("net.cfg", used_with), "w", "out", status=1).err


def normalized_detector(classes):
    return detector(classes).replace("filters=3 ", "filters=3 batch_normalize=1 ", 1).replace("=5 ", "=5 flipped=1 ")


def classifier(classes):
    return f"conv filters=8 batch_normalize=1 | avgpool | connected output={classes} | softmax"


def by_layer(weights):
    network = weights.architecture
    spans = {layer.index: [each.span for each in network.outline.parameters_of(layer)] for layer in network.layers}
    return {index: np.concatenate([weights.flat[span] for span in own]) for index, own in spans.items() if own}


@pytest.mark.parametrize(("theirs", "ours"), [(80, 2), (1, 3)])
@pytest.mark.parametrize(("layers", "taken", "fresh"), [(normalized_detector, [0, 4], [1, 5]), (classifier, [0], [2])])
def test_training_takes_every_layer_that_fits(tmp_path, capsys, layers, taken, fresh, theirs, ours):
    made_for, network = architecture(layers(theirs)), architecture(layers(ours))
    source = HostWeights(made_for, np.arange(1, made_for.parameter_count + 1, dtype=np.float32), seen=32_000_000)
    source.save(tmp_path / "w")
    start = HostWeights.load(network, tmp_path / "w", for_training=True, seed=0)
    said = capsys.readouterr().err
    from_nothing = by_layer(HostWeights.load(network, None, for_training=True, seed=0))
    assert start.seen == 0
    assert all(np.array_equal(by_layer(start)[index], by_layer(source)[index]) for index in taken)
    assert all(np.array_equal(by_layer(start)[index] == 0, from_nothing[index] == 0) for index in fresh)
    assert all(np.abs(by_layer(start)[index]).max() < 1 for index in fresh)
    assert f"for {theirs} classes: took {len(taken)} of" in said
    assert said.endswith(f"afresh: {', '.join(map(str, fresh))}\n")
    with pytest.raises(DarknetError, match=f"for {theirs} classes, and the cfg is for {ours}"):
        HostWeights.load(network, tmp_path / "w")


def test_another_network_is_refused_even_if_its_size_suits_other_classes(tmp_path):
    size = architecture(classifier(7)).parameter_count
    path = write_weights(tmp_path / "w", np.random.default_rng(0).normal(size=size))
    with pytest.raises(DarknetError, match="made for another cfg"):
        HostWeights.load(architecture(classifier(2)), path, for_training=True)


def test_partial_takes_the_backbone_of_weights_for_other_classes(darknet):
    Weights.read(architecture(detector(80)), None).save("w")
    darknet("partial", write_cfg("net.cfg", detector(2)), "w", "start", 1)
    assert np.array_equal(file_values("start"), file_values("w")[:15])
    assert "for 80 classes" in darknet("partial", "net.cfg", "w", "longer", 2, status=1).err


ANY_LAYER = st.sampled_from(
    ["conv filters=3 flipped=1", "gru output=2", "lstm output=3 batch_normalize=1", "batchnorm", "connected output=2"]
)


@given(st.lists(ANY_LAYER, min_size=1, max_size=3), st.integers(0, 2**64 - 1))
def test_a_file_is_written_back_byte_for_byte(tmp_path_factory, layers, seen):
    folder, network = tmp_path_factory.getbasetemp(), architecture(" | ".join(layers))
    source = write_weights(folder / "source", np.arange(network.parameter_count), seen=seen)
    Weights.read(network, source).save(folder / "copy")
    assert (folder / "copy").read_bytes() == source.read_bytes()


@given(st.sampled_from([b"", bytes(12), b"\0\0\0\0\2\0\0\0\5\0\0\0"]), st.binary(max_size=300), st.booleans())
def test_any_bytes_fit_or_get_a_message(tmp_path_factory, header, data, partial):
    (path := tmp_path_factory.getbasetemp() / "bytes").write_bytes(header + data)
    with suppress(DarknetError):
        file = open_weights(path)
        arrays = supplied_arrays(architecture(detector(1)), file, partial=partial)
        assert file.size_for(sum(array.size for array in arrays)) == file.size
