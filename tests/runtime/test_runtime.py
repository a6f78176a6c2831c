"""The runtime without a GPU: compiled kernels, caches, the workers, and the ways in which they can be disturbed."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from configparser import ConfigParser
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kernelnb as triton
import kernelnb.language as tl
from kernelnb.base.errors import CompilationError, ExecutionError, IRError, LaunchError, OutOfResources
from kernelnb.ir import ops
from kernelnb.kernels.gallery import CASES
from kernelnb.lower.llvm_pool import POOL, Recipe, run_llvm
from kernelnb.runtime import compiling
from kernelnb.tools.tensor_descriptor import TensorDescriptor

ROOT = Path(__file__).parents[2]


def add_kernel():
    """A new kernel each time, with the same source: so they share entries on the disk, and none in memory."""

    @triton.jit
    def add(x, y, out, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)

    return add


add = add_kernel()
TYPES = np.float32, np.float32, np.float32, 1000, 256


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELNB_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """A list that grows by one each time the passes run."""
    seen, build = [], compiling.run_passes
    monkeypatch.setattr(compiling, "run_passes", lambda *args: seen.append(1) or build(*args))
    return seen


def test_tools_see_through_a_tuner():
    tuned = triton.autotune([triton.Config(dict(BLOCK=block)) for block in (24, 32)], ["n"])(add_kernel())
    x, out, grid = np.ones(64, np.float32), np.zeros(64, np.float32), lambda meta: (64 // meta["BLOCK"],)
    assert not triton.find_races(tuned, grid, x, x, out, 64) and triton.find_races(tuned, grid, x[1:], x, x, 63)
    assert not triton.find_fault(tuned, grid, x, x, out, 64, target="sm_80") and not out.any()


def test_meta_tensors_are_distinct():
    torch = pytest.importorskip("torch")
    x, out = (torch.empty(8, device="meta") for _ in range(2))
    assert add.describe((x, x[4:], out, 4, 4), {}).aliases == dict(x=0, y=0, out=1)


def test_version_is_that_of_the_package():
    (settings := ConfigParser()).read(ROOT / "settings.ini")
    assert triton.__version__ == settings["DEFAULT"]["version"]
    assert all(getattr(triton, name) is not None for name in dir(triton))


def test_tritons_module_paths():
    assert triton.compiler.errors.CompilationError is triton.CompilationError
    assert triton.runtime.errors.OutOfResources is triton.runtime.OutOfResources is triton.OutOfResources
    assert issubclass(triton.runtime.autotuner.Autotuner, triton.runtime.jit.KernelInterface)
    assert triton.tools.tensor_descriptor.TensorDescriptor is TensorDescriptor
    with triton.simulate("sm_89"):
        assert triton.runtime.driver.active.get_current_target() == triton.backends.compiler.GPUTarget("cuda", 89, 32)


def test_overlapping_views(run):
    data = np.arange(300, dtype=np.float32)
    run(add[(1,)], data[:100], data[1:101], data[200:], 100, BLOCK=128)
    assert np.array_equal(data[200:], 2 * np.arange(100) + 1)


@triton.jit
def reread(x, out):
    i = tl.arange(0, 128)
    before = tl.load(x + 128 + i)
    tl.store(out + i, before + 1)
    tl.store(x + i, tl.load(x + 128 + i))


@pytest.mark.parametrize("chip", ["sm_90", "gfx942"])
def test_walking_past_a_slice(chip):
    data = np.zeros((2, 128), np.float32)
    with pytest.raises(ExecutionError, match="whole array that `x` was cut from"):
        reread[(1,)](data[0], data[1])
    with triton.simulate(chip):
        reread[(1,)](data[0], data[1])
    assert (data == 1).all()


@pytest.mark.parametrize("chip", ["sm_90", "gfx942"])
def test_inputs_cut_from_one_array_still_pipeline(chip):
    problem = CASES["attention"].small()
    arguments, config = problem.arguments, problem.configs[0]
    cut = arguments | dict(zip("qkv", np.stack([arguments[name] for name in "qkv"])))
    with triton.simulate(chip):
        apart, together = problem.launch(config, arguments), problem.launch(config, cut)
    problem.check(cut)
    assert apart is not together and apart.remarks == together.remarks
    assert any(remark.topic in ("pipeline", "bulk") and not remark.missed for remark in together.remarks)


@triton.jit
def convert(source, out):
    out.store([0, 0], source.load([0, 0]).to(tl.float32))


def test_host_descriptors(run):
    x, out = np.arange(20 * 40).reshape(20, 40).astype(ml_dtypes.bfloat16), np.ones((32, 32), np.float32)
    run(convert[(1,)], TensorDescriptor.from_tensor(x[:, :24], [32, 32]), TensorDescriptor.from_tensor(out, [32, 32]))
    assert np.array_equal(out, np.pad(x[:, :24].astype(np.float32), ((0, 12), (0, 8))))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "bool"])
def test_torch_types_on_the_host(name):
    torch = pytest.importorskip("torch")
    x, out = torch.arange(32).reshape(2, 16).to(getattr(torch, name)), torch.zeros(2, 16)
    convert[(1,)](*(TensorDescriptor.from_tensor(tensor, [2, 16]) for tensor in (x, out)))
    assert torch.equal(out, x.float())


def test_mistakes_name_the_line_of_the_launch():
    x = np.zeros(8, np.float32)
    mistakes = {
        "twice": lambda: add[(1,)](x, x, x, 8, 8, BLOCK=8),
        "fit in 64 bits": lambda: add[(1,)](x, x, x, 2**64, 8),
        "`y`: kernels cannot take": lambda: add[(1,)](x, x.astype(object), x, 8, 8),
        "size of its elements": lambda: add[(1,)](x, x.view(np.uint8)[1:17].view(np.float32), x, 4, 8),
        "no memory": lambda: add[(1,)](x, triton.MockTensor(np.float32), x, 8, 8),
        "num_stages": lambda: add[(1,)](x, x, x, 8, 8, num_stages="3"),
        "16 bytes": lambda: convert[(1,)](*[TensorDescriptor(x, [2, 3], [3, 1], [2, 4])] * 2),
        "unknown target": lambda: add.compile(x, x, x, 8, 8, target="h100"),
        "which chip": lambda: add.compile(x, x, x, 8, 8),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(LaunchError, match=words) as caught:
            mistake()
        assert caught.value.location.line == mistake.__code__.co_firstlineno


def test_read_only_array_is_not_written(place):
    if place == "gpu":
        pytest.skip("host arrays only")
    x = np.frombuffer(bytes(32), np.float32)
    add[(1,)](x, x, np.ones(8, np.float32), 8, 8)
    with pytest.raises(ExecutionError, match="read-only"):
        add[(1,)](np.ones(8, np.float32), x, x, 8, 8)


def test_simulate_from_the_environment(monkeypatch):
    x = np.ones(8, np.float32)
    monkeypatch.setenv("KERNELNB_SIMULATE", "sm_80")
    compiled = add[(1,)](x, x, x, 8, 8)
    assert x[0] == 2 and compiled.target.name == "sm_80" and compiled.counts is not None
    assert compiled is add.compile(x, x, x, 8, 8) is add.warmup(x, x, x, 8, 8, grid=(1,))
    compiled[(1,)](x, x, x, 8)
    assert x[0] == 4
    monkeypatch.setenv("KERNELNB_SIMULATE", "ampere")
    with pytest.raises(LaunchError, match="KERNELNB_SIMULATE"):
        add[(1,)](x, x, x, 8, 8)


def test_variants_follow_the_facts_that_matter():
    x, out = np.zeros(64, np.float32), np.zeros(64, np.float32)
    plain, general = add_kernel(), triton.jit(do_not_specialize=["n"])(add.fn)
    for n in range(1, 50):
        plain[(1,)](x, x, out, n, 64), general[(1,)](x, x, out, n, 64)
    assert (len(plain.variants), len(general.variants)) == (6, 1)  # 1; and multiples of 1, 2, 4, 8 and 16


# ---------------------------------------------------------------- compiled kernels


@pytest.mark.parametrize("target, stages", [("sm_90", "ptx cubin"), ("gfx942", "amdgcn hsaco")])
def test_stages(target, stages):
    compiled = add.compile(*TYPES, target=target, exact_options=True)
    assert list(compiled.asm) == f"source ttir ttgir llir {stages}".split()
    assert compiled.asm["ttir"] != compiled.asm["ttgir"] and compiled.binary.startswith(b"\x7fELF")
    assert 0 < compiled.n_regs < 64 and compiled.n_spills == compiled.metadata.shared == 0
    assert [name for name, _ in compiled.steps()][0] == "front end"
    assert compiled.diff("coalesce") and "width=4" in repr(compiled.diff("coalesce", types=False))
    assert len(compiled.grep(r"st\.global|(global|buffer)_store")) == 1


def subtract_instead(kernel):
    for op in kernel.find(ops.ADD):
        if op.result.type.element.is_floating():
            op.kind = ops.SUB


def test_edited_pipeline_is_noticed(cache):
    kernel, x, out = add_kernel(), np.full(8, 3, np.float32), np.ones(8, np.float32)
    with triton.simulate("sm_80"):
        for pipeline, expected in [(list, 6), (lambda passes: [subtract_instead, *passes], 0), (list, 6)]:
            kernel.pipeline = pipeline
            kernel[(1,)](x, x, out, 8, 8)
            assert out[0] == expected
        kernel.pipeline = lambda passes: [lambda kernel: kernel.body.terminator.erase()]
        with pytest.raises(IRError, match="after <lambda>"):
            kernel[(1,)](x, x, out, 8, 8)


def test_stages_give_way_to_shared_memory():
    problem = CASES["matmul"].small()
    compiled = problem.compile("sm_86", dict(BM=64, BN=64, BK=128, num_stages=6, exact_options=True))
    assert 1 < compiled.metadata.num_stages < 6 and compiled.metadata.shared <= compiled.target.shared_bytes
    (remark,) = (remark for remark in compiled.remarks if remark.topic == "stages")
    assert f"at most {compiled.metadata.num_stages} of the 6" in remark.message and compiled.asm["ttgir"]
    with pytest.raises(OutOfResources, match="shared memory"):
        problem.compile("sm_86", dict(BM=64, BN=64, BK=1024, num_stages=2))


SIZE = tl.constexpr(8)


def test_old_variant_does_not_show_new_ir(monkeypatch):
    @triton.jit
    def fill(out):
        tl.store(out + tl.arange(0, SIZE), 1)

    compiled = fill.compile(np.int32, target="sm_80")
    monkeypatch.setitem(globals(), "SIZE", tl.constexpr(16))
    with pytest.raises(CompilationError, match="has changed"):
        compiled.asm["ttir"]


# ---------------------------------------------------------------- caches and workers


def test_disk_cache_hits_and_survives_damage(cache, builds):
    first = add_kernel().compile(*TYPES, target="sm_90")
    binary, second = first.binary, add_kernel().compile(*TYPES, target="sm_90")
    assert len(builds) == 1 and (second.binary, second.metadata, second.remarks) == (
        binary,
        first.metadata,
        first.remarks,
    )
    files = [path for path in cache.rglob("*") if path.is_file()]
    assert len(files) == 3 and not any(path.stat().st_mode & 0o077 for path in files)
    for path in files:
        path.write_bytes(path.read_bytes()[:100])
    assert add_kernel().compile(*TYPES, target="sm_90").assembly == first.assembly and len(builds) == 2


SCRIPT = """
import resource, signal, sys, numpy as np, kernelnb
from kernelnb.kernels.streaming import add
if sys.argv[1:]:  # as on a full disk, writes fail part-way
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
with kernelnb.simulate("sm_80"):
    add[(1,)](x := np.ones(8, np.float32), x, x, 8, 8)
print(x.sum())
"""


@pytest.mark.slow
def test_processes_share_a_cache_without_main_guards(cache, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    options = dict(env=os.environ | dict(PYTHONPATH=str(ROOT), PYTHONDONTWRITEBYTECODE="1"), stdout=subprocess.PIPE)
    assert subprocess.run([sys.executable, script, "full"], **options).stdout == b"16.0\n"
    assert not [path for path in cache.rglob("*") if path.is_file()]
    processes = [subprocess.Popen([sys.executable, script], **options) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == [b"16.0\n"] * 3
    assert sorted(path.suffix for path in cache.rglob("*") if path.is_file()) == [".json", ".ptx"]


def test_threads_compile_at_once(cache):
    kernel = add_kernel()
    with ThreadPoolExecutor(4) as threads:
        options = dict(target="sm_80", exact_options=True)
        texts = list(threads.map(lambda n: kernel.compile(*TYPES, num_warps=n, **options).assembly, (2, 4, 8, 16)))
    assert all(f".reqntid {32 * n}" in text for n, text in zip((2, 4, 8, 16), texts))


def test_interrupt_leaves_the_pool_usable():
    recipe = Recipe("nvptx64-nvidia-cuda", "sm_80")
    run_llvm("define void @first() { ret void }", "assembly", recipe)
    worker = POOL.idle[()][-1].process
    worker.send_signal(signal.SIGSTOP)  # so that it is still busy when the interrupt comes
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run_llvm("define void @second() { ret void }", "assembly", recipe)
    signal.signal(signal.SIGINT, previous)
    assert worker.poll() is not None and "third" in run_llvm("define void @third() { ret void }", "assembly", recipe)


# ---------------------------------------------------------------- tuning


def test_pruning_hooks_and_subclassing():
    calls, x = [], np.ones(100, np.float32)

    class Counting(triton.runtime.Autotuner):
        def run(self, *args, **kwargs):
            calls.append("run")
            return super().run(*args, **kwargs)

    configs = [
        triton.Config(dict(BLOCK=n), pre_hook=lambda named: calls.append(named["BLOCK"])) for n in (0, 32, 64, 128)
    ]
    pruning = dict(
        early_config_prune=lambda configs, named, **_: [c for c in configs if c.kwargs["BLOCK"] < named["n"]],
        perf_model=lambda BLOCK, **_: abs(BLOCK - 50),
        top_k=2,
    )
    tuner = Counting(add, add.arg_names, configs, ["n"], None, None, prune_configs_by=pruning)
    for _ in range(2):
        tuner[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](x, x, x, 100)
    assert (x == 4).all() and calls == ["run", 64, "run", 64] and len(tuner.cache) == 1
    assert len(tuner.warmup(x, x, x, 100, grid=(1,))) == 2
    with pytest.raises(CompilationError, match="arange"):
        tuner[(1,)](x, x, x, 30)
