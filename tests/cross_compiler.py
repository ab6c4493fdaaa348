"""A compiler process for an emulated Arm, run by this machine's Python. See tests/platforms.py.

Most of a compilation is Numba's. Its LLVM IR is the same for every NEON unless the kernel is quantized, so it is kept,
and only LLVM runs again for the next processor.
"""

import pickle

from darknet_cli.backends.compilation.cache import cache_folder
from darknet_cli.backends.compilation.jobs import key_of
from darknet_cli.backends.compilation.workers import serve
from darknet_cli.backends.cpu.codegen import compiler
from darknet_cli.formats.atomic import write_atomically

translate = compiler.translate


def translate_once(job):
    if "quantized=True" in str(job.signature):
        return translate(job)
    if not (path := cache_folder() / f"{key_of(job._replace(target='neon'))}.ir").exists():
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, pickle.dumps(translate(job)), durable=False)
    return pickle.loads(path.read_bytes())


if __name__ == "__main__":
    compiler.translate = translate_once
    serve()
