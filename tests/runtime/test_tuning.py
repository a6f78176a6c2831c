"""The parts of tuning that need no GPU. The race itself is in `test_gpu.py`."""

import pytest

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
def test_a_worker_reports_the_kernels_error_and_its_own_death_is_survived(monkeypatch):
    problem = CASES["softmax"].small()
    job = problem.compile("gfx942", problem.configs[0]).job
    with monkeypatch.context() as patch, pytest.raises(OutOfResources):
        patch.setattr(workers, "translate", None)
        workers.translate_elsewhere(job.with_options(shared_limit=1))
    workers.WORKERS.stop()
    monkeypatch.setattr(workers.PassWorker, "program", staticmethod(lambda path: "raise SystemExit"))
    assert workers.translate_elsewhere(job) == translate(job)
