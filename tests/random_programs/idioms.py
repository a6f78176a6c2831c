"""What libraries write, and a pass looks for: causal masks, interleaved pairs, triangles, very long rows."""

import contextlib
from collections import Counter

from .odd_rows import OddRows
from .program import STORED, Array
from .writer import Index, exactly, steps

_ROWS = dict(whole_row=4, short_row=4, large_steps=5, crowded_registers=4, long_row=4, columns=2, medley=10)
_MATMULS = dict(shallow_product=7, routed_product=3, block_scaled_product=4)
_ROWS |= dict(odd_rows=4, odd_product=2)
WHOLE_KERNELS = {  # of each hundred programs, by the first feature that the chip has
    "tcgen05": dict(
        _ROWS,
        tiled_product=15,
        microscaled_product=8,
        decoding=9,
        recurrence=8,
        routed_product=1,
        block_scaled_product=2,
        row_in_blocks=6,
    ),
    "wgmma": dict(_ROWS | _MATMULS, tiled_product=11, two_warpgroups=8, bursts=7, recurrence=6, row_in_blocks=6),
    "mma": dict(_ROWS, block_scaled_product=4, row_in_blocks=6, tiled_product=3, decoding=2, bursts=2),
    "mfma": dict(tiled_product=3, microscaled_product=8, crowded_registers=1),
    "wmma": dict(tiled_product=3, crowded_registers=1),
}


class Idioms(OddRows):
    "Each is a whole kernel, or the end of one. Its sums stay far below 2**24."

    def whole_idiom(self):
        "Perhaps write a kernel that needs most of an SM, or launch options of its own. Returns whether it did."
        shares = next(shares for feature, shares in WHOLE_KERNELS.items() if self.chip.has(feature))
        if chosen := self.chance(sum(shares.values()) / 100):
            self.has_dots = True
            getattr(self, self.pick(*Counter(shares).elements()))()
        return chosen

    def idiom(self):
        usual = [self.causal, self.pairs, self.short_walk, self.triangle]
        self.pick(
            *usual * 2, self.causal, self.short_walk, self.ragged_chunk, self.sequence, self.sequence, self.statistics
        )()
        if self.chance(0.5):
            rows = self.counts, self.quantise, self.butterfly, self.unflattened, self.gathered
            self.pick(self.columns, self.weighted, *rows)()

    def medley(self):
        for _ in range(self.pick(2, 3)):
            self.idiom()

    def causal(self):
        shape = self.pick(16, 32) * min(self.warps, 4), self.pick(32, 64)
        total, top, shift = self.total(shape), self.total(shape[:1]), self.pick(0, 1, 32, 70, -20)
        query = self.block_at((shape[0], 32), "float16", exactly(0)) if self.chance(0.5) else None
        rows = f"(pid * {shape[0]} + {self.number(shift)} + {steps(shape[0], 0, 2)})"
        with self.counting(self.number(self.pick(2, 3, 5))) as index:
            keys = self.block_at((32, shape[1]) if query else shape, "float16" if query else "float32", index)
            scores = self.let(f"tl.dot({query}, {keys})", shape, "float32") if query else keys
            at = f"({index} * {shape[1]} + {steps(shape[1], 1, 2)})"
            terms = [f"{rows} >= {at}", f"{rows} > {at}", f"{at} < {self.argument(self.pick(64, 65, 127, 500))}"]
            terms += [f"{rows} - {at} <= {self.number(self.pick(63, 64, 100))}"]
            mask = " & ".join(f"({self.pick(*terms)})" for _ in range(self.pick(1, 1, 2)))
            forms = f"tl.where({mask}, {scores}, -99.0)", f"{scores} + tl.where({mask}, 0.0, -99.0)"
            seen = self.let(f"({self.pick(*forms)}) * {self.pick(2.0, 3.0, -2.0)}", shape, "float32")
            self.emit(f"{top} += tl.{self.pick('max', 'max', 'min')}({seen}, 1)")
            self.emit(f"{total} += {seen}")
        self.keep(top)
        self.keep(total)

    def pairs(self):
        "The even and the odd elements of rows, perhaps in place, and perhaps not quite neighbours."
        shape, dtype = (self.pick(1, 4, 32), self.pick(16, 64)), self.pick("float16", "float32", "int32", "int8")
        columns, pitch = steps(shape[1], 1, 2), self.number(2 * shape[1] + self.pick(0, 16, 16, 2, 3))
        offsets = steps(shape[0], 0, 2) * pitch + columns * exactly(2) + exactly(self.pick(0, 0, 16, 1))
        masks = ["", f", mask={columns} < {self.number(shape[1] - self.pick(1, 3, 8))}"]
        mask, target = self.pick(*masks), self.array(dtype, True)
        source = self.pick(target, self.array(dtype, False))
        for name in source, target:
            self.reach(name, offsets.high + 3)
        other = self.pick("", ", other=3.0") if mask else ""
        halves = [f"tl.load({source} + {offsets} + {gap}{mask}{other})" for gap in self.pick((0, 1), (1, 0), (0, 3))]
        even, odd = (self.let(half, shape, dtype) for half in halves)
        self.emit(f"tl.store({target} + {offsets}, {odd}{mask})")
        if self.chance(0.2):
            self.keep(self.let(f"tl.load({target} + {offsets})", shape, dtype))
        self.emit(f"tl.store({target} + {offsets} + 1, 1 - tl.abs({even}){self.pick(mask, mask, *masks)})")

    def short_walk(self):
        "A few iterations, each with a row and a scalar of its own, perhaps under a branch."
        size, count = self.pick(32, 64, 256), self.pick(4, 6, 8, 13)
        total, stop = self.total((size,)), exactly(count)
        if self.chance(0.3):
            stop = Index(
                f"tl.minimum({self.argument(count - 2)} + pid, {count})", 0, min(count, count + self.programs - 3)
            )
        with self.counting(stop, self.pick(0, 0, 1)) as index:
            with self.block(f"if {self.condition()}:") if self.chance(0.5) else contextlib.nullcontext():
                mask = self.pick("", f", mask={steps(size)} < {self.number(size - 16)}", f", mask={index} != 2")
                row, scale = self.block_at((size,), "float16", index, mask), self.block_at((), "float32", index)
                self.emit(f"{total} += {row}.to(tl.float32) * {scale}")
        self.keep(total)

    def triangle(self):
        "Each step changes only the rows on one side of its index."
        shape = self.pick(16, 32, 64), self.pick(32, 64)
        total, tile, rows = self.total(shape), self.block_at(shape, "float32", exactly(0)), steps(shape[0], 0, 2)
        stop = shape[0] - self.pick(0, 0, 3)
        stop = self.pick(exactly(stop), Index(f"tl.minimum({self.argument(stop)}, {shape[0]})", 0, stop))
        with self.counting(stop, self.pick(0, 1, 2)) as index:
            if self.chance(0.5):
                row = self.block_at(shape[1:], "float32", index)
            else:
                row = self.let(f"tl.sum(tl.where({rows} == {index}, {tile}, 0.0), 0)", shape[1:], "float32")
            side = self.pick("<", "<=", ">", ">=", "!=")
            self.emit(f"{total} += tl.where({rows} {side} {index}, {tile} * {row}[None, :], 0.0)")
        self.keep(total)

    def sequence(self):
        "A length that is read in 32 bits and used in 64."
        entry = self.block_at((), "int32", self.scope.indices[0])
        length = self.let(f"({entry} * {self.pick(9, 16)} + {self.pick(0, 40)}).to(tl.int64)", (), "int64")
        total = self.total((32,))
        with self.block(f"if {self.pick(f'{length} > 0', f'pid * 8 < {length}', 'pid < 9')}:"):
            with self.counting(Index(f"({length} + 31) // 32", 0, 6)) as index:
                row = self.block_at((32,), "float32", index, f", mask={index} * 32 + {steps(32)} < {length}")
                self.emit(f"{total} += {row} + tl.minimum({length} - {index} * 32, 32).to(tl.float32)")
        self.keep(total)

    def whole_row(self):
        "A row that is kept between its reductions, and is too long for one block."
        size, name = 2**15, f"{self.fresh('out')}_float32"
        self.arrays[name], self.options = Array("float32", True, size), dict(exact_options=self.chance(0.1))
        mask = self.pick("", f", mask={steps(size)} < {self.number(size - self.pick(16, 5000, 20000))}")
        in_place = self.chance(0.3) and self.let(f"tl.load({name} + {steps(size)}{mask})", (size,), "float32")
        row = in_place or self.block_at((size,), "float32", exactly(0), mask)
        centred = self.let(f"{row} - tl.max({row}, 0)", (size,), "float32")
        self.emit(f"tl.store({name} + {steps(size)}, {centred} + tl.sum({centred}, 0){mask})")
        self.keep(self.let(f"tl.{self.pick('min', 'argmax')}({centred}, 0).to(tl.float32)", (), "float32"))

    def short_row(self):
        "A row whose length is an argument, and may leave the end of its tile empty."
        size, self.options = 1024 * min(self.warps, 4), dict(exact_options=self.chance(0.1))
        mask = f", mask={steps(size)} < {self.argument(self.pick(size * 3 // 4, size * 3 // 4 + 16, size // 2, size))}"
        row = self.block_at((size,), "float32", exactly(0), mask + self.pick("", ", other=3.0"))
        self.keep(self.let(f"{row} + tl.sum({row}, 0)", (size,), "float32"))

    def crowded_registers(self):
        "More tiles than fit in the registers are live across a dot."
        shape, first = (16 * min(self.warps, 4), 128), exactly(0)
        held = [self.block_at(shape, "float32", exactly(at)) for at in range(self.pick(3, 4))]
        held[0] = self.let(f"{held[0]} * {held[1]}", shape, "float32")
        for tile in held:
            self.keep(self.reduced("max", tile, 1))
        a, b = self.block_at((shape[0], 32), "float16", first), self.block_at((32, 128), "float16", first)
        product = self.let(f"tl.dot({a}, {b})", shape, "float32")
        for tile in held[:: self.pick(1, -1)]:
            self.keep(self.let(f"{product} + {tile}", shape, "float32"))

    def bursts(self):
        "A chain of dots, with work between them, and scales that columns share."
        self.polished = self.chance(0.7)
        kind, rows = self.pick("float16", "float32", *["float8e4nv"] * 4), max(16 * self.warps, 64)
        total, a = self.total((rows, 32)), self.block_at((rows, 32), kind, exactly(0))
        group = Index(f"(({steps(32)} + pid * 32) % {self.number(48)}) // {self.pick(8, 16, 32)}", 0, 5)
        with self.counting(self.number(self.pick(1, 3, 4))) as index:
            left = a
            for _ in range(self.pick(1, 2, 3)):
                scores = self.let(f"tl.dot({left}, {self.block_at((32, 32), kind, index)})", a.shape, "float32", 2**11)
                left = self.cast(self.fitted(scores, STORED), kind)
            self.reach(table := self.array("float32", False), index.high * 8 + group.high)
            mask = self.pick("", f", mask={steps(32)} < {self.number(16)}, other=2.0")
            scales = f"tl.load({table} + {index} * 8 + {group}{mask})[None, :]"
            self.emit(f"{total} += tl.dot({left}, {self.block_at((32, 32), kind, index)}) * {scales}")
        self.keep(total)
