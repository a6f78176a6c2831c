"""The long mode of the random programs.

    python -m tests.random_programs.long_run passes 0 10000                # seeds 0 to 9999, taking the targets in turn
    python -m tests.random_programs.long_run ptx 0 1000                    # in the PTX simulator; `amdgcn` is the other
    python -m tests.random_programs.long_run gpu 0 1000                    # on the GPU at hand
    python -m tests.random_programs.long_run passes 17 18 --shrink

With `--record FILE`, runs add up in that file. No seed counts twice, but `--again` reruns those that failed.
The exit status is 1 if a program failed, or if a pass fired in under 1% of 2,000 programs or more.
"""

import argparse
import gc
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
    check_gpu,
    check_passes,
    check_simulator,
    failure,
    label,
    outcome,
    passes_of,
    shrink,
    signature,
)

SHARES = {  # chips with more passes of their own get more of the programs
    "passes": dict(sm_90=9, sm_100=6, sm_80=2, gfx950=5, gfx942=3, gfx1100=1),
    "ptx": dict(sm_90=7, sm_100=6, sm_80=5, sm_89=1, sm_120=1),
    "amdgcn": dict(gfx942=7, gfx950=7, gfx90a=2, gfx1100=2, gfx1201=2),
    "gpu": dict(sm_90=1),
}
ONLY_LOOK = {"passes.record_stages", "amd.check_shared_limit"}  # one reports and one refuses; neither rewrites the IR
LONG, RARE = 2000, 0.01


def in_turn(mode):
    return [target for target, share in SHARES[mode].items() for _ in range(share)]


def rewriting_passes(targets):
    return sorted({label(step) for target in targets for step in passes_of(find_target(target))} - ONLY_LOOK)


def run(mode, seeds, targets, shrinking=False, minutes=math.inf):
    "Check a program for each seed. Only those that agree add to the counts."
    check = dict(passes=check_passes, gpu=check_gpu).get(mode, check_simulator)
    deadline = time.monotonic() + 60 * minutes
    fired = Counter(dict.fromkeys(rewriting_passes(targets) if mode == "passes" else (), 0))
    agreed, refused, failed, seen = Counter(), [], [], set()
    for seed in seeds:
        if time.monotonic() > deadline:
            break
        program = generate(random.Random(seed), target := targets[seed % len(targets)])
        if isinstance(result := outcome(check, program, target), OutOfResources):
            refused.append(seed)
        elif isinstance(result, Exception):
            failed.append(seed)
            print(f"seed {seed} {target}: {signature(result)} {str(result).partition(chr(10))[0][:200]}", flush=True)
            if shrinking and signature(result) not in seen:
                seen.add(signature(result))
                print(small := shrink(check, program, target))
                print(*traceback.format_exception(failure(check, small, target), limit=-3), sep="", flush=True)
        else:
            agreed[target] += 1
            fired.update(result)
    return dict(agreed=agreed, refused=refused, failed=failed, fired=fired)


def total(runs):
    "The sum of several runs of one mode."
    agreed, fired, refused, failed = Counter(), Counter(), set(), set()
    for each in runs:
        agreed.update(each["agreed"])
        fired.update(each["fired"])
        refused.update(each["refused"])
        failed = failed - set(each["seeds"] if each["again"] else ()) | set(each["failed"])
    return dict(agreed=agreed, refused=sorted(refused), failed=sorted(failed), fired=fired)


def rare_passes(result):
    count = result["agreed"].total()
    return [name for name, fired in result["fired"].items() if count >= LONG and fired < RARE * count]


def report(result):
    "Print the counts, and say whether anything is wrong."
    print(*(f"{count:7} {name}" for name, count in result["fired"].most_common()), sep="\n")
    print(f"{result['agreed'].total()} programs agreed: {dict(result['agreed'])}")
    print(f"{len(result['refused'])} were refused for lack of memory, and {len(result['failed'])} failed")
    if rare := rare_passes(result):
        print(f"fired in under {RARE:.0%} of the programs: {', '.join(rare)}")
    return bool(rare or result["failed"])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=SHARES)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("targets", nargs="*", help="in place of the mode's own")
    parser.add_argument("--shrink", action="store_true", help="print a small program for each kind of failure")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--record", type=Path, help="add this run to a JSON file, and report the sum")
    parser.add_argument("--again", action="store_true", help="run only the seeds that the record has as failed")
    parser.add_argument("--commit", help="what to record as the commit, where there is no git to ask")
    options = parser.parse_args(arguments)
    record = json.loads(options.record.read_text()) if options.record and options.record.exists() else {}
    runs, seeds = record.setdefault(options.mode, []), range(options.first, options.stop)
    if options.record and (options.targets or options.minutes < math.inf):
        parser.error("a recorded run takes all its seeds, on the mode's own targets")
    if options.again:
        seeds = [seed for seed in total(runs)["failed"] if seed in seeds]
    elif any(not each["again"] and each["seeds"][0] < seeds.stop and seeds.start < each["seeds"][1] for each in runs):
        parser.error("the record already counts some of these seeds")
    describe = ["git", "describe", "--always", "--dirty"]
    commit = options.record and (options.commit or subprocess.check_output(describe, text=True).strip())
    result = run(options.mode, seeds, options.targets or in_turn(options.mode), options.shrink, options.minutes)
    listed = seeds if options.again else [options.first, options.stop]
    runs.append(dict(commit=commit, seeds=listed, again=options.again, **result))
    if options.record:
        lines = (f'"{mode}": [\n' + ",\n".join(map(json.dumps, each)) + "\n]" for mode, each in record.items())
        options.record.write_text("{\n" + ",\n".join(lines) + "\n}\n")  # a line for each run
    return report(total(runs))


if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(100_000)  # the IR is full of cycles, and each collection walks them
    raise SystemExit(main())
