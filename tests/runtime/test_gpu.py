"""The launcher on a real GPU (`-m gpu`), or on the stand-in driver of `tests/support/mock_gpu.py`."""

import collections
import contextlib
import copy
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import kernelnb as triton
import kernelnb.language as tl
from kernelnb import to_device
from kernelnb.base.errors import LaunchError
from kernelnb.kernels.gallery import CASES
from kernelnb.runtime.jit import JITFunction
from kernelnb.runtime.launching import CompiledKernel
from kernelnb.runtime.places import get_device
from kernelnb.runtime.racing import Race
from kernelnb.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.gpu
MOCK = "MOCK_GPU" in os.environ
hardware = pytest.mark.skipif(MOCK, reason="needs a real GPU")
DEVICE = "cpu" if MOCK else "cuda"
GAIN = tl.constexpr(2)
REPEATS = range(3)  # the first launch writes a shortcut, the second leaves a plan and the third follows it


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not MOCK and not torch.cuda.is_available():
        pytest.skip("torch was built without GPU support")
    return torch


@pytest.fixture
def general_launches(monkeypatch):
    """A list that grows by one for each launch that takes the general path."""
    seen, describe = [], JITFunction.describe
    monkeypatch.setattr(JITFunction, "describe", lambda *args, **kwargs: seen.append(1) or describe(*args, **kwargs))
    return seen


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


def test_device_array_round_trip():
    data = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for array in (data, data.T, data[:, ::2], data.astype(ml_dtypes.bfloat16), data[:0], data[0, 0, 1]):
        assert np.array_equal(to_device(array).numpy(), array)
    assert to_device(data.T).strides == data.T.strides


def test_cached_launches_skip_the_general_path(general_launches):
    data = np.arange(1000, dtype=np.float32)
    for _ in range(5):
        x, out = to_device(data), to_device(data * 0)
        compiled = add[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](x, x, out, 1000, BLOCK=256, num_warps=2)
        assert np.array_equal(out.numpy(), 2 * data)
    assert len(general_launches) <= 2 and compiled.target is get_device().target and compiled.n_regs > 0


@triton.jit
def scalars(out, flag, small: tl.int8, half: tl.float16, n, wide, x, double: tl.float64, one):
    values = flag, small, half, n, wide, x, double, one
    for i in tl.static_range(8):
        tl.store(out + i, values[i].to(tl.float64))


@triton.jit
def scale(out, factor, offset):
    tl.store(out, factor + offset)


def test_every_kind_of_scalar():
    out = to_device(np.zeros(8))
    for _ in REPEATS:
        scalars[(1,)](out, True, -5, 1.5, -(2**31), 2**40 + 1, 0.25, 1 / 3, 1)
        assert out.numpy().tolist() == [1, -5, 1.5, -(2**31), 2**40 + 1, 0.25, 1 / 3, 1]
    out = to_device(np.zeros(1, np.float32))
    for factor, offset, expected in [
        (0.5, 3, 3.5),
        (1e300, 3, np.inf),
        (0.5, 1, 1.5),
        (2, 2**33, 2**33),
        (0.5, np.int64(7), 7.5),
    ]:
        for _ in REPEATS:
            scale[(1,)](out, factor, offset)
            assert out.numpy()[0] == expected


@triton.jit
def where_am_i(out):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    tl.store(
        out + (z * tl.num_programs(1) + y) * tl.num_programs(0) + x, x + 10 * y + 100 * z + 1000 * tl.num_programs(2)
    )


@pytest.mark.parametrize("grid", [(3,), (2, 3), (2, 1, 3), [2, 2], (np.int64(2),), (0,), (2, 0)], ids=str)
def test_grids(grid):
    x, y, z = (*grid, 1, 1)[:3]
    expected = [i + 10 * j + 100 * k + 1000 * z for k in range(z) for j in range(y) for i in range(x)]
    for _ in REPEATS:
        where_am_i[grid](out := to_device(np.zeros(6, np.int32)))
        assert out.numpy().tolist() == expected + [0] * (6 - len(expected))


def test_bad_launches_are_refused_on_the_fast_path_too():
    out = to_device(np.zeros(6, np.int32))
    for _ in REPEATS:
        where_am_i[(1,)](out)
    for grid in [(-1,), (1.5,), 3, (), (1, 1, 1, 1), (1, 70000), (2**31,)]:
        with pytest.raises(LaunchError, match="grid") as caught:
            where_am_i[grid](out)
        assert "where_am_i[grid](out)" in str(caught.value)
    for args, kwargs, words in [((), {}, "not given"), ((out, 1), {}, "takes 1"), ((out,), dict(warps=2), "neither")]:
        with pytest.raises(LaunchError, match=words):
            where_am_i[(1,)](*args, **kwargs)
    with pytest.raises(LaunchError, match="`y` is on the host and `x` is on GPU"):
        add[(1,)](out, np.zeros(6, np.int32), out, 6, BLOCK=8)


def test_a_launcher_that_is_kept_gets_the_fast_path_and_sees_edits(monkeypatch):
    general, launch = [], JITFunction._launch
    monkeypatch.setattr(JITFunction, "_launch", lambda *args: general.append(1) or launch(*args))
    kernel, out = triton.jit(where_am_i.fn), to_device(np.zeros(1, np.int32))
    kept = kernel[(1,)]
    for _ in range(6):
        before = kept(out)
    assert len(general) == 2 and out.numpy().item() == 1000
    later, kernel.pipeline = kernel[(1,)], triton.drop_pass("recover_windows")
    assert all(each(out).job.passes != before.job.passes for each in (kept, later) * 3)


Pair = collections.namedtuple("Pair", "array stride")


@triton.jit
def gather(pair, bias, out, f: tl.constexpr):
    i = tl.arange(0, 8)
    x = f(tl.load(pair.array + i * pair.stride))
    if bias is not None:
        x += tl.load(bias + i)
    tl.store(out + i, x)


@triton.jit
def gain(x):
    return x * GAIN


def test_tuples_none_functions_and_globals(monkeypatch):
    data = np.arange(32, dtype=np.int32)
    x, out = to_device(data), to_device(data[:8])
    for factor, stride, bias in [(2, 1, None), (2, 3, x), (2, 3, None), (5, 3, None), (5, 1, x)]:
        monkeypatch.setitem(globals(), "GAIN", tl.constexpr(factor))
        for _ in REPEATS:
            gather[(1,)](Pair(x, stride), bias, out, gain)
            assert np.array_equal(out.numpy(), factor * data[::stride][:8] + (data[:8] if bias else 0))


def test_launches_from_many_threads():
    x = to_device(np.ones(256, np.float32))

    def work(n):
        out = to_device(np.zeros(256, np.float32))
        for _ in range(4 if MOCK else 200):
            add[(1,)](x, out, out, n, BLOCK=256)
        return out.numpy().sum() / (4 if MOCK else 200)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(16, 257, 16))) == list(range(16, 257, 16))
    out = to_device(np.zeros(256, np.float32))
    with ThreadPoolExecutor(1) as fresh:  # a thread whose first call to the driver is a launch
        fresh.submit(add[(1,)], x, out, out, 256, BLOCK=256).result()
    assert out.numpy().sum() == 256


def test_a_second_gpu():
    if triton.runtime.places._vendor()[0].device_count() < 2:
        pytest.skip("needs two GPUs")
    first, second = (to_device(np.ones(8, np.float32), index) for index in range(2))
    for array in [first, second] * 3:
        add[(1,)](array, array, array, 8, BLOCK=8)
    assert first.numpy()[0] == second.numpy()[0] == 8 and get_device().index == 0
    with pytest.raises(LaunchError, match="GPU 0 and `y` is on GPU 1"):
        add[(1,)](first, second, first, 8, BLOCK=8)


@triton.jit
def product(a, b, c, K):
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 64):
        total = tl.dot(a.load([0, k]), b.load([k, 0]), total)
    c.store([0, 0], total)


def test_tensor_maps_follow_their_arguments():
    random = np.random.default_rng(0)
    for rows, depth in [(64, 128), (48, 192), (48, 192), (48, 192), (48, 0), (64, 128)]:
        a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((rows, 192), (192, 64)))
        c = to_device(np.ones((rows, 64), np.float32))
        left = TensorDescriptor(to_device(a), [rows, depth], [192, 1], [64, 64])
        right = TensorDescriptor(to_device(b), [depth, 64], [64, 1], [64, 64])
        product[(1,)](left, right, TensorDescriptor.from_tensor(c, [64, 64]), depth)
        assert np.array_equal(c.numpy(), a[:, :depth].astype(np.float32) @ b[:depth])


@pytest.mark.parametrize("name", ["add", "matmul"] if MOCK else CASES)
def test_gallery(name):
    problem = CASES[name].small()
    for config in problem.configs:
        arguments = {k: to_device(v) if isinstance(v, np.ndarray) else v for k, v in problem.arguments.items()}
        problem.launch(config, arguments)
        problem.check({k: v.numpy() for k, v in arguments.items() if isinstance(v, triton.DeviceArray)})


@triton.jit
def accumulate(total, x, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 16)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total + i, tl.load(x + i, mask=i < n), mask=i < n)


def test_tuning_times_restores_and_remembers():
    configs = [triton.Config(dict(BLOCK=block), num_warps=1) for block in (16, 32, 128)]
    x, total = (to_device(np.ones(100, np.float32)) for _ in range(2))
    first, second = (triton.autotune(configs, ["n"], warmup=1, rep=2)(accumulate) for _ in range(2))
    for count, tuner in enumerate([first, first, second]):
        tuner[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](total, x, 100)
        assert (total.numpy() == 2 + count).all()
    unusable, *times = (timing[0] for timing in first.configs_timings.values())
    assert unusable == np.inf and first.configs_timings[first.best_config][0] == min(times) > 0
    assert second.configs_timings == first.configs_timings  # read from the disk


@pytest.mark.parametrize("ours", [True, False])
def test_tuning_with_the_users_timer(ours):
    calls = []

    def timer(call, quantiles):
        calls.append(call)
        return triton.testing.do_bench(call, quantiles=quantiles) if ours else call() or [1 / len(calls)] * 3

    x, total = (to_device(np.ones(100, np.float32)) for _ in range(2))
    configs = [triton.Config(dict(BLOCK=block), num_warps=1) for block in (128, 256)]
    (tuner := triton.autotune(configs, ["n"], do_bench=timer)(accumulate))[(1,)](total, x, 100)
    assert (total.numpy() == 2).all()
    assert all(call.times for call in calls) if ours else len(calls) in (2, 3) and tuner.best_config is configs[1]


def test_tuning_finds_a_winner_that_the_model_passed_over(monkeypatch):
    def turn(race, watch, entry, length):  # eight warps and one stage are best, which no model would say of this loop
        return [(1 + (entry.compiled.metadata.num_stages > 1)) * (2 - entry.compiled.metadata.num_warps / 16)]

    monkeypatch.setattr(Race, "turn", turn)
    configs = [triton.Config({}, warps, stages) for warps in (2, 4, 8) for stages in (3, 2, 1)]
    tuner, a = triton.autotune(configs, [])(product), to_device(np.ones((64, 1024), np.float16))
    c = to_device(np.zeros((64, 64), np.float32))
    blocks = [TensorDescriptor(a, *form, [64, 64]) for form in [([64, 1024], [1024, 1]), ([1024, 64], [64, 1])]]
    for _ in REPEATS:
        compiled = tuner[(1,)](*blocks, TensorDescriptor.from_tensor(c, [64, 64]), 1024)
        assert (compiled.metadata.num_warps, compiled.metadata.num_stages) == (8, 1) and (c.numpy() == 1024).all()
    assert tuner.best_config is configs[-1] and len(tuner.configs_timings) < len(configs)


@pytest.mark.parametrize("observes", [False, True])
def test_tuning_tries_plans_that_the_list_lacks(observes, monkeypatch):
    @triton.heuristics(dict(SEEN=lambda named: named["num_warps"]))
    @triton.jit
    def fill(out, BLOCK: tl.constexpr, OBSERVES: tl.constexpr, SEEN: tl.constexpr):
        tl.store(out + tl.arange(0, BLOCK), tl.extra.cuda.num_warps() if OBSERVES else SEEN)

    monkeypatch.setattr(Race, "turn", lambda race, watch, entry, length: [1 / entry.compiled.metadata.num_warps])
    configs, out = [triton.Config(dict(BLOCK=512), warps) for warps in (1, 2)], to_device(np.zeros(512, np.int32))
    for tuner in [triton.autotune(configs, [])(fill)] * 4 + [triton.autotune(configs, [])(fill)]:  # from the disk
        assert tuner[(1,)](out, OBSERVES=observes).metadata.num_warps == (2 if observes else 4)
        assert (out.numpy() == 2).all() and tuner.best_config is configs[1]


def test_heavy_spills_get_more_warps(monkeypatch):
    monkeypatch.setattr(CompiledKernel, "n_spills", property(lambda compiled: 100 * (compiled.metadata.num_warps < 8)))
    x, kernel = to_device(np.ones(1024, np.float32)), triton.jit(add.fn)
    planned = kernel.compile(x, x, x, 1024, BLOCK=1024)
    for _ in REPEATS:
        compiled = kernel[(1,)](x, x, x, 1024, BLOCK=1024)
        factor = 2 if get_device().stage == "cubin" else 1
        assert compiled.metadata.num_warps == factor * planned.metadata.num_warps
    assert (x.numpy() == 8).all()


def test_tuning_leaves_what_one_launch_and_its_hook_would():
    def hook(named):
        accumulate[(1,)](named["x"], ones, 100, BLOCK=128)

    configs = [triton.Config(dict(BLOCK=block), num_warps=2, pre_hook=hook) for block in (128, 256)]
    for _ in range(2):  # the second finds its timings on the disk
        x, total, ones = (to_device(np.ones(100, np.float32)) for _ in range(3))
        triton.autotune(configs, ["n"])(accumulate)[(1,)](total, x, 100)
        assert (x.numpy() == 2).all() and (total.numpy() == 3).all()


def test_tuning_undoes_the_writes_of_assembly():
    if get_device().target.vendor != "nvidia":
        pytest.skip("the assembly is PTX")

    @triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], [])
    @triton.jit
    def count(x):
        tl.inline_asm_elementwise("atom.global.add.u32 $0, [$1], 1;", "=r,l", [x], tl.int32, False, 1)

    count[(1,)](x := to_device(np.zeros(1, np.int32)))
    assert x.numpy()[0] == 1


def test_tuning_merges_candidates_with_the_same_code(monkeypatch):
    turns, turn = [], Race.turn
    monkeypatch.setattr(Race, "turn", lambda race, watch, entry, n: turns.append(entry) or turn(race, watch, entry, n))
    configs = [triton.Config(dict(BLOCK=block), num_stages=stages) for block in (256, 512) for stages in (1, 2, 3)]
    tuner, x = triton.autotune(configs, ["n"])(add), to_device(np.ones(200, np.float32))
    tuner[(1,)](x, x, x, 200)
    assert (
        (x.numpy() == 2).all()
        and len({entry for entry in turns if entry.added == dict(exact_options=True)}) == 2
        and len(tuner.configs_timings) == 6
    )


@pytest.mark.parametrize("hooked", [False, True])
def test_tuning_keeps_what_others_write_beside_a_slice(hooked, monkeypatch):
    whole, x, device = to_device(np.ones(256, np.float32)), to_device(np.ones(128, np.float32)), get_device()
    part, turn = Interface(whole, shape=(128,)), Race.turn
    part.base = whole
    monkeypatch.setattr(Race, "turn", lambda *args: device.zero(whole.view.address + 512, 512) or turn(*args))
    hook = (lambda named: device.zero(whole.view.address, 4)) if hooked else None  # the slice is then only read
    configs = [triton.Config(dict(BLOCK=128), num_warps=warps, pre_hook=hook) for warps in (1, 2 + 2 * hooked)]
    triton.autotune(configs, ["n"])(accumulate)[(1,)](*((x, part) if hooked else (part, x)), 128)
    assert whole.numpy().tolist() == ([0] + [1] * 127 if hooked else [2] * 128) + [0] * 128


def test_tuning_with_hooks_keeps_what_others_write_beside_a_written_slice(monkeypatch):
    whole, x, device = to_device(np.ones(256, np.float32)), to_device(np.ones(128, np.float32)), get_device()
    part, turn, seen = Interface(whole, shape=(64,)), Race.turn, set()
    part.base = whole  # the kernel walks on to element 128, and another writer has the rest
    monkeypatch.setattr(Race, "turn", lambda *args: device.zero(whole.view.address + 512, 512) or turn(*args))
    hooks = dict(
        pre_hook=lambda named, reset_only=False: reset_only or device.zero(whole.view.address, 4),
        post_hook=lambda named, exception: seen.add(tuple(whole.numpy()[:2])),
    )
    configs = [triton.Config(dict(BLOCK=128), num_warps=warps) for warps in (1, 2)]
    triton.autotune(configs, ["n"], **hooks)(accumulate)[(1,)](part, x, 128)
    assert whole.numpy().tolist() == [2] * 128 + [0] * 128 and seen == {(1, 2)}


@triton.jit
def meet(arrived, seen):
    tl.atomic_add(arrived, 1)
    while tl.atomic_add(arrived, 0) < tl.num_programs(0):
        pass
    tl.store(seen + tl.program_id(0), tl.atomic_add(arrived, 0))


def test_cooperative_launch(request):
    arrays = [to_device(np.zeros(size, np.int32)) for size in (1, 1)]
    count = meet.warmup(*arrays, launch_cooperative_grid=True).launcher(get_device()).capacity
    for _ in REPEATS:
        arrived, seen = (to_device(np.zeros(size, np.int32)) for size in (1, count))
        meet[(count,)](arrived, seen, launch_cooperative_grid=True)
        assert seen.numpy().tolist() == [count] * count
    assert not MOCK or request.config.mock_gpu.attributes == {"COOPERATIVE"}
    with pytest.raises(LaunchError, match=f"all {count + 1} programs resident at once.* holds {count}") as caught:
        meet[(count + 1,)](arrived, seen, launch_cooperative_grid=True)
    assert "meet[(count + 1,)]" in str(caught.value)


@pytest.mark.skipif(os.environ.get("MOCK_GPU") != "sm_90", reason="looks at what the stand-in driver was asked")
def test_which_launches_overlap(request):
    x, gpu = to_device(np.ones(64, np.float32)), request.config.mock_gpu
    captured, other = Interface(x, stream=0xCA), Interface(x, stream=0xCB)
    cases = [(x, 1, None, False), (x, 1, True, True), (other, 1, None, False), (captured, 1, None, True)]
    for array, programs, asked, expected in [*cases, (captured, 1, False, False), (captured, 5, None, True)]:
        for _ in REPEATS:
            compiled = add[(programs,)](array, array, array, 8, BLOCK=8, launch_pdl=asked)
            assert bool(compiled.grep("griddepcontrol.wait")) == (asked is not False)
            assert gpu.attributes == ({"PROGRAMMATIC_STREAM_SERIALIZATION"} if expected else set())


def test_read_only_array_is_refused_only_if_written():
    x, out = to_device(np.ones(8, np.float32)), to_device(np.zeros(8, np.float32))
    fixed = Interface(x, data=(x.view.address, True))
    for _ in REPEATS:
        add[(1,)](fixed, Interface(out), Interface(out), 8, BLOCK=8)
        with pytest.raises(LaunchError, match="`out`, which is read-only"):
            add[(1,)](Interface(out), Interface(out), fixed, 8, BLOCK=8)
    assert out.numpy()[0] == 3 and x.numpy()[0] == 1


def test_a_compiled_kernel_launches_by_plan(general_launches):
    x = to_device(np.ones(8, np.float32))
    compiled = add[(1,)](x, x, x, 8, BLOCK=8, num_warps=2)
    for _ in REPEATS:
        general_launches.clear()
        assert compiled[(1, 1, 1)](x, x, x, 8) is compiled is compiled[(1,)](x, x, x, 8, 8)
    assert x.numpy()[0] == 128 and not general_launches


@triton.jit
def report(out, n, A: tl.constexpr, B: tl.constexpr = 0, NAME: tl.constexpr = "a", offset=5):
    tl.store(out, n + A * 100 + B * 1000 + (NAME == "b") * 10000 + offset)


def settled(kernel, out, *args, **kwargs):
    "What a kernel stores once its launches follow a plan, which must be what it stored at first."
    results = set()
    for _ in range(5):
        kernel[lambda named: (named["offset"] // 5,)](out, *args, **kwargs)
        results.add(out.numpy().item())
    (result,) = results
    return result


def test_wrappers_are_relayed_and_see_edits(monkeypatch):
    general, key = [], triton.runtime.Autotuner._key
    monkeypatch.setattr(triton.runtime.Autotuner, "_key", lambda *args: general.append(1) or key(*args))
    configs, out = [triton.Config(dict(A=a), num_warps=1) for a in (1, 2)], to_device(np.zeros(1, np.int32))
    tuner = triton.autotune(configs, ["n"])(report)
    tuner.cache.update({(2, "int32"): configs[0], (4, "int32"): configs[1], (2, "float32"): configs[1]})
    ruled = triton.heuristics(dict(B=lambda named: named["n"] + named["offset"]))(tuner)
    assert [settled(ruled, out, n) for n in (2, 4)] == [7107, 9209]
    assert settled(ruled, to_device(np.zeros(1, np.float32)), 2) == 7207
    general.clear()
    assert settled(ruled, out, 2) == 7107 and tuner.best_config is configs[0] and not general
    assert settled(ruled, out, n=2, B=3) == 7107  # a rule overrides the caller
    tuner.cache[2, "int32"] = configs[1]
    assert settled(ruled, out, 2) == 7207
    configs[1].kwargs["A"] = 1
    ruled.values["B"] = lambda named: 7 // (named["n"] - 4) + 4
    assert settled(ruled, out, 2) == 107
    with pytest.raises(ZeroDivisionError):
        ruled[(1,)](out, 4)
    (other := copy.copy(ruled)).values = dict(B=lambda named: 7)
    assert settled(other, out, 2) == 7107 and settled(ruled, out, 2) == 107
    with pytest.raises(LaunchError, match="chosen by tuning"):
        tuner[(1,)](out, 2, A=1)


@triton.jit
def strided(x, out, stride, count):
    i = tl.arange(0, 4)
    tl.store(out + i, tl.load(x + i * stride) + count)


def test_a_stride_of_zero_has_a_variant_and_a_count_of_zero_has_none():
    x, out, variants = to_device(np.arange(64, dtype=np.int32)), to_device(np.zeros(4, np.int32)), {}
    for stride, count in [(0, 0), (16, 0), (1, 0), (16, 16)] * len(REPEATS):
        variants[stride, count] = strided[(1,)](x, out, stride, count)
        assert out.numpy().tolist() == [n * stride + count for n in range(4)]
    assert variants[16, 0] is variants[16, 16] and len(set(variants.values())) == 3


def test_constants_and_bounds_on_the_fast_path():
    out, names = to_device(np.zeros(1, np.int32)), ["a", "b", "".join(["b", ""]), "a"]
    assert [settled(report, out, 2, 1, NAME=name) for name in names] == [107, 10107, 10107, 107]

    @triton.jit
    def narrow(out, small: tl.int8, wide, BIG: tl.constexpr):
        tl.store(out, small + (wide >> 60).to(tl.int32) + (BIG >> 63))

    for small, wide, big in [(3, 2**63, 2**63), (3, 2**64 - 16, 2**64), (-125, 2**62, -1), (3, 2**62, 5)]:
        for _ in REPEATS:
            narrow[(1,)](out, small, wide, big)
            assert out.numpy().item() == small + (wide >> 60) + (big >> 63)
    for small, wide in [(131, 2**62), (3, 2**64 + 2**62)]:
        with pytest.raises(LaunchError, match="does not fit"):
            narrow[(1,)](out, small, wide, 5)


def test_fast_launches_leak_nothing():
    out, name, grid = to_device(np.zeros(1, np.int32)), "".join("ab"), [1]
    kernel = triton.heuristics(dict(NAME=lambda named: name))(triton.autotune([triton.Config(dict(A=1))], [])(report))

    def counts():
        for n in [2] * 4 + [None] * 4:  # the last four are refused
            with pytest.raises(triton.KernelError) if n is None else contextlib.nullcontext():
                compiled = kernel[lambda named: grid](out, n, offset=5)
        gc.collect()
        return [sys.getrefcount(each) for each in (out, name, grid, compiled, report, kernel.fn)]

    assert [counts() for _ in range(3)][-1] == counts()


def test_queries_and_do_bench():
    driver, x = triton.runtime.driver.active, to_device(np.ones(8, np.float32))
    assert str(driver.get_current_target().arch) == get_device().target.name.removeprefix("sm_")
    assert driver.utils.get_device_properties(0)["multiprocessor_count"] > 1
    assert (
        0 < triton.testing.do_bench(lambda: add[(1,)](x, x, x, 0, BLOCK=8), warmup=1, rep=5) < (1000 if MOCK else 0.1)
    )


class Interface:
    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


def test_cuda_array_interface():
    x, out = to_device(np.arange(8, dtype=np.float32)), to_device(np.zeros(8, np.float32))
    for _ in REPEATS:
        add[(1,)](Interface(x), Interface(out, stream=None), Interface(out), 8, BLOCK=8)
    assert out.numpy().tolist() == list(range(0, 24, 3))


# ---------------------------------------------------------------- torch


@triton.jit
def shift(x, out, stride, N: tl.constexpr):
    for i in range(N):
        tl.store(out + i, tl.load(x + i * stride) + 1)


def test_torch_views_alignment_and_overlap(torch, general_launches):
    for source, target, stride in [(0, 32, 1), (1, 32, 1), (0, 1, 1), (0, 33, 2), (0, 5, 2), (0, 32, 1)]:
        for _ in REPEATS:
            data, expected = torch.arange(64.0, device=DEVICE), list(range(64))
            general_launches.clear()
            shift[(1,)](data[source::stride][:8], data[target : target + 8], stride, 8)
            for i in range(8):
                expected[target + i] = expected[source + i * stride] + 1
            assert data.tolist() == expected
        assert not general_launches


@triton.jit
def chain(x, out, n):
    i = tl.arange(0, 128)
    for row in tl.range(n, num_stages=4):
        tl.store(out + row * 128 + i, tl.load(x + row * 128 + i) + 1)


def test_torch_slices_may_be_walked_past(torch, general_launches):
    for _ in REPEATS:  # first a plan for distinct tensors, which the slices must not follow
        chain[(1,)](torch.zeros(7, 128, device=DEVICE), torch.zeros(7, 128, device=DEVICE), 7)
    for _ in REPEATS:
        data = torch.zeros(8, 128, device=DEVICE)
        general_launches.clear()
        chain[(1,)](data[0], data[1].detach(), 7)
        assert data.tolist() == [[row] * 128 for row in range(8)]
    assert not general_launches


def test_interface_slices_may_be_walked_past():
    for _ in REPEATS:
        data = to_device(np.zeros((8, 128), np.float32))
        x, out = (Interface(data, shape=(128,), data=(data.view.address + 512 * row, False)) for row in range(2))
        x.base = out.base = data
        chain[(1,)](x, out, 7)
        assert data.numpy().tolist() == [[row] * 128 for row in range(8)]


@triton.jit
def far(x, out, stride):
    i = tl.arange(0, 4)
    tl.store(out + i, tl.load(x + tl.minimum(i, 3) * stride))


def test_torch_offsets_past_a_slice_do_not_wrap(torch):
    whole, out = torch.empty(2**32 + 2**30 + 1, dtype=torch.int8, device=DEVICE), torch.zeros(4, device=DEVICE)
    whole[:: 2**30] = torch.arange(6)  # a wrapped offset reads one of the first two
    for x, stride, expected in [(whole[:: 2**30][2:].clone(), 0, [2] * 4), (whole[2**31 :][:1], 2**30, [2, 3, 4, 5])]:
        for _ in REPEATS:
            far[(1,)](x, out, stride)
            assert out.tolist() == expected


def test_tuning_restores_torch_storage_past_a_slice(torch):
    configs = [triton.Config(dict(BLOCK=block), num_warps=1) for block in (64, 256)]
    x, total = torch.ones(100, device=DEVICE), torch.ones(100, device=DEVICE)
    tuner = triton.autotune(configs, ["n"], warmup=1, rep=2)(accumulate)
    tuner[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](total[:1], x, 100)
    assert total.tolist() == [2] * 100


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float64", "int8", "int64"])
def test_torch_types(torch, name):
    x = torch.arange(50, device=DEVICE).to(getattr(torch, name))
    for _ in REPEATS:
        add[(1,)](torch.nn.Parameter(x, requires_grad=False), x, out := torch.zeros_like(x), 50, BLOCK=64)
        assert torch.equal(out, x + x)


def test_torch_lazy_negation_does_not_follow_a_plan(torch):
    pair, out = torch.tensor([1 + 2j], device=DEVICE), torch.zeros(1, device=DEVICE)
    for _ in REPEATS:
        add[(1,)](pair.imag, out, out, 1, BLOCK=1)
    with pytest.raises(LaunchError, match="resolve_neg"):
        add[(1,)](pair.conj().imag, out, out, 1, BLOCK=1)


def test_autograd_function(torch):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            add[(1,)](x, x, out := torch.empty_like(x), 8, BLOCK=8)
            return out

        @staticmethod
        def backward(context, gradient):
            return Double.forward(context, gradient.contiguous())

    Double.apply(x := torch.ones(8, device=DEVICE, requires_grad=True)).sum().backward()
    assert x.grad.tolist() == [2] * 8


@hardware
def test_current_stream_is_used(torch):
    x, out, side = torch.zeros(1024, device="cuda"), torch.zeros(1024, device="cuda"), torch.cuda.Stream()
    for value in range(1, 5):
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(20_000_000)
            x.fill_(value)
            add[(1,)](x, x, out, 1024, BLOCK=1024)
        torch.cuda.synchronize()
        assert out[0] == 2 * value


@hardware
def test_graph_capture(torch):
    x, out = torch.ones(512, device="cuda"), torch.zeros(512, device="cuda")
    tuned = triton.autotune([triton.Config(dict(BLOCK=n)) for n in (512, 1024)], ["n"])(accumulate)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in REPEATS:
            add[(1,)](x, out, out, 512, BLOCK=512, num_warps=8)  # compiled during the capture
        tuned[(1,)](out, x, 512)
    assert out.sum() == 0
    graph.replay(), graph.replay()
    assert out.tolist() == [8] * 512
    assert 0 < triton.testing.do_bench_cudagraph(lambda: add[(1,)](x, x, out, 512, BLOCK=512), rep=1) < 0.1


@hardware
def test_dlpack_pinned_memory_and_cupy(torch):
    class Capsule:
        def __init__(self, tensor):
            self.tensor = tensor

        def __dlpack__(self, **options):
            return self.tensor.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.tensor.__dlpack_device__()

    x, out = torch.arange(9.0, device="cuda"), torch.zeros(8, device="cuda")
    for _ in REPEATS:
        add[(1,)](Capsule(x[1:]), Capsule(out), Capsule(out), 8, BLOCK=8)
        add[(1,)](torch.ones(8).pin_memory(), out, out, 8, BLOCK=8)
        torch.cuda.synchronize()
    assert torch.equal(out, 3 * x[1:] + 3)
    assert torch.as_tensor(to_device(np.ones(3, np.float32)), device="cuda").sum() == 3
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.ones(8, cupy.float32)
        for _ in REPEATS:
            add[(1,)](y, y, y, 8, BLOCK=8)
        assert float(y.sum()) == 64


@triton.jit
def stir(x, y, out, n, shift, ROUNDS: tl.constexpr):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    value = tl.load(x + (i + shift) % n) + tl.load(y + i)
    if ROUNDS:
        for k in range(ROUNDS):
            value += tl.load(y + (i + k * 1024) % n)
    tl.store(out + i, tl.sin(value))


@hardware
def test_random_chains_give_the_same_bits_with_and_without_overlap(torch):
    def chain(arrays, seed, **options):
        random, variants = np.random.default_rng(seed), []
        for _ in range(400):
            x, y, out = (arrays[at] for at in random.permutation(4)[:3])
            if (kind := random.integers(4)) == 0:
                torch.sub(x, y, out=out)
            else:
                shift, rounds = 2 * int(random.integers(1, n // 2)) + 1, 7 * (kind == 1).item()
                variants.append(stir[(n // 1024,)](x, y, out, n, shift, rounds, **options))
        return {variant.metadata.overlaps for variant in variants}

    for seed, n in enumerate([2**10, 2**14, 2**17, 2**20]):
        plain = torch.randn(4, n, device="cuda")
        eager, replayed = ([row.clone() for row in plain] for _ in range(2))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            assert chain(replayed, seed) == {"in graphs" if get_device().target.has("dependent_launch") else "never"}
        for _ in range(5):
            assert chain(plain, seed, launch_pdl=False) == {"never"}
            chain(eager, seed, launch_pdl=True), graph.replay()
            assert torch.equal(plain, torch.stack(eager)) and torch.equal(plain, torch.stack(replayed))


@hardware
def test_jax_arrays_are_ready_and_never_written(torch):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    slow = jax.jit(lambda a, v: jax.lax.fori_loop(0, 50, lambda _, m: m @ a, a)[0, :128] * 0 + v)
    identity, out = jax.numpy.eye(2048), torch.zeros(128, device="cuda")
    for value in (1.0, 2.0, 3.0, 4.0):
        add[(1,)](x := slow(identity, value), x, out, 128, BLOCK=128)
        assert (out == 2 * value).all()
    for dtype in ("float32", "bfloat16"):
        with pytest.raises(LaunchError, match="read-only"):
            add[(1,)](out, out, x.astype(dtype), 128, BLOCK=128)
