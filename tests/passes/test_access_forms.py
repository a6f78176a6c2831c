"""One computation written in many ways must reach the back end as the same wide windows, and mean the same."""

import random
from dataclasses import replace

import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl
from kernelnb.base.memory import region_of
from kernelnb.base.targets import find_target
from kernelnb.interpreter.run import interpret
from kernelnb.ir import ops
from kernelnb.ir.core import Trait
from kernelnb.ir.types import TileType
from kernelnb.ir.verifier import verify
from kernelnb.passes.common import OPENING
from kernelnb.runtime.compiling import Job
from tests.random_programs.differential import aligned, kernel_of

B = tl.constexpr(16)


def pretend_large(kernel):
    kernel.parameters[0] = replace(kernel.parameters[0], large=True)


def opened(kernel, grid, large=False, **arguments):
    "The IR after the opening passes, having checked that it leaves in the arrays what the front end's IR does."
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    call, initial = kernel.describe((), arguments), {name: array.copy() for name, array in arrays.items()}
    regions, outcomes = [region_of(*item) for item in arrays.items()], []
    for passes in ((), (*[pretend_large] * large, *OPENING)):
        *_, (_, ir) = Job(kernel, call.descriptions, call.options, find_target("sm_90"), passes).steps()
        verify(ir)
        for name, array in arrays.items():
            array[:] = initial[name]
        interpret(ir, grid, list(call.values.values()), regions)
        outcomes.append([array.tobytes() for array in arrays.values()])
    assert outcomes[0] == outcomes[1] != [array.tobytes() for array in initial.values()]
    return ir


def numbers(count, dtype=np.float16):
    return aligned(np.random.default_rng(count).integers(-3, 4, count).astype(dtype))


@kernelnb.jit
def grouped(M, N):
    width = 4 * tl.cdiv(N, B)
    first = tl.program_id(0) // width * 4
    height = min(tl.cdiv(M, B) - first, 4)
    return first + tl.program_id(0) % width % height, tl.program_id(0) % width // height


@kernelnb.jit
def rows(first, size, EDGE: tl.constexpr):
    plain = first + tl.arange(0, B)
    if EDGE == "wrap":
        return plain % size
    elif EDGE == "hinted wrap":
        return tl.max_contiguous(tl.multiple_of(plain % size, 8), 8)
    elif EDGE == "where":
        return tl.where(plain < size, plain, 0)
    elif EDGE == "clamp":
        return tl.minimum(plain, size - 1)
    else:
        return plain.to(tl.int64) if EDGE == "int64" else plain


@kernelnb.jit
def matmul(a, b, c, M, N, K, a_m, a_k, b_k, b_n, EDGE: tl.constexpr, WALK: tl.constexpr, ASSUME: tl.constexpr):
    tm, tn = grouped(M, N)
    if ASSUME:
        tl.assume(tm >= 0)
        tl.assume(tn >= 0)
    m, n, k = rows(tm * B, M, EDGE), rows(tn * B, N, EDGE), tl.arange(0, B)
    pa, pb = a + (m[:, None] * a_m + k[None, :] * a_k), b + (k[:, None] * b_k + n[None, :] * b_n)
    acc, iteration = tl.zeros((B, B), tl.float32), 0
    for _ in range(tl.cdiv(K, B)):
        inside = k < K if WALK == "indices" else k < K - iteration * B
        in_a, in_b = inside[None, :], inside[:, None]
        if EDGE == "mask" or EDGE == "int64":
            in_a, in_b = in_a & (m[:, None] < M), (N > n[None, :]) & in_b
        if WALK != "pointers":
            pa, pb = a + m[:, None] * a_m + k[None, :] * a_k, b + k[:, None] * b_k + n[None, :] * b_n
        acc += tl.dot(tl.load(pa, in_a, 0.0), tl.load(pb, in_b, 0.0))
        iteration += 1
        if WALK == "pointers":
            pa, pb = pa + B * a_k, pb + B * b_k
        elif WALK == "bases":
            a, b = a + B * a_k, b + B * b_k
        else:
            k += B
    m, n = tm * B + tl.arange(0, B), tn * B + tl.arange(0, B)
    tl.store(c + m[:, None] * N + n[None, :], tl.maximum(acc, 0), (m[:, None] < M) & (n[None, :] < N))


def opened_matmul(transposed=False, **style):
    M, N, K = 24, 40, 56
    strides = dict(a_m=1, a_k=M, b_k=1, b_n=K) if transposed else dict(a_m=K, a_k=1, b_k=N, b_n=1)
    arrays = dict(a=numbers(M * K), b=numbers(K * N), c=numbers(M * N))
    return opened(matmul, (6,), **arrays, M=M, N=N, K=K, **strides, **style)


def assert_blocks_of_arguments(loop):
    assert [type(result.type) for result in loop.results] == [TileType], "only the accumulator is carried"
    loads = [op for op in loop.walk() if op.kind is ops.LOAD]
    assert len(loads) == 2
    for load in loads:
        window = load["pointer"].defined_by(ops.WINDOW)
        assert window and load.attrs["width"] == 8 and len(load.operands) == 1
        base = window["base"].op["pointer"] if window["base"].op else window["base"]  # plus what wrapping takes off
        assert all(value.op is None and not value.block.parent for value in (base, *window.group("sizes")))


@pytest.mark.parametrize("walk", ["pointers", "bases", "indices"])
@pytest.mark.parametrize("edge", ["mask", "int64", "wrap", "hinted wrap", "where", "clamp"])
def test_matmul_loads_become_blocks_of_the_arguments(edge, walk):
    ir = opened_matmul(walk == "bases", EDGE=edge, WALK=walk, ASSUME="wrap" in edge)
    (loop,) = ir.find(ops.FOR)
    assert_blocks_of_arguments(loop)


def test_widened_offsets_still_give_blocks_of_the_arguments():
    ir = opened_matmul(EDGE="mask", WALK="pointers", ASSUME=False, large=True)
    assert_blocks_of_arguments(*ir.find(ops.FOR))
    assert not any(remark.missed for remark in ir.remarks)


def test_the_sign_of_a_wrapped_index_follows_from_the_mask_of_the_store():
    (loop,) = opened_matmul(EDGE="wrap", WALK="pointers", ASSUME=False).find(ops.FOR)
    assert_blocks_of_arguments(loop)


@kernelnb.jit
def column_sums(x, out, first, M, K, MASKED: tl.constexpr):
    m = first + tl.program_id(0) * B + tl.arange(0, B)
    total = tl.zeros((B,), tl.int32)
    for k in range(K):
        total += tl.load(x + (k + 1) * M + m % M)
    tl.store(out + m - first, total, m < M if MASKED else None)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("first", [-50, -3, 0, 7])
def test_a_wrap_that_may_matter_is_tested_at_run_time(first, masked):
    arrays = dict(x=numbers(4 * 24, np.int32), out=numbers(4 * 16, np.int32))
    ir = opened(column_sums, (4,), **arrays, first=first, M=24, K=3, MASKED=masked)
    is_window = [bool(load["pointer"].defined_by(ops.WINDOW)) for load in ir.find(ops.LOAD)]
    assert is_window[0] and (is_window[-1] is False or (masked and first >= 0))


@kernelnb.jit
def batched_rows(x, y, out, lengths, x_batch, x_row, D: tl.constexpr):
    batch, d = tl.program_id(0), tl.arange(0, D)
    length = tl.load(lengths + batch)
    p = x + batch.to(tl.int64) * x_batch + tl.arange(0, B)[:, None] * x_row + d[None, :]
    total = tl.zeros((B, D), tl.float32)
    for outer in range(2):
        for start in range(0, length, B):
            start = tl.multiple_of(start, B)
            total += tl.load(p, (start + tl.arange(0, B) < length)[:, None] & (outer >= 0), 1.0)
            p += B * x_row
        total += tl.load(y + d[None, :] + tl.zeros((B, 1), tl.int32))
    tl.store(out + batch * D + d, tl.sum(total, 0))


def test_nested_loops_with_loaded_lengths_carry_no_pointers():
    arrays = dict(x=numbers(2 * 96 * 32), y=numbers(32), out=numbers(64), lengths=np.int32([37, 0]))
    ir = opened(batched_rows, (2,), **arrays, x_batch=96 * 32, x_row=32, D=32)
    carried = [value for op in ir.walk() if op.has(Trait.LOOP) for value in op.results]
    assert not any(value.type.element.is_ptr() for value in carried)
    tiles = [op for op in ir.find(ops.LOAD) if op.result.type.shape]
    assert [(op.result.type.shape, op.attrs["width"]) for op in tiles] == [((1, 32), 8), ((16, 32), 8)]
    assert all(op["pointer"].defined_by(ops.WINDOW) for op in tiles)


@kernelnb.jit
def dequantise(packed, scales, out, N, K, GROUP: tl.constexpr, SHIFT: tl.constexpr):
    k, n = tl.arange(0, 32), tl.program_id(0) * B + tl.arange(0, B)
    p = packed + (k >> 3 if SHIFT else k // 8)[:, None] * N + n[None, :]
    for iteration in range(K // 32):
        row = iteration * 32 + k
        weights = tl.load(p) >> (row % 8 * 4)[:, None] & 15
        scale = tl.load(scales + (row // GROUP)[:, None] * N + n[None, :])
        tl.store(out + row[:, None] * N + n[None, :], weights * scale)
        p += 4 * N


@pytest.mark.parametrize("group,shift", [(16, False), (64, True), (96, False)])
def test_packed_words_and_scales_are_loaded_once(group, shift):
    arrays = dict(packed=numbers(16 * 32, np.int32), scales=numbers(8 * 32), out=numbers(128 * 32))
    loads = opened(dequantise, (2,), **arrays, N=32, K=128, GROUP=group, SHIFT=shift).find(ops.LOAD)
    assert [load.result.type.shape for load in loads] == [(4, 16), (max(32 // group, 1), 16)]
    assert all(load["pointer"].defined_by(ops.WINDOW) for load in loads)


@kernelnb.jit
def banded(x, out, start, low, high):
    r, c = tl.arange(0, 4)[:, None] + start, tl.arange(0, 32)[None, :]
    inside = (r - 3 < high) & (r - 3 <= high) & (r >= low)
    tl.store(out + r * 32 + c, tl.load(x + r * 32 + c, inside, -1))


@pytest.mark.parametrize("low,high", [(-(2**31), 2**31 - 1), (-(2**30), 2), (3, 2**31 - 1), (2**31 - 1, -(2**31))])
def test_bounds_at_the_ends_of_int32_do_not_overflow(run, low, high):
    x, out, row = numbers(256, np.int32), np.zeros((8, 32), np.int32), np.arange(2, 6)[:, None]
    run(banded[(1,)], x, out, 2, low, high)
    np.testing.assert_array_equal(out[2:6], np.where((row - 3 < high) & (row >= low), x.reshape(8, 32)[2:6], -1))


@kernelnb.jit
def entropy(x, out, n, BLOCK: tl.constexpr):
    top, total, weighted = float("-inf"), 0.0, 0.0
    for start in range(0, n, BLOCK):
        c = start + tl.arange(0, BLOCK)
        v = tl.load(x + tl.program_id(0) * n + c, c < n, -1e30)
        new_top = tl.maximum(top, tl.max(v))
        fade, p = tl.exp(top - new_top), tl.exp(v - new_top)
        top, total, weighted = new_top, total * fade + tl.sum(p), weighted * fade + tl.sum(p * v)
    tl.store(out + tl.program_id(0), top + tl.log(total) - weighted / total)


@pytest.mark.parametrize("n", [100, 1024, 1301])
def test_online_sums(run, n):
    x, out = aligned(np.random.default_rng(n).normal(0, 2, 2 * n).astype(np.float32)), np.zeros(2, np.float32)
    run(entropy[(2,)], x, out, n, BLOCK=512)
    p = np.exp(x.astype(np.float64)).reshape(2, n)
    p /= p.sum(1, keepdims=True)
    np.testing.assert_allclose(out, -(p * np.log(p)).sum(1), rtol=1e-5)


def expression(choice, depth, leaves):
    "The source of a random integer expression, which favours what the analyses reason about."
    if depth == 0:
        return choice(leaves)
    inner, other = expression(choice, depth - 1, leaves), expression(choice, choice(range(depth)), leaves)
    power, scalar = choice([2, 4, 8, 16]), choice(["n", "s", "t", "8", "3", "(pid * 16)"])
    forms = [f"{inner} + {other}"] * 3 + [f"{inner} - {other}", f"{inner} + {scalar}", f"{inner} - {scalar}"]
    forms += [f"{inner} * {choice([power, 'n'])}", f"{inner} // {power}", f"{inner} % {choice([power, 'n', 24])}"]
    forms += [f"{inner} >> {choice([1, 2])}", f"{inner} & {power - 1}", f"tl.minimum({inner}, {scalar})"]
    forms += [
        f"tl.where({inner} < {scalar}, {inner}, {other})",
        f"({inner} + t * 0).to(tl.{choice(['int8', 'int64'])}) + t * 0",
    ]
    return f"({choice(forms)})"


def random_access(seed):
    choice = random.Random(seed).choice
    leaves = ["c", "c", "c", "r", "(r * n)", "(pid * 16 + c)", "(t + c)", "(t + r)", "walk", "(r * 16 + c)"]

    def condition():
        limit = choice(["n", "s", "(n - t)", "8", "0", expression(choice, 1, leaves)])
        return f"({expression(choice, choice([0, 0, 1]), leaves)} {choice(['<', '<', '<=', '>', '>='])} {limit})"

    mask = " & ".join(["everywhere", *(condition() for _ in range(choice([0, 1, 1, 2, 3])))])
    return f"""
def kernel(x, out, n, s):
    pid, r, c = tl.program_id(0), tl.arange(0, 4)[:, None], tl.arange(0, 16)[None, :]
    walk, everywhere = c + {choice(["0", "n", "s"])}, tl.full((4, 16), True, tl.int1)
    p = x + 2**19 + (r * {choice(["0", "n", "16"])} + c * {choice([0, 0, 0, 1])})
    for t in range({choice(["0, n, 16", "s, n, 8", "0, 3", "n, 0, -16", "4, 40, 12"])}):
        t = t + tl.zeros((), tl.int32)
        v = tl.load(p + ({expression(choice, choice([1, 2, 2, 3]), leaves)}).to(tl.int32), {mask}, {choice([0, 7])})
        at = out + pid * 64 + r * 16 + c
        tl.store(at, tl.load(at) * 3 + v + ({expression(choice, 2, leaves)}).to(tl.int32))
        p += {choice(["0", "16", "n", "t", "2"])}
        walk += {choice(["16", "4", "-8"])}
"""


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 1200), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_random_addresses_and_masks_keep_their_meaning(seeds):
    "The interpreter also checks each claimed width against the real addresses."
    x = aligned(np.arange(2**20, dtype=np.int32))
    for seed in seeds:
        n, s = (32, 40, 21)[seed % 3], (-16, -3, 4, 16)[seed % 4]
        try:
            opened(
                kernel_of(source := random_access(seed)), (2,), seed % 5 == 0, x=x, out=numbers(128, np.int32), n=n, s=s
            )
        except Exception as error:
            error.add_note(f"seed {seed}, n={n}, s={s}:{source}")
            raise
