"""Ordinary tile kernels, as users write them. `run.py` loads this file once per compiler."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ok = i < n
    tl.store(out + i, tl.load(x + i, mask=ok) + tl.load(y + i, mask=ok), mask=ok)


@triton.jit
def softmax(x, out, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + c
    v = tl.load(x + at, mask=c < cols, other=float("-inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v, axis=0))
    tl.store(out + at, e / tl.sum(e, axis=0), mask=c < cols)


@triton.jit
def rmsnorm(x, w, out, cols, eps, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + c
    v = tl.load(x + at, mask=c < cols, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(v * v, axis=0) / cols + eps)
    tl.store(out + at, v * scale * tl.load(w + c, mask=c < cols), mask=c < cols)


@triton.jit
def cross_entropy(logits, labels, loss, vocab, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    logits += row.to(tl.int64) * vocab
    top = float("-inf")
    total = 0.0
    for start in range(0, vocab, BLOCK):
        c = start + tl.arange(0, BLOCK)
        v = tl.load(logits + c, mask=c < vocab, other=float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(v, axis=0))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(v - new_top), axis=0)
        top = new_top
    picked = tl.load(logits + tl.load(labels + row)).to(tl.float32)
    tl.store(loss + row, top + tl.log(total) - picked)


@triton.jit
def transpose(x, out, rows, cols, BLOCK: tl.constexpr):
    r = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    c = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tile = tl.load(x + r[:, None] * cols + c[None, :])
    tl.store(out + c[:, None] * rows + r[None, :], tl.trans(tile))


@triton.jit
def cumsum(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.cumsum(tl.load(x + at), axis=0))


@triton.jit
def tile_of(M, N, BM: tl.constexpr, BN: tl.constexpr):
    """Walk the output in bands of eight tile rows, so that neighbours share L2 lines."""
    band, inside = tl.program_id(0) // (8 * tl.cdiv(N, BN)), tl.program_id(0) % (8 * tl.cdiv(N, BN))
    height = min(tl.cdiv(M, BM) - band * 8, 8)
    return band * 8 + inside % height, inside // height


@triton.jit
def matmul(a, b, c, M, N, K, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    tm, tn = tile_of(M, N, BM, BN)
    m, n, k = tm * BM + tl.arange(0, BM), tn * BN + tl.arange(0, BN), tl.arange(0, BK)
    pa = a + m[:, None] * K + k[None, :]
    pb = b + k[:, None] * b_k + n[None, :] * b_n
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        ta = tl.load(pa, mask=(m[:, None] < M) & (k[None, :] < K - done), other=0.0)
        tb = tl.load(pb, mask=(k[:, None] < K - done) & (n[None, :] < N), other=0.0)
        acc = tl.dot(ta, tb, acc)
        pa += BK
        pb += BK * b_k
    tl.store(c + m[:, None] * N + n[None, :], acc, mask=(m[:, None] < M) & (n[None, :] < N))


@triton.jit
def matmul_descriptors(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    da = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])
    db = tl.make_tensor_descriptor(b, [K, N], [N, 1], [BK, BN])
    dc = tl.make_tensor_descriptor(c, [M, N], [N, 1], [BM, BN])
    tm, tn = tile_of(M, N, BM, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        acc = tl.dot(da.load([tm * BM, k]), db.load([k, tn * BN]), acc)
    dc.store([tm * BM, tn * BN], acc.to(c.dtype.element_ty))


@triton.jit
def matmul_int4(a, packed, scales, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Eight 4-bit weights to an int32 along K, with one scale per 128 of K."""
    m = tl.program_id(1) * BM + tl.arange(0, BM)
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        ta = tl.load(a + m[:, None] * K + k[None, :], mask=m[:, None] < M, other=0.0)
        words = tl.load(packed + (k[:, None] // 8) * N + n[None, :])
        weights = (((words >> ((k[:, None] % 8) * 4)) & 15) - 8).to(ta.dtype)
        acc = tl.dot(ta, weights * tl.load(scales + (start // 128) * N + n)[None, :], acc)
    tl.store(c + m[:, None] * N + n[None, :], acc, mask=m[:, None] < M)


@triton.jit
def attend(q, k, v, acc, top, total, m, lo, hi, scale, D: tl.constexpr, BN: tl.constexpr, MASK: tl.constexpr):
    d = tl.arange(0, D)
    for start in range(lo, hi, BN):
        n = start + tl.arange(0, BN)
        s = tl.dot(q, tl.trans(tl.load(k + n[:, None] * D + d[None, :])))
        if MASK:
            s = tl.where(m[:, None] >= n[None, :], s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, axis=1) * scale)
        p = tl.exp2(s * scale - new_top[:, None])
        fade = tl.exp2(top - new_top)
        total = total * fade + tl.sum(p, axis=1)
        acc = tl.dot(p.to(q.dtype), tl.load(v + n[:, None] * D + d[None, :]), acc * fade[:, None])
        top = new_top
    return acc, top, total


@triton.jit
def attention(q, k, v, out, L, scale, D: tl.constexpr, CAUSAL: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head, first = tl.program_id(1) * L * D, tl.program_id(0) * BM
    m = first + tl.arange(0, BM)
    at = head + m[:, None] * D + tl.arange(0, D)[None, :]
    tq = tl.load(q + at)
    acc, top, total = (
        tl.zeros((BM, D), tl.float32),
        tl.full((BM,), float("-inf"), tl.float32),
        tl.zeros((BM,), tl.float32),
    )
    scale *= 1.4426950408889634
    if CAUSAL:
        acc, top, total = attend(tq, k + head, v + head, acc, top, total, m, 0, first, scale, D, BN, False)
        acc, top, total = attend(tq, k + head, v + head, acc, top, total, m, first, first + BM, scale, D, BN, True)
    else:
        acc, top, total = attend(tq, k + head, v + head, acc, top, total, m, 0, L, scale, D, BN, False)
    tl.store(out + at, acc / total[:, None])


@triton.jit
def paged_decode(q, k, v, table, out, pages, scale, D: tl.constexpr, PAGE: tl.constexpr):
    """Sixteen query heads share one key/value head, whose pages are found through a table."""
    seq, d = tl.program_id(0), tl.arange(0, D)
    at = (seq * 16 + tl.arange(0, 16))[:, None] * D + d[None, :]
    tq = tl.load(q + at)
    acc, top, total = (
        tl.zeros((16, D), tl.float32),
        tl.full((16,), float("-inf"), tl.float32),
        tl.zeros((16,), tl.float32),
    )
    for i in range(pages):
        rows = (tl.load(table + seq * pages + i) * PAGE + tl.arange(0, PAGE))[:, None] * D + d[None, :]
        s = tl.dot(tq, tl.trans(tl.load(k + rows))) * scale
        new_top = tl.maximum(top, tl.max(s, axis=1))
        p, fade = tl.exp(s - new_top[:, None]), tl.exp(top - new_top)
        total = total * fade + tl.sum(p, axis=1)
        acc = tl.dot(p.to(tq.dtype), tl.load(v + rows), acc * fade[:, None])
        top = new_top
    tl.store(out + at, acc / total[:, None])
