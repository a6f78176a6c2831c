"""Launch on the GPU with NumPy arrays."""

import numpy as np

import kernelnb
from kernelnb.runtime.arrays import view_of
from kernelnb.runtime.places import get_device
from kernelnb.runtime.specialise import alias_classes


class Mirror:
    """A host array's twin on the GPU, with the same strides."""

    def __init__(self, array, address, owner):
        self.dtype, self.shape, self.strides, self.owner = array.dtype, array.shape, array.strides, owner
        self.base = owner if owner.nbytes >= 2**31 else None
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
    """Launch on copies that are aligned and overlap as the NumPy arrays do, and copy the results back.

    An array that was cut from large storage has all of that storage on the GPU, but only its own bytes are copied.
    """
    arrays = []
    _replace_arrays((args, kwargs), lambda array: arrays.append(array) or array)
    views, device, mirrors, blocks = [view_of(array) for array in arrays], get_device(), {}, []
    extents = [view.storage if view.storage[1] - view.storage[0] >= 2**31 else view.span for view in views]
    classes = alias_classes(extents)
    for number in set(classes):
        members = [view for view, found in zip(views, classes) if found == number]
        lows, highs = zip(*(extent for extent, found in zip(extents, classes) if found == number))
        low, high = min(lows), max(highs)
        memory = kernelnb.DeviceArray((high - low + 256,), np.uint8)
        start = memory.view.address + low % 256
        for first, end in {view.span for view in members}:
            device.copy(start + first - low, first, end - first)
            blocks.append((first, start + first - low, end - first))
        mirrors |= {id(view.owner): Mirror(view.owner, start + view.address - low, memory) for view in members}
    args, kwargs = _replace_arrays((args, kwargs), lambda array: mirrors[id(array)])
    result = launch(*args, **kwargs)
    device.synchronize()
    for block in blocks:
        device.copy(*block)
    device.synchronize()
    return result
