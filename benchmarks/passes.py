"""Time gallery kernels on a GPU with one group of passes at a time left out: `python -m benchmarks.passes [FILE]`.

The variants of a row take turns, and each time is the median of device events with the L2 cache flushed.
"""

import dataclasses
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import kernelnb
from kernelnb.ir.contracts import name_of
from kernelnb.kernels.gallery import CASES
from kernelnb.kernels.variants import VARIANTS
from kernelnb.passes.pipeline.steps import step_by_step
from kernelnb.runtime.places import current_stream, get_device
from kernelnb.runtime.timing import Stopwatch

PIPELINER_ALONE = "specialise_warps schedule_programs"
THREADS = dict(bulk_copies=False)
ROWS = [  # a case, changes to its first configuration, passes that are always left out, and the groups to try without
    ("matmul", {}, "", ["schedule_programs", PIPELINER_ALONE, "choose_bulk_copies", "recover_windows"]),
    ("matmul_short", {}, "", ["store_by_warpgroups", "schedule_programs"]),
    ("matmul_ragged", {}, "", ["pair_blocks", "choose_bulk_copies"]),
    ("matmul_wrapped", {}, "", ["unwrap_indices"]),
    ("matmul_int4", {}, "", ["shrink_repeated_loads", "cast_small_integers"]),
    ("attention", {}, "", ["alternate_warpgroups", "overlap_dots", PIPELINER_ALONE, "defer_reductions"]),
    ("attention_causal", {}, "", ["schedule_programs"]),
    ("cross_entropy", {}, "", ["defer_reductions", "split_full_tiles"]),
    ("matmul", {}, PIPELINER_ALONE, ["assign_latencies", "keep_dots_in_flight"]),
    ("matmul", THREADS, PIPELINER_ALONE, ["assign_latencies", "count_waits"]),
    ("attention", THREADS, PIPELINER_ALONE, ["assign_latencies", "keep_dots_in_flight", "gather_waits merge_waits"]),
    ("matmul_persistent", {}, PIPELINER_ALONE, ["flatten_loops", "keep_dots_in_flight"]),
]


def without(names):
    def edit(passes):
        steps = step_by_step(passes)
        assert set(names) <= {name_of(step) for step in steps}, f"no such pass among {names}"
        return [step for step in steps if name_of(step) not in names]

    return edit


def microseconds(problem, config, groups, rounds=5, repeats=8):
    arguments = {k: kernelnb.to_device(v) if isinstance(v, np.ndarray) else v for k, v in problem.arguments.items()}
    calls = []
    for group in groups:
        twin = dataclasses.replace(problem, kernel=kernelnb.jit(problem.kernel.fn))
        twin.kernel.pipeline = without(group.split())
        calls.append(lambda twin=twin: twin.launch(config, arguments))
        calls[-1]()
    watch = Stopwatch(device := get_device(), current_stream(device.index))
    turns = [[watch.runs(call, repeats + 1)[1:] for call in calls] for _ in range(rounds)]
    return (1000 * np.median(turns, axis=(0, 2))).tolist()


def main():
    cases, names, rows = CASES | VARIANTS, list(dict.fromkeys(row[0] for row in ROWS)), []
    problems = dict(zip(names, ThreadPoolExecutor().map(lambda name: cases[name].large(), names)))
    for name, changes, always, groups in ROWS:
        config = problems[name].configs[0] | changes
        base, *times = microseconds(problems[name], config, [f"{always} {group}" for group in ["", *groups]])
        rows.append(dict(case=name, options=changes, always_without=always, us=base, without=dict(zip(groups, times))))
        print(f"{name} {changes or ''} {always and 'without ' + always}: {base:.1f} us", flush=True)
        print(*(f"  {time:8.1f} us without {group}" for group, time in zip(groups, times)), sep="\n")
    for path in sys.argv[1:]:
        with open(path, "w") as file:
            json.dump(dict(device=get_device().name, rows=rows), file, indent=1)


if __name__ == "__main__":
    main()
