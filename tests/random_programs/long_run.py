"""The long mode of the random programs.

    python -m tests.random_programs.long_run passes 0 10000                # seeds 0 to 9999, taking the targets in turn
    python -m tests.random_programs.long_run ptx 0 1000                    # in the PTX simulator; `amdgcn` is the other
    python -m tests.random_programs.long_run gpu 0 1000 --processes 16     # on the GPU at hand
    python -m tests.random_programs.long_run passes 17 18 --shrink

Seeds from 1,000,000 give only programs that go beyond Triton, with odd sizes, slices, `break` or `continue`.
From 2,000,000 on, none is a whole kernel written for one pass, as most of NVIDIA's otherwise are.
Each program is compared with its NumPy evaluation. With `--processes`, a crash or a hang fails one seed and no more.
With `--record FILE`, runs add up in that file. No seed counts twice, but `--again` reruns those that failed.
The exit status is 1 if a program failed, or if a pass fired in under 1% of 2,000 programs or more.
"""

import argparse
import functools
import gc
import itertools
import json
import math
import random
import subprocess
import time
import traceback
from collections import Counter
from pathlib import Path

from kernelnb.base.errors import OutOfResources
from kernelnb.base.targets import find_target
from tests.random_programs import generate
from tests.random_programs.differential import (
    Refused,
    check_gpu,
    check_interpreter,
    check_passes,
    check_simulator,
    failure,
    label,
    outcome,
    passes_of,
    shrink,
    signature,
)
from tests.random_programs.workers import share

SHARES = {  # chips with more passes of their own get more of the programs
    "passes": dict(sm_90=9, sm_100=6, sm_80=2, gfx950=5, gfx942=3, gfx1100=1),
    "interpreter": dict(gfx942=1),  # programs for AMD have no assembly
    "ptx": dict(sm_90=7, sm_100=6, sm_80=5, sm_89=1, sm_120=1),
    "amdgcn": dict(gfx942=7, gfx950=7, gfx90a=2, gfx1100=2, gfx1201=2),
    "gpu": dict(sm_90=1),
}
ONLY_LOOK = {"passes.record_stages", "amd.check_shared_limit"}  # one reports and one refuses; neither rewrites the IR
LONG, RARE = 2000, 0.01
BEYOND_TRITON, MIXTURES = range(1_000_000, 2_000_000), 2_000_000
PATIENCE, GPU_PATIENCE = 240, 40  # the seconds after which a process is taken to have hung


def in_turn(mode):
    return [target for target, share in SHARES[mode].items() for _ in range(share)]


def rewriting_passes(targets):
    return sorted({label(step) for target in targets for step in passes_of(find_target(target))} - ONLY_LOOK)


def program_for(seed, target):
    choices = random.Random(seed)
    programs = (generate(choices, target, seed < MIXTURES) for _ in itertools.count())
    return next(program for program in programs if seed not in BEYOND_TRITON or program.beyond_triton)


def verdict(check, targets, shrinking, seed):
    "The passes that fired if the program agrees, or the word `refused`, or an error that describes the failure."
    program = program_for(seed, target := targets[seed % len(targets)])
    if isinstance(result := outcome(check, program, target), OutOfResources | Refused):
        return "refused"
    if not isinstance(result, Exception):
        return result
    story = [f"{signature(result)} {str(result)[:400]}\n"]
    if shrinking:
        story.append(f"{(small := shrink(check, program, target))}\n")
        story += traceback.format_exception(failure(check, small, target) or result, limit=-3)
    else:
        story.append(repr(program))
    return AssertionError("".join(story).rstrip())


def run(mode, seeds, targets, shrinking=False, minutes=math.inf, processes=0):
    "Check a program for each seed, until the time is up. Only those that agree add to the counts."
    assembled = functools.partial(check_simulator, assemble=True)  # ptxas refuses things that a simulator lets pass
    check = dict(passes=check_passes, interpreter=check_interpreter, ptx=assembled, gpu=check_gpu)
    check = check.get(mode, check_simulator)
    judge, start = functools.partial(verdict, check, targets, shrinking), time.monotonic()
    passes = rewriting_passes(targets)  # this also imports the back ends, before any fork
    fired, agreed, refused, failed = Counter(dict.fromkeys(passes if mode == "passes" else (), 0)), Counter(), [], []
    beyond = 0
    seeds = itertools.takewhile(lambda _: time.monotonic() < start + 60 * minutes, seeds)
    patience = GPU_PATIENCE if mode == "gpu" else PATIENCE
    for seed, result in share(judge, seeds, processes, patience) if processes else ((n, judge(n)) for n in seeds):
        target = targets[seed % len(targets)]
        if result == "refused":
            refused.append(seed)
        elif isinstance(result, Exception):
            failed.append(seed)
            print(f"seed {seed} {target}: {result}", flush=True)
        else:
            agreed[target] += 1
            beyond += program_for(seed, target).beyond_triton
            fired.update(result)
    seconds = round(time.monotonic() - start)
    refused, failed = sorted(refused), sorted(failed)
    return dict(agreed=agreed, beyond=beyond, refused=refused, failed=failed, fired=fired, seconds=seconds)


def total(runs):
    "The sum of several runs of one mode."
    agreed, fired, refused, failed = Counter(), Counter(), set(), set()
    for each in runs:
        agreed.update(each["agreed"])
        fired.update(each["fired"])
        refused.update(each["refused"])
        failed = failed - set(each["seeds"] if each["again"] else ()) | set(each["failed"])
    beyond = sum(each["beyond"] for each in runs)
    return dict(agreed=agreed, beyond=beyond, refused=sorted(refused), failed=sorted(failed), fired=fired)


def rare_passes(result):
    count = result["agreed"].total()
    return [name for name, fired in result["fired"].items() if count >= LONG and fired < RARE * count]


def report(result):
    "Print the counts, and say whether anything is wrong."
    print(*(f"{count:7} {name}" for name, count in result["fired"].most_common()), sep="\n")
    print(f"{result['agreed'].total()} programs agreed: {dict(result['agreed'])}")
    print(f"{result['beyond']} of them go beyond Triton, with odd sizes, slices, `break` or `continue`")
    print(f"{len(result['refused'])} were refused, for lack of memory or as ill-formed on purpose")
    print(f"{len(result['failed'])} failed: {result['failed']}")
    if rare := rare_passes(result):
        print(f"fired in under {RARE:.0%} of the programs: {', '.join(rare)}")
    return bool(rare or result["failed"])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=SHARES)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("targets", nargs="*", help="in place of the mode's own")
    parser.add_argument("--shrink", action="store_true", help="print a small program for each failure")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no program after this long")
    parser.add_argument("--processes", type=int, default=0, help="share the seeds among this many")
    parser.add_argument("--record", type=Path, help="add this run to a JSON file, and report the sum")
    parser.add_argument("--again", action="store_true", help="run only the seeds that the record has as failed")
    parser.add_argument("--commit", help="what to record as the commit, where there is no git to ask")
    options = parser.parse_args(arguments)
    record = json.loads(options.record.read_text()) if options.record and options.record.exists() else {}
    runs, seeds = record.setdefault(options.mode, []), range(options.first, options.stop)
    if options.record and (options.targets or options.again and options.minutes < math.inf):
        parser.error("a recorded run takes the mode's own targets, and with `--again` all its seeds")
    if options.again:
        seeds = [seed for seed in total(runs)["failed"] if seed in seeds]
    elif any(not each["again"] and each["seeds"][0] < seeds.stop and seeds.start < each["seeds"][1] for each in runs):
        parser.error("the record already counts some of these seeds")
    describe = ["git", "describe", "--always", "--dirty"]
    commit = options.record and (options.commit or subprocess.check_output(describe, text=True).strip())
    targets = options.targets or in_turn(options.mode)
    result = run(options.mode, seeds, targets, options.shrink, options.minutes, options.processes)
    count = result["agreed"].total() + len(result["refused"]) + len(result["failed"])
    print(f"{count} programs were run in {result['seconds']} s")
    listed = seeds if options.again else [options.first, options.first + count]
    runs.append(dict(commit=commit, seeds=listed, again=options.again, **result))
    if options.record:
        lines = (f'"{mode}": [\n' + ",\n".join(map(json.dumps, each)) + "\n]" for mode, each in record.items())
        options.record.write_text("{\n" + ",\n".join(lines) + "\n}\n")  # a line for each run
    return report(total(runs))


if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(100_000)  # the IR is full of cycles, and each collection walks them
    raise SystemExit(main())
