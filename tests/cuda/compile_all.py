"""Compile every kernel for each generation of GPUs, with no driver: python -m tests.cuda.compile_all [sm_90 ...]

It fails on float64, on registers spilled to memory, and on tensor-core work that the assembler has to serialise.
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from darknet_cli.backends.cuda.backend import CudaBackend
from darknet_cli.backends.cuda.compiler.entry import assemble_ptx, translate
from darknet_cli.backends.cuda.driver.calls import TOOLKIT
from darknet_cli.backends.cuda.kernels.threads import Kernel
from darknet_cli.backends.cuda.opening import OLDEST_GPU
from darknet_cli.kernels.lang.launch import launches
from tests.cuda.recording import SPECS, RecordingGpu
from tests.cuda.zoo import plan_everything

EXPECTED = {
    "sm_61": ["membar.gl"],
    "sm_70": [],
    "sm_75": ["ldmatrix", "m16n8k8", "st.shared.v4.b32"],
    "sm_80": ["cp.async.cg", "ldmatrix", "mma.sync"],
    "sm_90": ["cp.async.cg", "wgmma.mma_async"],
    "sm_120": ["cp.async.cg", "mma.sync", "griddepcontrol.wait"],
}


class RecordingBackend(CudaBackend):
    def __init__(self, spec):
        super().__init__(RecordingGpu(spec), "half")
        self.ops = set()

    def build(self, setup, step, options):
        self.ops.update(type(call.op) for call in (*setup, *step))
        return super().build(setup, step, options)


def name_of(kernel: Kernel):
    body = getattr(kernel.arguments, "body", kernel.body)
    return f"{body.__module__}.{body.__name__} {getattr(kernel.arguments, 'tile', ())[:2] or ''}"


def faults_of(text, is_gemm):
    report = assemble_ptx(text)[1]
    assert re.search(r"\d+ registers", report), report
    faults = ["float64"] * (".f64" in text) + re.findall(r"[1-9]\d* bytes spill \w+|Performance Loss.*", report)
    before_waiting, waits, _ = text.partition("griddepcontrol.wait")
    faults += ["reads memory before the previous kernel is done"] * bool(waits and "ld.global" in before_waiting)
    return faults + re.findall(r"[1-9]\d* bytes stack frame", report) * is_gemm


def main():
    faults = []
    supported = [name for name, spec in SPECS.items() if spec.compute_capability >= OLDEST_GPU[TOOLKIT]]
    for architecture in sys.argv[1:] or supported:
        backend = RecordingBackend(SPECS[architecture])
        with tempfile.TemporaryDirectory() as folder:
            plan_everything(backend, Path(folder))
        faults += [f"zoo.py does not use {op.__name__}" for op in set(launches.registry) - {object} - backend.ops]
        missing, jobs = set(EXPECTED[architecture]), backend.gpu.jobs()
        for job, kernel in jobs.items():
            text = translate(job)
            missing -= {instruction for instruction in missing if instruction in text}
            found = faults_of(text, hasattr(kernel.arguments, "tile"))
            faults += [f"{architecture} {name_of(kernel)}: {fault}" for fault in found]
        faults += [f"{architecture}: no kernel has {instruction}" for instruction in missing]
        print(f"{architecture}: {len(jobs)} kernels compiled by CUDA {TOOLKIT} on NumPy {np.__version__}", flush=True)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
