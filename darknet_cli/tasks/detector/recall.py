"""`detector recall`: proposal recall, the share of objects that any box matches, whatever its class."""

from pathlib import Path

from darknet_cli import defaults
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.labels import label_path
from darknet_cli.inference.boxes import iou
from darknet_cli.inference.detector import DetectionPredictor, DetectOptions
from darknet_cli.inference.reading import Skipped
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.tasks.detector.ground_truth import detect_with_truth, labelled_images
from darknet_cli.tasks.ranking import training_remarks, unlabelled_remarks

PROPOSALS = DetectOptions(thresh=0.001, nms=0.4)


def report_recall(network: Network, data: DataFile) -> None:
    """Print running totals on stderr after each image."""
    paths = labelled_images(data, "valid")
    unlabelled = [path for path in paths if not Path(label_path(path)).exists()]
    for remark in training_remarks(data.training_share()) + unlabelled_remarks(unlabelled, len(paths)):
        note(remark)
    predictor = DetectionPredictor(network, PROPOSALS, len(paths), letter_box=False, by_objectness=True)
    proposals, objects, recalled, summed_iou = 0, 0, 0, 0.0
    with Skipped() as skipped:
        for index, (result, truth) in enumerate(detect_with_truth(predictor, paths, skipped, None)):
            best = iou(result.output.boxes, truth[:, 1:]).max(axis=0, initial=0)
            proposals += len(result.output)
            objects += len(truth)
            recalled += int((best > defaults.IOU_THRESH).sum())
            summed_iou += float(best.sum())
            note(
                f"{index:5d} {recalled:5d} {objects:5d}\tRPs/Img: {proposals / (index + 1):.2f}"
                f"\tIOU: {100 * summed_iou / max(objects, 1):.2f}%\tRecall:{100 * recalled / max(objects, 1):.2f}%"
            )
