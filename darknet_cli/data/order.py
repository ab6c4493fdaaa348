"""Which images a sample shows, and its random numbers, from the seed and the sample's number alone."""

from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.data.settings import Augmentation

# Images are mixed with ones drawn at most this many samples earlier. Those are as random as any, and still decoded.
_PARTNER_REACH = 40


class Draw(NamedTuple):
    """The frames of a sequence get equal generators, and so does a contrastive pair where the cfg says so."""

    position: int
    frames_on: int
    mixing: Random
    geometry: Random
    colour: Random


class Order:
    """Each epoch shows every image once, in an order of its own."""

    def __init__(self, count: int, settings: Augmentation, seed: int) -> None:
        self._count, self._settings, self._seed = count, settings, seed % 2**64
        self._shuffled = lru_cache(maxsize=4)(self._shuffle)

    def draw(self, number: int, frames: int = 1) -> Draw:
        settings = self._settings
        member, frame = number, 0
        if settings.track:
            # Rows are time-major: all streams' first frames, then all their second frames.
            step, stream = divmod(number, settings.streams)
            clip, frame = divmod(step, frames)
            member = clip * settings.streams + stream
        position = member // 2 if settings.contrastive else member
        mixing = geometry = colour = self._generator(position, 0)
        if settings.contrastive:
            geometry = self._generator(member if settings.contrastive_jit_flip else position, 1)
            colour = self._generator(member if settings.contrastive_color else position, 2)
        speed = mixing.randint(1, max(1, settings.augment_speed)) if settings.track else 0
        return Draw(position, frame * speed, mixing, geometry, colour)

    def image(self, draw: Draw) -> int:
        return self._at(draw.position, draw.frames_on)

    def partner(self, draw: Draw) -> int:
        """Another image, to be mixed in."""
        return self._at(draw.position - 1 - int(draw.mixing.random() * _PARTNER_REACH), draw.frames_on)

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
