"""`find_nan` on planted faults, and on kernels whose infinities and NaNs are harmless."""

import ml_dtypes
import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl
from kernelnb.kernels.gallery import CASES


@kernelnb.jit
def planted(x, out, FAULT: tl.constexpr):
    i = tl.arange(0, 16)
    at = (tl.program_id(0) * 16 + i[:, None]) * 16 + i[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for _ in range(3):
        a = tl.load(x + at).to(tl.float32)
        harmless = tl.where(a < 0, tl.log(-a), 0.0)
        if FAULT == "log":
            a = tl.log(a - 2)  # log
        elif FAULT == "sqrt":
            a = tl.sqrt(a - 3)  # sqrt
        elif FAULT == "div":
            a = (a - 2) / (a - 2)  # div
        elif FAULT == "cast":
            a = (140000 / a).to(tl.float16).to(tl.float32)  # cast
        elif FAULT == "sub":
            a = tl.where(a == 2, float("-inf"), a)
            a = a - tl.minimum(a, 0.0)  # sub
        total = tl.dot(tl.trans(a + harmless), tl.full((16, 16), 1, tl.float32), total)
    tl.store(out + at, tl.cumsum(total, 0) / tl.sum(total, 1)[:, None])


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("fault", ["log", "sqrt", "div", "cast", "sub", None])
def test_a_planted_fault_is_found(fault, dtype):
    x, out = np.full((3, 16, 16), 5, dtype), np.zeros((3, 16, 16), np.float32)
    x[1, 3, 7] = 2
    found = kernelnb.find_nan(planted, (3,), x, out, fault)
    assert not out.any()
    if fault is None:
        assert found is None
    else:
        assert found.location.text.endswith(f"# {fault}") and found.op == fault
        assert (found.program, found.element) == ((1, 0, 0), (3, 7))


@pytest.mark.parametrize("name", [name for name in CASES if "attention" in name or "softmax" in name])
def test_masked_scores_are_not_reported(name):
    problem = CASES[name].small()
    config = problem.configs[0]
    assert kernelnb.find_nan(problem.kernel, problem.grid(config), **problem.arguments, **config) is None


@kernelnb.jit
def scaled(x, factor):
    tl.store(x, tl.load(x) * factor)


def test_scalars_and_arguments():
    x = np.zeros(1, np.float32)
    assert "from 0, inf" in repr(kernelnb.find_nan(scaled, (1,), x, float("inf"))).replace("factor = ", "")
    assert np.isnan(kernelnb.find_nan(scaled, (1,), x, float("nan")).value)
    assert kernelnb.find_nan(scaled, (1,), x + 1, float("inf")) is None
