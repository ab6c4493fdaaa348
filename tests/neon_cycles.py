"""Estimated cycles of the NEON micro-kernels' inner loops: python -m tests.neon_cycles [-v]

It compiles a 1×1 convolution for each tile, and gives its loop along k to llvm-mca (LLVM 19 or later; LLVM_SUFFIX=-19
names Debian's). It fails if a loop touches the stack, or if a float32 or int8 multiply is not by element.
"""

import os
import re
import subprocess
import sys
from dataclasses import replace
from unittest import mock

from darknet_cli.backends.compilation.cache import machine_code
from darknet_cli.backends.compilation.jobs import Job
from darknet_cli.backends.cpu.backend import CpuBackend
from darknet_cli.backends.cpu.conv import gemm, selection
from darknet_cli.backends.cpu.gemm.formats import FLOAT16
from darknet_cli.backends.cpu.gemm.microkernel import FLOAT16_STEPS
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.backends.cpu.isa import INSTRUCTION_SETS, Machine
from darknet_cli.backends.cpu.runtime.loader import COMPILER, KernelLoader
from tests.ops.harness import normal, run
from tests.ops.test_convolution import square

# Each core's instruction set, LLVM's model of it, and its 128-bit multiply-adds in a cycle. Neoverse N1 is the A76's
# design for servers; LLVM's own entry for the A76 has the A57's pipelines.
CORES = {"cortex-a72": ("neon", "cortex-a72", 1), "cortex-a76": ("neon-dotprod", "neoverse-n1", 2)}
ITERATIONS = 200
MULTIPLY = re.compile(r"fmla|sdot")
IN_A_STEP = re.compile(r"fmla|dup|prfm|ld(?!.*\[sp)")


def tool(name, *arguments, text):
    command = [name + os.environ.get("LLVM_SUFFIX", ""), *arguments, "-"]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, check=True).stdout.decode()


def kernel(machine, tile):
    backend, signatures = CpuBackend(1), []
    backend.machine = machine
    with (
        mock.patch.object(KernelLoader, "functions", lambda _, wanted: signatures.extend(wanted) or [0] * len(wanted)),
        mock.patch.object(backend._pool, "run"),
        mock.patch.object(selection, "general_methods", return_value=[gemm.Im2colConv(tile.format)]),
        mock.patch.object(gemm, "best_tile", return_value=tile),
    ):
        x, weights = normal(1, 24, 24, 64), normal(64, 64, 1, 1)
        run(backend, lambda graph, x, w: graph.convolve(x, w, square(1)), [x], [weights], training=False)
    return machine_code([Job(COMPILER, machine, signatures[-1])])[0]


def loops(code):
    """Those that multiply, innermost first, each as its instructions."""
    listing = tool("llvm-objdump", "-d", "--no-show-raw-insn", text=code)
    lines = {int(address, 16): text for address, text in re.findall(r"^ *([0-9a-f]+): +\t(.*)", listing, re.M)}
    jumps = [(re.match(r"(?:b\b|[ct]bn?z).*0x(\w+) <", text), end) for end, text in lines.items()]
    spans = [range(int(jump[1], 16), end + 4, 4) for jump, end in jumps if jump]
    return sorted(([lines[address] for address in span] for span in spans if span), key=len)


def multiplies(instructions):
    return sum(bool(MULTIPLY.match(line)) for line in instructions)


def cycles(instructions, model):
    text = "start:\n" + re.sub(r"0x\w+ <.*", "start", "\n".join(instructions))
    report = tool("llvm-mca", "-mtriple=aarch64", f"-mcpu={model}", f"-iterations={ITERATIONS}", text=text.encode())
    return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / ITERATIONS


def main():
    faults = []
    for core, (name, model, peak) in CORES.items():
        machine = replace(Machine.oldest_with(INSTRUCTION_SETS[name]), model=core)
        for format, shapes in machine.instructions.microkernels:
            for mr, vectors in shapes:
                tile = GemmTile(mr, vectors, 4, format)
                title, found = f"{core} {format.name} {mr} × {tile.nr}", loops(kernel(machine, tile))
                inner = next(each for each in found if multiplies(each) == tile.lanes * mr * vectors)
                step = cycles(inner, model) / tile.lanes
                if format == FLOAT16:  # The loop around it empties the accumulators.
                    outer = next(each for each in found if any(line.startswith("faddp") for line in each))
                    step += cycles([line for line in outer if not IN_A_STEP.match(line)], model) / FLOAT16_STEPS
                elif not all(line.endswith("]") for line in inner if MULTIPLY.match(line)):
                    faults.append(f"{title}: a multiply is not by element")
                faults += [f"{title}: {line}" for line in inner if "[sp" in line]
                rate, share = mr * tile.nr * format.per_word / step, mr * vectors / peak / step
                print(f"{title}: {step:.1f} cycles a step, {rate:.1f} multiply-adds a cycle, {share:.0%} of the peak")
                if "-v" in sys.argv:
                    print(*inner, sep="\n")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
