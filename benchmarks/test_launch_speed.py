"""The host's time for a cached launch, on a GPU. `pytest -s benchmarks/test_launch_speed.py` prints it."""

import statistics
import time

import pytest

import kernelnb
import kernelnb.language as tl

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@kernelnb.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def test_host_time_of_a_cached_launch():
    x, out = torch.ones(1024, device="cuda"), torch.empty(1024, device="cuda")

    def microseconds(call):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(2000):
            call()
        return (time.perf_counter() - start) / 2000 * 1e6

    calls = (lambda: add[(1,)](x, x, out, 1024, BLOCK=1024)), (lambda: torch.add(x, x, out=out))
    ours, theirs = (statistics.median(microseconds(call) for _ in range(7)) for call in calls)
    print(f"a launch takes {ours:.1f} us, and torch.add {theirs:.1f} us")
    assert ours < 2 * theirs
