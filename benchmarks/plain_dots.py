"""Time a float32 matmul on a GPU, with its dot as a loop and unrolled: `python -m benchmarks.plain_dots`."""

import torch

from kernelnb.passes.layouts import dots
from kernelnb.testing import do_bench
from tests.passes.test_plain_dots import matmul

if __name__ == "__main__":
    rows, K, limit = 128 * 132 * 4, 2048, dots.MOST_UNROLLED
    for M, N, BK, warps in [(128, 128, 32, 4), (128, 128, 64, 4), (128, 128, 64, 8), (64, 64, 128, 4)]:
        a, b, out = (torch.randn(shape, device="cuda") for shape in ((rows, K), (K, N), (rows, N)))
        for name, dots.MOST_UNROLLED in (("loop", limit), ("unrolled", 1 << 30)):
            launch = matmul[(rows // M,)]
            arguments = a, b, out, K, M, N, BK, name  # the name keeps the two apart in the cache
            compiled = launch(*arguments, num_warps=warps)
            ms = do_bench(lambda: launch(*arguments, num_warps=warps))  # noqa: B023
            tflops = 2e-9 * rows * N * K / ms
            print(f"{M}x{N}x{BK}, {warps} warps, {name}: {tflops:.1f} TFLOPS, {compiled.n_spills} spills")
