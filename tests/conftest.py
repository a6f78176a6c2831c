"""Fixtures for running one test in every place: the interpreter, each simulator and the GPU.

    def test_add(run):
        x, out = np.ones(64, np.float32), np.zeros(64, np.float32)
        run(add[(1,)], x, x, out, 64, BLOCK=64)

The interpreter and one chip of each vendor are quick tests. The other chips are marked `slow`, and the GPU `gpu`.
To choose other places, use `@pytest.mark.parametrize("place", places(quick, slow), indirect=True)`.
"""

import os

import numpy as np
import pytest
from places import places

import kernelnb
from kernelnb.base.targets import TARGETS
from kernelnb.runtime.arrays import view_of
from kernelnb.runtime.places import get_device
from kernelnb.runtime.specialise import alias_classes

QUICK = ("interpreter", "sm_90", "gfx942")
PLACES = places(QUICK, [name for name in TARGETS if name not in QUICK])


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests start from an empty cache, and check the IR after every pass."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("KERNELNB_CACHE_DIR"):
            patch.setenv("KERNELNB_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("KERNELNB_VERIFY", os.environ.get("KERNELNB_VERIFY", "1"))
        yield


@pytest.fixture(autouse=True)
def _needs_gpu(request):
    if request.node.get_closest_marker("gpu") and not kernelnb.has_gpu():
        pytest.skip("no GPU")


@pytest.fixture(params=PLACES)
def place(request):
    """The name of a place. While the test lasts, launches on host arrays run there, unless it is the GPU."""
    with kernelnb.simulate(None if request.param in ("interpreter", "gpu") else request.param):
        yield request.param


@pytest.fixture
def torch_device(place):
    """Where to make torch's tensors for this place."""
    if place != "gpu" or "MOCK_GPU" in os.environ:
        return "cpu"
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("torch was built without GPU support")
    return "cuda"


class Mirror:
    """A host array's twin on the GPU, with the same strides."""

    def __init__(self, array, address, owner):
        self.dtype, self.shape, self.strides, self.owner = array.dtype, array.shape, array.strides, owner
        typestr = f"|V{array.itemsize}"  # the element type is then read from `dtype`
        self.__cuda_array_interface__ = dict(
            version=3, shape=array.shape, strides=array.strides, typestr=typestr, data=(address, False)
        )


def _replace_arrays(value, replace):
    if isinstance(value, np.ndarray):
        return replace(value)
    if isinstance(value, dict):
        return {name: _replace_arrays(item, replace) for name, item in value.items()}
    if isinstance(value, tuple):
        items = [_replace_arrays(item, replace) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if hasattr(value, "block_shape"):
        return type(value)(**_replace_arrays(vars(value), replace))
    return value


def run_on_gpu(launch, *args, **kwargs):
    """Launch on copies that are aligned and overlap as the NumPy arrays do, and copy the results back."""
    arrays = []
    _replace_arrays((args, kwargs), lambda array: arrays.append(array) or array)
    views, device, mirrors, blocks = [view_of(array) for array in arrays], get_device(), {}, []
    classes = alias_classes([view.span for view in views])
    for number in set(classes):
        members = [view for view, found in zip(views, classes) if found == number]
        low, high = min(view.span[0] for view in members), max(view.span[1] for view in members)
        memory = kernelnb.DeviceArray((high - low + 256,), np.uint8)
        start = memory.view.address + low % 256
        device.copy(start, low, high - low)
        blocks.append((low, start, high - low))
        mirrors |= {id(view.owner): Mirror(view.owner, start + view.address - low, memory) for view in members}
    args, kwargs = _replace_arrays((args, kwargs), lambda array: mirrors[id(array)])
    result = launch(*args, **kwargs)
    device.synchronize()
    for block in blocks:
        device.copy(*block)
    device.synchronize()
    return result


@pytest.fixture
def run(place):
    """`run(kernel[grid], *args, **kwargs)` launches on NumPy arrays, in each place."""
    return run_on_gpu if place == "gpu" else lambda launch, *args, **kwargs: launch(*args, **kwargs)
