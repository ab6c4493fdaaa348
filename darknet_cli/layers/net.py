"""The [net] section."""

from typing import Literal

from darknet_cli.graph.values import Shape
from darknet_cli.layers.options import Options, option

MAX_SIDE = 1 << 15
MAX_TIME_STEPS = 10_000

Policy = Literal["constant", "step", "steps", "exp", "sigmoid", "poly", "random", "sgdr"]


class NetOptions(Options):
    # The input. A network of flat vectors sets only `inputs`.
    width: int = option(default=0, minimum=0, maximum=MAX_SIDE)
    height: int = option(default=0, minimum=0, maximum=MAX_SIDE)
    channels: int = option(default=0, minimum=0)
    inputs: int = option(default=0, minimum=0)

    # Batches
    batch: int = option(default=1, minimum=1, maximum=1 << 20)
    subdivisions: int = option(default=1, minimum=1)
    time_steps: int = option(default=1, minimum=1, maximum=MAX_TIME_STEPS)
    max_batches: int = option(default=0, minimum=0)

    # Updates
    learning_rate: float = option(default=0.001, minimum=0)
    momentum: float = option(default=0.9, minimum=0, maximum=1)
    decay: float = option(default=0.0001, minimum=0)
    optimizer: Literal["darknet", "muon"] = option(default="darknet")  # Darknet's is SGD, or Adam with adam=1.
    weight_decay: float = option(default=0.0, minimum=0)  # Muon's, which is decoupled from the gradient.
    mixed_precision: bool = option(default=False)  # Train in 16 bits where the device has them.
    adam: bool = option(default=False)
    b1: float = option("B1", default=0.9, minimum=0, maximum=1)
    b2: float = option("B2", default=0.999, minimum=0, maximum=1)
    eps: float = option(default=1e-6, minimum=0)
    ema_alpha: float = option(default=0.0, minimum=0, maximum=1)

    # The schedule
    policy: Policy = option(default="constant")
    burn_in: int = option(default=0, minimum=0)
    power: float = option(default=4.0)
    cooldown: float = option(default=1.0, minimum=0, maximum=1)  # The run's last share, over which `poly` decays.
    step: int = option(default=1, minimum=1)
    scale: float = option(default=1.0)
    steps: tuple[int, ...] = option(default=())
    scales: tuple[float, ...] = option(default=())
    gamma: float = option(default=1.0)
    sgdr_cycle: int = option(default=0, minimum=1)  # Defaults to max_batches.
    sgdr_mult: int = option(default=2, minimum=1)
    learning_rate_min: float = option(default=1e-5, minimum=0)

    # Augmentation
    hue: float = option(default=0.0)
    saturation: float = option(default=1.0, minimum=0)
    exposure: float = option(default=1.0, minimum=0)
    angle: float = option(default=0.0)
    aspect: float = option(default=1.0, minimum=0)
    min_crop: int = option(default=0, minimum=1, maximum=MAX_SIDE)  # Defaults to the width.
    max_crop: int = option(default=0, minimum=1, maximum=MAX_SIDE)  # Defaults to twice the width.
    min_ratio: float = option(default=0.0, minimum=0, maximum=100)  # pjreddie's min_crop / width.
    max_ratio: float = option(default=0.0, minimum=0, maximum=100)
    flip: bool = option(default=True)
    blur: int = option(default=0, minimum=0)
    gaussian_noise: int = option(default=0, minimum=0)
    mixup: int = option(default=0, minimum=0, maximum=4)  # 1 mixup, 2 CutMix, 3 mosaic, 4 CutMix and mosaic.
    cutmix: bool = option(default=False)
    mosaic: bool = option(default=False)
    mosaic_bound: bool = option(default=False)
    ease_off: float = option(default=0.0, minimum=0, maximum=1)  # The run's last share, with weaker augmentation.
    object_mosaic: bool = option(default=False)
    crop_width: int = option(default=0, minimum=1, maximum=MAX_SIDE)  # Its window. Defaults to the width.
    crop_height: int = option(default=0, minimum=1, maximum=MAX_SIDE)
    letter_box: bool = option(default=False)
    resize_step: int = option(default=32, minimum=1)
    label_smooth_eps: float = option(default=0.0, minimum=0, maximum=1)

    # Sequences and pairs
    track: bool = option(default=False)
    augment_speed: int = option(default=2, minimum=0)
    sequential_subdivisions: int = option(default=0, minimum=1)  # Defaults to subdivisions.
    seq_scales: tuple[float, ...] = option(default=())
    contrastive: bool = option(default=False)
    contrastive_jit_flip: bool = option(default=False)
    contrastive_color: bool = option(default=False)

    max_chart_loss: float = option(default=20.0, minimum=0)

    ignored = (
        *("loss_scale", "optimized_memory", "use_cuda_graph", "workspace_size_limit_MB", "show_receptive_field"),
        *("max_epochs", "seen", "try_fix_nan"),
    )
    refused_in_training = (
        *("adversarial_lr", "attention", "badlabels_rejection_percentage", "num_sigmas_reject_badlabels"),
        *("dynamic_minibatch", "equidistant_point", "unsupervised", "weights_reject_freq"),
        *("center", "clip", "notruth", "random"),
    )

    def check(self) -> None:
        if self.takes_images:
            self.inputs = self.width * self.height * self.channels
        elif not self.inputs:
            raise self.error("[net] needs width=, height= and channels=, or inputs=")
        self.min_crop = int(self.min_ratio * self.width) or self.min_crop or self.width
        self.max_crop = int(self.max_ratio * self.width) or self.max_crop or 2 * self.width
        if not self.object_mosaic or not self.crop_width:
            self.crop_width = self.width
        if not self.object_mosaic or not self.crop_height:
            self.crop_height = self.height
        self.sgdr_cycle = self.sgdr_cycle or self.max_batches
        self.sequential_subdivisions = min(self.sequential_subdivisions or self.subdivisions, self.subdivisions)
        if self.cutmix or self.mosaic:
            self.mixup = 1 + self.cutmix + 2 * self.mosaic
        used, unused = ("weight_decay", "decay") if self.optimizer == "muon" else ("decay", "weight_decay")
        if self.given(unused) and getattr(self, unused) and not self.given(used):
            self.warn(f"optimizer={self.optimizer} takes {used}=, so {unused}= is ignored", unused)

    def check_trainable(self) -> None:
        super().check_trainable()
        if self.subdivisions > self.batch:
            message = f"subdivisions={self.subdivisions} cannot divide batch={self.batch}; raise the batch"
            raise self.error(message, "subdivisions")
        if self.policy == "steps" and not 0 < len(self.steps) <= len(self.scales):
            raise self.error("policy=steps needs steps=, and scales= with a factor for each step", "steps")

    @property
    def takes_images(self) -> bool:
        return bool(self.width and self.height and self.channels)

    @property
    def mini_batch(self) -> int:
        """The samples of one forward and backward pass. An iteration accumulates `subdivisions` of them."""
        return max(1, self.batch // self.subdivisions) * self.time_steps

    @property
    def samples_per_iteration(self) -> int:
        return self.mini_batch * self.subdivisions

    def eases_off_at(self, iteration: int) -> bool:
        return self.ease_off > 0 and iteration > round((1 - self.ease_off) * self.max_batches)

    def input_shape(self, batch: int, width: int | None = None, height: int | None = None) -> Shape:
        if not self.takes_images:
            return Shape(batch, 1, 1, self.inputs)
        return Shape(batch, height or self.height, width or self.width, self.channels)
