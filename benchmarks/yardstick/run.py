"""Run the same kernel source under several compilers on one GPU, beside the vendor library.

    python run.py [--compilers triton kernelnb] [--only matmul] [--json FILE]

Each compiler gets the same configurations and keeps its best one whose result is right. Times are
medians of device events with L2 flushed, taken in turns so that clock drift falls on all alike.
"""

import argparse
import importlib.util
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

SCRATCH = Path(tempfile.mkdtemp())
os.environ.update(TRITON_CACHE_DIR=str(SCRATCH / "t"), KERNELNB_CACHE_DIR=str(SCRATCH / "k"), CUDA_CACHE_DISABLE="1")

import torch  # noqa: E402 - the caches are chosen first
from workloads import WORKLOADS  # noqa: E402


def load_kernels(compiler):
    """Import kernels.py with nothing changed but its two import lines."""
    source = Path(__file__).with_name("kernels.py").read_text()
    source = source.replace("import triton\n", f"import {compiler} as triton\n")
    path = SCRATCH / f"kernels_{compiler}.py"
    path.write_text(source.replace("import triton.language", f"import {compiler}.language"))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if hasattr(module.triton, "set_allocator"):
        module.triton.set_allocator(lambda size, align, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    return module


def device_ms(calls, rounds=5, repeats=8):
    flush = torch.empty(2**28, dtype=torch.int8, device="cuda")
    events = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            for _ in range(repeats):
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                flush.zero_()
                start.record()
                call()
                end.record()
                events[name].append((start, end))
            torch.cuda.synchronize()
    return {name: statistics.median(a.elapsed_time(b) for a, b in pairs) for name, pairs in events.items()}


def first_launch_s(workload, kernels, config):
    """Compile, run once and check; return the seconds that took."""
    workload.out.fill_(float("nan"))
    torch.cuda.synchronize()
    start = time.perf_counter()
    workload.launch(kernels, config)
    seconds = time.perf_counter() - start
    expected = workload.expected.float()
    error = ((workload.out.float() - expected).norm() / expected.norm()).item()
    if not error < workload.tolerance:
        raise ValueError(f"wrong result, relative error {error:.2e}")
    return seconds


def measure(name, compilers):
    workload = WORKLOADS[name]()
    calls, compiles = {("library", 0): workload.library}, {}
    for compiler, kernels in compilers.items():
        for i, config in enumerate(workload.configs):
            try:
                compiles.setdefault(compiler, []).append(first_launch_s(workload, kernels, config))
                calls[compiler, i] = lambda k=kernels, c=config: workload.launch(k, c)
            except Exception as error:
                print(f"  FAILED {compiler} {name} {config}: {str(error)[:300]}")
    times = device_ms(calls)
    best = {who: min(ms for (w, _), ms in times.items() if w == who) for who, _ in times}
    return dict(ms=best, first_launch_s=compiles, unit=workload.unit, work=workload.work)


def launch_us(kernels, count=5000):
    x = torch.ones(1024, device="cuda")
    out = torch.empty_like(x)
    samples = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            kernels.add[(1,)](x, x, out, 1024, BLOCK=1024)
        samples.append((time.perf_counter() - start) / count * 1e6)
    return statistics.median(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compilers", nargs="+", default=["triton", "kernelnb"])
    parser.add_argument("--only", default="")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    compilers = {name: load_kernels(name) for name in args.compilers}
    report = dict(
        device=torch.cuda.get_device_name(), launch_us={n: launch_us(k) for n, k in compilers.items()}, rows={}
    )
    print(report["device"], "| host time per launch, us:", {n: round(us, 1) for n, us in report["launch_us"].items()})
    for name in (n for n in WORKLOADS if args.only in n):
        row = report["rows"][name] = measure(name, compilers)
        scale = 1e-6 if row["unit"] == "GB/s" else 1e-9
        rates = "  ".join(f"{who} {row['work'] / ms * scale:6.0f}" for who, ms in row["ms"].items())
        firsts = "  ".join(f"{who} {max(s):.2f}" for who, s in row["first_launch_s"].items() if s)
        print(f"{name:30} {row['unit']:8} {rates} | slowest compile, s: {firsts}", flush=True)
    peer, *others = args.compilers
    for other in others:
        ratios = [r["ms"][peer] / r["ms"][other] for r in report["rows"].values() if {peer, other} <= r["ms"].keys()]
        if ratios:
            print(
                f"{other} speed over {peer}: geomean {statistics.geometric_mean(ratios):.3f}, "
                f"worst {min(ratios):.3f}, right on {len(ratios)} of {len(report['rows'])}"
            )
    if args.json:
        args.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
