"""Cases for `simulator_kernels.py`. Each is a function of the target and the loaded kernels."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e5m2

from tests.support.triton_harness import HostDescriptor
from tests.support.yardstick_cases import Case, aligned, blank, rand, wide

KERNELS = Path(__file__).with_name("simulator_kernels.py")
TYPES = dict(f16=np.float16, bf16=bfloat16, f32=np.float32, f64=np.float64, e4m3=float8_e4m3fn, e5m2=float8_e5m2)
TYPES |= dict(i8=np.int8, u8=np.uint8, i16=np.int16, i32=np.int32, u32=np.uint32, i64=np.int64, u64=np.uint64)


def needs(target, feature):
    if not target.has(feature):
        pytest.skip(f"{target} lacks {feature}")


def integers(seed, shape, type, low=-4, high=5):
    "Small whole numbers, on which every type's arithmetic is exact."
    return aligned(np.random.default_rng(seed).integers(0 if type[0] == "u" else low, high, shape).astype(TYPES[type]))


def dot(type, result, M, N, BK, TA, TB, warps, target, kernels):
    if type[0] == "e":
        needs(target, "fp8")
    a, b, out = integers(0, (M, 3 * BK), type), integers(1, (3 * BK, N), type), blank(M, N, dtype=TYPES[result])
    arguments = aligned(a.T if TA else a), aligned(b.T if TB else b), out, 3 * BK
    options = dict(M=M, N=N, BK=BK, TA=TA, TB=TB, num_warps=warps, num_stages=2)
    return Case("dot", (1,), arguments, options, out, wide(a) @ wide(b), 0)


def scaled_operand(seed, rows, K, format, group):
    random = np.random.default_rng(seed)
    values = (2 * random.standard_normal((rows, K))).astype(TYPES.get(format, float4_e2m1fn))
    stored = values.view(np.uint8)[:, ::2] | values.view(np.uint8)[:, 1::2] << 4 if format == "e2m1" else values
    if group == 16:
        factors = wide(scales := random.uniform(0.5, 4, (rows, K // group)).astype(float8_e4m3fn))
    else:
        factors = 2.0 ** (wide(scales := random.integers(125, 130, (rows, K // group), np.uint8)) - 127)
    return aligned(stored), aligned(scales), wide(values) * factors.repeat(group, 1)


def scaled(FA, FB, group, N, tiled, target, kernels, M=128):
    needs(target, "tcgen05" if tiled or not target.has("scaled_mma") else "fp8")
    K, BK, arguments, dense = 512, 256 if FA == FB == "e2m1" else 128, [], []
    for seed, (rows, format) in enumerate([(M, FA), (N, FB)]):
        stored, scales, values = scaled_operand(seed, rows, K, format, group)
        if tiled:
            scales = aligned(scales.reshape(rows // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4))
            scales = HostDescriptor(
                scales.reshape(1, rows // 128, -1, 2, 256), (1, rows // 128, BK // group // 4, 2, 256)
            )
            stored = HostDescriptor(stored, (rows, BK * stored.shape[1] // K))
        arguments, dense = [*arguments, stored, scales], [*dense, values]
    out = blank(M, N, dtype=np.float32)
    options = dict(M=M, N=N, BK=BK, FA=FA, FB=FB, GROUP=group, TILED=tiled, num_stages=2)
    return Case("scaled", (1,), (*arguments, out, K), options, out, dense[0] @ dense[1].T, 1e-6)


def specialised(target, kernels):
    needs(target, "tcgen05")
    a, b, out = integers(0, (128, 448), "f16"), integers(1, (128, 448), "f16"), blank(128, 128, dtype=np.float16)
    arguments = HostDescriptor(a, (128, 64)), HostDescriptor(b, (128, 64)), HostDescriptor(out, (128, 128)), 448
    return Case("specialised", (1,), arguments, dict(BM=128, BN=128, BK=64), out, wide(a) @ wide(b).T, 0)


def paired(BM, BN, transposed, target, kernels, programs=1, K=320, **options):
    needs(target, "tcgen05")
    a, b = integers(0, (programs * BM - 8, 320), "f16"), integers(1, (320, BN), "f16")
    out = blank(len(a), BN, dtype=np.float16)
    right = HostDescriptor(aligned(b.T.copy()), (BN, 64)) if transposed else HostDescriptor(b, (64, BN))
    arguments = HostDescriptor(a, (BM, 64)), right, HostDescriptor(out, (BM, BN)), K
    options = dict(BM=BM, BN=BN, BK=64, TRANSPOSED=transposed, num_ctas=2, num_stages=2) | options
    return Case("paired", (programs,), arguments, options, out, wide(a[:, :K]) @ wide(b[:K]), 0)


def gather_scatter(target, kernels):
    needs(target, "tcgen05")
    x, out, rows = rand(0, 32, 64), blank(32, 64), integers(0, 32, "i32", 0, 40)
    expected = np.vstack([x, np.zeros_like(x)])[rows][::-1]
    return Case("gather_scatter", (1,), (x, out, rows), dict(R=32, C=64), out, expected, 0)


def expert(rows=64, BK=32, iterations=5, index=np.int32, moving=False, **options):
    "Some of the chosen rows lie outside the array. If they are `moving`, each iteration has others."
    random, M = np.random.default_rng(0), rows + 16
    a, b = (aligned(random.integers(-3, 4, shape).astype(np.float16)) for shape in [(M, 8 * BK), (8 * BK, 64)])
    chosen = np.array([random.permutation(M + 16)[:rows] - 4 for _ in range(8)], index)
    if index is np.int64:
        chosen[:, 0] = 2**32 + 1
    expected, valid = np.zeros((rows, 64)), (chosen >= 0) & (chosen < M)
    for iteration in range(iterations):
        k, now = slice(iteration * BK, (iteration + 1) * BK), iteration * moving
        expected += np.where(valid[now, :, None], a[chosen[now] % M, k], 0).astype(float) @ b[k].astype(float)
    out, whole = np.zeros((M, 64), np.float32), np.zeros((M, 64))
    whole[chosen[0, valid[0]]] = expected[valid[0]]
    options |= dict(R=rows, BK=BK, MOVING=moving)
    return Case("expert", (1,), (a, b, out, chosen, M, 8 * BK, iterations * BK), options, out, whole, 0)


def box(rank, add, target, kernels):
    needs(target, "bulk_copy")
    shape = (2, 2, 2, 8, 32)[-rank:]
    x, out = integers(0, shape, "f32"), blank(*shape, dtype=np.float32)
    corner = (1, 1, 1, 1, 8)[-rank:]
    expected = np.pad(x[tuple(slice(start, None) for start in corner)], [(0, start) for start in corner]) + 77 * add
    return Case(
        "box", (1,), (HostDescriptor(x, shape), HostDescriptor(out, shape)), dict(RANK=rank, ADD=add), out, expected, 0
    )


def truncating(a, b):
    return (a - np.fmod(a, b)) // b


REFERENCES = dict(
    arithmetic=lambda a, b: np.where(a < b, a * b + a, np.maximum(a - b, np.abs(b))) + np.minimum(-a, b),
    bits=lambda a, b: truncating(a, b | 1) ^ np.fmod(a, b | 1) ^ (a << (b & 7)) ^ (~a >> (b & 3)) ^ ((a >> 2) & 15),
    reductions=lambda a, b: a.sum() + b.max() - a.min() + b.argmax() + a.cumsum(),
)


def binary(name, type, target, kernels):
    high = 100 if name == "bits" else 5
    x, y, out = integers(0, 512, type, -high, high), integers(1, 512, type, -high, high), blank(512, dtype=TYPES[type])
    options = dict(OP=getattr(kernels, name), N=512)
    return Case("binary", (1,), (x, y, out), options, out, REFERENCES[name](x, y), 0)


def functions(target, kernels):
    x, y, out = rand(0, 256, dtype=np.float32), rand(1, 256, dtype=np.float32), blank(256, dtype=np.float32)
    a, b = wide(x), wide(y)
    expected = (
        np.exp(a) + np.log(abs(b)) + np.sin(a) * np.cos(b) + np.vectorize(math.erf)(a) + abs(a) + np.floor(b) + a / 3
    )
    return Case("binary", (1,), (x, y, out), dict(OP=kernels.functions, N=256), out, expected, 1e-6)


def cast(source, to, target, kernels):
    if "e" in (source[0], to[0]):
        needs(target, "fp8")
    x = aligned(
        (np.abs if "u" in (source[0], to[0]) else np.array)(20 * wide(rand(0, 512, dtype=np.float32))).astype(
            TYPES[source]
        )
    )
    out = blank(512, dtype=TYPES[to])
    return Case("binary", (1,), (x, x, out), dict(OP=kernels.first, N=512), out, wide(x).astype(TYPES[to]), 0)


def atomics(name, type, target, kernels):
    x, out = integers(0, 256, type), aligned(np.zeros(8, TYPES[type]))
    columns = wide(x).reshape(-1, 8)
    expected = (
        np.bincount(x & 7, minlength=8) if name == "histogram" else columns.sum(0) if name == "add" else columns.max(0)
    )
    return Case("atomics", (1,), (x, out), dict(N=256, OP=name), out, expected, 0)


DOTS = [
    *[("f16", "f32", 128, 64, 64, ta, tb, 4) for ta in (False, True) for tb in (False, True)],
    *[("f16", "f32", 64, size, size, ta, not ta, 4) for size in (16, 32) for ta in (False, True)],
    ("f16", "f32", 64, 32, 32, False, False, 4),
    ("f16", "f16", 128, 32, 32, False, True, 4),
    ("bf16", "f32", 64, 128, 32, False, True, 8),
    ("bf16", "f32", 256, 64, 32, False, True, 8),
    ("f16", "f32", 16, 16, 16, False, False, 1),
    *[(type, "f32", 128, 32, 32, False, True, 4) for type in ("f32", "e4m3", "e5m2")],
    ("e4m3", "f32", 128, 128, 64, True, False, 4),
    ("i8", "i32", 128, 64, 64, False, True, 4),
    ("f64", "f64", 32, 32, 16, False, True, 4),
]
SCALED = [("e4m3", "e4m3", 32), ("e5m2", "e2m1", 32), ("e2m1", "e4m3", 32), ("e2m1", "e2m1", 32), ("e2m1", "e2m1", 16)]
CASTS = [("f32", to) for to in TYPES if to != "f32"] + [(source, "f32") for source in TYPES if source != "f32"]
CASTS += [
    ("f16", "e4m3"),
    ("e5m2", "f16"),
    ("f16", "bf16"),
    ("bf16", "f16"),
    ("i8", "i64"),
    ("i32", "f16"),
    ("f64", "i32"),
]
FAMILIES = {
    dot: DOTS,
    scaled: [(*row, n, tiled) for row in SCALED for n, tiled in [(128, False), (256, True)]],
    paired: [(256, 128, False)],  # Triton 3.6 cannot compile it with B transposed
    specialised: [()],
    gather_scatter: [()],
    box: [(rank, rank % 2 == 0) for rank in range(1, 6)],
    binary: [("arithmetic", type) for type in ("f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64")]
    + [("bits", type) for type in ("i8", "u8", "i16", "i32", "u32", "i64", "u64")]
    + [("reductions", type) for type in ("f32", "f64", "i32", "i64")],
    functions: [()],
    cast: CASTS,
    atomics: [("add", type) for type in ("f16", "f32", "i32", "i64")]
    + [("max", "i32"), ("max", "f32"), ("histogram", "i32")],
}
MORE_CASES = {
    "-".join(map(str, (family.__name__, *row))): partial(family, *row)
    for family, rows in FAMILIES.items()
    for row in rows
}
