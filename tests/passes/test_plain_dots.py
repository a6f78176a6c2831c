"""Dots without a matrix instruction: large ones are loops, with the same results and no more code than small ones."""

import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl
from kernelnb.passes.layouts import dots
from tests.random_programs.differential import stages
from tests.support.places import places

HERE = pytest.mark.parametrize("place", places(("sm_90", "gfx1100"), ("sm_80", "gfx1201")), indirect=True)


@kernelnb.jit
def matmul(a, b, out, K, M: tl.constexpr, N: tl.constexpr, BK: tl.constexpr, FORM: tl.constexpr):
    m, n, k = tl.program_id(0) * M + tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, BK)
    total = tl.load(out + m * N + n)
    for start in range(0, K, BK):
        left = tl.load(a + m * K + (start + k)[None, :])
        if FORM == "transposed":
            right = tl.load(b + tl.arange(0, N)[:, None] * K + (start + k)[None, :]).T
        else:
            right = tl.load(b + (start + k)[:, None] * N + n)
        if FORM == "computed":
            left, right = left * 2, tl.where(k[:, None] <= n, 1.0, 0.0).to(total.dtype)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)
    tl.store(out + m * N + n, total)


@kernelnb.jit
def chained_batches(a, b, out):
    at = tl.arange(0, 4)[:, None, None] * 1024 + tl.arange(0, 32)[None, :, None] * 32 + tl.arange(0, 32)[None, None, :]
    right = tl.load(b + at)
    first = tl.dot(tl.load(a + at), right, input_precision="ieee")
    tl.store(out + at, tl.dot(first, right.permute(0, 2, 1), input_precision="ieee"))


def problem(M, N, BK, form, dtype=np.float32, iterations=3):
    "The arguments of `matmul`, and its result. A has more bits than tf32 keeps, and every sum is exact."
    random, K = np.random.default_rng(0), iterations * BK
    a, b, out = (random.integers(-top, top, shape) for top, shape in ((5000, (M, K)), (4, (K, N)), (99, (M, N))))
    expected = out + (2 * a @ np.tile(np.triu(np.ones((BK, N))), (iterations, 1)) if form == "computed" else a @ b)
    a, b, out = (np.ascontiguousarray(x, dtype) for x in (a, b.T if form == "transposed" else b, out))
    return dict(a=a, b=b, out=out, K=K, M=M, N=N, BK=BK, FORM=form), expected


def slices(compiled):
    return [remark for remark in compiled.remarks if "slices of K" in remark.message]


def check(run, M, N, BK, form, warps, iterations):
    arguments, expected = problem(M, N, BK, form, iterations=iterations)
    assert slices(run(matmul[(1,)], **arguments, num_warps=warps, exact_options=True))
    np.testing.assert_array_equal(arguments["out"], expected)


@HERE
@pytest.mark.parametrize("form", ["transposed", "computed"])
def test_results(run, form):
    check(run, 32, 64, 64, form, warps=1, iterations=4)


@pytest.mark.parametrize("place", places((), ("sm_90", "gfx1100")), indirect=True)
@pytest.mark.parametrize("M, N, BK, warps", [(128, 128, 64, 4), (4, 16, 512, 2), (128, 128, 8, 1)])
def test_large_deep_and_shallow(run, M, N, BK, warps):
    check(run, M, N, BK, "plain", warps, iterations=1)


@HERE
def test_batches_and_chains(run):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 4, 32, 32)).astype(np.float32)
    out = np.zeros_like(a)
    assert len(slices(run(chained_batches[(1,)], a, b, out, num_warps=1))) == 2
    np.testing.assert_array_equal(out, a @ b @ b.transpose(0, 2, 1))


def test_float64():
    arguments, expected = problem(32, 64, 64, "plain", np.float64, iterations=1)
    with kernelnb.simulate("gfx1100"):
        assert slices(matmul[(1,)](**arguments, num_warps=1))
    np.testing.assert_array_equal(arguments["out"], expected)


@pytest.mark.parametrize("target", ["sm_90", "sm_80", "gfx1100"])
def test_right_after_each_pass(target):
    arguments, expected = problem(64, 64, 32, "transposed")
    start = arguments["out"].copy()
    for step, run in stages(matmul, arguments, dict(num_warps=1), target):
        np.copyto(arguments["out"], start)
        run((1,))
        np.testing.assert_array_equal(arguments["out"], expected, err_msg=step)


@pytest.mark.parametrize("target", ["sm_90", "gfx1100"])
def test_size_of_code(target):
    small, large, deep = (
        matmul.compile(**problem(*shape, "plain")[0], target=target)
        for shape in ((64, 64, 16), (128, 128, 64), (32, 32, 256))
    )
    assert not slices(small) and "slice" not in small.asm["llir"]
    for compiled in (large, deep):
        assert compiled.asm["llir"].count("@llvm.fma") <= dots.ITERATION_PRODUCTS
        assert len(compiled.grep("fma")) <= dots.ITERATION_PRODUCTS
