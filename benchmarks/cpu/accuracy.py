"""A model for the time: our one command beside Ultralytics and Darknet's recipe, all scored by pycocotools."""

import io
import json
import shutil
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.cpu.commands import seconds
from benchmarks.cpu.setting import SHARED, print_header, print_row

THRESH = 0.001
# The defaults of yolov4-tiny, 416 and 64, would leave Darknet's recipe only a few hundred iterations.
DARKNET_RECIPE = "-model", "yolov4-tiny", "-recipe", "darknet", "-width", "256", "-batch", "16"


def copied_sets(setting):
    """Folders with data.yaml, images/train, images/val and labels/. They are copies, as Ultralytics writes in them."""
    for source in setting.sets or (SHARED / "data/cards", SHARED / "data/bccd"):
        folder = setting.folder / source.name
        if (source / "data.yaml").exists():
            files = {path: path.relative_to(source) for path in source.rglob("*") if path.is_file()}
        else:
            files = dict(darknet_layout(source))
            folder.mkdir()
            names = next(source.glob("*.names")).read_text().splitlines()
            (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {json.dumps(names)}\n")
        for path, name in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
        yield folder


def darknet_layout(source):
    """Each file of train.txt and valid.txt, with its place in Ultralytics' layout."""
    for part, listed in ("train", "train.txt"), ("val", "valid.txt"):
        for image in (source / line for line in (source / listed).read_text().splitlines()):
            yield image, Path("images", part, image.name)
            yield image.with_suffix(".txt"), Path("labels", part, f"{image.stem}.txt")


def coco_ap(folder, found):
    """`found` has, by file name, rows of class, centre, size (as fractions) and score."""
    images, truth, results = sorted((folder / "images/val").iterdir()), [], []
    for number, image in enumerate(images):
        size = np.tile(cv2.imread(str(image)).shape[1::-1], 2)
        labels = [line.split() for line in (folder / f"labels/val/{image.stem}.txt").read_text().splitlines()]
        for rows, records in (labels, truth), (found[image.name], results):
            for kind, x, y, w, h, *score in np.array(rows, float).tolist():
                box = (np.array((x - w / 2, y - h / 2, w, h)) * size).tolist()
                record = {"id": len(records) + 1, "image_id": number, "category_id": int(kind), "bbox": box}
                records.append(record | {"area": box[2] * box[3], "iscrowd": 0, "score": sum(score)})
    if not results:
        return 0.0
    with redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": number} for number in range(len(images))],
            "categories": [{"id": kind} for kind in {each["category_id"] for each in truth}],
            "annotations": truth,
        }
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * evaluation.stats[0]


def ours(setting, folder, minutes, seed, *flags):
    """The AP of `_final`, and the seconds of the whole command."""
    out = setting.folder / f"project{time.monotonic_ns()}"
    train = "detector", "train", folder, "-out", out, "-minutes", str(minutes), "-srand", str(seed), *flags
    elapsed = seconds([*setting.darknet, *train], setting)
    model = out / "project.data", out / "project.cfg", out / "backup/project_final.weights"
    test = "detector", "test", *model, folder / "images/val", "-thresh", str(THRESH), "-out", out / "found.json"
    seconds([*setting.darknet, *test, "-dont_show", "-dontdraw_bbox"], setting)
    found = {
        Path(image["filename"]).name: [
            [box["class_id"], *box["relative_coordinates"].values(), box["confidence"]] for box in image["objects"]
        ]
        for image in json.loads((out / "found.json").read_text())
    }
    return coco_ap(folder, found), elapsed


def ultralytics(setting, folder):
    found = folder.with_suffix(".json")
    arguments = folder, setting.peer_model, setting.peer_minutes, setting.threads, THRESH, found
    seconds([setting.ultralytics.absolute(), "-m", "benchmarks.cpu.ultralytics_peer", *map(str, arguments)], setting)
    return coco_ap(folder, json.loads(found.read_text()))


def run(setting):
    short, long = f"{setting.minutes:g} min", f"{setting.peer_minutes:g} min"
    peers = {f"Ultralytics {setting.peer_model}, {long}": lambda folder: ultralytics(setting, folder)}
    if setting.darknet_recipe:
        peers[f"Darknet's recipe, {long}"] = lambda at: ours(setting, at, setting.peer_minutes, 1, *DARKNET_RECIPE)[0]
    print_header("COCO AP, from nothing", f"ours, {short}", "each seed", "most seconds", *peers)
    for folder in copied_sets(setting):
        ours(setting, folder, 0.02, 0)  # Fills the cache.
        scores, times = zip(*(ours(setting, folder, setting.minutes, 1 + n) for n in range(setting.seeds)), strict=True)
        each = ", ".join(f"{score:.1f}" for score in scores)
        print_row(
            folder.name, f"**{median(scores):.1f}**", each, max(times), *(peer(folder) for peer in peers.values())
        )
