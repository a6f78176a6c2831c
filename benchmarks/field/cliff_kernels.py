"""Small kernels, each of a kind on which it is easy to be slower than Triton."""

import triton
import triton.language as tl


@triton.jit
def wave(angles, out, BLOCK: tl.constexpr, COSINE: tl.constexpr):
    "Small angles, which need no long argument reduction."
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    angle = tl.load(angles + at).to(tl.float32)
    tl.store(out + at, tl.cos(angle) if COSINE else tl.sin(angle))


@triton.jit
def flagged_product(flags, left, right, out, BLOCK: tl.constexpr):
    "Bytes decide, element by element, which words are touched."
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    wanted = tl.load(flags + at) != 0
    tl.store(out + at, tl.load(left + at, wanted) * tl.load(right + at, wanted), wanted)


@triton.jit
def tiny_tiles(left, right, out, size, TILE: tl.constexpr):
    "Many resident programs, each with 2 KB loads."
    across, index, lanes = size // TILE, tl.program_id(0), tl.arange(0, TILE)
    rows = (index // (4 * across) * 4 + index % 4) * TILE + lanes[:, None]
    columns = index // 4 % across * TILE + lanes[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(0, size, TILE):
        x = tl.load(left + rows * size + step + lanes[None, :])
        total = tl.dot(x, tl.load(right + (step + lanes[:, None]) * size + columns), total)
    tl.store(out + rows * size + columns, total.to(tl.float16))


@triton.jit
def exact_dots(xs, ys, states, values, fades, out, DEPTH: tl.constexpr, WIDTH: tl.constexpr, SCALED: tl.constexpr):
    "One float32 tile feeds two dots that may not use tensor cores, and may be scaled before one."
    index, r, w = tl.program_id(0), tl.arange(0, 64), tl.arange(0, WIDTH)
    rows = index * 64 + r
    fade = tl.load(fades + rows)[:, None]
    direct, pairs = tl.zeros((64, WIDTH), tl.float32), tl.zeros((64, 64), tl.float32)
    for step in range(0, DEPTH, 64):
        x = tl.load(xs + rows[:, None] * DEPTH + step + r[None, :])
        y = tl.load(ys + rows[None, :] * DEPTH + step + r[:, None])
        state = tl.load(states + (index * DEPTH + step + r[:, None]) * WIDTH + w[None, :])
        direct += tl.dot(x * fade if SCALED else x, state, input_precision="ieee")
        pairs += tl.dot(x, y, input_precision="ieee")
    at = rows[:, None] * WIDTH + w[None, :]
    pairs = tl.where(r[:, None] < r[None, :], 0, pairs * fade)
    tl.store(out + at, direct + tl.dot(pairs, tl.load(values + at), input_precision="ieee"))


@triton.jit
def rows_to_bytes(source, codes, steps, SIDE: tl.constexpr):
    "A float16 maximum, a division by rows and a cast to int8, with 128 elements to a thread."
    rows = tl.program_id(0) * SIDE + tl.arange(0, SIDE)
    at = rows[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    x = tl.load(source + at)
    step = (tl.max(tl.abs(x), 1) / 100).to(tl.float16)
    tl.store(codes + at, (x / step[:, None]).to(tl.int8))
    tl.store(steps + rows, step)


@triton.jit
def one_long_loop(left, right, out, size, rounds):
    "Tiles and steps share one loop, and the row numbers are carried, so loads are `cp.async` feeding `wgmma`."
    steps, tile, step = size // 64, tl.program_id(0) - tl.num_programs(0), -1
    rows, columns, depth = tl.arange(0, 128), tl.arange(0, 256), tl.arange(0, 64)
    top, side = 0, 0
    total = tl.zeros((128, 256), tl.float32)
    for _ in range(rounds * steps):
        step = tl.where(step + 1 < steps, step + 1, 0)
        if step == 0:
            tile += tl.num_programs(0)
            top, side = tile % (size // 128) * 128, tile // (size // 128) * 256
            rows, columns = top + tl.arange(0, 128), side + tl.arange(0, 256)
            rows = tl.where(rows < size, rows, 0)
            columns = tl.max_contiguous(tl.multiple_of(tl.where(columns < size, columns, 0), 256), 256)
        k = step * 64 + depth
        x = tl.load(left + rows[:, None] * size + k[None, :])
        total = tl.dot(x, tl.load(right + k[:, None] * size + columns[None, :]), total)
        if step == steps - 1:
            at = (top + tl.arange(0, 128))[:, None] * size + (side + tl.arange(0, 256))[None, :]
            tl.store(out + at, total.to(tl.float16))
            total = tl.zeros((128, 256), tl.float32)


@triton.jit
def _weighted(gram, first, second):
    return gram * tl.exp2(first[:, None] - second[None, :])


@triton.jit
def lone_warp(points, levels, out, length, STRIDE: tl.constexpr, DEPTH: tl.constexpr):
    "One warp with many live 16 x 16 tiles: short strided vectors, a short loop of dots, then chained tf32 dots."
    r, d = tl.arange(0, 16), tl.arange(0, 32)
    rows = tl.program_id(0) * 64 + r
    u0 = tl.load(levels + rows * STRIDE, rows < length, 0.0)
    u1 = tl.load(levels + (rows + 16) * STRIDE, rows + 16 < length, 0.0)
    u2 = tl.load(levels + (rows + 32) * STRIDE, rows + 32 < length, 0.0)
    u3 = tl.load(levels + (rows + 48) * STRIDE, rows + 48 < length, 0.0)
    g0 = tl.zeros((16, 16), tl.float32)
    g1, g2, g3, g4, g5 = g0, g0, g0, g0, g0
    for step in range(0, DEPTH, 32):
        at = points + rows[:, None] * DEPTH + step + d[None, :]
        p0, p1, p2, p3 = tl.load(at), tl.load(at + 16 * DEPTH), tl.load(at + 32 * DEPTH), tl.load(at + 48 * DEPTH)
        g0, g1, g2 = tl.dot(p1, p0.T, g0), tl.dot(p2, p0.T, g1), tl.dot(p3, p0.T, g2)
        g3, g4, g5 = tl.dot(p2, p1.T, g3), tl.dot(p3, p1.T, g4), tl.dot(p3, p2.T, g5)
    g0, g1, g2 = _weighted(g0, u1, u0), _weighted(g1, u2, u0), _weighted(g2, u3, u0)
    g3, g4, g5 = _weighted(g3, u2, u1), _weighted(g4, u3, u1), _weighted(g5, u3, u2)
    g1 = tl.dot(g3, g0, g1)
    g4 = tl.dot(g5, g3, g4)
    g2 = tl.dot(g5, g1, tl.dot(g4, g0, g2))
    at = out + rows[:, None] * 16 + r[None, :]
    tl.store(at, g1), tl.store(at + 256, g2), tl.store(at + 512, g4), tl.store(at + 768, tl.dot(g2, g1))


@triton.jit
def _eightfold(words):
    return tl.reshape(tl.broadcast_to(words[:, :, None], (words.shape[0], 4, 8)), (words.shape[0], 32))


@triton.jit
def nibble_columns(xs, words, offsets, gains, out, count, width, depth, group):
    "A few rows times 4-bit weights that are packed along the columns, in 32 x 32 tiles."
    lanes, part = tl.arange(0, 32), tl.program_id(1)
    columns, packed = tl.program_id(0) * 32 + lanes[None, :], tl.program_id(0) * 4 + tl.arange(0, 4)[None, :]
    shifts, live = lanes[None, :] % 8 * 4, packed < width // 8
    total = tl.zeros((32, 32), tl.float32)
    for step in range(part * 32, depth, tl.num_programs(1) * 32):
        k, band = step + lanes, step // group
        x = tl.load(xs + lanes[:, None] * depth + k[None, :], (lanes[:, None] < count) & (k[None, :] < depth), 0.0)
        w = _eightfold(tl.load(words + k[:, None] * (width // 8) + packed, live & (k[:, None] < depth), 0))
        zero = _eightfold(tl.load(offsets + band * (width // 8) + packed, live, 0))
        gain = tl.load(gains + band * width + columns, columns < width, 0.0)
        total = tl.dot(x, ((w >> shifts & 15) - (zero >> shifts & 15)) * gain, total)
    tl.store(out + (part * count + lanes[:, None]) * width + columns, total.to(tl.float16), lanes[:, None] < count)


@triton.jit
def row_walk(xs, ys, gates, weights, sizes, firsts, seconds, sums, width, count, BLOCK: tl.constexpr):
    "One program to an SM walks wide rows near the register limit, so all rests on issuing a row's loads together."
    c = tl.arange(0, BLOCK)
    live = c < width
    weight, running = tl.load(weights + c, live, 0).to(tl.float32), tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0) * count, (tl.program_id(0) + 1) * count):
        at = row * width + c
        x, y = tl.load(xs + at, live, 0).to(tl.float32), tl.load(ys + at, live, 0).to(tl.float32)
        size = tl.load(sizes + row)
        x = tl.where(live, x * size, 0)
        gate = tl.load(gates + at, live, 0).to(tl.float32)
        share = tl.sigmoid(gate)
        tl.store(firsts + at, x * weight * y * share * (gate - gate * share + 1), live)
        y *= gate * share
        running += x * y
        y *= weight
        tl.store(seconds + at, size * (y - x * (tl.sum(x * y) / width)), live)
    tl.store(sums + tl.program_id(0) * width + c, running, live)


@triton.jit
def wide_argmax(source, peaks, places, rows, width, shift, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    "512 unaligned halves to a thread: too many for the registers, and ptxas then settles for 32."
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    c = tl.arange(0, WIDTH)[None, :]
    x = tl.load(source + shift + r[:, None] * width + c, (r[:, None] < rows) & (c < width), -float("inf"))
    peak, place = tl.max(x, 1, return_indices=True)
    tl.store(peaks + r, peak, r < rows)
    tl.store(places + r, place, r < rows)


@triton.jit
def odd_product(left, right, out, rows, columns, depth, down, across, WIDTH: tl.constexpr, DEPTH: tl.constexpr):
    "A matmul whose depth is odd, so that no operand which lies along it can use TMA or `cp.async`."
    m, n = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None], tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)[None, :]
    total = tl.zeros((128, WIDTH), tl.int32 if left.dtype.element_ty == tl.int8 else tl.float32)
    for step in range(0, depth, DEPTH):
        k = step + tl.arange(0, DEPTH)
        x = tl.load(left + m * depth + k[None, :], (m < rows) & (k[None, :] < depth), 0)
        y = tl.load(right + k[:, None] * down + n * across, (n < columns) & (k[:, None] < depth), 0)
        total = tl.dot(x, y, total, out_dtype=total.dtype)
    tl.store(out + m * columns + n, total, (m < rows) & (n < columns))


@triton.jit
def odd_gradient(logits, out, width, BLOCK: tl.constexpr):
    "Two passes over each row of a vocabulary of odd size: its sum of exponentials, then its probabilities."
    row, top, total = tl.program_id(0) * width, -float("inf"), 0.0
    for step in range(0, width, BLOCK):
        at = step + tl.arange(0, BLOCK)
        x = tl.load(logits + row + at, at < width, -float("inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(x))
        top, total = higher, total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher))
    for step in range(0, width, BLOCK):
        at = step + tl.arange(0, BLOCK)
        x = tl.load(logits + row + at, at < width).to(tl.float32)
        tl.store(out + row + at, tl.exp(x - top) / total, at < width)


@triton.jit
def odd_copy(source, out, width, BLOCK: tl.constexpr):
    "Rows of odd length are cast."
    row, at = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + row * width + at, tl.load(source + row * width + at, at < width), at < width)


@triton.jit
def stencil(source, out, BLOCK: tl.constexpr):
    "Each element is added to the next three."
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    here = source + at
    tl.store(out + at, tl.load(here) + tl.load(here + 1) + tl.load(here + 2) + tl.load(here + 3))
