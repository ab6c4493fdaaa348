"""The modern training recipe, as cfg keys. None of them changes the layers, the decoding or the weights file."""

from darknet_cli.errors import DarknetError
from darknet_cli.formats.cfg import Cfg, Entry, Section
from darknet_cli.formats.text import PathName
from darknet_cli.layers.architecture import Architecture

Keys = dict[str, object]
Edits = list[tuple[Section, Keys]]

# From nothing, a small network takes large steps. The larger networks of most cfgs need less, and a backbone least.
SCRATCH_RATE, GENTLE_RATE, BACKBONE_RATE = 0.012, 0.004, 0.0002
SHORT_RUN_BATCH = 8  # A detector learns more from many small steps than from a few large ones.

_OPTIMIZER: Keys = {
    "optimizer": "muon",
    "mixed_precision": 1,
    "momentum": 0.9,
    "B2": 0.99,
    "weight_decay": 0.1,
    "policy": "poly",
    "power": 1,
    "cooldown": 0.6,
}
_COLOUR: Keys = {"hue": 0.015, "saturation": 1.4, "exposure": 1.4, "ease_off": 0.2}
YOLO_KEYS: Keys = {"assigner": "task_aligned", "resize": 1.5, "jitter": 0.15}


def length_keys(iterations: int) -> Keys:
    """A linear warm-up. The policy then holds the rate, and at last decays it linearly to zero."""
    return {"max_batches": iterations, "burn_in": min(iterations // 10, max(30, iterations // 100))}


def rate_for(filter_norm: float | None) -> float:
    """For a whole cfg. `filter_norm` is that of its trained weights, if it starts from some."""
    return round(min(max(GENTLE_RATE * (filter_norm or 1), GENTLE_RATE / 2), SCRATCH_RATE), 4)


def backbone_rate_factor(filter_norm: float | None) -> float:
    """A backbone's layers' own `learning_rate`, in a network whose others learn from nothing."""
    return round((BACKBONE_RATE * filter_norm if filter_norm else GENTLE_RATE) / SCRATCH_RATE, 3)


def detector_keys(rate: float) -> Keys:
    return {"learning_rate": rate, **_OPTIMIZER, **_COLOUR, "object_mosaic": 1, "aspect": 1.2}


def classifier_keys(side: int) -> Keys:
    crops = {"min_crop": side, "max_crop": side * 6 // 5, "aspect": 1.1}
    return {"learning_rate": SCRATCH_RATE, **_OPTIMIZER, **_COLOUR, **crops, "label_smooth_eps": 0.1}


def recipe_edits(model: Architecture, rate: float = GENTLE_RATE) -> Edits:
    """The keys that put the recipe into an existing cfg. Heads other than [yolo] keep their loss and augmentation."""
    net, heads = model.net, [head for head in model.heads if head.kind == "yolo"]
    keys = {"learning_rate": rate, **_OPTIMIZER, "ease_off": _COLOUR["ease_off"]}
    if heads and heads == model.heads and not (net.track or net.contrastive):
        keys |= detector_keys(rate)
    return [(net.section, keys), *((head.section, YOLO_KEYS) for head in heads if not net.contrastive)]


def read_architecture(cfg: PathName, recipe: str | None) -> Architecture:
    """The cfg as it stands or, for `-recipe modern`, as if its file had the recipe's keys."""
    model = Architecture.read(cfg)
    if recipe not in (None, "modern", "darknet"):
        raise DarknetError(f"the recipe is modern or darknet, not {recipe!r}")
    if recipe == "darknet" and model.net.optimizer == "muon":
        raise model.net.error(
            "this cfg is for the modern recipe; `new -recipe darknet` writes one for Darknet's", "optimizer"
        )
    if recipe != "modern" or model.net.optimizer == "muon":
        return model
    edits = {section.line: keys for section, keys in recipe_edits(model)}
    edits[model.net.section.line] |= length_keys(model.net.max_batches)
    sections = [
        section._replace(
            entries=section.entries
            | {key: Entry(str(value), section.line) for key, value in edits.get(section.line, {}).items()}
        )
        for section in model.cfg.sections
    ]
    return Architecture(Cfg(sections, model.cfg.warnings))
