"""The yardstick's matmul with the tiles that kernels in use have, most of them shallow, beside Triton.

python -m benchmarks.tiles nbs/reference/measured/tiles.json

Each is also timed without the passes that deepen its tiles and its rings.
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import replay
from benchmarks.capture import keep
from benchmarks.launches import launches
from benchmarks.yardstick.kernels import matmul

SIZES = (4096, 3072, 1024), (1024, 1024, 1024), (8192, 4096, 128)
TILES = [  # rows, columns, depth, warps and stages
    (128, 256, 32, 8, 3),
    (128, 128, 32, 8, 3),
    (128, 128, 32, 4, 4),
    (128, 64, 32, 4, 4),
    (64, 256, 32, 4, 4),
    (64, 128, 64, 4, 3),
    (64, 64, 32, 4, 3),
    (64, 64, 16, 4, 3),
    (32, 64, 32, 2, 5),
    (32, 32, 32, 4, 3),
]
PASSES = "merge_iterations", "deepen_rings"


def record(folder, size, tile):
    (M, N, K), options = size, dict(zip(("BM", "BN", "BK", "num_warps", "num_stages"), tile))
    arrays = [torch.empty(shape, dtype=torch.float16) for shape in ((M, K), (K, N), (M, N))]
    name = f"{'x'.join(map(str, size))} in {'x'.join(map(str, tile[:3]))}, {tile[3]} warps"
    keep(matmul, folder / f"{name}.matmul", [M // tile[0] * (N // tile[1])], (*arrays, M, N, K, N, 1), options)


def row_for(name, variants):
    assert all(row["difference"] < 1e-3 for row in variants.values()), f"{name} differs from Triton's result"
    theirs, ours, *off = (round(row["us"], 1) for row in variants.values())
    return dict(case=name.removesuffix(".matmul"), options={}, triton=theirs, us=ours, without=dict(zip(PASSES, off)))


if __name__ == "__main__":
    folder, variants = Path(tempfile.mkdtemp()), ["triton", "", *(f"drop={name!r}" for name in PASSES)]
    for size in SIZES:
        for tile in TILES:
            record(folder, size, tile)
    found = replay.run(dict.fromkeys(launches(folder), variants), os.cpu_count(), 60)
    rows = [row_for(*item) for item in found.items()]
    lines = ",\n".join(json.dumps(row) for row in rows)
    Path(sys.argv[1]).write_text(f'{{"device": "{torch.cuda.get_device_name()}", "rows": [\n{lines}\n]}}\n')
    speeds = [row["triton"] / row["us"] for row in rows]
    print(f"{statistics.geometric_mean(speeds):.3f} of Triton's speed, {min(speeds):.2f} at worst")
