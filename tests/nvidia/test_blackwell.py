"""The Blackwell back end, in the interpreter after each pass, in the simulator, and before NVIDIA's assembler."""

import contextlib
from functools import partial

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

import kernelnb
import kernelnb.language as tl
from kernelnb.base.memory import region_of
from kernelnb.base.targets import find_target
from kernelnb.interpreter.run import interpret
from kernelnb.ir.parser import parse
from kernelnb.ir.printer import to_text
from kernelnb.kernels.blocks import matmul_scaled_problem
from kernelnb.kernels.gallery import CASES
from tests.nvidia.compare_blackwell import COLUMNS, LIMIT, ROWS, compare
from tests.support.gpu import run_on_gpu
from tests.support.simulator_cases import KERNELS, expert, scaled
from tests.support.triton_harness import launcher
from tests.support.yardstick_cases import load_kernels

FORMATS = dict(
    mxfp8=("e4m3", "e5m2", 32), mxfp4=("e2m1", "e2m1", 32), nvfp4=("e2m1", "e2m1", 16),
    mixed=("e4m3", "e2m1", 32), mixed_the_other_way=("e2m1", "e5m2", 32),
)  # fmt: skip
SCALED = {name: partial(matmul_scaled_problem, 128, 128, 640, *formats) for name, formats in FORMATS.items()}
PROBLEMS = {name: case.small for name, case in CASES.items()} | SCALED
ON_TENSOR_CORES = [*SCALED, "matmul_sparse", "matmul_ragged", "matmul_fp8", "matmul_persistent", "matmul_grouped"]
ON_TENSOR_CORES += ["attention_causal", "attention_backward"]


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["sm_100", "sm_120"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_right_and_accepted_by_the_assembler(name, chip):
    problem = PROBLEMS[name]()
    with kernelnb.simulate(chip):
        compiled = problem.launch()
    problem.check()
    assert chip == "sm_100" or not compiled.grep("tcgen05")
    assert chip == "sm_120" or name not in ON_TENSOR_CORES or compiled.grep(r"tcgen05\.mma")
    assert name not in SCALED or compiled.grep("block_scale")
    pytest.importorskip("cuda.bindings")
    assert compiled.asm["cubin"][:4] == b"\x7fELF"


@pytest.mark.slow
@pytest.mark.parametrize("stages", [1, 2, 4])
@pytest.mark.parametrize("name", ["mixed", "matmul_sparse", "matmul_persistent", "matmul_ragged", "attention_causal"])
def test_fed_by_the_pipeliner(name, stages):
    problem = PROBLEMS[name]()
    with kernelnb.simulate("sm_100"):
        compiled = problem.launch(
            problem.configs[-1] | dict(num_stages=stages, bulk_copies=stages == 1, exact_options=True)
        )
    problem.check()
    assert compiled.metadata.threads == 32 * compiled.metadata.num_warps


@pytest.mark.parametrize("bulk", [True, False])
@pytest.mark.parametrize(
    "name", ["mixed", *(pytest.param(name, marks=pytest.mark.slow) for name in ("matmul_persistent", "attention"))]
)
def test_the_interpreter_runs_every_step(name, bulk):
    problem = PROBLEMS[name]()
    config, started = problem.configs[0] | dict(bulk_copies=bulk), False
    for step, kernel in problem.compile("sm_100", config).steps():
        if started := started or step == "place_accumulators":
            problem = PROBLEMS[name]()
            values = {parameter.name: problem.arguments[parameter.name] for parameter in kernel.parameters}
            regions = [region_of(*item) for item in values.items() if isinstance(item[1], np.ndarray)]
            numbers = [value.ctypes.data if isinstance(value, np.ndarray) else value for value in values.values()]
            interpret(kernel, problem.grid(config), numbers, regions)
            problem.check()
    assert to_text(parse(text := to_text(kernel))) == text


@kernelnb.jit
def product(a, b, out, K, M: tl.constexpr, N: tl.constexpr, BK: tl.constexpr, TRANSPOSED: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, BK)
    total = tl.load(out + m * N + n)
    for start in range(0, K, BK):
        left = tl.load(a + (m + (start + k[None, :]) * M if TRANSPOSED else m * 3 * BK + start + k[None, :]))
        total = tl.dot(left, tl.load(b + (start + k[:, None]) * N + n), total, out_dtype=total.dtype)
    tl.store(out + m * N + n, total)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("type", "result", "M", "N", "BK", "warps", "transposed"),
    [
        (np.float16, np.float32, 256, 128, 16, 4, True),
        (np.float16, np.float32, 256, 64, 32, 16, False),
        (np.float16, np.float32, 128, 512, 16, 16, False),
        (np.float16, np.float32, 64, 8, 16, 32, True),
        (np.float16, np.float16, 128, 16, 16, 8, False),
        (np.float32, np.float32, 64, 64, 64, 8, True),
        (np.int8, np.int32, 128, 32, 64, 4, True),
        (np.uint8, np.int32, 64, 16, 32, 4, False),
    ],
)
def test_shapes(type, result, M, N, BK, warps, transposed):
    random = np.random.default_rng(0)
    a, b = (
        random.integers(0 if type is np.uint8 else -3, 4, shape).astype(type) for shape in [(M, 3 * BK), (3 * BK, N)]
    )
    for K in (0, BK, 3 * BK):
        out = np.ones((M, N), result)
        with kernelnb.simulate("sm_100"):
            compiled = product[(1,)](a.T.copy() if transposed else a, b, out, K, M, N, BK, transposed, num_warps=warps)
        np.testing.assert_array_equal(out, 1 + a[:, :K].astype(int) @ b[:K].astype(int))
    assert compiled.grep(r"tcgen05\.mma")


def run_expert(case):
    with kernelnb.simulate("sm_100"):
        compiled = launcher(load_kernels("kernelnb", KERNELS), case)()
    case.check()
    return compiled, " ".join(remark.message for remark in compiled.remarks)


@pytest.mark.parametrize("bulk", [True, False])
def test_a_gather_is_pipelined_and_a_scatter_clipped(bulk):
    compiled, messages = run_expert(expert(num_stages=3, bulk_copies=bulk))
    assert messages.count(f"2 iterations ahead, by {'TMA' if bulk else 'asynchronous copies'}") == 2
    assert "runs on into the next iteration" in messages
    assert bool(compiled.grep("gather4")) == bool(compiled.grep("scatter4")) == bulk
    pytest.importorskip("cuda.bindings")
    assert compiled.asm["cubin"][:4] == b"\x7fELF"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        *(dict(num_stages=stages, iterations=iterations) for stages in (1, 2, 4) for iterations in (0, 1, 6)),
        dict(rows=128, BK=128, num_warps=8, num_stages=2),
        dict(rows=16, BK=16, num_warps=1),
        dict(rows=16, BK=64, num_warps=8, moving=True),
        dict(rows=256, BK=16, index=np.int64, moving=True, num_stages=4),
    ],
    ids=str,
)
def test_gathers_of_every_shape(options):
    compiled, _ = run_expert(expert(**options))
    assert compiled.grep("gather4") and compiled.grep("scatter4")


@kernelnb.jit
def multiply_add(x, y, z):
    at = tl.arange(0, 512)
    tl.store(z + at, tl.load(x + at) * tl.load(y + at) + tl.load(z + at))


@pytest.mark.parametrize("fusion", [True, False])
def test_floats_go_in_pairs_only_where_they_may_fuse(fusion):
    "The assembler makes one `FFMA2` even of `mul.rn.f32x2` and `add.rn.f32x2`."
    x, z = np.full(512, 1 + 2**-12, np.float32), np.full(512, -1 - 2**-11, np.float32)
    with kernelnb.simulate("sm_100"):
        compiled = multiply_add[(1,)](x, x, z, enable_fp_fusion=fusion)
    assert bool(compiled.grep("f32x2")) == fusion and (z == 2**-24 * fusion).all()


@kernelnb.jit
def move_rows(x, out, rows, column, START: tl.constexpr, WIDTH: tl.constexpr):
    index = tl.load(rows + tl.arange(0, 8))
    source = tl.make_tensor_descriptor(x + START if START else x, [15, 64], [64, 1], [1, WIDTH])
    target = tl.make_tensor_descriptor(out, [16, 64], [64, 1], [1, WIDTH])
    for step in range(2):
        target.scatter(source.gather(index, column + 16 * step), index + step, column + 16 * step)


@pytest.mark.parametrize(
    ("column", "start", "width", "in_place", "forms"),
    [
        (16, 0, 32, False, "gather4 scatter4"),
        (-16, 0, 32, False, "gather4 scatter4"),
        (3, 0, 32, False, ""),
        (16, 64, 32, False, "scatter4"),
        (16, 0, 4, False, ""),
        (16, 0, 32, True, "gather4"),
    ],
)
def test_rows_that_the_engine_cannot_take(column, start, width, in_place, forms):
    x, rows = np.arange(1024, dtype=np.float32).reshape(16, 64), np.int32([3, 4, 14, -1, 15, 9, 0, 7])
    results = []
    for place in (contextlib.nullcontext(), kernelnb.simulate("sm_100")):
        results.append(out := x.copy() if in_place else np.zeros_like(x))
        with place:
            compiled = move_rows[(1,)](out if in_place else x, out, rows, column, start, width)
    np.testing.assert_array_equal(*results)
    assert out[4, 16 + max(column, 0)] == x[3 + start // 64, 16 + max(column, 0)]
    assert [form for form in ("gather4", "scatter4") if compiled.grep(form)] == forms.split()


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_no_figure_is_far_over_tritons(name):
    assert [column for column, ours, theirs in zip(COLUMNS, *compare(name)) if ours > LIMIT * theirs] == []


@pytest.mark.gpu
@pytest.mark.parametrize("name", SCALED)
def test_scaled_dots_on_the_gpu(name):
    "Against a float64 reference. On Hopper they are unpacked."
    problem = SCALED[name]()
    config = problem.configs[0]
    run_on_gpu(problem.kernel[problem.grid(config)], **problem.arguments, **config)
    problem.check()


@pytest.mark.slow
@pytest.mark.parametrize("bulk", [True, False])
def test_scales_in_the_tensor_cores_own_order(bulk):
    case = scaled("e2m1", "e2m1", 16, 256, True, find_target("sm_100"), None)
    case.options["bulk_copies"] = bulk
    with kernelnb.simulate("sm_100"):
        compiled = launcher(load_kernels("kernelnb", KERNELS), case)()
    case.check()
    assert not bulk or compiled.metadata.threads == 192 and not compiled.grep(r"ld\.global")


@kernelnb.jit
def half_scaled(a, scale, b, out):
    m, n, k = tl.arange(0, 256)[:, None], tl.arange(0, 16)[None, :], tl.arange(0, 128)
    scales = tl.load(scale + tl.arange(0, 4)[:, None] * 256 + m.T).T
    left, right = tl.load(a + m * 128 + k[None, :]), tl.load(b + k[:, None] * 16 + n)
    tl.store(out + m * 16 + n, tl.dot_scaled(left, scales, "e4m3", right, None, "e4m3"))


def test_transposed_scales_on_one_side_only():
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(float8_e4m3fn) for shape in [(256, 128), (128, 16)])
    scale, outs = random.integers(125, 130, (4, 256), np.uint8), np.zeros((2, 256, 16), np.float32)
    with kernelnb.simulate("sm_100"):
        compiled = half_scaled[(1,)](a, scale, b, outs[0])
    *_, (_, kernel) = compiled.steps()
    assert compiled.grep("block_scale") and "relabel_buffer" in to_text(kernel)
    arrays = dict(a=a, scale=scale, b=b, out=outs[1])
    interpret(kernel, (1,), [x.ctypes.data for x in arrays.values()], [region_of(*item) for item in arrays.items()])
    expected = a.astype(np.float64) * 2.0 ** (scale.T.repeat(32, 1) - 127.0) @ b.astype(np.float64)
    np.testing.assert_array_equal(outs, [expected] * 2)
