"""How compile time grows with a chain of scalar steps that feeds a dot's address. It needs no GPU.

    python -m benchmarks.growth 200 800 3200

Times are CPU seconds from source to binary, with LLVM's worker and the assembler, and with empty caches.
"""

import os
import sys
import tempfile

import kernelnb
import kernelnb.language as tl
from benchmarks.compiles import B, F, clocks, ours, tritons, warm_up
from kernelnb.base.targets import TARGETS


@kernelnb.jit
def chained(a, b, out, count, seed, STEPS: tl.constexpr):
    lanes = tl.arange(0, 64)
    tile, total = lanes[:, None] * 64 + lanes[None, :], tl.zeros((64, 64), tl.float32)
    for k in range(count):
        row = k
        for _ in tl.static_range(STEPS):
            row = (row * 3 + seed) & 1023
        total = tl.dot(tl.load(a + row * 64 + tile), tl.load(b + k * 4096 + tile), total)
    tl.store(out + tile, total)


def seconds(build, kernel, arguments):
    start = clocks()
    build(kernel, arguments, {}, TARGETS["sm_90"])
    return (clocks() - start)[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(KERNELNB_CACHE_DIR=folder, TRITON_CACHE_DIR=folder)
        for build in (ours, tritons):
            seconds(build, warm_up, (F,))
        for steps in map(int, sys.argv[1:] or [200, 800]):
            mine, theirs = (seconds(build, chained, (B, B, F, 7, 5, steps)) for build in (ours, tritons))
            print(f"{steps} steps: {mine:.2f} s, and {theirs:.2f} s for Triton")
