"""ResNets from the hub, backbones, and what `-from` names. All but the last test use a hub cache that they fill."""

import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

from darknet_cli.errors import DarknetError
from darknet_cli.formats.bundled import bundled_file
from darknet_cli.formats.cfg import format_cfg
from darknet_cli.inference.forward import Forward
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.backbone import Backbone
from darknet_cli.network.network import Network
from darknet_cli.network.weights import HostWeights, write_partial
from darknet_cli.tasks.project import create, design
from darknet_cli.tasks.project.model import parsed_cfg
from darknet_cli.tasks.project.pretrained import find_pretrained
from tests.files.sets import save_image, write
from tests.layers.helpers import file_values, write_cfg

NAME = "someone/tiny.pets"
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CONFIG = {
    "architecture": "resnet18",
    "label_names": ["cat", "dog", "newt"],
    "pretrained_cfg": {"input_size": [3, 64, 96], "mean": MEAN, "std": STD},
}


def tiny_resnet(bottleneck=False):
    """Two blocks in the first stage, and one in the others. The bottleneck is a ResNeXt's, with two groups."""
    random, state, channels = np.random.default_rng(0), {}, 4

    def add(name, norm, filters, inputs, size):
        state[f"{name}.weight"] = random.normal(0, inputs**-0.5 / size, (filters, inputs, size, size))
        state.update({f"{norm}.{each}": random.uniform(0.5, 1.5, filters) for each in ("weight", "running_var")})
        state.update({f"{norm}.{each}": random.normal(0, 0.2, filters) for each in ("bias", "running_mean")})
        state[f"{norm}.num_batches_tracked"] = np.array(7)

    add("conv1", "bn1", channels, 3, 7)
    for block in "layer1.0", "layer1.1", "layer2.0", "layer3.0", "layer4.0":
        filters = 8 if bottleneck or block > "layer2" else 4
        shapes = (
            [(4, channels, 1), (4, 2, 3), (8, 4, 1)] if bottleneck else [(filters, channels, 3), (filters,) * 2 + (3,)]
        )
        for number, shape in enumerate(shapes, 1):
            add(f"{block}.conv{number}", f"{block}.bn{number}", *shape)
        if filters != channels or block > "layer2":
            add(f"{block}.downsample.0", f"{block}.downsample.1", filters, channels, 1)
        channels = filters
    state |= {"fc.weight": random.normal(size=(3, channels)), "fc.bias": random.normal(size=3)}
    return {name: values.astype(np.float32) for name, values in state.items()}


def reference(state, image):
    """The logits, as PyTorch computes them, for an image of (channels, height, width) in [0, 1]."""

    def windows(x, size, stride, fill=0.0):
        padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2], constant_values=fill)
        return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]

    def conv(x, name, norm, stride=1):
        weights = state[f"{name}.weight"]
        groups = len(x) // weights.shape[1]
        pairs = zip(np.split(weights, groups), np.split(windows(x, weights.shape[2], stride), groups), strict=True)
        y = np.concatenate([np.tensordot(w, patches, ((1, 2, 3), (0, 3, 4))) for w, patches in pairs])
        gain, bias, mean, variance = (
            state[f"{norm}.{each}"][:, None, None] for each in ("weight", "bias", "running_mean", "running_var")
        )
        return (y - mean) / np.sqrt(variance + 1e-5) * gain + bias

    x = (image - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))
    x = windows(conv(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(3, 4))
    for block in sorted({name[:8] for name in state if name.startswith("layer")}):
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        y, strides = x, (1, stride, 1) if f"{block}.conv3.weight" in state else (stride, 1)
        for number, own in enumerate(strides, 1):
            y = conv(y.clip(0), f"{block}.conv{number}", f"{block}.bn{number}", own)
        if f"{block}.downsample.0.weight" in state:
            x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).clip(0)
    return state["fc.weight"] @ x.mean(axis=(1, 2)) + state["fc.bias"]


def assert_same_logits(found, state):
    network = Network.load(found.cfg, found.weights, quiet=True)
    net, before_softmax = network.architecture.net, len(network.architecture.layers) - 2
    image = np.random.default_rng(1).random((3, net.height, net.width), np.float32)
    logits = Forward(network, layer=before_softmax).floats(image.transpose(1, 2, 0)).ravel()
    np.testing.assert_allclose(logits, reference(state, image), atol=1e-4, rtol=0)


@pytest.fixture
def publish(darknet, tmp_path, monkeypatch):
    """Put a model into an otherwise empty hub cache. The hub itself is out of reach."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("darknet_cli.tasks.project.pretrained.cache_folder", lambda: tmp_path / "cache")

    def unreachable(*_, **__):
        raise ConnectionError("no route to the hub")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)

    def put(state=None, config=CONFIG, name=NAME):
        folder = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        write(folder / "refs/main", "0" * 40)
        write(folder / "snapshots" / ("0" * 40) / "config.json", json.dumps(config))
        if state:
            save_file(state, folder / "snapshots" / ("0" * 40) / "model.safetensors")
        return state

    return put


@pytest.mark.parametrize("bottleneck", [False, True])
def test_an_imported_resnet_gives_the_reference_logits(publish, bottleneck):
    state = publish(tiny_resnet(bottleneck))
    assert_same_logits(find_pretrained(NAME), state)


def test_download_writes_all_that_predict_needs(publish, darknet):
    publish(tiny_resnet())
    data, _, cfg, weights = darknet("download", NAME, "-out", "models").out.splitlines()
    save_image("pet.png")
    lines = darknet("classifier", "predict", data, cfg, weights, "pet.png").out.splitlines()
    assert sorted(line.partition(":")[0] for line in lines[2:]) == CONFIG["label_names"]
    assert find_pretrained(weights) == (Path(cfg), Path(weights))

    darknet("download", NAME, "-out", "models")
    write(cfg, "my own edits")
    assert "Move this file away" in darknet("download", NAME, "-out", "models", status=1).err
    assert Path(cfg).read_text() == "my own edits"
    assert len(list(Path("models").iterdir())) == 4


def test_a_model_without_class_names_gets_no_data_file(publish, darknet):
    publish(tiny_resnet(), CONFIG | {"label_names": None})
    result = darknet("download", NAME)
    assert result.out.split() == ["tiny.pets.cfg", "tiny.pets.weights"]
    assert "does not name its 3 classes" in result.err


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (CONFIG | {"architecture": "resnet50d"}, "its architecture is 'resnet50d'"),
        (CONFIG | {"architecture": "resnetblur50"}, "its architecture is 'resnetblur50'"),
        (CONFIG | {"model_args": {"output_stride": 8}}, "changes resnet18 with 'output_stride'"),
        (CONFIG | {"global_pool": "max"}, "average pooling"),
        (CONFIG | {"pretrained_cfg": {}}, "does not state input_size"),
        ({"architectures": ["ResNetForImageClassification"]}, "not in timm's format"),
        (CONFIG, "cannot fetch model.safetensors from the Hugging Face hub: no route to the hub"),
    ],
)
def test_other_models_are_refused_before_their_weights_are_fetched(publish, darknet, config, message):
    publish(None, config)
    assert message in darknet("download", NAME, status=1).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer1.0.se.fc1.weight": np.ones(4, np.float32)}, "it has layer1.0.se.fc1.weight"),
        ({"fc.weight": np.ones(4, np.float32)}, "it has no fc.weight"),
        ({"bn1.bias": np.ones(5, np.float32)}, "do not fit together"),
    ],
)
def test_other_tensors_are_refused(publish, darknet, change, message):
    publish(tiny_resnet() | change)
    assert message in darknet("download", NAME, status=1).err


@pytest.mark.parametrize("bottleneck", [False, True])
def test_a_backbone_starts_a_detector(publish, bottleneck):
    publish(tiny_resnet(bottleneck))
    found = find_pretrained(NAME)
    backbone = Backbone.of(Architecture.read(found.cfg))
    shortcuts = [index for index, (kind, _) in enumerate(backbone.sections) if kind == "shortcut"]
    assert backbone.last_at_stride == dict(zip((4, 8, 16, 32), shortcuts[1:], strict=True))
    assert len(backbone.sections) == shortcuts[-1] + 1

    head = [("conv", {"filters": 6}), ("yolo", {"classes": 1, "num": 1, "anchors": "8,8"})]
    write("net.cfg", format_cfg([("net", {"width": 32, "height": 32, "channels": 3}), *backbone.sections, *head]))
    write_partial(backbone.classifier, found.weights, "start", len(backbone.sections))
    start = HostWeights.load(Architecture.read("net.cfg"), "start", for_training=True)
    assert np.array_equal(start.flat[: -6 * 9], file_values(found.weights)[: -3 * 9])


@pytest.mark.parametrize(("scale", "frozen_stride"), [(design.DETECTORS[0], 16), (design.DETECTORS[-1], None)])
def test_a_short_run_freezes_a_general_backbone_and_the_rest_of_it_learns_slowly(publish, scale, frozen_stride):
    publish(tiny_resnet())
    stages = create._stages(Architecture.read(find_pretrained(NAME).cfg), 1.0)
    assert not stages.may_freeze  # It knows only a few classes.
    sizes, general = np.full((9, 2), 0.5), stages._replace(may_freeze=True)
    layers = parsed_cfg(design.detector_cfg(scale, 2, sizes, (640, 480), design.Overrides(), general)).layers
    stops = [layer.index for layer in layers[1:] if layer.given("stopbackward")]
    assert stops == ([stages.outputs[frozen_stride][0] + 1] if frozen_stride else [])
    assert layers[0].learning_rate == 0 < layers[1].learning_rate < 0.1 < layers[-2].learning_rate


def test_a_file_comes_with_the_cfg_that_fits_it(publish):
    def save(path, cfg):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        HostWeights.load(Architecture.read(cfg), quiet=True).save(path)

    save("old/backup/project_best.weights", write_cfg("net.cfg", "conv filters=2"))
    assert find_pretrained("old/backup/project_best.weights").cfg is None
    write_cfg("old/backup/project_best.cfg", "conv filters=3")
    write_cfg("old/project.cfg", "conv filters=2")
    assert find_pretrained("old/backup/project_best.weights").cfg.samefile("old/project.cfg")

    cfg = bundled_file("cfg/yolov4-tiny.cfg")
    save("cache/pretrained/yolov4-tiny.weights", cfg)
    assert find_pretrained("cache/pretrained/yolov4-tiny.weights").cfg == cfg
    assert find_pretrained("yolov4-tiny") == (cfg, Path("cache/pretrained/yolov4-tiny.weights").absolute())


@pytest.mark.parametrize("name", ["backup/net_best.weights", "old/net_best", "yolov99", "a/b/c", "../x", ""])
def test_a_mistyped_name_is_not_sent_to_the_hub(publish, name):
    Path("old").mkdir()
    with pytest.raises(DarknetError, match="no such file or model"):
        find_pretrained(name)


def test_resnet18_from_the_hub(tmp_path, monkeypatch):
    monkeypatch.setattr("darknet_cli.tasks.project.pretrained.cache_folder", lambda: tmp_path)
    name = "timm/resnet18.a1_in1k"
    try:
        found = find_pretrained(name)
    except DarknetError as error:
        if "cannot fetch" not in error.message:
            raise
        pytest.skip(f"needs {name} from the Hugging Face hub")
    assert_same_logits(found, load_file(huggingface_hub.try_to_load_from_cache(name, "model.safetensors")))
