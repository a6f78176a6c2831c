"""Compare `kernel.estimate` with measured times: `python -m benchmarks.estimates FOLDER TIMES.json`. It needs no GPU.

FOLDER holds the launches that `benchmarks.capture` recorded, and TIMES.json is what `benchmarks.replay --out` wrote
for them. For a card other than an H100, `--bandwidth` gives the GB/s that a plain copy reaches.
"""

import argparse
import dataclasses
import json
import statistics
from pathlib import Path

from benchmarks.launches import launches
from kernelnb.base import targets


def with_recorded_values(launch):
    "The launch's arguments. Its small arrays of integers, such as lengths, hold what they did."
    arguments = launch.on_host()
    for name, given in launch.given.items():
        values = isinstance(given, dict) and launch.storages[given["storage"]]["values"]
        if values and (array := arguments[name]).flags.c_contiguous:
            array.reshape(-1)[:] = values[given["offset"] :][: array.size]
    return arguments


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("times", type=Path)
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--bandwidth", type=float)
    args = parser.parse_args()
    if args.bandwidth:
        rates = targets._RATES["wgmma"]
        targets._RATES["wgmma"] = dataclasses.replace(rates, memory_bytes=args.bandwidth / rates.sms / rates.gigahertz)
    times, ratios = json.loads(args.times.read_text()), []
    for launch in launches(args.folder, args.only):
        if measured := times.get(launch.name, {}).get("", {}).get("us"):
            found = launch.kernel().estimate(**with_recorded_values(launch), grid=launch.grid, target="sm_90")
            ratios.append(found.microseconds / measured)
            print(f"{ratios[-1]:5.2f} of {measured:6.0f} us  {launch.name}: {found.bound}", flush=True)
    error, close = statistics.median(abs(ratio - 1) for ratio in ratios), sum(0.5 <= ratio <= 2 for ratio in ratios)
    print(f"median error {error:.0%}; {close} of {len(ratios)} within a factor of 2")


if __name__ == "__main__":
    main()
