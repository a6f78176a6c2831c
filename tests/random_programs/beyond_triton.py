"""Random programs with tiles of any size, subscripts, `break` and `continue`, compared with NumPy.

Python runs the same text on arrays, so the reference shares nothing with the compiler. All data are small integers,
and results must be equal. A long run: `python -m tests.random_programs.beyond_triton sm_90 0 500`, where the place may
also be `interpreter` or `gpu`.
"""

import linecache
import random
import sys
from types import SimpleNamespace

import numpy as np

import kernelnb
import kernelnb.language as tl
from tests.support.gpu import run_on_gpu

SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 24, 32, 40, 48)
NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in "sum max min argmax where reshape flip sort maximum".split()},
    cumsum=lambda x, axis, reverse: np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis),
    arange=np.arange,
    trans=np.transpose,
    static_range=range,
    load=lambda pointer: pointer.array[pointer.at],
    store=lambda pointer, value: pointer.array.__setitem__(pointer.at, value),
)


class Pointer:
    def __init__(self, array, at=0):
        self.array, self.at = array, at

    def __add__(self, offset):
        return Pointer(self.array, self.at + offset)


@kernelnb.jit
def product(a, b):
    return tl.dot(a.to(tl.float16), b.to(tl.float16)).to(tl.int32)


@kernelnb.jit
def copy(x):
    return x


def offsets(shape):
    return f"tl.arange(0, {shape[0]})[:, None] * {shape[1]} + tl.arange(0, {shape[1]})[None, :]"


class Writer:
    "Writes statements that change `x`, a tile of two axes. `k` is a run-time integer, 0 or -1; `n` is larger."

    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), 0
        self.shape = self.size(), self.size()

    def size(self):
        return self.random.choice(SIZES)

    def entry(self, size):
        "An index or a slice for an axis, as text and as Python."
        pick = self.random.randrange(-size, size)
        if (kind := self.random.random()) < 0.3:
            return self.random.choice([(str(pick), pick), ("k", 0), (f"(n % {size})", 0)])
        run = 1 << self.random.randrange(size.bit_length())
        start = self.random.randrange(size // run) * run
        bounds = [self.random.choice([None, self.random.randint(-size, size)]) for _ in range(2)]
        part = slice(start, start + run) if kind < 0.55 else slice(*bounds, self.random.choice([None, 2, 3, 4, -1, -2]))
        part = part if range(size)[part] else slice(None)
        return ":".join("" if bound is None else str(bound) for bound in (part.start, part.stop, part.step)), part

    def subscript(self):
        texts, entries = zip(*map(self.entry, self.shape))
        return texts, entries, np.empty(self.shape)[entries].shape

    def reshaping(self):
        (rows, columns), size = self.shape, self.size()
        texts, entries, _ = self.subscript()
        kept = ", ".join(text if isinstance(e, slice) else f"{text}, None" for text, e in zip(texts, entries))
        sliced = tuple(len(range(n)[e]) if isinstance(e, slice) else 1 for n, e in zip(self.shape, entries))
        factor = self.random.choice([n for n in range(1, rows * columns + 1) if rows * columns % n == 0])
        other = factor, rows * columns // factor
        choices = [(f"x = x[{kept}]", sliced), ("x = tl.trans(x)", (columns, rows))]
        choices += [(f"x = tl.reshape(x, {other})", other)] * (max(other) <= 64)
        choices += [(f"x = product(x % 8, tl.load(data + {offsets((columns, size))}) % 4)", (rows, size))]
        line, self.shape = self.random.choice(choices)
        return [line]

    def change(self):
        texts, _, shape = self.subscript()
        at, axis = ", ".join(texts), self.random.randrange(2)
        reduction = self.random.choice(["sum", "max", "min", "argmax"])
        back = "[None, :]" if axis == 0 else "[:, None]"
        fresh = f"tl.load(data + {offsets(shape)})" if len(shape) == 2 else f"x[{at}] * 3"
        return self.random.choice(
            [
                ["x = copy(x)", f"x[{at}] = {self.random.choice([fresh, fresh, 'n', '7'])}"],
                ["x = copy(x)", f"x[{at}] += {fresh}"],
                [f"x = (x + tl.{reduction}(x - 200, {axis}){back} + 99999) % 97"],
                [f"x = (x + tl.sum(x[{at}][None] + 1)) % 101"],
                [f"x = tl.cumsum(x, {axis}, {self.random.random() < 0.5}) % 89"],
                [f"x = tl.{self.random.choice(['flip', 'flip', 'sort'])}(x, {axis})"],
                [f"x = 1000 // (tl.load(data + {offsets(self.shape)}) + 1) + x % 7"],
            ]
        )

    def condition(self):
        return self.random.choice([f"(s + x[0, -1]) % {self.random.randint(2, 4)} == 0", "s % 3 == 1", "s > 40"])

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            kind = self.random.random()
            if in_loop and kind < 0.4:
                leave = self.random.choice(["break", "continue"] * 4 + ["return"])
                lines += [f"if {self.condition()}:", "    s += 5", f"    {leave}"]
            elif depth and kind < 0.55:
                lines += [f"if {self.condition()}:", *indented(self.block(depth - 1, in_loop))]
                lines += ["else:", *indented(self.block(depth - 1, in_loop))] * (self.random.random() < 0.4)
            elif depth and kind < 0.7:
                lines += self.loop(depth - 1)
            else:
                lines += self.change() if self.random.random() < 0.5 else ["s = (s * 3 + 1) % 61"]
        return lines

    def loop(self, depth):
        self.loops += 1
        i, bounds = f"i{self.loops}", self.random.choice(["n", "n, -2, -2", "1, 9, n", "k"])
        head = self.random.choice(
            [
                [f"for {i} in range({bounds}):"],
                [f"for {i} in tl.static_range(2):"],
                [f"while ({i} := {i} + 1) < n:"],
                ["while True:", f"    {i} += 1", f"    if {i} > n:", "        break"],
            ]
        )
        return [f"{i} = 0", *head, *indented([f"s += {i} + 2", *self.block(depth, True)]), f"s += {i} + 2"]

    def program(self):
        lines = [f"x = tl.load(data + {offsets(self.shape)})", "s = n"]
        for _ in range(self.random.randint(2, 5)):
            lines += self.random.choice([self.reshaping, self.change, lambda: self.loop(2)])()
        lines += [f"tl.store(out + {offsets(self.shape)}, x + s)"]
        return "\n".join(["def kernel(data, out, n, k):", *indented(lines), ""])


def indented(lines):
    return [f"    {line}" for line in lines]


def check(seed, run=lambda launch, *arguments: launch(*arguments)):
    text, file, rng = Writer(seed).program(), f"<beyond Triton {seed}>", np.random.default_rng(seed)
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    ours, reference = dict(tl=tl, product=product, copy=copy), dict(tl=NUMPY, product=np.matmul, copy=np.copy)
    for names in ours, reference:
        exec(compile(text, file, "exec"), names)
    data, scalars = rng.integers(0, 100, 4096, np.int32), (int(rng.integers(2, 7)), int(rng.integers(-1, 1)))
    out, expected = np.full((2, 4096), -1, np.int32)
    reference["kernel"](Pointer(data.astype(np.int64)), Pointer(expected), *scalars)
    try:
        run(kernelnb.jit(ours["kernel"])[(1,)], data, out, *scalars)
        np.testing.assert_array_equal(out, expected)
    except Exception as error:
        error.add_note(f"seed {seed}, with n and k {scalars}:\n{text}")
        raise


def main(place, first, last):
    failed = []
    with kernelnb.simulate(None if place in ("interpreter", "gpu") else place):
        for seed in range(int(first), int(last)):
            try:
                check(seed, run_on_gpu) if place == "gpu" else check(seed)
            except Exception as error:
                failed.append(seed)
                print(f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ()), sep="\n", flush=True)
    print(f"{place}: {int(last) - int(first) - len(failed)} agree with NumPy; failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
