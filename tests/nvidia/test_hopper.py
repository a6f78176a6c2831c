"""Corners of Hopper's TMA copies, producer warps and clusters."""

import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl
from kernelnb.kernels.matmul import matmul_problem
from kernelnb.kernels.problems import tiles
from tests.support.places import places

pytestmark = pytest.mark.parametrize("place", places(["sm_90"], []), indirect=True)


@kernelnb.jit
def paste(x, out, row, column):
    target = tl.make_tensor_descriptor(out, [48, 64], [64, 1], [32, 32])
    target.store([row, column], tl.load(x + tl.arange(0, 1024)).reshape(32, 32))


@pytest.mark.parametrize("row, column", [(5, 8), (-3, 8), (30, -16), (48, 0)])
def test_descriptor_store_over_any_edge(run, row, column):
    x, out = np.arange(1024, dtype=np.float16).reshape(32, 32), np.zeros((48, 64), np.float16)
    padded = np.zeros((144, 160), np.float16)
    padded[48 + row : 80 + row, 48 + column : 80 + column] = x
    run(paste[(1,)], x, out, row, column)
    assert (out == padded[48:96, 48:112]).all()


@pytest.mark.parametrize("M, N", [(384, 120), (136, 264)], ids=["odd grid", "unlike partners"])
def test_pairs_of_blocks(run, M, N):
    """Tiles of two boxes, with rows that straddle sectors, over more programs than the simulator has blocks."""
    problem = matmul_problem(M, N, 136, tiles("BM BN BK", (128, 128, 64, 8, 2)))
    (config,) = problem.configs
    assert problem.compile("sm_90").metadata.cluster == 2
    run(problem.kernel[problem.grid(config)], *problem.arguments.values(), **config)
    assert problem.check() < 2**-7


@pytest.mark.parametrize("BM, BN, warps", [(64, 256, 4), (256, 256, 16)])
def test_wide_instructions_fit_the_registers_at_launch(place, BM, BN, warps):
    problem = matmul_problem(64, 64, 64, tiles("BM BN BK", (BM, BN, 32, warps, 2)))
    assert problem.compile("sm_90").n_regs * (32 * warps + 128) <= 65536


@kernelnb.jit
def fading(a, b, out, BK: tl.constexpr):
    m, n, k = tl.arange(0, 64)[:, None], tl.arange(0, 32)[None, :], tl.arange(0, BK)
    total = tl.zeros((64, 32), tl.float32)
    for i in range(4):
        left, right = tl.load(a + m * 4 * BK + i * BK + k[None, :]), tl.load(b + (i * BK + k[:, None]) * 32 + n)
        total = tl.dot(left, right, 3 * total + 1)
    tl.store(out + m * 32 + n, total)


@pytest.mark.parametrize("BK, stages", [(16, 1), (16, 2), (32, 1)])
def test_an_accumulator_that_is_changed_in_a_short_loop(run, BK, stages):
    """If the assembler unrolls this loop, it deletes the first dots. Only a GPU can show that in the result."""
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in [(64, 4 * BK), (4 * BK, 32)])
    out, expected = np.zeros((2, 64, 32), np.float32)
    for k in np.split(np.arange(4 * BK), 4):
        expected = a[:, k] @ b[k] + 3 * expected + 1
    compiled = run(fading[(1,)], a, b, out, BK, num_stages=stages, bulk_copies=False)
    np.testing.assert_array_equal(out, expected)
    assert bool(compiled.grep("nounroll")) == bool(compiled.grep("wgmma"))


@kernelnb.jit
def steady_operand(x, out, n, INSIDE: tl.constexpr):
    m, k, j = tl.arange(0, 64)[:, None], tl.arange(0, 64), tl.arange(0, 16)
    before = tl.load(x + m * 64 + k[None, :]) + 1
    total = tl.zeros((64, 16), tl.float32)
    for i in tl.range(n, disable_licm=INSIDE):
        scores = tl.dot(before * 2 if INSIDE else before, tl.load(x + (i * 64 + k[:, None]) * 16 + j[None, :]))
        weights = (scores.to(tl.int32) & 3).to(tl.float16)
        total = tl.dot(weights, tl.load(x + (i * 16 + j[:, None]) * 16 + j[None, :]), total)
    tl.store(out + m * 16 + j[None, :], total)


@pytest.mark.parametrize("inside", [False, True])
def test_an_operand_in_registers_that_never_changes(run, inside):
    """The assembler would give its registers to the second dot's operand. Only a GPU can show that in the result."""
    x, out = np.random.default_rng(0).integers(-2, 3, 4096).astype(np.float16), np.zeros((64, 16), np.float32)
    compiled = run(steady_operand[(1,)], x, out, 3, inside, num_stages=1, exact_options=True)
    before, wide = (x.reshape(64, 64).astype(int) + 1) * (1 + inside), x.astype(int)
    parts = [(before @ wide.reshape(4, 64, 16)[i] & 3) @ wide.reshape(16, 16, 16)[i] for i in range(3)]
    np.testing.assert_array_equal(out, sum(parts))
    assert len(compiled.grep(r"wgmma.*\}, \{")) == bool(
        compiled.grep("wgmma")
    )  # only the second dot's A is in registers
