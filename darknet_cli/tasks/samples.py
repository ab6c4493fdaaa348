"""What the tasks that train on images share: the samplers' settings, and `-show_imgs`."""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import numpy as np

from darknet_cli.backends.host_memory import free_bytes
from darknet_cli.data.loader import Batch, BatchRequest, Loader, Sampler
from darknet_cli.data.settings import Augmentation
from darknet_cli.formats.images import write_image
from darknet_cli.inference.detections import Detections
from darknet_cli.layers.net import NetOptions
from darknet_cli.media.drawing import draw
from darknet_cli.progress import note
from darknet_cli.ranks import ranks

MAX_CACHE_BYTES = 16 << 30
MAX_SHOWN = 200  # A whole run's samples would fill the disk.


def image_channels(net: NetOptions) -> int:
    if not net.takes_images:
        raise net.error("this command works on images, so [net] needs width=, height= and channels=")
    return net.channels


def cache_bytes() -> int:
    """A set of decoded images stays in memory if it fits in this share of what is free."""
    return min(free_bytes() // 4 // ranks().world_size, MAX_CACHE_BYTES)


def augmentation(net: NetOptions, **others: Any) -> Augmentation:
    return Augmentation.of(
        net,
        cache_bytes=cache_bytes(),
        channels=image_channels(net),
        sequences=net.mini_batch // net.time_steps,
        **others,
    )


def batch_loader(
    sampler: Sampler, threads: int | None, show_samples: bool = False, names: Sequence[str] = ()
) -> Callable[[Iterable[BatchRequest]], Loader | Generator[Batch, None, None]]:
    """A task's `load`. With `show_samples`, the root rank also saves the first samples, with boxes under `names`."""
    showing = [show_samples and ranks().is_root]  # Only the first loader, the training loop's, shows its samples.

    def load(requests: Iterable[BatchRequest]) -> Loader | Generator[Batch, None, None]:
        if showing and showing.pop():
            return _load_and_show(sampler, threads, names, requests)
        return Loader(sampler, requests, threads)

    return load


def _load_and_show(
    sampler: Sampler, threads: int | None, names: Sequence[str], requests: Iterable[BatchRequest]
) -> Generator[Batch, None, None]:
    note(f"Saving the first {MAX_SHOWN} samples as aug_*.jpg")
    shown = 0
    with Loader(sampler, requests, threads) as batches:
        for batch in batches:
            for row, pixels in enumerate(batch["pixels"][: MAX_SHOWN - shown]):
                canvas = np.ascontiguousarray(pixels[..., [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]])
                if "boxes" in batch:
                    truth = batch["boxes"][row, 0]
                    truth = truth[(truth[:, 3] > 0) & (truth[:, 3] <= 1)]
                    scores, numbers = np.ones(len(truth), np.float32), np.arange(len(truth), dtype=np.int32)
                    draw(canvas, Detections(truth[:, 1:5], truth[:, 0].astype(np.int32), scores, numbers), names)
                label = f"_class{batch['targets'][row].argmax()}" if "targets" in batch else ""
                write_image(f"aug_{shown:03}{label}.jpg", canvas)
                shown += 1
            yield batch
