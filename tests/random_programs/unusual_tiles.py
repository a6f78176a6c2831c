"""Tiles whose sizes are not powers of two, slices, and rows long enough for reductions to cross warps."""

from .dot_loops import DotLoops
from .program import STORED
from .writer import Index, along, exactly


class UnusualTiles(DotLoops):
    "Statements that make a tile of their own, and keep what they compute from it."

    def unusual(self):
        self.pick(self.odd_tile, self.slice, self.statistics, self.long_row)()

    def dense(self, shape, dtype):
        offsets = self.start(16)
        for axis, (size, stride) in enumerate(zip(shape, self.strides(shape, dtype))):
            offsets += Index(along(f"tl.arange(0, {size})", axis, len(shape)), 0, size - 1) * stride
        self.reach(name := self.array(dtype, False), offsets.high)
        return self.let(f"tl.load({name} + {offsets})", shape, dtype, STORED)

    def reduced(self, name, tile, axis):
        rest = tile.shape[:axis] + tile.shape[axis + 1 :]
        return self.let(f"tl.{name}({tile}, {axis}).to(tl.{tile.dtype})", rest, tile.dtype)

    def odd_tile(self):
        "The constant that is added would show any padding that takes part."
        shape = tuple(self.pick(3, 5, 12, 16, 24, 40) for _ in range(self.pick(1, 2, 2)))
        dtype, axis = self.pick("float32", "int32"), self.pick(*range(len(shape)))
        tile = self.let(f"{self.dense(shape, dtype)} + {self.pick(9, -9)}", shape, dtype)
        self.keep(self.reduced(self.pick("sum", "max", "min"), tile, axis))
        forms = f"tl.cumsum({tile}, {axis}, reverse={self.chance(0.5)})", f"{tile} * 2"
        self.keep(self.let(self.pick(*forms), shape, dtype))

    def slice(self):
        shape, dtype = (self.pick(4, 16, 32), self.pick(16, 64)), self.pick("float32", "int32", "float16")
        tile = self.value(shape, dtype, 1) if self.chance(0.6) else self.dense(shape, dtype)
        cuts = [
            self.pick((None, None, 1), (0, n // 2, 1), (n // 2, n, 1), (1, n, 2), (None, None, -1), (1, n - 1, 1))
            for n in shape
        ]
        text = ", ".join(":".join("" if part is None else str(part) for part in cut) for cut in cuts)
        sizes = tuple(len(range(size)[slice(*cut)]) for size, cut in zip(shape, cuts))
        self.keep(self.let(f"{tile}[{text}]", sizes, dtype))

    def statistics(self):
        "Several independent reductions of one widened row, as in a norm."
        shape = *self.pick((), (2,)), self.pick(512, 1024, 2048)
        narrow = self.dense(shape, self.pick("float16", "bfloat16"))
        tile = self.let(f"{narrow}.to(tl.float32)", shape, "float32")
        results = [
            self.reduced(name, tile, len(shape) - 1) for name in self.pick(("sum", "max"), ("min", "max", "sum"))
        ]
        for result in results:
            self.keep(result)

    def long_row(self):
        "More elements than the registers would hold."
        size, dtype = 32 * min(self.warps, 4) * 256, self.pick("float32", "int32")
        offsets = self.start(16) * exactly(16) + Index(f"tl.arange(0, {size})", 0, size - 1)
        self.reach(name := self.array(dtype, False), offsets.high)
        mask = self.pick("", f", mask=tl.arange(0, {size}) < {self.number(size - 48)}")
        self.keep(self.reduced("sum", self.let(f"tl.load({name} + {offsets}{mask})", (size,), dtype), 0))
