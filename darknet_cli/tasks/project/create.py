"""Writing a project. All of it goes into one new folder, so that no file that was there changes."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from darknet_cli.data.findings import Findings
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.tasks.project.dataset import DataOptions, new_project_folder, write_project_data
from darknet_cli.tasks.project.model import CfgChanges, adapted_cfg, read_model


@dataclass(frozen=True, kw_only=True)
class ProjectOptions(DataOptions):
    model: str
    out: Path | None
    max_batches: int | None
    batch: int | None
    width: int | None
    height: int | None


class Project(NamedTuple):
    data: Path
    cfg: Path
    model: str
    names: list[str]
    train: int
    valid: int
    findings: Findings


def create_project(folder: Path, options: ProjectOptions) -> Project:
    model = read_model(options.model)
    with new_project_folder(folder, options.out) as out:
        made = write_project_data(folder, out, options)
        # The usual rule: 2,000 iterations for each class, but at least 6,000, and no fewer than there are images.
        max_batches = options.max_batches or max(6000, 2000 * len(made.names), made.train.images)
        chosen = options.width, options.height, options.batch
        changes = CfgChanges(len(made.names), max_batches, made.train.max_labels, made.image_size, *chosen)
        write_atomically(made.cfg, adapted_cfg(model, changes))
    return Project(
        made.data, made.cfg, model.path.stem, made.names, made.train.images, made.valid.images, made.findings
    )
