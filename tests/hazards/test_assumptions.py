"""Legal kernels that break an assumption that a pass might make."""

import sys

import numpy as np
import pytest

import kernelnb as triton
import kernelnb.language as tl
from kernelnb.base.errors import ExecutionError
from tests.support.places import places

pytestmark = pytest.mark.parametrize(
    "place", places(["interpreter", "sm_90"], ["sm_100", "gfx942", "gfx1100"]), indirect=True
)


def small_slice_of_large(n):
    return np.zeros(2**29, np.int32)[:n]


@triton.jit
def lookup(table, keys, out, n):
    i = tl.arange(0, 64)
    h = tl.load(keys + i) * 1103515245 + 12345
    tl.store(out + i, tl.load(table + tl.abs(h) % n))


def test_hashed_lookup(run):
    table, keys, out = small_slice_of_large(1000), np.arange(5, 69, dtype=np.int32), np.zeros(64, np.int32)
    table[:] = np.arange(1000)
    want = np.abs(keys * np.int32(1103515245) + np.int32(12345)) % 1000
    run(lookup[(1,)], table.copy(), keys, out, 1000)
    assert (out == want).all()
    run(lookup[(1,)], table, keys, out, 1000)
    assert (out == want).all()


@triton.jit
def total(x, out, rows):
    acc = 0.0
    for r in range(rows):
        acc += tl.sum(tl.load(x + r * 256 + tl.arange(0, 256)))
    tl.store(out, acc)


@pytest.mark.parametrize(
    "first, second, want", [(2**22 + 1, -(2**22), 64), (1e38, -1e38, 0)], ids=["32 for 64", "nan for 0"]
)
def test_rows_that_cancel(run, first, second, want):
    x, out = np.zeros((64, 256), np.float32), np.zeros(1, np.float32)
    x[:, 0], x[:, 128] = first, second
    run(total[(1,)], x, out, 64)
    assert out[0] == want


@triton.jit
def probe(table, out, key, n):
    i, h, acc = tl.arange(0, 64), key * 1103515245 + 12345, tl.zeros((64,), tl.int32)
    for k in range(3):
        acc += tl.load(table + 512 + k + (h + i) % n)  # always inside the table, for either sign of h
    tl.store(out + i, acc)


def test_probing_from_a_hash(run):
    table, out = np.arange(1024, dtype=np.int32), np.zeros(64, np.int32)
    run(probe[(1,)], table, out, 2, 500)
    assert (out == 3 * (513 + np.fmod(2 * 1103515245 + 12345 - 2**32 + np.arange(64), 500))).all()


@triton.jit
def up_to(out, last):
    i = tl.arange(0, 64)
    tl.store(out + i, 1, mask=i <= last)


def test_no_limit(run):  # nothing in this kernel overflows; the compiler's own `last + 1` does
    run(up_to[(1,)], out := np.zeros(64, np.int32), sys.maxsize)
    assert out.all()


@triton.jit
def bucket(x, out):
    i = tl.arange(0, 128)
    tl.store(out + i, (tl.load(x + i) / 41.0).to(tl.int32))


def test_exact_multiples(run):
    run(bucket[(1,)], np.arange(128, dtype=np.float32) * 41, out := np.zeros(128, np.int32))
    assert (out == np.arange(128)).all()


@triton.jit
def double(x, row_stride, column_stride):
    p = x + tl.arange(0, 32)[:, None] * row_stride + tl.arange(0, 32)[None, :] * column_stride
    tl.store(p, tl.load(p) * 2)


def test_expanded_view_in_place(run):
    run(double[(1,)], x := np.ones(32, np.int32), 0, 1)
    assert (x == 2).all()


@triton.jit
def through(table, out, arrays):
    tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.int32))))


def test_pointer_table(place):  # as in Triton's grouped GEMM tutorial
    data, out = np.full(4, 9, np.int32), np.zeros(1, np.int32)
    if place == "gpu":
        data, out = triton.to_device(data), triton.to_device(out)
        through[(1,)](triton.to_device([data.view.address]), out, ())
    else:  # the host reaches only arrays that are alive
        with pytest.raises(ExecutionError, match="still alive" if place == "interpreter" else "out of bounds"):
            through[(1,)](np.array([1 << 12]), out, ())
        through[(1,)](np.array([data.ctypes.data]), out, ())
    assert (out.numpy() if place == "gpu" else out)[0] == 9
