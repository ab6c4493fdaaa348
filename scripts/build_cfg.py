"""Writes the networks in cfg/: `python scripts/build_cfg.py`."""

from collections.abc import Sequence
from pathlib import Path

from darknet_cli.formats.cfg import format_cfg

Keys = dict[str, object]

COLOUR: Keys = {"saturation": 1.5, "exposure": 1.5, "hue": 0.1}
TINY_ANCHORS = "10,14, 23,27, 37,58, 81,82, 135,169, 344,319"
V3_ANCHORS = "10,13, 16,30, 33,23, 30,61, 62,45, 59,119, 116,90, 156,198, 373,326"
V4_ANCHORS = "12,16, 19,36, 40,28, 36,75, 76,55, 72,146, 142,110, 192,243, 459,401"
V2_ANCHORS = "0.57273,0.677385, 1.87446,2.06253, 3.33843,5.47434, 7.88282,3.52778, 9.77052,9.16828"
V4_BOXES: Keys = {"iou_loss": "ciou", "iou_normalizer": 0.07, "nms_kind": "greedynms"}
SMALL, MEDIUM, LARGE = "0,1,2", "3,4,5", "6,7,8"


class Net:
    """Each method adds layers and returns the index of the last."""

    def __init__(self, about: str, **options: object) -> None:
        self.about, self.activation = about, "leaky"
        self.sections: list[tuple[str, Keys]] = [("net", options)]

    @property
    def last(self) -> int:
        return len(self.sections) - 2

    def add(self, kind: str, **keys: object) -> int:
        self.sections.append((kind, keys))
        return self.last

    def conv(self, filters: int, size: int = 1, stride: int = 1, activation: str = "") -> int:
        shape = {"filters": filters, "size": size, "stride": stride, "pad": 1}
        return self.add("convolutional", **shape, batch_normalize=1, activation=activation or self.activation)

    def alternate(self, filters: int, count: int, first: int = 1) -> int:
        """Narrow 1 × 1 convolutions in turn with 3 × 3 ones of twice the filters, starting with size `first`."""
        for turn in range(first // 3, first // 3 + count):
            self.conv(*((2 * filters, 3) if turn % 2 else (filters, 1)))
        return self.last

    def route(self, *sources: int, **keys: object) -> int:
        # Counting back keeps a route right when someone inserts layers ahead of its block.
        return self.add("route", layers=",".join(str(source - self.last - 1) for source in sources), **keys)

    def pool(self, size: int = 2, stride: int = 2) -> int:
        return self.add("maxpool", size=size, stride=stride)

    def skip(self, activation: str = "linear") -> int:
        return self.add("shortcut", **{"from": -3}, activation=activation)

    def residuals(self, count: int, narrow: int, wide: int) -> int:
        for _ in range(count):
            self.conv(narrow)
            self.conv(wide, 3)
            self.skip()
        return self.last

    def pyramid(self) -> int:
        """Spatial pyramid pooling."""
        levels = [self.last]
        for size in (5, 9, 13):
            if size > 5:
                self.route(levels[0])
            levels.append(self.pool(size, 1))
        return self.route(*reversed(levels))

    def up(self, filters: int) -> int:
        self.conv(filters)
        return self.add("upsample", stride=2)

    def lateral(self, source: int, filters: int) -> int:
        """Join the upsampled features with a projection of the backbone's."""
        coarse = self.up(filters)
        self.route(source)
        return self.route(self.conv(filters), coarse)

    def scores(self, filters: int, activation: str = "linear") -> int:
        return self.add("convolutional", filters=filters, size=1, stride=1, pad=1, activation=activation)

    def yolo(self, mask: str, anchors: str, **keys: object) -> int:
        self.scores(3 * (80 + 5), "logistic" if keys.get("new_coords") else "linear")
        head: Keys = {"classes": 80, "num": len(anchors.split()), "anchors": anchors, "mask": mask}
        return self.add("yolo", **(head | {"ignore_thresh": 0.7, "jitter": 0.3} | keys))

    def region(self, **keys: object) -> int:
        self.scores(5 * (80 + 5))
        head: Keys = {"classes": 80, "num": 5, "anchors": V2_ANCHORS, "softmax": 1, "bias_match": 1}
        return self.add("region", **head, object_scale=5, thresh=0.6, random=1, **keys)


def images(about: str, side: int, batch: int, subdivisions: int, **keys: object) -> Net:
    return Net(about, width=side, height=side, channels=3, batch=batch, subdivisions=subdivisions, decay=0.0005, **keys)


def detector(about: str, side: int, subdivisions: int, rate: float, length: int = 500_000, **keys: object) -> Net:
    schedule = {"policy": "steps", "steps": f"{length * 8 // 10},{length * 9 // 10}", "scales": "0.1,0.1"}
    keys = {"learning_rate": rate, "burn_in": 1000, "max_batches": length} | schedule | COLOUR | keys
    return images(about, side, 64, subdivisions, **keys)


def imagenet(about: str) -> Net:
    schedule = {"learning_rate": 0.1, "burn_in": 1000, "max_batches": 800_000, "policy": "poly"}
    return images(about, 256, 128, 4, **schedule, **COLOUR, min_crop=128, max_crop=448, angle=7, aspect=0.75)


def tiny_backbone(net: Net, last_stride: int) -> int:
    """Returns the layer at a sixteenth of the size."""
    for filters in (16, 32, 64, 128, 256, 512):
        net.conv(filters, 3)
        net.pool(2, last_stride if filters == 512 else 2)
    return net.conv(1024, 3) - 4


def darknet19_backbone(net: Net) -> int:
    """Returns the last layer at a sixteenth of the size."""
    for narrow, count in ((16, 1), (32, 1), (64, 3), (128, 3), (256, 5)):
        fine = net.alternate(narrow, count, first=3)
        net.pool()
    net.alternate(512, 5, first=3)
    return fine


def yolov1_tiny() -> Net:
    net = detector("Tiny YOLO (2016) for the 20 classes of VOC", 448, 8, 0.005, 40_000)
    tiny_backbone(net, 2)
    net.conv(256, 3)
    net.add("connected", output=7 * 7 * (20 + 2 * 5), activation="linear")
    net.add("detection", classes=20, coords=4, side=7, num=2, rescore=1, sqrt=1, noobject_scale=0.5, coord_scale=5)
    return net


def yolov2_tiny() -> Net:
    net = detector("YOLOv2-tiny for the 80 classes of COCO", 416, 2, 0.001)
    tiny_backbone(net, 1)
    net.conv(512, 3)
    net.region()
    return net


def yolov2() -> Net:
    net = detector("YOLOv2 for the 80 classes of COCO", 416, 8, 0.001)
    fine = darknet19_backbone(net)
    net.conv(1024, 3)
    coarse = net.conv(1024, 3)
    net.route(fine)
    net.conv(64)
    net.route(net.add("reorg", stride=2), coarse)
    net.conv(1024, 3)
    net.region(jitter=0.3, rescore=1)
    return net


def tiny_heads(net: Net, fine: int, fine_mask: str, **keys: object) -> Net:
    branch = net.conv(256)
    net.conv(512, 3)
    net.yolo(MEDIUM, TINY_ANCHORS, **keys)
    net.route(branch)
    net.route(net.up(128), fine)
    net.conv(256, 3)
    net.yolo(fine_mask, TINY_ANCHORS, **keys)
    return net


def yolov3_tiny() -> Net:
    net = detector("YOLOv3-tiny for the 80 classes of COCO", 416, 4, 0.001)
    return tiny_heads(net, tiny_backbone(net, 1), SMALL, random=1)


def yolov3() -> Net:
    net = detector("YOLOv3 for the 80 classes of COCO", 416, 16, 0.001)
    net.conv(32, 3)
    stages = {}
    for filters, count in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        net.conv(filters, 3, 2)
        stages[filters] = net.residuals(count, filters // 2, filters)
    for filters, mask in ((512, LARGE), (256, MEDIUM), (128, SMALL)):
        branch = net.alternate(filters, 6) - 1
        net.yolo(mask, V3_ANCHORS, random=1)
        if mask != SMALL:
            net.route(branch)
            net.route(net.up(filters // 2), stages[filters])
    return net


def yolov4_tiny() -> Net:
    net = detector("YOLOv4-tiny for the 80 classes of COCO", 416, 4, 0.00261, 2_000_000)
    net.conv(32, 3, 2)
    net.conv(64, 3, 2)
    for filters in (64, 128, 256):
        whole = net.conv(filters, 3)
        net.route(whole, groups=2, group_id=1)
        first = net.conv(filters // 2, 3)
        net.route(net.conv(filters // 2, 3), first)
        mixed = net.conv(filters)
        net.route(whole, mixed)
        net.pool()
    net.conv(512, 3)
    return tiny_heads(net, mixed, "1,2,3", **V4_BOXES, scale_x_y=1.05, resize=1.5)


def yolov4() -> Net:
    net = detector("YOLOv4 for the 80 classes of COCO", 608, 16, 0.0013, momentum=0.949, mosaic=1)
    net.activation = "mish"
    net.conv(32, 3)
    stages = {}
    for filters, count in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        part = max(64, filters // 2)
        start, bypass = net.conv(filters, 3, 2), net.conv(part)
        net.route(start)
        net.conv(part)
        net.residuals(count, filters // 2, part)
        net.route(net.conv(part), bypass)
        stages[filters] = net.conv(filters)
    net.activation = "leaky"
    net.alternate(512, 3)
    net.pyramid()
    necks = {512: net.alternate(512, 3)}
    for filters in (256, 128):
        net.lateral(stages[2 * filters], filters)
        necks[filters] = net.alternate(filters, 5)
    for filters, mask, scale in ((128, SMALL, 1.2), (256, MEDIUM, 1.1), (512, LARGE, 1.05)):
        if mask != SMALL:
            net.route(necks[filters // 2])
            net.route(net.conv(filters, 3, 2), necks[filters])
            necks[filters] = net.alternate(filters, 5)
        net.conv(2 * filters, 3)
        net.yolo(
            mask, V4_ANCHORS, **V4_BOXES, scale_x_y=scale, iou_thresh=0.213, max_delta=5, random=int(mask == LARGE)
        )
    return net


def elan(net: Net, filters: int) -> int:
    """YOLOv7's aggregation block."""
    start, bypass = net.last, net.conv(filters)
    net.route(start)
    net.route(bypass, net.conv(filters), net.conv(filters, 3), net.conv(filters, 3))
    return net.conv(2 * filters)


def yolov7_tiny() -> Net:
    net = detector("YOLOv7-tiny for the 80 classes of COCO", 416, 4, 0.00261, 2_000_000)
    net.conv(32, 3, 2)
    net.conv(64, 3, 2)
    stages = {32: elan(net, 32)}
    for filters in (64, 128, 256):
        net.pool()
        stages[filters] = elan(net, filters)
    bypass = net.conv(256)
    net.route(stages[256])
    net.conv(256)
    net.pyramid()
    net.route(bypass, net.conv(256))
    necks = {256: net.conv(256)}
    for filters in (128, 64):
        net.lateral(stages[filters], filters)
        necks[filters] = elan(net, filters // 2)
    for filters in (128, 256):
        net.route(net.conv(filters, 3, 2), necks[filters])
        necks[filters] = elan(net, filters // 2)
    boxes: Keys = {"new_coords": 1, "scale_x_y": 2, "nms_kind": "diounms", "iou_loss": "ciou", "iou_thresh": 0.2}
    loss: Keys = {"iou_normalizer": 0.05, "cls_normalizer": 0.5, "objectness_smooth": 1, "max_delta": 2}
    for filters, mask in ((64, SMALL), (128, MEDIUM), (256, LARGE)):
        net.route(necks[filters])
        net.conv(2 * filters, 3)
        net.yolo(mask, V3_ANCHORS, **boxes, **loss, jitter=0.1, resize=1.5)
    return net


def darknet19() -> Net:
    net = imagenet("Darknet-19 for the 1000 classes of ImageNet")
    darknet19_backbone(net)
    net.scores(1000)
    net.add("avgpool")
    net.add("softmax")
    return net


def resnet18() -> Net:
    net = imagenet("ResNet-18 for the 1000 classes of ImageNet, with shortcuts that subsample and pad")
    net.conv(64, 7, 2)
    net.pool()
    for filters in (64, 128, 256, 512):
        for stride in (1 if filters == 64 else 2, 1):
            net.conv(filters, 3, stride)
            net.conv(filters, 3, activation="linear")
            net.skip("leaky")
    net.add("avgpool")
    net.scores(1000)
    net.add("softmax")
    return net


def cifar() -> Net:
    schedule = {"learning_rate": 0.1, "burn_in": 100, "max_batches": 10_000, "policy": "poly", "power": 2}
    net = images("A CIFAR-10 classifier that a CPU can train", 32, 64, 1, **schedule, min_crop=32, max_crop=40)
    for filters in (32, 64, 128):
        if filters > 32:
            net.pool()
        net.conv(filters, 3)
        net.conv(filters, 3)
    net.add("avgpool")
    net.scores(10)
    net.add("softmax")
    return net


def characters(about: str, cell: str, sizes: Sequence[int], scores: str = "linear", **keys: object) -> Net:
    schedule = {"adam": 1, "learning_rate": 0.004, "decay": 0, "max_batches": 4000, "policy": "poly", "power": 1}
    net = Net(about, inputs=256, batch=32, time_steps=64, **schedule)
    for size in sizes:
        net.add(cell, output=size, **keys)
    net.add("connected", output=256, activation=scores)
    net.add("softmax")
    return net


def rnn() -> Net:
    about = "The character model of the original project, whose published weights it takes"
    return characters(about, "rnn", [1024] * 3, "leaky", hidden=1024, batch_normalize=1, activation="leaky")


def gru() -> Net:
    return characters("A character model that a CPU trains in minutes", "gru", [256, 256], batch_normalize=1, tanh=1)


def lstm() -> Net:
    return characters("A character model that a CPU trains in minutes", "lstm", [256, 256], batch_normalize=1)


def small(about: str, width: int, height: int, batch: int, length: int, channels: int = 3, **keys: object) -> Net:
    """For the tasks of docs/tasks.md."""
    schedule = {"optimizer": "muon", "learning_rate": 0.004, "weight_decay": 0, "burn_in": 30, "max_batches": length}
    options = schedule | {"policy": "poly", "power": 1} | keys
    return Net(about, width=width, height=height, channels=channels, batch=batch, **options)


def small_backbone(net: Net) -> Net:
    """Down to a sixteenth of the size."""
    for filters in (16, 32, 64, 128):
        net.conv(filters, 3, 2)
        if filters > 16:
            net.conv(filters, 3)
    return net


def numbers(net: Net, count: int) -> Net:
    """A connected layer, as pooling would lose positions."""
    small_backbone(net).conv(32)
    net.add("connected", output=count, activation="linear")
    net.add("cost")
    return net


def regressor() -> Net:
    return numbers(small("Two numbers for an image; for more, change the last output=", 128, 128, 32, 2000), 2)


def swag() -> Net:
    about = "One box for an image; for its class too, add the number of classes to the last output="
    return numbers(small(about, 128, 128, 32, 2000, **COLOUR), 4)


def encoder_decoder(about: str, outputs: int) -> Net:
    net, skips = small(about, 128, 128, 16, 2000, max_crop=160, **COLOUR), []
    for filters in (16, 32, 64, 128):
        net.conv(filters, 3, 2)
        skips.append((net.conv(filters, 3), filters))
    for skip, filters in reversed(skips[:-1]):
        net.route(net.up(filters), skip)
        net.conv(filters, 3)
    net.scores(outputs)
    return net


def segmenter() -> Net:
    net = encoder_decoder("A U-Net that segments 2 classes; for more, change the last filters=", 2)
    net.add("logistic")
    return net


def isegmenter() -> Net:
    net = encoder_decoder("A U-Net for instances of 2 classes; the last filters= is classes= plus ids=", 2 + 8)
    net.add("iseg", classes=2, ids=8)
    return net


def pooled(net: Net, outputs: int) -> Net:
    small_backbone(net).add("avgpool")
    net.scores(outputs)
    return net


def tag() -> Net:
    net = pooled(
        small("20 tags for an image; for another number, change the last filters=", 160, 160, 32, 2000, **COLOUR), 20
    )
    net.add("logistic")
    return net


def compare() -> Net:
    about = "Which of two images ranks higher in one class; each class takes 2 of the last filters=, and 1 of groups="
    net = pooled(small(about, 64, 64, 32, 2000, channels=6), 2)
    net.add("softmax", groups=1)
    return net


def captcha() -> Net:
    about = "Up to 6 of 36 characters. width= is 32 × groups=, and the last filters= is the alphabet's length + 1"
    net = small_backbone(small(about, 6 * 32, 32, 32, 2000, **COLOUR))
    net.conv(128, 3, 2)
    net.conv(128, 3)
    net.scores(37)
    net.add("reorg", flatten=1)  # Position by position, where a convolution gives character by character.
    net.add("softmax", groups=6)
    return net


def writing() -> Net:
    net = small("A grey image from an image; for colour, set the last filters=3", 64, 64, 16, 1000)
    for dilation in (1, 2, 4, 1):
        net.conv(16, 3)
        net.sections[-1][1]["dilation"] = dilation
    net.scores(1)
    net.add("logistic")
    return net


def super_resolution() -> Net:
    """As ESPCN (Shi and others, 2016) it works at the low resolution, and as VDSR it learns only the residual."""
    about = "Super-resolution by 2; for a scale of s, set both stride=s, and the last filters= to 3 × s × s"
    net = small(about, 24, 24, 16, 2000)
    image = net.add("empty")
    nearest = net.add("upsample", stride=2)
    net.route(image)
    for _ in range(4):
        net.add("convolutional", filters=32, size=3, stride=1, pad=1, activation="leaky")
    net.add("convolutional", filters=12, size=3, stride=1, pad=1, activation="linear")
    net.add("reorg", stride=2, reverse=1)
    net.add("shortcut", **{"from": nearest - net.last - 1}, alpha=0.1)
    net.add("cost")
    return net


def files() -> dict[str, str]:
    detectors = yolov1_tiny, yolov2, yolov2_tiny, yolov3, yolov3_tiny, yolov4, yolov4_tiny, yolov7_tiny
    nets = {build.__name__: build() for build in (*detectors, darknet19, resnet18, cifar, rnn, gru, lstm)}
    others = regressor, segmenter, isegmenter, tag, writing, captcha, compare, swag
    nets |= {build.__name__: build() for build in others} | {"super": super_resolution()}
    return {
        f"{name.replace('_', '-')}.cfg": f"# {net.about}.\n\n{format_cfg(net.sections)}" for name, net in nets.items()
    }


if __name__ == "__main__":
    for name, text in files().items():
        (Path(__file__).parents[1] / "cfg" / name).write_text(text, encoding="utf-8", newline="\n")
