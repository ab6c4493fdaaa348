"""One contender's forward pass, at its best settings. Each gets its input ready in the layout that it likes.

    python -m benchmarks.cpu.runtimes NAME CFG THREADS

It saves its outputs beside the cfg, and then answers each line of its input with the median seconds of some passes.
"""

import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

SECONDS_PER_TURN = 0.4


def planar(pixels):
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))


def ours(cfg, pixels, threads, precision):
    from darknet_cli.backends.device import Device
    from darknet_cli.backends.program import Program
    from darknet_cli.graph.graph import Graph
    from darknet_cli.graph.values import Shape
    from darknet_cli.network.network import Network

    network = Network.load(cfg, cfg.with_suffix(".weights"), Device(False, threads, precision), quiet=True)
    graph = Graph()
    scope = network.architecture.lower(graph, graph.input("x", Shape(*pixels.shape)))
    outputs = [scope.output_of(head.index - 1) for head in network.architecture.heads] or [scope.output]
    program = Program(graph, outputs, network.store)
    program.write("x", pixels)

    def forward():
        program.run()
        return [program.view(output).transpose(0, 3, 1, 2) for output in outputs]

    return forward


def openvino_model(cfg, threads, precision="f32", hint="LATENCY"):
    import openvino

    settings = {"PERFORMANCE_HINT": hint, "INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    return openvino.Core().compile_model(cfg.with_suffix(".onnx"), "CPU", settings)


def openvino(cfg, pixels, threads, precision):
    request, inputs = openvino_model(cfg, threads, precision).create_infer_request(), [planar(pixels)]
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def onnx_runtime(cfg, pixels, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return partial(
        onnxruntime.InferenceSession(cfg.with_suffix(".onnx"), options).run, None, {"images": planar(pixels)}
    )


def opencv(cfg, pixels, threads):
    import cv2

    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(cfg.with_suffix(".weights")))
    net.setInput(planar(pixels))
    return partial(net.forward, net.getUnconnectedOutLayersNames())


def pytorch(cfg, pixels, threads):
    import torch

    from benchmarks.torch_model import TorchModel
    from darknet_cli.layers.architecture import Architecture

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = TorchModel(Architecture.read(cfg), np.fromfile(cfg.with_suffix(".weights"), "<f4", offset=20)).folded()
    x = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    return partial(torch.jit.freeze(torch.jit.trace(model.to(memory_format=torch.channels_last), x, strict=False)), x)


RUNTIMES = {
    "ours": partial(ours, precision="fp32"),
    "ours, half": partial(ours, precision="half"),
    "OpenVINO": partial(openvino, precision="f32"),
    "OpenVINO, bfloat16": partial(openvino, precision="bf16"),
    "ONNX Runtime": onnx_runtime,
    "OpenCV 4": opencv,
    "PyTorch": pytorch,
}


def serve(name, cfg, threads):
    forward = RUNTIMES[name](cfg, np.load(cfg.with_suffix(".input.npy")), threads)
    np.save(cfg.with_suffix(f".{name}.npy"), np.concatenate([np.ravel(output) for output in forward()]))
    print("ready", flush=True)
    for _ in sys.stdin:
        times = []
        while len(times) < 4 or sum(times) < SECONDS_PER_TURN:
            start = time.perf_counter()
            forward()
            times.append(time.perf_counter() - start)
        print(median(times[1:]), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
