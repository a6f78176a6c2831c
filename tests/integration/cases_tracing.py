"""Kernels made by `kernelnb.jit`, inside `torch.compile`, with no switch. `test_enable.py` runs these."""

from typing import NamedTuple

import pytest
import torch
from torch.library import triton_op, wrap_triton

import kernelnb as triton
import kernelnb.language as tl
from kernelnb.tools.tensor_descriptor import TensorDescriptor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BACKEND = "inductor" if DEVICE == "cuda" else "aot_eager"


@triton.jit
def negate(x):
    return -x


@triton.jit
def scale(x, y, s, n, THEN: tl.constexpr = None, TYPE: tl.constexpr = tl.float32, B: tl.constexpr = 32):
    i = tl.program_id(0) * B + tl.arange(0, B)
    value = (tl.load(x + i, i < n) * s).to(TYPE)
    tl.store(y + i, value if THEN is None else THEN(value), i < n)


tuned = triton.autotune([triton.Config({"B": 16}), triton.Config({"B": 64})], ["n"])(
    triton.heuristics({"s": lambda args: args["n"] + 1})(scale)
)


class Pair(NamedTuple):
    source: torch.Tensor
    result: TensorDescriptor


@triton.jit
def move(pair):
    pair.result.store([0], tl.load(pair.source + tl.arange(0, 16)))


def plain(x):
    y = torch.empty_like(x)
    scale[(triton.cdiv(x.numel(), 32),)](x * 2, y, 3.0, x.numel(), num_warps=2)
    return y + 1


def constants(x):
    y = torch.empty_like(x)
    scale[lambda meta: (triton.cdiv(meta["n"], meta["B"]),)](x, y, 1.0, len(x), THEN=negate, TYPE=tl.int32)
    return y


def wrapped(x):
    y = torch.empty_like(x)
    tuned[lambda meta: (triton.cdiv(len(x), meta["B"]),)](x, y, n=len(x))
    return y


def in_place(x):
    y = x.clone()
    scale[(triton.cdiv(len(x), 32),)](y[1:], y[1:], 2.0, len(x) - 1)
    return y


def nested(x):
    y = torch.zeros_like(x)
    move[(1,)](Pair(x, TensorDescriptor(y, [len(y)], [1], [16])))
    return y


@triton_op("kernelnb_tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    wrap_triton(scale)[(triton.cdiv(len(x), 32),)](x, y, 3.0, x.shape[0])
    return y


@pytest.mark.parametrize("function", [plain, constants, wrapped, in_place, nested, lambda x: triple(x) + 1])
def test_one_graph_with_the_eager_result(function):
    torch._dynamo.reset()
    compiled = torch.compile(function, fullgraph=True, backend=BACKEND)
    for n in (64, 100, 133):
        x = 5 * torch.randn(n, device=DEVICE)
        assert (want := function(x)).any()
        torch.testing.assert_close(compiled(x), want)


def test_an_input_that_is_only_read_may_need_a_gradient():
    def function(x):
        scale[(1,)](x, y := torch.empty_like(x), 2.0, 8)
        return (x * y.detach()).sum()

    x = torch.arange(8.0, device=DEVICE, requires_grad=True)
    torch.compile(function, fullgraph=True, backend=BACKEND)(x).backward()
    assert x.grad.tolist() == list(range(0, 16, 2))


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_cuda_graphs():
    compiled = torch.compile(wrapped, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        torch.testing.assert_close(compiled(x := torch.randn(100, device=DEVICE)), x * 101)
