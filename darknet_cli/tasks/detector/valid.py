"""`detector valid`: detections for a whole list, in a benchmark's format."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from darknet_cli.data.threads import prefetch
from darknet_cli.errors import DarknetError
from darknet_cli.formats.bundled import bundled_file
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.names import read_names
from darknet_cli.formats.tree import read_map
from darknet_cli.inference.detector import DetectionPredictor, DetectOptions
from darknet_cli.inference.pipeline import predict_files
from darknet_cli.inference.reading import Skipped
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.ranks import ranks
from darknet_cli.tasks.detector.result_files import COCO_CATEGORIES, WRITERS, ResultsSpec, ResultWriter

VALID = DetectOptions(thresh=0.001, nms=0.6, in_pixels=True)
_SCRATCH, _LOCK = ".unfinished-", "lock"


def write_results(
    network: Network,
    data: DataFile,
    name: str | None = None,
    mirror: bool = False,
    options: DetectOptions = VALID,
    writer: type[ResultWriter] | None = None,
    letter_box: bool | None = None,
) -> None:
    """Write into the data file's `results` folder. With `mirror`, each image is averaged with its mirror image."""
    if name is not None and (Path(name).name != name or name == ".."):
        raise DarknetError(f"-out takes a name, not the path {name!r}. The data file's `results` sets the folder")
    start, results, paths = time.perf_counter(), data.output_folder("results"), data.images("valid")
    class_map = read_map(data.file("map")).tolist() if "map" in data.values else None
    predictor = DetectionPredictor(
        network, options, len(paths), mirror=mirror, letter_box=letter_box, class_map=class_map
    )
    names = data.names()
    if class_map and len(names) == network.architecture.heads[-1].classes != predictor.classes:
        # The names are the tree's, and the map picks a data set's classes out of it.
        names, is_coco = [names[node] for node in class_map], len(class_map) == len(COCO_CATEGORIES)
    else:
        names = data.names(classes=predictor.classes)
        is_coco = _are_coco_classes(names)

    with Skipped() as skipped:
        if not ranks().is_root:
            for _ in predict_files(predictor, paths, skipped):
                pass
            return
        with _staged(results) as folder, ExitStack() as files:
            write = (writer or _writer_for(data))(ResultsSpec(folder, name, paths, names, is_coco, files)).write
            for _ in prefetch(write, predict_files(predictor, paths, skipped), threads=1):
                pass
        note(f"Results are in {results}.\nTotal Detection Time: {time.perf_counter() - start:f} Seconds")


def _writer_for(data: DataFile) -> type[ResultWriter]:
    kind = data.text("eval", "voc").lower()
    if kind not in WRITERS:
        note(f"eval={kind} is not one of {', '.join(WRITERS)}. Like Darknet, we take it for voc.")
    return WRITERS.get(kind, WRITERS["voc"])


def _are_coco_classes(names: Sequence[str]) -> bool:
    """Copies of COCO's names differ in a few spellings, such as sofa and couch."""
    if len(names) != len(COCO_CATEGORIES):
        return False
    coco = read_names(bundled_file("data/coco.names"))
    return sum(name.lower() == usual for name, usual in zip(names, coco, strict=True)) > len(coco) / 2


@contextmanager
def _staged(results: Path) -> Iterator[Path]:
    """A folder whose files move into `results` at the end, so that an unfinished run leaves earlier results whole.

    A run holds a lock in its folder. One whose lock is free was killed, and the next run clears it away.
    """
    for lock in results.glob(f"{_SCRATCH}*/{_LOCK}"):
        with suppress(OSError, NotImplementedError):  # Its run is alive, or there is no telling.
            with FileLock(lock, blocking=False):
                pass
            shutil.rmtree(lock.parent)
    with TemporaryDirectory(prefix=_SCRATCH, dir=results) as scratch, ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # Some network file systems have no locks.
            held.enter_context(FileLock(Path(scratch, _LOCK)))
        (folder := Path(scratch, "files")).mkdir()
        yield folder
        for path in sorted(folder.rglob("*")):
            target = results / path.relative_to(folder)
            if path.is_dir():
                target.mkdir(exist_ok=True)
            else:
                path.replace(target)
