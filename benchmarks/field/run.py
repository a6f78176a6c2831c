"""Run other people's Triton code, unedited, under Triton and kernelnb on one GPU: results, and time by kernel.

    python run.py JOBS.py [JOBS.py ...] --sources FOLDER --out FOLDER [--only TEXT ...] [--compilers ...]

Each job runs in a process of its own under each compiler, many at once, and takes a lock on the GPU to time.
Each compiler tunes over the same sample of a kernel's configurations. A kernel's time is the least of 7
device times, from torch's profiler, with L2 flushed before each call of the job. Other jobs' first calls can still
disturb a kernel of several milliseconds, or a tuner: repeat a surprising row with --processes 1.
"""

import argparse
import contextlib
import fcntl
import importlib.util
import json
import os
import pickle
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from pathlib import Path

import torch

MOST_CONFIGS, REPEATS, SAMPLE = 8, 7, 200_000
SCRATCH = Path(tempfile.mkdtemp())
NOT_OURS = ("nvjet", "sm80_", "sm90_", "ampere_", "cutlass", "cudnn", "triton_poi", "triton_red", "triton_per")
waited = 0.0


@contextlib.contextmanager
def alone_on_the_gpu():
    global waited
    with open(SCRATCH / "lock", "w") as lock:
        start = time.perf_counter()
        fcntl.flock(lock, fcntl.LOCK_EX)
        waited += time.perf_counter() - start
        yield
        torch.cuda.synchronize()


def sample_configs(tuner):
    prune = tuner.prune_configs

    def sampled(self, kwargs):
        configs = list(prune(self, kwargs))
        count = min(len(configs), MOST_CONFIGS)
        return [configs[round(i * (len(configs) - 1) / max(count - 1, 1))] for i in range(count)]

    tuner.prune_configs = sampled


def prepare_triton(ran):
    import triton
    import triton.testing

    bench, run = triton.testing.do_bench, triton.JITFunction.run

    def short_bench(call, warmup=0, rep=0, **options):
        call()
        with alone_on_the_gpu():
            return bench(call, warmup=1, rep=8, **options)

    def noting(self, *args, **kwargs):
        ran[self.__name__] = compiled = run(self, *args, **kwargs)
        arrays = [a for a in (*args, *kwargs.values()) if isinstance(a, torch.Tensor)]
        if compiled:
            compiled.argument_bytes = sum(
                {a.data_ptr(): min(a.nbytes, a.untyped_storage().nbytes()) for a in arrays}.values()
            )
        return compiled

    triton.testing.do_bench, triton.JITFunction.run = short_bench, noting
    triton.set_allocator(lambda size, align, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    sample_configs(triton.runtime.Autotuner)


def prepare_kernelnb(ran, packages):
    import kernelnb
    from kernelnb.runtime.launching import Launcher
    from kernelnb.runtime.timing import Stopwatch

    measure, launch = Stopwatch.measure, Launcher.launch

    def short_measure(self, call, warmup, duration, prepare=bool):
        self.runs(call, 1, prepare)
        with alone_on_the_gpu():
            return measure(self, call, 1, 8, prepare)

    def noting(self, *args):
        ran[self.compiled.name] = self.compiled
        return launch(self, *args)

    Stopwatch.measure, Launcher.launch = short_measure, noting
    kernelnb.redirect(*packages)
    sample_configs(kernelnb.runtime.Autotuner)


def describe(compiled):
    ptx = compiled.asm["ptx"]
    marks = dict(tma="cp.async.bulk.tensor", specialised="setmaxnreg", wgmma="wgmma.mma", mma="mma.sync")
    meta = compiled.metadata
    return dict(
        registers=compiled.n_regs,
        spills=compiled.n_spills,
        shared=meta.shared,
        warps=meta.num_warps,
        stages=meta.num_stages,
        uses=[name for name, text in marks.items() if text in ptx],
        argument_bytes=getattr(compiled, "argument_bytes", None),
    )


def flatten(value):
    if isinstance(value, torch.Tensor):
        flat = value.detach().reshape(-1)
        return [flat[:: flat.numel() // SAMPLE | 1].double().cpu().numpy()]
    values = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return [array for item in values for array in flatten(item)]


def kernel_times(call):
    from torch.profiler import ProfilerActivity, profile

    flush = torch.empty(2**27, dtype=torch.int8, device="cuda")
    with profile(activities=[ProfilerActivity.CUDA]) as profiler, alone_on_the_gpu():
        for _ in range(REPEATS):
            flush.zero_()
            call()
    times = defaultdict(list)
    for event in sorted(profiler.events(), key=lambda event: event.time_range.start):
        if event.device_type.name == "CUDA" and event.name.isidentifier() and not event.name.startswith(NOT_OURS):
            times[event.name].append(event.time_range.elapsed_us())
    each = {name: max(len(us) // REPEATS, 1) for name, us in times.items()}
    return {name: sum(min(us[i :: each[name]]) for i in range(each[name])) for name, us in times.items()}


def work(job, compiler, packages, file):
    """A job is a generator: it yields results to compare, and at most one call to check and to time."""
    report, ran = dict(outputs=[]), {}
    try:
        prepare_triton(ran) if compiler == "triton" else prepare_kernelnb(ran, packages)
        torch.manual_seed(0)
        for item in job():
            if callable(item):
                torch.cuda.synchronize()
                start, before = time.perf_counter(), waited
                report["outputs"] += flatten(item())
                report["first_call_s"] = time.perf_counter() - start - (waited - before)
                times = kernel_times(item)
                report["us"] = {name if name in ran else name.removeprefix("kernel_"): us for name, us in times.items()}
                report["kernels"] = {name: describe(ran[name]) for name in report["us"] if name in ran}
            else:
                report["outputs"] += flatten(item)
                report["checked"] = len(report["outputs"])
            file.write_bytes(pickle.dumps(report | dict(error="died or timed out")))
    except BaseException as error:
        report["error"] = f"{type(error).__name__}: {error}"[:700]
        report["trace"] = traceback.format_exc()[-1500:]
    file.write_bytes(pickle.dumps(report))


def difference(ours, theirs):
    import numpy as np

    if ours.shape != theirs.shape:
        return 9.0
    ours, theirs = (np.nan_to_num(a, nan=7e4, posinf=8e4, neginf=-8e4) for a in (ours, theirs))
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) + 1e-20))


def run_all(tasks, packages, processes, job_s, total_s):
    running, deadline = set(), time.time() + total_s
    for name, job, compiler in tasks:
        if len(running) >= processes:
            running.discard(os.wait()[0])
        if (left := int(deadline - time.time())) < 5:
            break
        if pid := os.fork():
            running.add(pid)
            continue
        signal.alarm(min(job_s, left))
        folder = SCRATCH / f"{name}.{compiler}"
        folder.mkdir()
        os.chdir(folder)
        os.environ.update(TRITON_CACHE_DIR=str(SCRATCH / "t"), KERNELNB_CACHE_DIR=str(folder / "k"))
        log = os.open("log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1), os.dup2(log, 2)
        work(job, compiler, packages, folder / "report")
        os._exit(0)
    while running:
        running.discard(os.wait()[0])


def summarise(rows):
    pairs = {name: row for name, row in rows.items() if all("us" in row.get(c, ()) for c in ("triton", "kernelnb"))}
    speeds = {
        (name, kernel): us / row["kernelnb"]["us"][kernel]
        for name, row in pairs.items()
        for kernel, us in row["triton"]["us"].items()
        if us >= 10 and kernel in row["kernelnb"]["us"]
    }
    for name, row in rows.items():
        totals = [
            f"{c} {sum(r['us'].values()):9.1f} us" if "us" in r else f"{c} {r.get('error', 'untimed')[:70]!r}"
            for c, r in row.items()
            if c != "difference"
        ]
        print(f"{name:34}", *totals, f"differ by {row.get('difference', 0):.0e}", sep="  ")
    if values := sorted(speeds.values()):
        print(
            f"{len(values)} kernels of 10 us or more: {statistics.geometric_mean(values):.3f} of Triton's speed, "
            f"worst {values[0]:.2f}, {sum(v < 0.9 for v in values)} under 0.9, {sum(v > 1.1 for v in values)} over 1.1"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", type=Path)
    parser.add_argument("--sources", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--compilers", nargs="+", default=["triton", "kernelnb"])
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--job-seconds", type=int, default=240)
    parser.add_argument("--seconds", type=int, default=540)
    args = parser.parse_args()
    sys.path[:0] = [str(args.sources.resolve()), str(Path(__file__).resolve().parent)]
    torch.set_num_threads(1)
    jobs, packages = {}, []
    for path in args.jobs:
        spec = importlib.util.spec_from_file_location(path.stem, path.resolve())
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        jobs |= {name: job for name, job in module.JOBS.items() if any(text in name for text in args.only)}
        packages += module.PACKAGES
    tasks = [(name, job, compiler) for name, job in jobs.items() for compiler in args.compilers]
    run_all(tasks, packages, args.processes, args.job_seconds, args.seconds)
    rows = defaultdict(dict)
    for name, _, compiler in tasks:
        if (folder := SCRATCH / f"{name}.{compiler}").exists():
            file = folder / "report"
            rows[name][compiler] = pickle.loads(file.read_bytes()) if file.exists() else dict(error="died or timed out")
    for row in rows.values():
        outputs = [report.pop("outputs", []) for report in row.values()]
        if len(outputs) == 2:
            row["kernelnb"]["differences"] = [difference(b, a) for a, b in zip(*outputs)]
            row["difference"] = max(row["kernelnb"]["differences"], default=0.0)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps(dict(device=torch.cuda.get_device_name(), rows=rows), indent=1))
    summarise(rows)


if __name__ == "__main__":
    main()
