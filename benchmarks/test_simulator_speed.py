"""The simulators' cost. `pytest -s benchmarks/test_simulator_speed.py` prints it."""

import time
import tracemalloc

import numpy as np
import pytest

from tests.support.triton_harness import launcher, our_assembly
from tests.support.yardstick_cases import load_kernels, matmul


def seconds(assembly):
    "Processor time, which a busy machine does not inflate."
    start = time.process_time()
    counts = assembly.run()
    return time.process_time() - start, counts


def peak_bytes(assembly):
    tracemalloc.start()
    try:
        assembly.run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def prepared(chip, M, N, K):
    case = matmul(M, N, K, np.float16)
    return case, our_assembly(launcher(load_kernels("kernelnb"), case), chip)


@pytest.mark.parametrize("chip", ["sm_80", "sm_90", "sm_100"])
def test_a_matmul_of_256_cubed(chip):
    case, assembly = prepared(chip, 256, 256, 256)
    taken, counts = seconds(assembly)  # with the decoding
    case.check()
    peak = peak_bytes(assembly)
    print(f"\n{chip}: {taken:.2f} s, {peak / 1e6:.0f} MB, {counts.total.instructions:,} warp instructions")
    assert taken < 5 and peak < 1e9


def test_cost_is_linear_in_the_grid():
    small, large = (prepared("sm_80", 128 * blocks, 64, 64)[1] for blocks in (2, 8))
    small.run()
    ratio = seconds(large)[0] / seconds(small)[0]
    print(f"\n4 times the grid takes {ratio:.1f} times as long")
    assert ratio < 6 and peak_bytes(large) < 1.5 * peak_bytes(small)
