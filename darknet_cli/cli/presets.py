"""`detect`, `yolo` and `coco`: `detector` with its data file built in."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from darknet_cli.cli import detector
from darknet_cli.cli.common import images_argument, load_network, network_arguments, read_data
from darknet_cli.cli.parallel import on_all_ranks

if TYPE_CHECKING:
    from darknet_cli.backends.device import Device
    from darknet_cli.formats.datafile import DataFile


class Preset(NamedTuple):
    eval: str
    train: str
    valid: str
    valid_thresh: float

    def data(self) -> "DataFile":
        from darknet_cli.formats.bundled import bundled_file
        from darknet_cli.formats.datafile import DataFile

        names = bundled_file(f"data/{self.eval}.names")
        values = {"eval": self.eval, "train": self.train, "valid": self.valid, "names": str(names)}
        return DataFile(Path(f"the built-in {self.eval.upper()} data file"), values)


YOLO = Preset("voc", "data/voc/train.txt", "data/voc/2007_test.txt", 0.001)
COCO = Preset("coco", "data/coco.trainval.txt", "data/coco_val_5k.list", 0.01)


@click.command()
@network_arguments
@images_argument
@detector.detect_options(thresh=0.24)
@detector.saving_options
def detect(**flags: Any) -> None:
    """`detector test` with the .names file of the cfg's name, or else with cfg/coco.data."""
    from darknet_cli.formats.datafile import names_beside

    detector.test(read_data(names_beside(flags["cfg"]) or Path("cfg/coco.data")), **flags)


def _verbs(preset: Preset) -> tuple[click.Command, ...]:
    @click.command(help="Find objects in images, print them and draw them into predictions.jpg.")
    @network_arguments
    @images_argument
    @detector.detect_options(thresh=0.2, nms=0.4)
    @detector.saving_options
    def test(**flags: Any) -> None:
        detector.test(preset.data(), **flags)

    @click.command(help="Find objects in a video file, a stream or a camera's images.")
    @network_arguments
    @detector.detect_options(thresh=0.2)
    @detector.video_options
    def demo(**flags: Any) -> None:
        detector.demo(preset.data(), **flags)

    @click.command(help=f"Write detections for {preset.valid} into results/.")
    @network_arguments
    @on_all_ranks
    def valid(cfg: Path, weights: Path | None, device: "Device") -> None:
        from darknet_cli.inference.detector import DetectOptions
        from darknet_cli.tasks.detector.result_files import VocFromZero
        from darknet_cli.tasks.detector.valid import write_results

        options = DetectOptions(preset.valid_thresh, nms=0.5, in_pixels=True)
        writer = VocFromZero if preset is YOLO else None
        write_results(load_network(cfg, weights, device), preset.data(), options=options, writer=writer)

    @click.command(help=f"Count the objects of {preset.valid} that any box covers.")
    @network_arguments
    def recall(cfg: Path, weights: Path | None) -> None:
        from darknet_cli.tasks.detector.recall import report_recall

        report_recall(load_network(cfg, weights), preset.data())

    return test, demo, valid, recall


yolo_test, yolo_demo, yolo_valid, yolo_recall = _verbs(YOLO)
coco_test, coco_demo, coco_valid, coco_recall = _verbs(COCO)
