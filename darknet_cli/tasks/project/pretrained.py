"""What `-from NAME` stands for: a weights file, a published one, or a model on the Hugging Face hub."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from darknet_cli.backends.compilation.cache import cache_folder
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder, write_atomically
from darknet_cli.formats.weights import open_weights
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.loading import supplied_for_training
from darknet_cli.tasks import hub
from darknet_cli.tasks.download import PUBLISHED, download_published, published_name


class Pretrained(NamedTuple):
    cfg: Path | None  # None for a weights file whose cfg is not known.
    weights: Path  # The whole network, perhaps for other classes than the cfg's, or its leading layers.


def find_pretrained(name: str) -> Pretrained:
    """A file comes first. Anything else is downloaded, once, into the cache."""
    if (path := Path(name).expanduser()).is_file():
        return Pretrained(_cfg_of(path), path)
    cache = cache_folder() / "pretrained"
    if published := published_name(name):
        return Pretrained(PUBLISHED[published].cfg, download_published(published, cache))
    if hub.is_hub_name(name):
        model, stem = hub.import_model(name), prepare_folder((cache / name).parent) / Path(name).name
        cfg, weights = Path(f"{stem}.cfg"), Path(f"{stem}.weights")
        write_atomically(cfg, model.cfg)
        model.weights.save(weights)
        return Pretrained(cfg, weights)
    choices = f"a weights file, a name that `darknet download` lists, or a ResNet on the hub such as {hub.EXAMPLES[0]}"
    raise DarknetError(f"there is no such file or model. Name {choices}", name)


def _cfg_of(weights: Path) -> Path | None:
    """The first that fits of: x.cfg beside x.weights, the cfg of backup/x_best.weights, and a published file's."""
    file, project = open_weights(weights), f"{weights.stem.rpartition('_')[0]}.cfg"
    candidates = [weights.with_suffix(".cfg"), weights.parent / project, weights.absolute().parent.parent / project]
    if weights.name in PUBLISHED:
        candidates.append(PUBLISHED[weights.name].cfg)
    for cfg in filter(Path.is_file, candidates):
        with suppress(DarknetError):
            supplied_for_training(Architecture.read(cfg), file)
            return cfg
    return None
