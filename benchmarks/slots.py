"""Time paged decoding on a GPU with one, two and three slots of shared memory: `python -m benchmarks.slots [FILE]`.

The same pages are divided among more and more programs. Times are taken as in `passes.py`.
"""

import json
import sys

import numpy as np

import kernelnb
from kernelnb.ir import ops
from kernelnb.kernels.attention import paged_decode, paged_decode_problem
from kernelnb.kernels.problems import blank, normal
from kernelnb.runtime.places import current_stream, get_device
from kernelnb.runtime.timing import Stopwatch

PAGES, PROGRAMS = 16896, (66, 132, 264, 528, 1056, 4224)


def with_slots(slots):
    def limit_slots(kernel):
        for loop in kernel.find(ops.FOR):
            loop.attrs["slots"] = slots

    kernel = kernelnb.jit(paged_decode.fn)
    kernel.pipeline = lambda passes: [limit_slots, *passes]
    return kernel


def main():
    rows = dict(q=normal(0, PROGRAMS[-1], 16, 128), out=blank(PROGRAMS[-1], 16, 128))
    given = paged_decode_problem(1, PAGES).arguments | rows
    given = {name: kernelnb.to_device(x) if isinstance(x, np.ndarray) else x for name, x in given.items()}
    watch, times = Stopwatch(device := get_device(), current_stream(device.index)), {}
    for slots in (1, 2, 3):
        kernel, times[slots] = with_slots(slots), []
        for count in PROGRAMS:

            def launch(kernel=kernel, count=count):
                return kernel[(count,)](**given | dict(pages=PAGES // count), num_stages=3)

            shared = launch().metadata.shared
            times[slots].append(round(1000 * float(np.median(watch.runs(launch, 41)[1:])), 1))
        print(f"{slots} slots, {shared} bytes:", *times[slots], "us", flush=True)
    for path in sys.argv[1:]:
        with open(path, "w") as file:
            json.dump(dict(device=device.name, programs=PROGRAMS, us=times), file, indent=1)


if __name__ == "__main__":
    main()
