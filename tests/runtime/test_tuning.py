"""The parts of tuning that need no GPU. The race itself is in `test_gpu.py`."""

import json

import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl
from kernelnb.base.errors import OutOfResources
from kernelnb.kernels.gallery import CASES
from kernelnb.runtime import workers
from kernelnb.runtime.compiling import translate


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_worker_gives_the_same_code(name, monkeypatch):
    problem = CASES[name].small()
    job = problem.compile("sm_90", problem.configs[0]).job
    monkeypatch.setattr(workers, "translate", None)  # so that it cannot fall back on this process
    assert workers.translate_elsewhere(job) == translate(job)


@pytest.mark.slow
def test_a_worker_keeps_what_the_front_end_decided():
    @kernelnb.jit
    def count(out):
        tl.store(out, tl.extra.cuda.num_warps())

    job = count.compile(np.int32, target="sm_90", num_warps=8, exact_options=False).job
    assert json.loads(workers.translate_elsewhere(job))["attrs"]["num_warps"] == 8


@pytest.mark.slow
def test_without_a_clock_the_model_chooses():
    @kernelnb.autotune([kernelnb.Config(dict(BLOCK=block)) for block in (1, 1024)], ["n"])
    @kernelnb.jit
    def fill(out, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, 1, i < n)

    with kernelnb.simulate("sm_90"):
        fill[lambda meta: (2**15 // meta["BLOCK"],)](out := np.zeros(2**15, np.int32), 2**15)
    assert fill.best_config.kwargs == dict(BLOCK=1024) and out.all()


@pytest.mark.slow
def test_a_worker_reports_the_kernels_error_and_its_own_death_is_survived(monkeypatch):
    problem = CASES["softmax"].small()
    job = problem.compile("gfx942", problem.configs[0]).job
    with monkeypatch.context() as patch, pytest.raises(OutOfResources):
        patch.setattr(workers, "translate", None)
        workers.translate_elsewhere(job.with_options(shared_limit=1))
    workers.WORKERS.stop()
    monkeypatch.setattr(workers.PassWorker, "program", staticmethod(lambda path: "raise SystemExit"))
    assert workers.translate_elsewhere(job) == translate(job)
