"""The PyTorch twin of a cfg, for benchmarks. It has the layers of the YOLO networks and of common classifiers."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from darknet_cli.graph.activation import LINEAR
from darknet_cli.graph.batch_norm import EPSILON, ROLLING_MOMENTUM

ACTIVATIONS = {"mish": nn.Mish, "swish": nn.SiLU, "logistic": nn.Sigmoid, "relu6": nn.ReLU6, "tanh": nn.Tanh}


def _activation(activation):
    if activation == LINEAR:
        return nn.Identity()
    if activation.function == "rectify":
        return nn.LeakyReLU(activation.parameter, inplace=True) if activation.parameter else nn.ReLU(inplace=True)
    return ACTIVATIONS[activation.function]()


def _convolution(layer, channels):
    rows, _ = layer.window(layer.strides, layer.dilation)
    settings = layer.size, layer.strides, rows.pad_begin, rows.dilation, layer.groups
    convolution = nn.Conv2d(channels, layer.filters, *settings, bias=not layer.batch_normalize)
    norm = nn.BatchNorm2d(layer.filters, EPSILON, ROLLING_MOMENTUM) if layer.batch_normalize else nn.Identity()
    return nn.Sequential(convolution, norm, _activation(layer.activation))


def _max_pool(layer, x):
    """Darknet pads unevenly. Where rounding up has the same effect, no padded copy is made."""
    before, after = layer.padding // 2, layer.padding - layer.padding // 2
    if before == after or layer.stride == layer.size == 2:
        return functional.max_pool2d(x, layer.size, layer.stride, before, ceil_mode=before != after)
    return functional.max_pool2d(functional.pad(x, (before, after) * 2, value=-torch.inf), layer.size, layer.stride)


class TorchModel(nn.Module):
    """Takes (batch, channels, height, width) in [0, 1]. Gives each detection head's input, or else the logits."""

    def __init__(self, architecture, weights=None):
        super().__init__()
        self.architecture = architecture
        self.parts = nn.ModuleDict()
        for layer in architecture.layers:
            if layer.kind == "convolutional":
                channels = architecture.outline.input_of(layer.index).shape.channels
                self.parts[str(layer.index)] = _convolution(layer, channels)
            elif layer.kind == "shortcut":
                self.parts[str(layer.index)] = _activation(layer.activation)
        if weights is not None:
            for parameter, tensor in self._tensors():
                tensor.data.copy_(torch.from_numpy(weights[parameter.span]).reshape(tensor.shape))

    def _tensors(self):
        for parameter in self.architecture.parameters:
            convolution, norm, _ = self.parts[str(parameter.layer)]
            if parameter.role == "weights":
                yield parameter, convolution.weight
            elif convolution.bias is not None:
                yield parameter, convolution.bias
            else:
                names = {"scale": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}
                yield parameter, getattr(norm, names[parameter.role])

    def flat_weights(self):
        """As a `Network` takes them."""
        return np.concatenate([tensor.detach().float().cpu().numpy().ravel() for _, tensor in self._tensors()])

    def folded(self):
        """For inference: batch normalisation goes into the convolutions."""
        self.eval().requires_grad_(False)
        for part in self.parts.values():
            if isinstance(part, nn.Sequential) and isinstance(part[1], nn.BatchNorm2d):
                part[0], part[1] = fuse_conv_bn_eval(part[0], part[1]), nn.Identity()
        return self

    def forward(self, x):
        outputs, heads = [], []
        for layer in self.architecture.layers:
            match layer.kind:
                case "convolutional":
                    x = self.parts[str(layer.index)](x)
                case "maxpool":
                    x = _max_pool(layer, x)
                case "avgpool":
                    x = x.mean((2, 3), keepdim=True)
                case "upsample":
                    x = functional.interpolate(x, scale_factor=layer.stride)
                case "route":
                    parts = [outputs[source].chunk(layer.groups, 1)[layer.group_id] for source in layer.sources]
                    x = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
                case "shortcut":
                    for source in layer.sources:
                        x = x + _aligned(outputs[source], x)
                    x = self.parts[str(layer.index)](x)
                case "yolo" | "region":
                    heads.append(x)
                case "dropout" | "softmax" | "cost":
                    pass
                case _:
                    raise NotImplementedError(f"[{layer.kind}] has no PyTorch twin")
            outputs.append(x)
        return heads or [x]


def _aligned(source, x):
    if source.shape == x.shape:
        return source
    step = source.shape[2] // x.shape[2]
    source = source[:, : x.shape[1], ::step, ::step]
    return functional.pad(source, (0, 0, 0, 0, 0, x.shape[1] - source.shape[1]))
