"""One contender's forward pass, at its best settings. Each gets its input ready in the layout that it likes.

    python -m benchmarks.cpu.runtimes NAME CFG THREADS

It saves its outputs beside the cfg, and then answers each line of its input with the median seconds of some passes.
"""

import subprocess
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

SECONDS_PER_TURN = 0.4


def planar(pixels):
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))


def seconds_of(forward):
    times = []
    while len(times) < 4 or sum(times) < SECONDS_PER_TURN:
        start = time.perf_counter()
        forward()
        times.append(time.perf_counter() - start)
    return median(times[1:])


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


def openvino_model(cfg, threads, precision="f32", hint="LATENCY", model=None):
    import openvino

    settings = {"PERFORMANCE_HINT": hint, "INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    return openvino.Core().compile_model(model or cfg.with_suffix(".onnx"), "CPU", settings)


def openvino(cfg, pixels, threads, precision, model=None):
    request, inputs = openvino_model(cfg, threads, precision, model=model).create_infer_request(), [planar(pixels)]
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def openvino_int8(cfg, pixels, threads):
    """NNCF's post-training quantization. What it leaves in floats takes the quicker of float32 and bfloat16."""
    import nncf
    from openvino import Core

    with redirect_stdout(sys.stderr):
        source, data = Core().read_model(cfg.with_suffix(".onnx")), nncf.Dataset([planar(pixels)])
        model = nncf.quantize(source, data, preset=nncf.QuantizationPreset.MIXED, subset_size=1)
    precisions = ["f32", "bf16"] if "BF16" in Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES") else ["f32"]
    return min((openvino(cfg, pixels, threads, precision, model) for precision in precisions), key=seconds_of)


def ncnn(cfg, pixels, threads):
    """In float32, from our ONNX export by way of pnnx. It takes one image at a time."""
    import ncnn

    converter = [Path(sys.executable).with_name("pnnx"), cfg.with_suffix(".onnx").name, "fp16=0"]
    subprocess.run(
        [*converter, "ncnnparam=net.param", "ncnnbin=net.bin"], cwd=cfg.parent, capture_output=True, check=True
    )
    net, images = ncnn.Net(), planar(pixels)
    net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_bf16_storage = threads, False, False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.load_param(str(cfg.with_name("net.param")))
    net.load_model(str(cfg.with_name("net.bin")))

    def outputs_of(image):
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(image))
        return [extractor.extract(name)[1] for name in sorted(net.output_names())]

    return lambda: [output for image in images for output in outputs_of(image)]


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
    "ours, int8": partial(ours, precision="int8"),
    "OpenVINO": partial(openvino, precision="f32"),
    "OpenVINO, bfloat16": partial(openvino, precision="bf16"),
    "OpenVINO, int8": openvino_int8,
    "ncnn": ncnn,
    "ONNX Runtime": onnx_runtime,
    "OpenCV 4": opencv,
    "PyTorch": pytorch,
}


def serve(name, cfg, threads):
    forward = RUNTIMES[name](cfg, np.load(cfg.with_suffix(".input.npy")), threads)
    np.save(cfg.with_suffix(f".{name}.npy"), np.concatenate([np.ravel(output) for output in forward()]))
    print("ready", flush=True)
    for _ in sys.stdin:
        print(seconds_of(forward), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
