"""Making a project. All of it goes into one new folder, so that no file that was there changes."""

import math
import zlib
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import takewhile
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from darknet_cli import defaults
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.datafile import DataFile
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.backbone import Backbone
from darknet_cli.network.weights import HostWeights, write_partial
from darknet_cli.progress import counted
from darknet_cli.ranks import ranks
from darknet_cli.tasks.project.budget import Budget, Workload, choose
from darknet_cli.tasks.project.dataset import DataOptions, ProjectData, new_project_folder
from darknet_cli.tasks.project.design import Overrides
from darknet_cli.tasks.project.kinds import Kind
from darknet_cli.tasks.project.model import CfgChanges, adapted_cfg, for_ranks, parsed_cfg, read_model, with_length
from darknet_cli.tasks.project.networks import Stages
from darknet_cli.tasks.project.pretrained import Pretrained, find_pretrained
from darknet_cli.training import recipe
from darknet_cli.training.muon import hidden_matrices

AUTO = "auto"
START = "start.weights"
_GENERAL_CLASSES = 1000  # A classifier of so many, as of ImageNet's, has features that suit any data.
FLAGS_COMMENT, IMAGES_COMMENT = "# Made with:", "# Checksum of the images' names:"


@dataclass(frozen=True, kw_only=True)
class ProjectOptions(DataOptions):
    """The names are those of the flags."""

    model: str = AUTO
    pretrained: str | None = None  # -from
    recipe: str = "modern"
    out: Path | None = None
    budget: Budget | None = None  # Without one, a named model gets Darknet's usual length.
    overrides: Overrides = Overrides()  # noqa: RUF009 (it is immutable, as is the next)
    device: Device = Device()  # noqa: RUF009

    @classmethod
    def of(cls, **flags: Any) -> Self:
        """From the flags of a command or the arguments of a call, with None for those that were not given."""
        given = {key: value for key, value in flags.items() if value is not None}
        for key in given.keys() & {*Budget._fields, *Overrides._fields}:
            whole = key not in ("minutes", "epochs")
            if not (isinstance(given[key], Integral if whole else Real) and 0 < given[key] < math.inf):
                raise DarknetError(f"{key} must be a {'whole ' * whole}number above 0, not {given[key]!r}")
        budget, overrides = (
            {key: given.pop(key) for key in each._fields if key in given} for each in (Budget, Overrides)
        )
        if len(budget) > 1:
            raise DarknetError(f"{' and '.join(budget)} each set the length of the run; give only one")
        return cls(**given, budget=Budget(**budget) if budget else None, overrides=Overrides(**overrides))

    def network_flags(self) -> list[str]:
        """Those that were given, and that decide the network."""
        model, start = (Path(name).name if name and name != AUTO else None for name in (self.model, self.pretrained))
        flags = {"model": model, "from": start, **self.overrides._asdict()}
        return [f"-{flag} {value}" for flag, value in flags.items() if value]


class Project(NamedTuple):
    made: ProjectData
    architecture: Architecture
    model: str
    start: Path | None  # The weights that its training starts from.


def create_project(kind: Kind[Any], source: Path, options: ProjectOptions) -> Project:
    """Every rank calls it, as they time the network together. The root rank writes the files."""
    pretrained = ranks().run_on_root(lambda: find_pretrained(options.pretrained) if options.pretrained else None)
    model = _given_model(kind, options, pretrained)
    norm = _filter_norm(model, pretrained) if model and pretrained else None
    with new_project_folder(source, options.out) if ranks().is_root else nullcontext(Path()) as out:
        made = ranks().run_on_root(lambda: kind.write_data(source, out, options))
        if model and model.heads:
            candidates = {model.path.stem: _adapted(model, made, options, recipe.rate_for(norm))}
        else:
            design, stages = kind.designer(made), _stages(model, norm) if model else None
            prefix = f"{model.path.stem}-" if model else ""
            scales = [scale for scale in kind.scales if scale.name == options.model] or kind.scales
            candidates = {prefix + scale.name: design(scale, options.overrides, stages) for scale in scales}
        name, text = _fitted(kind, made, options, candidates)
        architecture, start = parsed_cfg(text, made.cfg), made.cfg.with_name(START) if pretrained else None
        if ranks().is_root:
            flags = " ".join([FLAGS_COMMENT, *options.network_flags()])
            write_atomically(made.cfg, f"{flags}\n{images_comment(kind, source, options)}\n{text}")
            if model and pretrained and start:
                _write_start(model, pretrained.weights, architecture, start)
    return Project(made, architecture, name, start)


def images_comment(kind: Kind[Any], source: Path, options: ProjectOptions) -> str:
    """A checksum of the images' names, which tells a later run whether its source is still the project's."""
    names = sorted(Path(image).name for image in kind.source_images(source, options))
    return f"{IMAGES_COMMENT} {zlib.crc32(ascii(names).encode()):08x}"


def _given_model(kind: Kind[Any], options: ProjectOptions, pretrained: Pretrained | None) -> Architecture | None:
    """The cfg that -model or -from names: a detector to adapt, or a classifier to take the backbone of."""
    if options.model not in (AUTO, *(scale.name for scale in kind.scales)):
        model = read_model(options.model, kind.command, [AUTO, *(scale.name for scale in kind.scales)])
    elif pretrained and pretrained.cfg:
        model = Architecture.read(pretrained.cfg)
    elif pretrained:
        raise DarknetError("found no cfg for these weights; name it with -model", pretrained.weights)
    else:
        model = None
    if options.recipe != "modern" and not (model and model.heads):
        raise DarknetError("-recipe darknet takes its settings from a detector's cfg; name one with -model")
    if model and model.heads and kind.command != "detector":
        raise DarknetError("this network is a detector, and cannot start a classifier", model.path)
    return model


def _filter_norm(model: Architecture, pretrained: Pretrained) -> float:
    """Muon's steps have a fixed length, so for trained filters the rate follows their typical norm."""
    flat = HostWeights.load(model, pretrained.weights, for_training=True, seed=0, quiet=True).flat
    norms = [np.linalg.norm(flat[each.span]) / each.shape[0] ** 0.5 for each in hidden_matrices(model)]
    return float(np.median(norms or [1]))


def _stages(classifier: Architecture, filter_norm: float | None) -> Stages:
    """Trained layers learn at a rate of their own, as the new ones after them need large steps."""
    backbone = Backbone.of(classifier)
    outputs = {stride: (layer, backbone.channels(layer)) for stride, layer in backbone.last_at_stride.items()}
    slower: recipe.Keys = {"learning_rate": recipe.backbone_rate_factor(filter_norm)}
    sections = [(name, slower | keys if name == "convolutional" else keys) for name, keys in backbone.sections]
    is_general = filter_norm is not None and classifier.shapes[-1].size >= _GENERAL_CLASSES
    return Stages(sections, outputs, classifier.net.channels, classifier.net.width, is_general)


def _adapted(model: Architecture, made: ProjectData, options: ProjectOptions, rate: float) -> str:
    width, height, batch = options.overrides
    if options.budget and not options.budget.max_batches and options.recipe == "modern":
        batch = batch or recipe.SHORT_RUN_BATCH
    changes = CfgChanges(len(made.names), made.train.max_labels, made.image_size, width, height, batch)
    return adapted_cfg(model, changes, rate if options.recipe == "modern" else None)


def _fitted(kind: Kind[Any], made: ProjectData, options: ProjectOptions, cfgs: dict[str, str]) -> tuple[str, str]:
    """The name and the text of the cfg that suits the budget, with its length."""
    budget = options.budget or Budget(minutes=defaults.MINUTES)
    if not options.budget and len(cfgs) == 1 and options.model not in (scale.name for scale in kind.scales):
        # The usual rule: 2,000 iterations for each class, but at least 6,000, and no fewer than there are images.
        budget = Budget(max_batches=max(6000, 2000 * len(made.names), made.train.images))
    cfgs = {name: for_ranks(text, ranks().world_size, bool(options.overrides.batch)) for name, text in cfgs.items()}
    workload = Workload(kind, DataFile.read(made.data), kind.usable_images(made), made.valid.images, options.device)
    name, iterations = choose(cfgs, budget, workload)
    return name, with_length(cfgs[name], iterations)


def _write_start(model: Architecture, weights: Path, architecture: Architecture, start: Path) -> None:
    """A copy of what the project takes from the weights, at iteration 0, so that the project stands alone."""
    if model.heads:
        loaded = HostWeights.load(architecture, weights, for_training=True, seed=0, table=False)
        HostWeights(architecture, loaded.flat).save(start)
        return

    def keys(layer: Any) -> tuple[str, dict[str, str]]:
        return layer.kind, {
            key: entry.text
            for key, entry in layer.section.entries.items()
            if key not in ("learning_rate", "stopbackward")
        }

    pairs = zip(model.layers[: len(Backbone.of(model).sections)], architecture.layers, strict=False)
    write_partial(model, weights, start, len(list(takewhile(lambda pair: keys(pair[0]) == keys(pair[1]), pairs))))


def describe(project: Project) -> str:
    """What was made and chosen."""
    made, architecture = project.made, project.architecture
    net, counts = (
        architecture.net,
        f"{made.train.images:,} training and {counted(made.valid.images, 'validation image')}",
    )
    size = f"{architecture.parameter_count / 1e6:.1f}M weights, {sum(architecture.outline.operations) / 1e9:.2f} BFLOPS"
    network = [f"{project.model} ({size}) at {net.width} x {net.height}"]
    anchors = [head.section.entries["anchors"].text for head in architecture.heads if head.given("anchors")]
    network += [f"anchors {text}" for text in anchors[:1]]
    epochs = net.max_batches * net.samples_per_iteration / made.train.images
    run = f"{counted(net.max_batches, 'iteration')} of {net.batch} ({epochs:,.{int(epochs < 10)}f} epochs)"
    if (net.crop_width, net.crop_height) != (net.width, net.height):
        run += f", on windows of {net.crop_width} x {net.crop_height}"
    heading = f"Made {made.data.parent}: {counted(len(made.names), 'class')}, {counts}."
    return f"{heading}\nNetwork: {', '.join(network)}.\nTraining: {run}."
