"""What the samplers need to know from the cfg."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

EASED = 0.4  # The strength that `ease_off` leaves.
_CROPS = "min_crop", "max_crop"


@dataclass(frozen=True)
class Augmentation:
    """Fields are named after their cfg keys. The defaults change nothing in an image."""

    width: int
    height: int
    channels: int = 3
    flip: bool = False
    hue: float = 0
    saturation: float = 1
    exposure: float = 1
    blur: int = 0
    gaussian_noise: int = 0
    # 1 is mixup; as in Darknet, 2 stands for cutmix, 3 for mosaic and 4 for both.
    mixup: int = 0
    cutmix: bool = False
    mosaic: bool = False
    # The memory that the decoded images may take, if all of them fit.
    cache_bytes: int = 0
    # Pairs of samples show the same image.
    contrastive: bool = False
    contrastive_jit_flip: bool = False
    contrastive_color: bool = False

    # Detectors.
    jitter: float = 0
    resize: float = 1
    letter_box: bool = False
    mosaic_bound: bool = False
    max_boxes: int = 200
    object_mosaic: bool = False
    # How many classes a label with cx = cy = 0 may name; 0 drops such labels.
    boxless_classes: int = 0
    track: bool = False
    augment_speed: int = 1
    # With `track`, the sequences side by side in a mini-batch: batch // subdivisions.
    sequences: int = 1

    # Classifiers, regressors and segmenters. A crop of 0 stands for the width.
    min_crop: int = 0
    max_crop: int = 0
    angle: float = 0
    aspect: float = 1
    label_smooth_eps: float = 0

    @classmethod
    def of(cls, options: object, **others: Any) -> Self:
        """Take each field that `options` (the [net] section) has under the same name, and then `others`."""
        found = {field.name: getattr(options, field.name, None) for field in fields(cls)} | others
        return cls(**{name: value for name, value in found.items() if value is not None})

    @cached_property
    def eased(self) -> Self:
        """For the end of a run: weaker distortion, and no mixing or mirroring, so that samples resemble real inputs.

        A model that ends on unmirrored images can still tell left from right where its classes need that.
        """
        factors = {key: getattr(self, key) ** EASED for key in ("saturation", "exposure", "resize", "aspect")}
        amounts = {key: getattr(self, key) * EASED for key in ("hue", "jitter", "angle")}
        crops: dict[str, Any] = {
            key: round(self.width + EASED * ((getattr(self, key) or self.width) - self.width)) for key in _CROPS
        }
        off: dict[str, Any] = dict.fromkeys(("flip", "mixup", "cutmix", "mosaic", "object_mosaic"), False)
        return replace(self, **factors, **amounts, **crops, **off)

    def eased_if(self, condition: bool) -> Self:
        return self.eased if condition else self

    @property
    def mixes(self) -> tuple[str, ...]:
        """The ways of joining images that are on. Cutmix and mosaic take the place of mixup."""
        on = {"cutmix": self.cutmix or self.mixup in (2, 4), "mosaic": self.mosaic or self.mixup in (3, 4)}
        return tuple(name for name in on if on[name]) or (("mixup",) if self.mixup else ())
