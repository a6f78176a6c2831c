"""Keep the launches of some jobs for `benchmarks.replay`, with no GPU: host code runs, and no kernel does.

    python -m benchmarks.record FOLDER benchmarks/field/further.py --sources SOURCES

The libraries are told that they have an H100, and get arrays in the host's memory. Nothing can be tuned here,
so a tuned kernel is kept once for each of up to `--configs` of its configurations, as JOB@0, JOB@1 and so on.
"""

import argparse
import contextlib
import importlib.abc
import importlib.machinery
import inspect
import runpy
import sys
import traceback
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.capture import keep

SHARED, SMS = 232448, 132
H100 = SimpleNamespace(name="NVIDIA H100 80GB HBM3", major=9, minor=0, total_memory=80 << 30, L2_cache_size=50 << 20)
vars(H100).update(multi_processor_count=SMS, max_threads_per_multi_processor=2048, warp_size=32)
vars(H100).update(regs_per_multiprocessor=65536, shared_memory_per_block_optin=SHARED)
CUDA = dict(get_device_properties=H100, get_device_capability=(9, 0), get_device_name=H100.name, is_available=True)
CUDA |= dict(device_count=1, current_device=0, is_bf16_supported=True, is_current_stream_capturing=False)
ABSENT = ("sglang", "sgl_kernel", "unsloth", "unsloth_zoo", "sqlalchemy", "transformers", "pandas")


class StandIn(ModuleType):
    "A module that is not among the sources. It answers as it would on an H100."

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name.startswith(("is_", "cpu_has")):
            return lambda *_: name in ("is_cuda", "is_sm90_supported", "is_arch_support_pdl")
        if name == "cached_triton_kernel":
            return lambda _: lambda kernel: kernel
        if name == "register_custom_op":
            return lambda function=None, **_: function or (lambda function: function)
        answers = dict(get_device_core_count=SMS, get_device_name=H100.name, get_moe_padding_size=0)
        known = dict(DEVICE_TYPE="cuda", DEVICE_TYPE_TORCH="cuda", DEVICE_COUNT=1)
        known |= dict(Version=torch.torch_version.TorchVersion, next_power_of_2=triton.next_power_of_2)
        known |= dict(csgmv_segment_grid_size=lambda batch, **_: batch.num_segments)
        return known.get(name) or MagicMock(name=name, **dict(return_value=answers[name]) if name in answers else {})


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path=None, target=None):
        if name.startswith("flag_gems.utils.models") or name.partition(".")[0] in ABSENT:
            found = importlib.machinery.PathFinder.find_spec(name, path)
            is_real = found and not name.startswith("flag_gems")
            return found if is_real else importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return StandIn(spec.name)

    def exec_module(self, module):
        pass


class Selected(contextlib.nullcontext):
    idx = 0  # it stands in for torch.cuda.device


class OnHost(torch.overrides.TorchFunctionMode):
    "Arrays are made on the host, and say that they are on the GPU."

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function == torch.Tensor.device.__get__:
            return torch.device("cuda", 0)
        if function is torch.Tensor.to:
            args = ["cpu" if isinstance(each, torch.device) else each for each in args]
        return function(*args, **{key: "cpu" if key == "device" else value for key, value in (kwargs or {}).items()})


def pretend_to_have_a_gpu():
    for name, answer in CUDA.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.device, torch.Tensor.is_cuda = Selected, True
    torch._C._cuda_getCurrentRawStream = lambda _: 0
    driver = MagicMock(get_current_target=lambda: GPUTarget("cuda", 90, 32), get_current_device=lambda: 0)
    driver.utils.get_device_properties = lambda _: dict(max_shared_mem=SHARED, multiprocessor_count=SMS, warpSize=32)
    triton.runtime.driver.set_active(driver)
    sys.meta_path.insert(0, StandIns())


def record_in(folder, state, most_configs):
    def launch(self, *args, grid, warmup=False, **kwargs):
        keep(self, folder / f"{state.job}{state.candidate}.{self.__name__}", grid, args, kwargs)
        state.kept += 1

    def tune(self, *args, **kwargs):
        self.nargs = dict(zip(self.arg_names, args))
        configs = list(self.prune_configs(kwargs))
        count = min(len(configs), most_configs)
        for index in range(count):
            state.candidate, self.best_config = (
                f"@{index}",
                configs[round(index * (len(configs) - 1) / max(count - 1, 1))],
            )
            self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())
        state.candidate = ""

    triton.JITFunction.run, triton.runtime.Autotuner.run = launch, tune


def run(job):
    "The field set's jobs are generators, which yield the call to time."
    if inspect.isgenerator(items := job()):
        for call in filter(callable, items):
            call()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs")
    parser.add_argument("--sources", required=True)
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--configs", type=int, default=8)
    args, state = parser.parse_args(), SimpleNamespace()
    args.folder.mkdir(parents=True, exist_ok=True)
    sys.path[:0] = args.sources, str(Path(args.jobs).parent)
    pretend_to_have_a_gpu()
    record_in(args.folder, state, args.configs)
    for name, job in runpy.run_path(args.jobs)["JOBS"].items():
        if any(text in name for text in args.only):
            state.job, state.candidate, state.kept = name, "", 0
            try:
                with OnHost():
                    run(job)
            except Exception:
                traceback.print_exc(limit=-2)
            print(f"{name}: {state.kept} launches")


if __name__ == "__main__":
    main()
