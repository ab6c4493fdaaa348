"""A train/validation split by content hash, so that adding, renaming or copying images moves none to the other side."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet_cli.data.threads import prefetch
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray, decode_image, image_bytes
from darknet_cli.formats.text import PathName

VALID_SHARE = 0.2
# Decoding a JPEG at no less than this keeps the thumbnails of its resized copies alike.
DECODED_SIZE = (64, 64)

_THUMBNAIL = 8
# The RMS difference between the thumbnails of near-duplicates, as a share of their contrast.
_TOLERANCE = 0.1
# Re-encoding and resizing change the mean brightness by less than this many levels.
_MAX_SHIFT = 3
# A fixed camera's frames are all near-duplicates. The limit parts them into runs, so that both sides get some.
_MAX_COPIES = 8


class Fingerprint(NamedTuple):
    digest: bytes
    thumbnail: NDArray[np.uint8]

    @classmethod
    def of(cls, data: bytes, image: ImageArray) -> "Fingerprint":
        thumbnail = cv2.resize(image, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)
        return cls(hashlib.sha1(data, usedforsecurity=False).digest(), thumbnail.ravel().astype(np.uint8))


def split_by_content(
    images: Sequence[PathName],
    seed: int = 0,
    threads: int | None = None,
    classes: Sequence[Hashable] | None = None,
    fingerprints: Sequence[Fingerprint | None] | None = None,
) -> list[bool]:
    """Whether each image is for validation: about a fifth are, and copies of one image share a side.

    If chance leaves a side without any image, or without any of one of the images' `classes`, the image that came
    nearest is lent to it. Only such an image can change sides, once its side has another. The class None is exempt.
    """
    if fingerprints is None:
        fingerprints = list(prefetch(_fingerprint, images, threads))
    readable = {index: each for index, each in enumerate(fingerprints) if each}
    members = defaultdict(list)
    for index in readable:
        if (group := classes[index] if classes else 0) is not None:
            members[group].append(index)
    originals = _originals(readable, images)
    for indices in members.values():
        if len({originals[index] for index in indices}) == 1:
            # Look-alikes are all there is to validate on.
            originals.update({index: readable[index].digest for index in indices})
    draws = {digest: _draw(digest, seed) for digest in originals.values()}
    valid = {digest for digest, draw in draws.items() if draw < VALID_SHARE}
    for indices in members.values():
        ranked = sorted({originals[index] for index in indices}, key=draws.__getitem__)
        valid.add(ranked[0])
        valid.discard(ranked[-1])
    return [originals.get(index) in valid for index in range(len(images))]


def _fingerprint(image: PathName) -> Fingerprint | None:
    """None for a bad image, which the check reports."""
    try:
        data = image_bytes(image)
        return Fingerprint.of(data, decode_image(data, image, at_least=DECODED_SIZE))
    except DarknetError:
        return None


def _draw(digest: bytes, seed: int) -> float:
    return int.from_bytes(hashlib.sha256(b"%d %s" % (seed, digest)).digest()[:6]) / (1 << 48)


def _originals(fingerprints: dict[int, Fingerprint], images: Sequence[PathName]) -> dict[int, bytes]:
    """Each image's digest or, for a resized or re-encoded copy, that of the oldest file that shows the same.

    This is leader clustering, in order of age so that a new file never changes an older one's group.
    """
    by_age = sorted(fingerprints, key=lambda index: (Path(images[index]).stat().st_mtime_ns, str(images[index])))
    digests = [fingerprints[index].digest for index in by_age]
    pixels = np.array([fingerprints[index].thumbnail for index in by_age], np.float32).reshape(-1, 3 * _THUMBNAIL**2)
    means, limits = pixels.mean(axis=1), _TOLERANCE * pixels.std(axis=1)
    # Only a window of the images, sorted by their means, can match.
    by_mean = means.argsort()
    starts, stops = (np.searchsorted(means[by_mean], means + sign * np.minimum(limits, _MAX_SHIFT)) for sign in (-1, 1))
    has_room = np.zeros(len(by_age), bool)
    original: dict[bytes, bytes] = {}
    copies: Counter[int] = Counter()
    for place, digest in enumerate(digests):
        if digest in original:
            continue
        window = by_mean[starts[place] : stops[place]]
        leaders = window[has_room[window]]
        distances = np.square(pixels[leaders] - pixels[place]).mean(axis=1)
        if len(leaders) and distances.min() < limits[place] ** 2:
            leader = int(leaders[distances.argmin()])
            copies[leader] += 1
            original[digest], has_room[leader] = digests[leader], copies[leader] < _MAX_COPIES
        else:
            original[digest], has_room[place] = digest, True
    return {index: original[each.digest] for index, each in fingerprints.items()}
