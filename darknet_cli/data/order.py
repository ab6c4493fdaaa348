"""Stateless shuffling: a sample's images and random numbers follow from the seed and the sample's number alone."""

from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.data.settings import Augmentation

# Images are mixed with ones drawn at most this many samples earlier. Those are as random as any, and still decoded.
_PARTNER_REACH = 40


class SampleRng(NamedTuple):
    """The frames of a sequence get equal generators, and so does a contrastive pair where the cfg says so."""

    position: int
    frames_on: int
    mixing: Random
    geometry: Random
    colour: Random


class SampleOrder:
    """Each epoch shows every image once, in an order of its own."""

    def __init__(self, count: int, settings: Augmentation, seed: int) -> None:
        self._count, self._settings, self._seed = count, settings, seed % 2**64
        self._shuffled = lru_cache(maxsize=4)(self._shuffle)

    def rng_for(self, number: int, frames: int = 1) -> SampleRng:
        settings = self._settings
        member, frame = number, 0
        if settings.track:
            # Rows are time-major: all sequences' first frames, then all their second frames.
            step, sequence = divmod(number, settings.sequences)
            clip, frame = divmod(step, frames)
            member = clip * settings.sequences + sequence
        position = member // 2 if settings.contrastive else member
        mixing = geometry = colour = self._generator(position, 0)
        if settings.contrastive:
            geometry = self._generator(member if settings.contrastive_jit_flip else position, 1)
            colour = self._generator(member if settings.contrastive_color else position, 2)
        speed = mixing.randint(1, max(1, settings.augment_speed)) if settings.track else 0
        return SampleRng(position, frame * speed, mixing, geometry, colour)

    def image(self, rng: SampleRng) -> int:
        return self._at(rng.position, rng.frames_on)

    def partner(self, rng: SampleRng) -> int:
        """Another image, to be mixed in."""
        return self._at(rng.position - 1 - int(rng.mixing.random() * _PARTNER_REACH), rng.frames_on)

    def _at(self, position: int, frames_on: int) -> int:
        epoch, place = divmod(position, self._count)
        return (int(self._shuffled(epoch)[place]) + frames_on) % self._count

    def _shuffle(self, epoch: int) -> NDArray[np.int64]:
        # The first samples' partners come from epochs before the first.
        return np.random.default_rng([self._seed, epoch % 2**64]).permutation(self._count)

    def _generator(self, key: int, purpose: int) -> Random:
        # Python's generator starts and draws single numbers much faster than NumPy's.
        return Random((key * 4 + purpose) << 64 | self._seed)


def random_scale(generator: Random, limit: float) -> float:
    """A factor between 1 and `limit`, or its reciprocal."""
    factor = generator.uniform(1, limit)
    return 1 / factor if generator.random() < 0.5 and factor else factor
