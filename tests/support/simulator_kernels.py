"""Kernels that draw from a compiler the instructions which the yardstick does not."""

import triton
import triton.language as tl


@triton.jit
def dot(a, b, c, K, M: tl.constexpr, N: tl.constexpr, BK: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr):
    m, n, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, BK)
    acc = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, K, BK):
        ta = tl.load(a + (m[:, None] + (start + k[None, :]) * M if TA else m[:, None] * K + start + k[None, :]))
        tb = tl.load(b + (start + k[:, None] + n[None, :] * K if TB else (start + k[:, None]) * N + n[None, :]))
        acc = tl.dot(ta, tb, acc, out_dtype=c.dtype.element_ty)
    tl.store(c + m[:, None] * N + n[None, :], acc)


@triton.jit
def scaled(
    a, sa, b, sb, c, K, M: tl.constexpr, N: tl.constexpr, BK: tl.constexpr,
    FA: tl.constexpr, FB: tl.constexpr, GROUP: tl.constexpr, TILED: tl.constexpr,
):  # fmt: skip
    """B is stored transposed. With TILED, the scales come through descriptors, in the tensor cores' own order."""
    PA: tl.constexpr = 2 if FA == "e2m1" else 1
    PB: tl.constexpr = 2 if FB == "e2m1" else 1
    G: tl.constexpr = BK // GROUP
    m, n = tl.arange(0, M), tl.arange(0, N)
    acc = tl.zeros((M, N), tl.float32)
    for start in range(0, K, BK):
        if TILED:
            ta, tb = a.load([0, start // PA]), b.load([0, start // PB])
            xa, xb = sa.load([0, 0, start // GROUP // 4, 0, 0]), sb.load([0, 0, start // GROUP // 4, 0, 0])
            xa = xa.reshape(M // 128, G // 4, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(M, G)
            xb = xb.reshape(N // 128, G // 4, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(N, G)
        else:
            ta = tl.load(a + m[:, None] * (K // PA) + start // PA + tl.arange(0, BK // PA)[None, :])
            tb = tl.load(b + n[:, None] * (K // PB) + start // PB + tl.arange(0, BK // PB)[None, :])
            xa = tl.load(sa + m[:, None] * (K // GROUP) + start // GROUP + tl.arange(0, G)[None, :])
            xb = tl.load(sb + n[:, None] * (K // GROUP) + start // GROUP + tl.arange(0, G)[None, :])
        acc = tl.dot_scaled(ta, xa, FA, tb.T, xb, FB, acc)
    tl.store(c + m[:, None] * N + n[None, :], acc)


@triton.jit
def scaled_aligned(
    a, sa, b, sb, c, K: tl.constexpr, M: tl.constexpr, N: tl.constexpr, BK: tl.constexpr,
    FA: tl.constexpr, FB: tl.constexpr, GROUP: tl.constexpr, TILED: tl.constexpr,
):  # fmt: skip
    """With K a constant, the rows of scales are known to be aligned."""
    scaled(a, sa, b, sb, c, K, M, N, BK, FA, FB, GROUP, TILED)


@triton.jit
def specialised(a, b, c, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    acc = tl.zeros((BM, BN), tl.float32)
    for k in tl.range(0, K, BK, warp_specialize=True):
        acc = tl.dot(a.load([0, k]), b.load([0, k]).T, acc)
    c.store([0, 0], acc.to(tl.float16))


@triton.jit
def paired(a, b, c, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TRANSPOSED: tl.constexpr):
    row, acc = tl.program_id(0) * BM, tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        acc = tl.dot(a.load([row, k]), b.load([0, k]).T if TRANSPOSED else b.load([k, 0]), acc)
    c.store([row, 0], acc.to(tl.float16))


@triton.jit
def gather_scatter(x, out, rows, R: tl.constexpr, C: tl.constexpr):
    index = tl.load(rows + tl.arange(0, R))
    dx = tl.make_tensor_descriptor(x, [R, C], [C, 1], [1, C])
    dout = tl.make_tensor_descriptor(out, [R, C], [C, 1], [1, C])
    dout.scatter(dx.gather(index, 0), R - 1 - tl.arange(0, R), 0)


@triton.jit
def expert(a, b, out, rows, M, K, depth, R: tl.constexpr, BK: tl.constexpr, MOVING: tl.constexpr):
    first = tl.load(rows + tl.arange(0, R))
    source = tl.make_tensor_descriptor(a, [M, K], [K, 1], [1, BK])
    weights = tl.make_tensor_descriptor(b, [K, 64], [64, 1], [BK, 64])
    total = tl.zeros((R, 64), tl.float32)
    for k in range(0, depth, BK):
        index = tl.load(rows + k // BK * R + tl.arange(0, R)) if MOVING else first
        tile = source.gather(index, k)
        total = tl.dot(tile, weights.load([k, 0]), total)
    tl.make_tensor_descriptor(out, [M, 64], [64, 1], [1, 64]).scatter(total, first, 0)


@triton.jit
def box(x, out, RANK: tl.constexpr, ADD: tl.constexpr):
    tile = x.load([1, 1, 1, 1, 8][5 - RANK :])
    if ADD:
        out.atomic_add([0, 0, 0, 0, 0][:RANK], tile)
    else:
        out.store([0, 0, 0, 0, 0][:RANK], tile)


@triton.jit
def binary(x, y, out, OP: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, OP(tl.load(x + i), tl.load(y + i)))


@triton.jit
def arithmetic(a, b):
    return tl.where(a < b, a * b + a, tl.maximum(a - b, tl.abs(b))) + tl.minimum(-a, b)


@triton.jit
def bits(a, b):
    return (a // (b | 1)) ^ (a % (b | 1)) ^ (a << (b & 7)) ^ (~a >> (b & 3)) ^ ((a >> 2) & 15)


@triton.jit
def first(a, b):
    return a


@triton.jit
def reductions(a, b):
    return tl.sum(a, 0) + tl.max(b, 0) - tl.min(a, 0) + tl.argmax(b, 0) + tl.cumsum(a, 0)


@triton.jit
def functions(a, b):
    return tl.exp(a) + tl.log(tl.abs(b)) + tl.sin(a) * tl.cos(b) + tl.erf(a) + tl.sqrt(a * a) + tl.floor(b) + a / 3


@triton.jit
def atomics(x, out, N: tl.constexpr, OP: tl.constexpr):
    i = tl.arange(0, N)
    if OP == "add":
        tl.atomic_add(out + i % 8, tl.load(x + i))
    elif OP == "max":
        tl.atomic_max(out + i % 8, tl.load(x + i), sem="relaxed")
    else:
        tl.store(out + tl.arange(0, 8), tl.histogram(tl.load(x + i) & 7, 8))
