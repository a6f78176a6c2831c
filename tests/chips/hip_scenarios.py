"""What HIP does that CUDA does not, on the stand-in for its library. `test_systems.py` runs each in a new process."""

import ctypes
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl
from kernelnb.amd import driver
from kernelnb.base.errors import LaunchError, ToolchainError
from kernelnb.base.targets import TARGETS
from tests.support import mock_gpu


@kernelnb.jit
def number(out):
    tl.store(out + tl.program_id(0), tl.program_id(0))


def launches():
    gpu = mock_gpu.install("gfx942")  # it takes code objects up to version 5
    gpu.blocks = 0
    number[(3,)](out := kernelnb.to_device(np.zeros(3, np.int32)))
    assert out.numpy().tolist() == [0, 1, 2]

    with pytest.raises(ToolchainError, match="OutOfMemory"):
        kernelnb.DeviceArray((2**40,), np.uint8)
    assert not gpu.last_error
    with pytest.raises(LaunchError, match="limits"):
        number[(1, 70000)](out)
    assert not gpu.last_error

    for _ in range(2):  # by the general path, and by the fast one
        with pytest.raises(LaunchError, match="16,777,216 programs of 256"):
            number[(2**24,)](out)


def library(folder, loaded):
    "The system's HIP sees one GPU, and torch's copy three."
    copies = [mock_gpu.Hip(TARGETS["gfx942"], count) for count in (1, 3)]
    paths = [Path(folder, home, "lib", "libamdhip64.so") for home in ("rocm", "torch")]
    for gpu, path in zip(copies, paths):
        path.parent.mkdir(parents=True)
        mock_gpu.build_library(gpu, path, "libamdhip64.so.7")
    os.environ["ROCM_PATH"] = str(Path(folder, "rocm"))
    if loaded == "loaded":
        ctypes.CDLL(paths[1])
    if loaded == "installed":
        Path(folder, "torch", "__init__.py").touch()
        sys.path.insert(0, folder)
    assert driver.device_count() == (1 if loaded == "absent" else 3)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
