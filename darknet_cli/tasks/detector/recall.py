"""`detector recall`: how many objects lie under any box at all, whatever its class."""

from darknet_cli.formats.datafile import DataFile
from darknet_cli.inference.batching import Skipped
from darknet_cli.inference.boxes import iou
from darknet_cli.inference.predictor import DetectOptions, Predictor
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.tasks.detector.labelled import find_with_truth, labelled_images

PROPOSALS = DetectOptions(thresh=0.001, nms=0.4)


def report_recall(network: Network, data: DataFile) -> None:
    """Print running totals on stderr after each image."""
    paths = labelled_images(data, "valid")
    seeker = Predictor(network, PROPOSALS, len(paths), letter_box=False, by_objectness=True)
    proposals, objects, recalled, summed_iou = 0, 0, 0, 0.0
    with Skipped() as skipped:
        for index, (found, truth) in enumerate(find_with_truth(seeker, paths, skipped, None)):
            best = iou(found.detections.boxes, truth[:, 1:]).max(axis=0, initial=0)
            proposals += len(found.detections)
            objects += len(truth)
            recalled += int((best > 0.5).sum())
            summed_iou += float(best.sum())
            note(
                f"{index:5d} {recalled:5d} {objects:5d}\tRPs/Img: {proposals / (index + 1):.2f}"
                f"\tIOU: {100 * summed_iou / max(objects, 1):.2f}%\tRecall:{100 * recalled / max(objects, 1):.2f}%"
            )
