"""PyTorch's side of the GPU benchmark: cuDNN with autotuning, 16 bits, channels last, and a CUDA graph for each job."""

import numpy as np
import torch
from torch.nn import functional
from torchvision.ops import batched_nms

from benchmarks.torch_model import TorchModel

torch.backends.cudnn.benchmark = True
CHANNELS_LAST = torch.channels_last


def as_input(pixels):
    """From bytes on the GPU, channels last."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def plausible_weights(architecture, image, candidates):
    """Random weights that behave like trained ones: normalised activations, and about so many likely boxes."""
    torch.manual_seed(0)
    model, net = TorchModel(architecture).cuda().requires_grad_(False), architecture.net
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.bias += 1  # Nearer to linear, so that rounding errors do not grow from layer to layer.
    x = _resized(torch.from_numpy(image).cuda(), net)
    with torch.backends.cudnn.flags(enabled=False):
        outputs = model(x)
    for head, output in zip(architecture.heads, outputs, strict=True):
        bias = model.parts[str(head.index - 1)][0].bias.view(len(head.mask), -1)
        values = output.view(*bias.shape, -1)
        bias -= values.mean(2)
        objectness = (values[:, 4] - values[:, 4].mean(1, keepdim=True)).flatten()
        # One likely class for each anchor, and a score of 0.25 where the objectness is at this rank.
        bias[:, 4] -= objectness.topk(candidates // len(outputs)).values[-1] + np.log(3)
        bias[:, 5:] -= 10
        for anchor, number in enumerate(head.mask):
            bias[anchor, 5 + number] += 20
    return model.flat_weights()


def _resized(image, net):
    return functional.interpolate(as_input(image[None]), (net.height, net.width), mode="bilinear", align_corners=True)


def _captured(work):
    """A function that replays the work as one CUDA graph, and the work's results."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = work()
    graph.keep = work  # The graph holds only addresses.
    return graph.replay, results


def _for_inference(architecture, weights):
    return TorchModel(architecture, weights).folded().to("cuda", torch.float16, memory_format=CHANNELS_LAST)


def forward(architecture, weights, pixels):
    model, x = _for_inference(architecture, weights), as_input(torch.from_numpy(pixels).cuda()).half()
    return _captured(lambda: model(x))


def detector(architecture, weights, image, thresh, nms):
    """From an image in host memory to an array of boxes. Resizing and decoding are in the graph."""
    model, net = _for_inference(architecture, weights), architecture.net
    pinned = torch.empty(image.shape, dtype=torch.uint8).pin_memory()
    on_gpu, staging = pinned.cuda(), pinned.numpy()
    origins, gains, anchors = _decoding_tables(architecture)

    def work():
        outputs = model(_resized(on_gpu, net).to(torch.float16, memory_format=CHANNELS_LAST))
        fields = 5 + architecture.heads[0].classes
        raw = torch.cat([output.permute(0, 2, 3, 1).reshape(-1, fields) for output in outputs]).float()
        squashed = raw.sigmoid()
        centres, halves = torch.addcmul(origins, squashed[:, :2], gains), raw[:, 2:4].exp() * anchors
        scores = squashed[:, 4:5] * squashed[:, 5:]
        return torch.cat([centres - halves, centres + halves], 1), scores, scores > thresh

    replay, (corners, scores, passed) = _captured(work)

    def find():
        staging[:] = image
        on_gpu.copy_(pinned, non_blocking=True)
        replay()
        rows, classes = passed.nonzero(as_tuple=True)
        found = torch.cat([corners[rows], scores[rows, classes, None], classes[:, None]], 1)
        return found[batched_nms(found[:, :4], found[:, 4], classes, nms)].cpu().numpy()

    return find


def _decoding_tables(architecture):
    tables, net = [], architecture.net
    for head in architecture.heads:
        _, height, width, _ = architecture.shapes[head.index]
        rows, columns, anchors = np.indices((height, width, len(head.mask))).reshape(3, -1)
        origins = (np.stack([columns, rows], 1) - (head.scale_x_y - 1) / 2) / (width, height)
        gains = np.full(origins.shape, head.scale_x_y) / (width, height)
        tables.append([origins, gains, head.anchors[head.mask][anchors] / (2 * net.width, 2 * net.height)])
    return torch.from_numpy(np.concatenate(tables, 1)).float().cuda()


def training_step(architecture, weights, pixels):
    """A bare step, whose batch is already on the GPU and whose loss is only a mean of squares."""
    model = TorchModel(architecture, weights).to("cuda", memory_format=CHANNELS_LAST)
    optimizer = torch.optim.SGD(model.parameters(), 1e-5, momentum=0.9, weight_decay=5e-4, fused=True)
    x = as_input(torch.from_numpy(pixels).cuda()).bfloat16()

    def work():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = sum(output.square().mean() for output in model(x))
        loss.backward()
        optimizer.step()

    return _captured(work)[0]


wait = torch.cuda.synchronize
