"""`num_ctas=2` on Blackwell: programs divided between two blocks, which multicast or make their dots together."""

import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl
from kernelnb.base.targets import find_target
from kernelnb.kernels.blocks import matmul_scaled_problem
from kernelnb.kernels.gallery import CASES
from tests.runtime.test_drivers import with_mock
from tests.support.simulator_cases import KERNELS, paired, scaled
from tests.support.triton_harness import launcher
from tests.support.yardstick_cases import load_kernels

slow = pytest.mark.slow


def sharing(compiled):
    if compiled.grep(r"mma\.cta_group::2"):
        return "two-CTA"
    return "multicast" if compiled.grep(r"tensor.*multicast") else ("one block", "nothing")[compiled.metadata.split]


@pytest.mark.parametrize(
    "rows, columns, transposed, options, expected",
    [
        (256, 32, True, dict(K=0), "two-CTA"),
        pytest.param(256, 256, False, dict(programs=3, num_warps=8), "two-CTA", marks=slow),
        pytest.param(512, 64, True, dict(num_stages=3, K=64), "two-CTA", marks=slow),
        pytest.param(128, 128, False, dict(programs=3), "multicast", marks=slow),
        pytest.param(256, 64, False, {}, "nothing", marks=slow),
        pytest.param(256, 64, True, dict(clusters=False), "nothing", marks=slow),
        pytest.param(256, 64, True, dict(bulk_copies=False), "nothing", marks=slow),
        pytest.param(64, 64, True, {}, "one block", marks=slow),
    ],
)
def test_shapes(rows, columns, transposed, options, expected):
    case = paired(rows, columns, transposed, find_target("sm_103"), None, **options)
    with kernelnb.simulate("sm_103"):
        compiled = launcher(load_kernels("kernelnb", KERNELS), case)()
    case.check()
    assert sharing(compiled) == expected and compiled.binary


@slow
@pytest.mark.parametrize(
    "name, tile, expected",
    [
        ("matmul_ragged", dict(BM=256, BN=128), "two-CTA"),
        ("matmul_fp8", dict(BM=256, BN=64), "two-CTA"),
        ("matmul_scaled", dict(BM=256), "nothing"),
        ("attention", dict(BM=128), "nothing"),
        ("matmul_persistent", dict(BM=128), "one block"),
    ],
)
def test_gallery(name, tile, expected):
    problem = matmul_scaled_problem(256, 128, 256, "e2m1", "e2m1") if name == "matmul_scaled" else CASES[name].small()
    with kernelnb.simulate("sm_100"):
        compiled = problem.launch(problem.configs[0] | tile | dict(num_ctas=2))
    problem.check()
    assert sharing(compiled) == expected and compiled.binary


@slow
def test_block_scales_by_tma():
    case = scaled("e4m3", "e4m3", 32, 128, True, find_target("sm_100"), None, M=256)
    case.options["num_ctas"] = 2
    with kernelnb.simulate("sm_100"):
        compiled = launcher(load_kernels("kernelnb", KERNELS), case)()
    case.check()
    assert sharing(compiled) == "multicast" and compiled.binary


@kernelnb.jit
def epilogue(a, b, out, more, counter, HOW: tl.constexpr):
    m, k = tl.arange(0, 128), tl.arange(0, 16)
    rows = tl.multiple_of(tl.program_id(0) * 128 + m, 128)
    product = tl.dot(tl.load(a + rows[:, None] + k[None, :] * 256), tl.load(b + k[:, None] * 16 + k[None, :]))
    if HOW == "branch" and tl.program_id(0) == tl.num_programs(0) - 1:
        product = -product
    tl.store(out + rows[None, :] + k[:, None] * 256, (tl.cumsum(product, 0) if HOW == "scan" else product).T)
    if HOW == "rows":
        tl.store(more + rows, tl.sum(product, 1))
    if HOW == "columns":
        tl.store(more + tl.program_id(0) * 16 + k, tl.sum(product, 0))
    if HOW == "atomic":
        tl.atomic_add(counter, 1)


@pytest.mark.parametrize("how, blocks", [("branch", 2), ("rows", 2), ("scan", 1), ("columns", 1), ("atomic", 1)])
def test_a_divided_program_means_the_same(how, blocks):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float16) for shape in [(16, 256), (16, 16)])
    results = []
    for place in (None, "sm_100"):
        results.append(arrays := [np.zeros((16, 256), np.float32), np.zeros(256, np.float32), np.zeros(1, np.int32)])
        with kernelnb.simulate(place):
            compiled = epilogue[(2,)](a, b, *arrays, how, num_ctas=2)
    np.testing.assert_equal(*results)
    assert compiled.metadata.num_ctas == blocks


@slow
def test_the_interpreter_agrees_after_every_pass():
    problem = CASES["matmul_descriptors"].small()
    config = dict(BM=256, BN=128, BK=64, num_ctas=2)
    assert not kernelnb.find_fault(problem.kernel, problem.grid(config), **problem.arguments, **config, target="sm_100")


@slow
def test_through_the_driver():
    script = """from tests.support.mock_gpu import install; install("sm_100")
from tests.nvidia.test_pairs import *
from tests.support.gpu import run_on_gpu
case = paired(256, 64, True, find_target("sm_100"), None, programs=3)
print(sharing(launcher(load_kernels("kernelnb", KERNELS), case)(run_on_gpu))); case.check()"""
    assert "two-CTA" in with_mock("sm_100", "-c", script)
