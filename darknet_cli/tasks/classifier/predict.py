"""`classifier predict`, `label` and `test`: what the network says of each image."""

from collections.abc import Sequence

from darknet_cli.data.classes import ClassifiedImages
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.tree import Tree
from darknet_cli.inference.classifier import ClassificationPredictor, Scores, top_k
from darknet_cli.inference.pipeline import predict_files
from darknet_cli.inference.reading import Skipped
from darknet_cli.inference.views import stretched
from darknet_cli.network.network import Network
from darknet_cli.tasks.classifier.classes import class_names, eligible_classes
from darknet_cli.tasks.image_paths import ImagePaths


def print_predictions(network: Network, data: DataFile, inputs: ImagePaths, top: int) -> None:
    names, predictor = class_names(network, data, "names"), ClassificationPredictor(network)
    top = top or data.integer("top", 1)
    with Skipped() as skipped:
        for paths in inputs:
            for result in predict_files(predictor, paths, skipped, show_progress=False):
                scores, (width, height) = result.output, predictor.size
                lines = "".join(_line(each, scores, names, predictor.tree) for each in top_k(scores, top).tolist())
                timing = f"Predicted in {1000 * result.seconds:f} milli-seconds."
                inputs.answer(f"{width} {height}\n{result.path}: {timing}\n{lines}")


def _line(class_id: int, scores: Scores, names: Sequence[str], tree: Tree | None) -> str:
    if tree is None:
        return f"{names[class_id]}: {scores[class_id]:f}\n"
    parent = names[tree.parents[class_id]] if tree.parents[class_id] >= 0 else "Root"
    return f"{class_id}, {names[class_id]}: {scores[class_id]:f}, parent: {parent} \n"


def print_labels(network: Network, data: DataFile) -> None:
    """One line for each image of the `test` list. A bad image's is empty, so that the others stay beside theirs."""
    names, images = class_names(network, data, "names"), ClassifiedImages.read(data, "test", labelled=False)
    predictor, printed = ClassificationPredictor(network), 0
    eligible = eligible_classes(predictor.tree, data)
    with Skipped() as skipped:
        for result in predict_files(predictor, images.paths, skipped, images.image):
            print("\n" * (result.position - printed) + names[(result.output * eligible).argmax()])
            printed = result.position + 1
        print("\n" * (len(images) - printed), end="")


def print_outputs(network: Network, data: DataFile, layer: int | None) -> None:
    """The raw outputs of any network for the `test` list, in Darknet's memory order."""
    paths = data.images("test")
    predictor = ClassificationPredictor(network, stretched, layer, raw=True)
    with Skipped() as skipped:
        for result in predict_files(predictor, paths, skipped):
            print(result.path + "\t%g" * len(result.output) % tuple(result.output.tolist()))
