"""A cold first call of one of flash-linear-attention's operators with all its candidates, under each compiler.

Each compiler runs in a fresh process with an empty cache. kernelnb's then tunes again with `KERNELNB_TUNE=all`, and
compares the first winners with the best that this finds.
"""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def first_call(compiler, job):
    import linear_attention
    import torch

    if compiler == "kernelnb":
        import kernelnb

        kernelnb.redirect("fla")
    (call,) = linear_attention.JOBS[job]()
    torch.cuda.synchronize()
    start = time.perf_counter()
    call(), torch.cuda.synchronize()
    print(f"{job}, {compiler}: the first call took {time.perf_counter() - start:.1f} s", flush=True)
    return call


def judge_winners(call):
    from kernelnb.runtime import Autotuner

    tuners = [each for each in gc.get_objects() if issubclass(type(each), Autotuner) and len(each.configs_timings) > 1]
    winners, ratios = [min(tuner.configs_timings, key=tuner.configs_timings.get) for tuner in tuners], []
    counts = [len(tuner.configs_timings) for tuner in tuners]
    for tuner in tuners:
        tuner.cache.clear()
    os.environ["KERNELNB_TUNE"], seconds = "all", [tuner.bench_time for tuner in tuners]
    call()
    for tuner, winner, count, spent in zip(tuners, winners, counts, seconds):
        ratios.append(min(tuner.configs_timings.values())[0] / tuner.configs_timings[winner][0])
        tried = f"{count:4} of {len(tuner.configs_timings):3} candidates"
        print(f"  {tuner.__name__:56}{tried}{spent:6.1f} s{ratios[-1]:7.3f}", flush=True)
    print(f"  the winners run at {statistics.geometric_mean(ratios):.3f} of the best, and at worst {min(ratios):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=Path, required=True)
    parser.add_argument("--job", default="fla-kda")
    parser.add_argument("--compiler", choices=["triton", "kernelnb"], help="only this one, in this process")
    args = parser.parse_args()
    if not args.compiler:
        for compiler in ("kernelnb", "triton"):
            command = [sys.executable, "-m", "benchmarks.tuning", *sys.argv[1:]]
            subprocess.run([*command, "--compiler", compiler], check=True)
        return
    sys.path[:0] = [str(args.sources), str(Path(__file__).parent / "field")]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TRITON_CACHE_DIR=folder, KERNELNB_CACHE_DIR=folder)
        call = first_call(args.compiler, args.job)
        if args.compiler == "kernelnb":
            judge_winners(call)


if __name__ == "__main__":
    main()
