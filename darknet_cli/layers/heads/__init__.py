"""The layers that end a network: detection heads and other losses. Importing this package registers them."""

from darknet_cli.layers.heads import contrastive, cost, detection, region, softmax, yolo  # noqa: F401
