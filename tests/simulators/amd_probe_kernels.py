"""Small kernels that make a compiler use the parts of an AMD chip that the yardstick does not reach."""

import triton
import triton.language as tl


@triton.jit
def tile(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return pointer + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def dot(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, PRECISION: tl.constexpr):
    left, right = tl.load(tile(a, M, K)), tl.load(tile(b, K, N))
    tl.store(tile(out, M, N), tl.dot(left, right, input_precision=PRECISION, out_dtype=out.dtype.element_ty))


@triton.jit
def scaled_dot(a, a_scales, b, b_scales, out, LEFT: tl.constexpr, RIGHT: tl.constexpr):
    left = tl.load(tile(a, 64, 128 if LEFT == "e2m1" else 256))
    right = tl.load(tile(b, 128 if RIGHT == "e2m1" else 256, 64))
    scales = None if RIGHT == "bf16" else tl.load(tile(b_scales, 64, 8))
    tl.store(tile(out, 64, 64), tl.dot_scaled(left, tl.load(tile(a_scales, 64, 8)), LEFT, right, scales, RIGHT))


@triton.jit
def atomics(x, out):
    i = tl.arange(0, 256)
    values = tl.load(x + i)
    tl.atomic_add(out + i % 8, values)
    if values.dtype != tl.float16:
        tl.atomic_max(out + 8 + i % 8, values)
        tl.atomic_min(out + 16 + i % 8, values)


@triton.jit
def exchange(x, out, lock):
    i = tl.arange(0, 8)
    free = tl.atomic_cas(lock, 0, 5) == 0
    tl.atomic_xchg(out + i, tl.load(x + i), mask=free & (tl.atomic_or(lock, 2) == 5))


@triton.jit
def histogram_and_sort(x, out):
    values = tl.load(x + tl.arange(0, 512))
    tl.store(out + tl.arange(0, 512), tl.sort(values))
    tl.store(out + 512 + tl.arange(0, 32), tl.histogram(values, 32))


@triton.jit
def functions(x, out):
    i = tl.arange(0, 256)
    values = tl.load(x + i)
    tl.store(out + i, tl.sin(values))
    tl.store(out + 256 + i, tl.cos(values))
    tl.store(out + 512 + i, tl.log(values))
    tl.store(out + 768 + i, tl.sqrt(values))
    tl.store(out + 1024 + i, tl.exp(-tl.minimum(values, 3.0)))


@triton.jit
def convert(x, out):
    i = tl.arange(0, 2048)
    tl.store(out + i, tl.load(x + i).to(out.dtype.element_ty))
