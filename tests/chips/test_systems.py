"""Drivers and operating systems other than the one at hand."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.test_drivers import with_mock

SCENARIOS = "-m", "tests.chips.hip_scenarios"
ROOT = Path(__file__).parents[2]


def test_hip_errors_occupancy_grids_and_code_objects():
    with_mock("gfx942", *SCENARIOS, "launches")


@pytest.mark.parametrize("torch", ["loaded", "installed", "absent"])
def test_hip_is_the_copy_that_torch_uses(torch, tmp_path):
    with_mock("gfx942", *SCENARIOS, "library", str(tmp_path), torch)


def test_an_old_cuda_driver_is_named():
    script = """from tests.support.mock_gpu import install; install("sm_110")
import kernelnb, numpy
try: kernelnb.to_device(numpy.zeros(1))
except kernelnb.KernelError as error: print(error)"""
    output = with_mock("sm_110", "-c", script, MOCK_GPU_DRIVER="12040")
    assert "this driver is for CUDA 12.4, and sm_110 as cubin needs 13.0" in output


# Python runs this first in every process, LLVM's workers included. The standard library is imported before it loses
# anything, since it was built for this system.
LIKE_WINDOWS = """
import asyncio, concurrent.futures.thread, logging, multiprocessing, os, random, signal, subprocess, sys, uuid
for name in '''fork register_at_fork getuid geteuid getgid setsid killpg mkfifo sched_getaffinity nice
    getloadavg O_NOFOLLOW O_NONBLOCK'''.split():
    vars(os).pop(name, None)
for name in "SIGKILL SIGALRM SIGUSR1 SIGHUP SIGPIPE alarm setitimer pthread_sigmask".split():
    vars(signal).pop(name, None)
sys.modules.update(dict.fromkeys("resource fcntl pwd grp termios pty".split()))
"""
USE = """
import importlib, os, pkgutil, kernelnb
from kernelnb.kernels.gallery import CASES
assert not hasattr(os, "fork")
for module in pkgutil.walk_packages(kernelnb.__path__, "kernelnb."):
    try:
        module.name.endswith("__main__") or importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        assert error.name.partition(".")[0] in ("torch", "triton", "jax", "IPython"), error
for place in (None, "sm_90", "gfx942"):
    with kernelnb.simulate(place):
        compiled = (problem := CASES["softmax"].small()).launch()
    problem.check()
assert any(os.scandir(os.environ["KERNELNB_CACHE_DIR"]))
"""


def test_without_the_calls_that_only_posix_has(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LIKE_WINDOWS)
    path = os.pathsep.join([str(tmp_path), str(ROOT)])
    environment = os.environ | dict(PYTHONPATH=path, KERNELNB_CACHE_DIR=str(tmp_path / "cache"))
    done = subprocess.run([sys.executable, "-c", USE], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "sitecustomize" not in done.stderr, done.stderr[-3000:]
