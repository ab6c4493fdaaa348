"""ResNets in timm's format from the Hugging Face hub, as cfg and weights files."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.network.resnet import InputSpec, StateDict, convert_resnet
from darknet_cli.network.weights import HostWeights
from darknet_cli.progress import note

EXAMPLES = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k")

# timm's letters after the depth (resnet50d) and its other prefixes stand for other stems, pooling or attention.
_PLAIN = re.compile(r"resnet\d+|wide_resnet\d+_2|resnext\d+_\d+x\d+d")
# Any other argument may change the network in a way that its tensors do not show.
_HARMLESS_ARGUMENTS = {"num_classes", "in_chans", "drop_rate", "drop_path_rate", "drop_block_rate", "global_pool"}
# timm keeps ImageNet's class names in its library. This model's config has them, in the same order.
_HAS_IMAGENET_NAMES = "microsoft/resnet-50"


class HubModel(NamedTuple):
    name: str
    config: dict[str, Any]
    cfg: str  # The text.
    weights: HostWeights


def is_hub_name(name: str) -> bool:
    """OWNER/MODEL, unless it reads as the path of a weights file: a mistyped path must not be sent to the hub."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or re.search(r"\.(weights|backup|cfg|conv\.\d+)$", name):
        return False
    return name.startswith("timm/") or not Path(name).parent.is_dir()


def import_model(name: str, mirror: str | None = None) -> HubModel:
    """The weights are fetched only once the config has shown that they can be used."""
    config = _read_config(name, mirror)
    try:
        _check_plain(config, name)
        stated = config.get("pretrained_cfg", config)
        _, height, width = map(int, stated["input_size"])
        image = InputSpec(width, height, list(map(float, stated["mean"])), list(map(float, stated["std"])))
        if len(image.mean) != len(image.std) or min(image.std) <= 0:
            raise ValueError
    except (AttributeError, KeyError, TypeError, ValueError):
        raise DarknetError("its config.json does not state input_size, mean and std as timm does", name) from None
    cfg, weights = convert_resnet(_read_state(name, mirror), image, name)
    return HubModel(
        name, config, f"# {name} from the Hugging Face hub. Layer 0 normalises the input.\n\n{cfg}", weights
    )


def class_names(model: HubModel, mirror: str | None = None) -> list[str]:
    """The names in the model's config, or ImageNet's for timm's own ImageNet-1k models."""
    names, classes = model.config.get("label_names"), model.weights.architecture.shapes[-1].size
    if not names and re.fullmatch(r"timm/.*[._]in1k", model.name):
        note(f"ImageNet's class names come from the config of {_HAS_IMAGENET_NAMES}")
        synonyms = _read_config(_HAS_IMAGENET_NAMES, mirror).get("id2label", {})
        names = {index: text.partition(",")[0] for index, text in synonyms.items()}
    if isinstance(names, dict):
        names = [names[key] for key in map(str, range(classes)) if key in names]
    if not isinstance(names, list) or len(names) != classes:
        raise DarknetError(f"its config.json does not name its {classes:,} classes", model.name)
    return list(map(str, names))


def _check_plain(config: dict[str, Any], name: str) -> None:
    architecture, arguments = config.get("architecture"), config.get("model_args") or {}
    if not isinstance(architecture, str):
        problem = "this model is not in timm's format"
    elif not _PLAIN.fullmatch(architecture):
        problem = f"its architecture is {architecture[:60]!r}"
    elif changes := sorted(set(arguments) - _HARMLESS_ARGUMENTS):
        problem = f"it changes {architecture} with {changes[0][:60]!r}"
    elif any(each.get("global_pool", "avg") != "avg" for each in (config, arguments)):
        problem = "it does not end in average pooling"
    else:
        return
    usable = f"timm's plain ResNets, wide ResNets and ResNeXts, such as {' and '.join(EXAMPLES)}"
    raise DarknetError(f"{problem}. The hub models that can be imported are {usable}", name)


def _read_config(name: str, mirror: str | None) -> dict[str, Any]:
    path = _fetch(name, "config.json", mirror)
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        raise DarknetError("this is not a model's config; delete the file to fetch it again", path) from None


def _read_state(name: str, mirror: str | None) -> StateDict:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = _fetch(name, "model.safetensors", mirror)
    try:
        return load_file(path)
    except (SafetensorError, TypeError) as error:  # NumPy has no bfloat16.
        raise DarknetError(f"cannot read these tensors: {error}", path) from None


def _fetch(name: str, file: str, mirror: str | None) -> Path:
    """A file that the hub's cache has is used without asking the hub, so that a run repeats, and works offline."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        if isinstance(cached := try_to_load_from_cache(name, file), str):
            return Path(cached)
        # The user's token is for the hub, and must not go to a mirror.
        return Path(hf_hub_download(name, file, endpoint=mirror, token=False if mirror else None))
    except Exception as error:  # Its HTTP library's errors come through, and that library differs between versions.
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        reason = f"the server answered {status}" if status else str(cause).strip().partition("\n")[0].rstrip(".")
        advice = "Check the name and the connection; HF_ENDPOINT or `darknet download -mirror` names another server"
        raise DarknetError(f"cannot fetch {file} from the Hugging Face hub: {reason}. {advice}", name) from None
