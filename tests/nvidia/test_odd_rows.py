"Rows at odd addresses, which are moved in aligned pieces."

import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl
from kernelnb.base.errors import ExecutionError
from tests.support.places import places

pytestmark = pytest.mark.parametrize("place", places(["sm_90"], ["sm_80", "sm_100", "gfx942"]), indirect=True)
TYPES = [np.int8, np.float16, np.float32]


def in_pieces(compiled, place, *kinds):
    "Whether just these kinds of access move pieces. On AMD's chips none does."
    found = {remark.about for remark in compiled.remarks if "moves aligned pieces" in remark.message}
    return found == set(() if place.startswith("gfx") else kinds)


def numbers(shape, dtype, low=-50):
    return np.random.default_rng(0).integers(low, -low, shape).astype(dtype)


@kernelnb.jit
def copy_rows(x, out, source, target, first, stop, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PADS: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    inside = (columns >= first) & (columns < stop)
    values = tl.load(x + rows * source + columns - first, inside, 7)
    tl.store(out + rows * target + columns, values, inside | PADS)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape, first, stop", [((1, 1024), 0, 1001), ((4, 512), 3, 510), ((4, 512), 5, 8)])
def test_copies_at_every_skew(run, place, dtype, shape, first, stop):
    x, out = numbers((16, stop - first), dtype), np.zeros((16, shape[1] + 1), dtype if dtype != np.int8 else np.int16)
    arguments = x, out, stop - first, shape[1] + 1, first, stop, *shape, False
    compiled = run(copy_rows[(16 // shape[0],)], *arguments, num_warps=2, exact_options=True)
    assert (out[:, first:stop] == x).all() and not out[:, :first].any() and not out[:, stop:].any()
    assert in_pieces(compiled, place, "load", "store")


@pytest.mark.parametrize("dtype", TYPES[:2])
def test_other_fills_the_cut_runs(run, place, dtype):
    x, out = numbers((16, 51), dtype), np.zeros((16, 64), dtype)
    compiled = run(copy_rows[(1,)], x, out, 51, 64, 2, 53, 16, 64, True, num_warps=2, exact_options=True)
    assert (out == np.pad(x, ((0, 0), (2, 11)), constant_values=7)).all() and in_pieces(compiled, place, "load")


@kernelnb.jit
def scale_rows(x, out, source, target, length):
    row, at = tl.program_id(0), tl.arange(0, 1024)
    tl.store(out + row * target + at, 2 * tl.load(x + row * source + at, at < length), at < length)


@pytest.mark.parametrize("dtype", TYPES)
def test_aligned_rows_of_odd_length(run, place, dtype):
    x, out = numbers((3, 1024), dtype), np.zeros((3, 1024), dtype)
    arguments = x.ravel()[:-23], out.ravel()[:-23], 1024, 1024, 1001
    compiled = run(scale_rows[(3,)], *arguments, num_warps=2, exact_options=True)
    assert (out[:, :1001] == 2 * x[:, :1001]).all() and not out[:, 1001:].any()
    assert in_pieces(compiled, place, "load", "store")


@kernelnb.jit
def fill_and_read(out, last, stride, first, stop):
    row, at = out + tl.program_id(0) * stride, tl.arange(0, 1024)
    tl.store(row + at, at % 100 + 1, (at >= first) & (at < stop))
    tl.store(last + tl.program_id(0), tl.load(row + stop - 1))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("first, stop", [(0, 1021), (19, 530), (40, 43)])
def test_stores_write_no_other_byte(run, place, dtype, first, stop):
    out, last = np.zeros((16, 1023), dtype), np.zeros(16, dtype)
    compiled = run(fill_and_read[(16,)], out, last, 1023, first, stop, num_warps=2, exact_options=True)
    at = np.arange(1023)
    assert (out == np.where((at >= first) & (at < stop), at % 100 + 1, 0)).all() and (last == out[:, stop - 1]).all()
    assert in_pieces(compiled, place, *["store"] * (dtype != np.int8))


@kernelnb.jit
def sum_rows(x, starts, sums, length, CACHE: tl.constexpr = "", VOLATILE: tl.constexpr = False):
    rows, at = tl.program_id(0) * 4 + tl.arange(0, 4), tl.arange(0, 256)[None, :]
    pointers = x + tl.load(starts + rows)[:, None] + at
    values = tl.load(pointers, at < length, cache_modifier=CACHE, volatile=VOLATILE)
    tl.store(sums + rows, tl.sum(values.to(tl.float32), 1))


def test_sums_of_gathered_rows_have_the_same_bits_at_every_address(run, place):
    row = (np.random.default_rng(0).standard_normal(251) * 2.0 ** (np.arange(251) % 24 - 12)).astype(np.float16)
    starts, sums = np.arange(8, dtype=np.int32)[::-1] * 251, np.zeros(8, np.float32)
    compiled = run(sum_rows[(2,)], np.tile(row, 8), starts, sums, 251, exact_options=True)
    assert len(set(sums)) == 1 and np.isclose(sums[0], row.sum(dtype=np.float64)) and in_pieces(compiled, place, "load")


@pytest.mark.parametrize("start, length", [(-1, 251), (0, 252)])
def test_one_element_out_of_bounds_is_an_error(place, start, length):
    if place == "gpu":
        pytest.skip("only a simulator checks bounds")
    x, starts = np.zeros(300, np.float16)[3:254], np.full(4, start, np.int32)
    with pytest.raises(ExecutionError, match="out of bounds"):
        sum_rows[(1,)](x, starts, np.zeros(4, np.float32), length, exact_options=True)


@pytest.mark.parametrize("options, reason", [(dict(VOLATILE=True), "volatile"), (dict(CACHE=".cg"), "bypasses L1")])
def test_a_refusal_leaves_a_remark(run, place, options, reason):
    x, sums = numbers((4, 251), np.float16), np.zeros(4, np.float32)
    compiled = run(sum_rows[(1,)], x, np.arange(4, dtype=np.int32) * 251, sums, 251, **options, exact_options=True)
    assert (sums == x.sum(1, dtype=np.float32)).all() and in_pieces(compiled, place)
    assert place.startswith("gfx") or any(
        reason in each.message for each in compiled.remarks if each.topic == "odd rows"
    )


@kernelnb.jit
def product(a, b, out, M, N, K, down, across):
    m, n, k = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 64)
    total = tl.zeros((64, 64), out.dtype.element_ty)
    for start in range(0, K, 64):
        left = tl.load(a + m * K + start + k[None, :], (m < M) & (start + k[None, :] < K), 0)
        right = tl.load(b + (start + k[:, None]) * down + n * across, (n < N) & (start + k[:, None] < K), 0)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(out + m * N + n, total, (m < M) & (n < N))


@pytest.mark.parametrize("dtype, summed", [(np.float16, np.float32), (np.int8, np.int32)])
@pytest.mark.parametrize("order, stages", [("C", 3), ("F", 3), ("F", 1)])
def test_operands_with_odd_strides(run, place, dtype, summed, order, stages):
    a, b = numbers((61, 203), dtype, -5), np.asarray(numbers((203, 59), dtype, -4), order=order)
    out, strides = np.zeros((61, 59), summed), [stride // b.itemsize for stride in b.strides]
    compiled = run(product[(1,)], a, b, out, 61, 59, 203, *strides, num_stages=stages, exact_options=True)
    assert (out == a.astype(summed) @ b.astype(summed)).all() and in_pieces(compiled, place, "load")


@kernelnb.jit
def wrapped_rows(x, out, length):
    at = tl.max_contiguous(tl.multiple_of(tl.arange(0, 1024) % length, 1024), 1024)
    tl.store(out + tl.program_id(0) * 1024 + tl.arange(0, 1024), tl.load(x + tl.program_id(0) * length + at))


def test_a_hint_that_narrow_loads_would_survive(run):
    x, out = numbers((3, 1001), np.float16), np.zeros((3, 1024), np.float16)
    run(wrapped_rows[(3,)], x, out, 1001, exact_options=True)
    assert (out == x[:, np.arange(1024) % 1001]).all()


@kernelnb.jit
def shift_pixels(x, out, width, by):
    pixel, channel = tl.arange(0, 64)[None, :], tl.arange(0, 16)[:, None]
    row, column = pixel // width, pixel % width + by
    values = tl.load(x + channel * 64 + row * width + column, (0 <= column) & (column < width))
    tl.store(out + channel * 64 + pixel, values)


@pytest.mark.parametrize("by, kinds", [(3, ["load"]), (-1, [])])  # nothing is known of a negative argument's size
def test_a_bound_from_below_needs_offsets_that_cannot_wrap(run, place, by, kinds):
    x, out = numbers((16, 4, 16), np.float16), np.zeros((16, 4, 16), np.float16)
    compiled = run(shift_pixels[(1,)], x, out, 16, by, exact_options=True)
    assert (out == np.pad(x, ((0, 0), (0, 0), (4, 4)))[..., 4 + by : 20 + by]).all()
    assert in_pieces(compiled, place, *kinds)
