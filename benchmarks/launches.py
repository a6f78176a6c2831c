"""The launches that `benchmarks.capture` recorded. Compiling one needs neither torch nor a GPU."""

import functools
import json
import mmap
from pathlib import Path

import ml_dtypes
import numpy as np

from kernelnb.integration.redirection import redirected_builtins


class Launch:
    def __init__(self, path):
        self.path, self.name = path, path.stem
        record = json.loads(path.read_text())
        self.grid, self.given, self.storages = tuple(record["grid"]), record["arguments"], record["storages"]

    @functools.cache  # noqa: B019
    def namespace(self, compiler):
        source = self.path.with_suffix(".py")
        names = {"__name__": "captured"} | ({"__builtins__": redirected_builtins()} if compiler == "kernelnb" else {})
        exec(compile(source.read_text(), str(source), "exec"), names)
        return names

    def kernel(self, compiler="kernelnb"):
        return self.namespace(compiler)[self.name.partition(".")[2]]

    def arguments(self, view, compiler="kernelnb"):
        "Arguments and options by name. `view(storage, offset, shape, strides)` makes each array."
        names = self.namespace(compiler)
        return {name: view(**it) if isinstance(it, dict) else eval(it, names) for name, it in self.given.items()}

    def on_host(self):
        "The arguments, as NumPy arrays over memory that is never touched."
        types = [np.dtype(getattr(ml_dtypes, each["type"], each["type"])) for each in self.storages]
        wholes = [
            np.frombuffer(mmap.mmap(-1, max(each["count"], 1) * type.itemsize), type)
            for each, type in zip(self.storages, types)
        ]

        def view(storage, offset, shape, strides):
            whole = wholes[storage]
            return np.ndarray(shape, whole.dtype, whole, offset * whole.itemsize, [s * whole.itemsize for s in strides])

        return self.arguments(view)

    def compile(self, target="sm_90", **options):
        return self.kernel().compile(**self.on_host() | options, target=target)


def launches(folder, only=("",)):
    "The launches in a folder whose names hold any of these texts."
    return [Launch(path) for path in sorted(Path(folder).glob("*.*.json")) if any(text in path.stem for text in only)]
