"""Compile a kernel with Triton for any chip, without a GPU, and run its assembly in our simulator."""

import math
import operator
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

import kernelnb
from kernelnb.base.memory import TensorMap, region_of
from kernelnb.base.targets import Target, find_target
from kernelnb.base.types import SCALAR_TYPES
from kernelnb.simulator.run import run_assembly
from tests.support.yardstick_cases import aligned

ELEMENTS = {type.numpy: type for type in SCALAR_TYPES}


@dataclass
class Assembly:
    "The arguments of `run_assembly`."

    text: str
    target: Target
    grid: tuple
    threads: int
    shared: int
    arguments: list
    regions: list

    def run(self, **changes):
        return run_assembly(**vars(self) | changes)


@dataclass
class HostDescriptor:
    "Stands for Triton's `TensorDescriptor`, over a NumPy array."

    array: np.ndarray
    box: tuple[int, ...]


def spelling(array):
    element = ELEMENTS[array.dtype]
    return element.name if element.is_floating() else element.short


def describe(value):
    "Triton's name for the type of an argument, and whether it is known to divide by 16."
    if isinstance(value, np.ndarray):
        return f"*{spelling(value)}", value.ctypes.data % 16 == 0
    if isinstance(value, HostDescriptor):
        return f"tensordesc<{spelling(value.array)}{list(value.box)}>", False
    return ("fp32", False) if isinstance(value, float) else ("i32", value % 16 == 0)


def machine_arguments(value, layouts):
    if isinstance(value, np.ndarray):
        return [np.uint64(value.ctypes.data)]
    if not isinstance(value, HostDescriptor):
        return [np.float32(value) if isinstance(value, float) else np.int32(value)]
    array, layout = value.array, next(layouts)
    box, swizzle = tuple(layout["block_size"][::-1]), (0, 32, 64, 128)[layout["swizzle"]]
    name, sizes = ELEMENTS[array.dtype].short, array.shape[::-1]
    if layout["fp4_padded"]:
        name, sizes = "padded_e2m1", (2 * sizes[0], *sizes[1:])
    tensor_map = TensorMap(array.ctypes.data, name, sizes, array.strides[-2::-1], box, swizzle)
    return [tensor_map, *map(np.int32, array.shape), *(np.int64(step // array.itemsize) for step in array.strides)]


def triton_assembly(kernel, target, grid, arguments, options):
    "Triton's code for `kernel[grid](*arguments, **options)`, specialised as its launcher would."
    triton, target = pytest.importorskip("triton"), find_target(target)
    from triton.backends.compiler import GPUTarget

    given = dict(zip(kernel.arg_names, arguments))
    constants = {name: value for name, value in options.items() if name in kernel.arg_names}
    constants |= {name: 1 for name, value in given.items() if isinstance(value, int) and value == 1}
    given = {name: value for name, value in given.items() if name not in constants}
    signature = {name: describe(given[name])[0] if name in given else "constexpr" for name in kernel.arg_names}
    hints = {}
    for name, value in given.items():
        hint = [["tt.divisibility", 16]] * describe(value)[1]
        hint += [["tt.pointer_range", 32]] * (target.vendor == "amd" and isinstance(value, np.ndarray))
        hints[(kernel.arg_names.index(name),)] = hint
    nvidia = target.vendor == "nvidia"
    chip = GPUTarget("cuda", target.capability, 32) if nvidia else GPUTarget("hip", target.name, target.warp_size)
    source = triton.compiler.ASTSource(kernel, signature, constants, hints)
    compiled = triton.compile(source, chip, {k: v for k, v in options.items() if k not in kernel.arg_names})

    metadata = compiled.metadata
    scratch = aligned(np.zeros(getattr(metadata, "global_scratch_size", 0) * math.prod(grid), np.uint8))
    layouts = iter(getattr(metadata, "tensordesc_meta", None) or ())
    values = [part for value in given.values() for part in machine_arguments(value, layouts)]
    arrays = {name: getattr(value, "array", value) for name, value in given.items()} | {"scratch": scratch}
    regions = [region_of(name, array) for name, array in arrays.items() if isinstance(array, np.ndarray)]
    values += [np.uint64(scratch.ctypes.data), np.uint64(0)]  # Triton's global and profiling scratch
    text, threads = compiled.asm["ptx" if nvidia else "amdgcn"], metadata.num_warps * target.warp_size
    grid = (grid[0] * metadata.num_ctas, *grid[1:])
    return Assembly(text, target, grid, threads, metadata.shared, values, regions)


def triton_case(kernels, case, target):
    return triton_assembly(getattr(kernels, case.kernel), target, case.grid, case.arguments, case.options)


def our_assembly(launch, target):
    "What `launch()` would hand to the simulator for `target`, without running it."
    found = []
    with mock.patch("kernelnb.simulator.run.run_assembly", lambda *parts: found.append(Assembly(*parts))):
        with kernelnb.simulate(target):
            launch()
    return found[-1]


def launcher(kernels, case):
    "A function that launches `case` with kernelnb's `kernels`, given what to do with the launch and its arguments."
    from kernelnb.tools.tensor_descriptor import TensorDescriptor

    arguments = [
        TensorDescriptor.from_tensor(value.array, list(value.box)) if isinstance(value, HostDescriptor) else value
        for value in case.arguments
    ]
    launch = getattr(kernels, case.kernel)[case.grid]
    return lambda run=operator.call: run(launch, *arguments, **case.options)
