"""PyTorch's bare training step for a cfg: a fixed batch, channels last, oneDNN's fused LSTM, and a trivial box loss.

python -m benchmarks.cpu.torch_step CFG ITERATIONS THREADS PRECISION

The precision `half` is autocast to bfloat16.
"""

import sys

import torch
from torch import nn

from benchmarks.torch_model import TorchModel
from darknet_cli.layers.architecture import Architecture


def image_task(architecture):
    net, model = architecture.net, TorchModel(architecture).to(memory_format=torch.channels_last)
    x = torch.rand(net.mini_batch, net.height, net.width, net.channels).permute(0, 3, 1, 2)
    optimizer = torch.optim.SGD(model.parameters(), 1e-5, net.momentum, weight_decay=net.decay, fused=True)
    if architecture.heads:
        return optimizer, lambda: sum(output.square().mean() for output in model(x))
    labels = torch.randint(10, (net.mini_batch,))
    return optimizer, lambda: nn.functional.cross_entropy(model(x)[0].flatten(1), labels)


def text_task(architecture):
    net, sizes = architecture.net, [layer.output for layer in architecture.layers if layer.kind == "lstm"]
    model = nn.ModuleList([nn.LSTM(net.inputs, sizes[0], len(sizes)), nn.Linear(sizes[0], net.inputs)])
    text = torch.randint(32, 127, (net.time_steps + 1, net.mini_batch // net.time_steps))
    x, labels = nn.functional.one_hot(text[:-1], net.inputs).float(), text[1:].flatten()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    return optimizer, lambda: nn.functional.cross_entropy(model[1](model[0](x)[0]).flatten(0, 1), labels)


def train(cfg, iterations, threads, precision):
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    architecture = Architecture.read(cfg)
    optimizer, loss = (image_task if architecture.net.takes_images else text_task)(architecture)
    for iteration in range(iterations):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "half"):
            value = loss()
        value.backward()
        optimizer.step()
        print(f"{iteration + 1}: {value.item()} avg, fixed rate")


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
