"""What norms, quantisers and embeddings do: reduce columns, count under a mask, clamp, rotate, and gather."""

from .matmul_loops import MatmulLoops
from .program import STORED
from .writer import Index, along, exactly, steps


class Norms(MatmulLoops):
    def columns(self):
        "A reduction down a tile, which leaves each thread several results, perhaps of 16-bit floats."
        shape = self.pick(16, 64, 128), self.pick(32, 64, 256)
        shape = (self.pick(8, 32), self.pick(2, 4), shape[1] // 4) if self.chance(0.3) else shape
        if not self.lines:
            self.options = dict(num_warps=self.pick(4, 8, 16), exact_options=True)
        tile = self.block_at(shape, self.pick("float16", "bfloat16", "float32"), exactly(0))
        wide = f"{tile}.to(tl.float32)"
        seen = self.pick(wide, wide, f"tl.abs({wide})", f"tl.abs({tile}).to(tl.float32)", f"tl.abs({wide} - 2)")
        name, axis = self.pick("sum", "max", "min", "argmax"), self.pick(0, 0, 0, 1)
        result = self.reduced(name, self.let(seen, shape, "float32"), axis)
        if self.chance(0.5):
            result = self.let(f"{wide} - tl.expand_dims({result}, {axis})", shape, "float32")
        self.keep(result)

    def counts(self):
        "A carried count, which is the same over runs unless the length, or something in the loop, breaks them."
        size = self.pick(256, 512, 1024)
        count, total, at = self.total((size,)), self.total((size,)), steps(size)
        length = self.argument(size * self.pick(1, 2) + self.pick(16, 16, 48, 4, 3))
        with self.counting(exactly(3)) as index:
            inside = f"({index} * {size} + {at} < {length})"
            row = self.block_at((size,), "float16", index, f", mask={inside}")
            self.emit(f"{total} += {row}.to(tl.float32) * {count}")
            with self.block(f"if {index} != {self.argument(self.pick(1, 5))}:"):
                self.emit(f"{count} += tl.where({inside}, {self.pick(1.0, 1.0, f'({at} // 4).to(tl.float32)')}, 0.0)")
            if self.chance(0.2):
                self.emit(f"{count} = tl.where({total} > 6, 1.0, {count})")
        self.keep(count)
        self.keep(total)

    def quantise(self):
        "Multiples of 128 are exact in an 8-bit float up to its largest value, 448, at which the cast saturates."
        size, bound = self.pick(32, 256), self.pick(448.0, 448.0, 256.0, 384.0)
        row = f"{self.block_at((size,), 'float32', exactly(0))} * 128"
        forms = f"tl.minimum(tl.maximum({row}, -448.0), {bound})", f"tl.maximum(tl.minimum({row}, 448.0), -{bound})"
        self.keep(self.let(f"{self.pick(*forms)}.to(tl.float8e4nv).to(tl.float32)", (size,), "float32"))

    def butterfly(self):
        "Sums and differences of the elements whose places differ in one bit, for several bits in turn."
        bits, dtype = self.pick(5, 7, 9, 10), self.pick("float32", "int32", "float16")
        row = self.block_at((1 << bits,), dtype, exactly(0))
        for bit in (self.pick(*range(bits)) for _ in range(self.pick(1, 3, 6))):
            pairs = f"tl.permute(tl.reshape({row}, [{1 << bits - bit - 1}, 2, {1 << bit}]), (0, 2, 1))"
            self.emit(f"{(a := self.fresh('a'))}, {(b := self.fresh('b'))} = tl.split({pairs})")
            mixed = f"tl.permute(tl.join({a} + {b}, {a} - {b}), (0, 2, 1))"
            row = self.let(f"tl.reshape({mixed}, [{1 << bits}])", row.shape, dtype)
        self.keep(row)

    def weighted(self):
        "A vector that takes much work, and is then broadcast over a tile, perhaps in a loop."
        shape, axis = (self.pick(32, 64), self.pick(64, 128)), self.pick(0, 0, 1)
        total = self.total(shape)
        with self.counting(self.number(self.pick(1, 3))) as index:
            weights = self.block_at(shape[axis : axis + 1], "int32", index)
            for _ in range(self.pick(1, 3, 4)):
                weights = self.let(f"({weights} * {weights} + 3) % {self.number(11)}", weights.shape, "int32")
            self.emit(f"{total} += {self.block_at(shape, 'float32', index)} * {along(weights.text, axis, 2)}")
        self.keep(total)

    def unflattened(self):
        "A flat index, taken apart by sizes that are known only at run time."
        size, start = self.pick(512, 1024), self.pick("", "", " + 8", " - 64", f" + {self.argument(32)}")
        rest = f"(pid * {size} + {steps(size)}{start})"
        for _ in range(self.pick(1, 2)):
            width = self.argument(self.pick(16, 48, 24, 7, -32))
            self.keep(self.let(f"{rest} % {width} + ({rest} % {width} < 16)", (size,), "int32"))
            rest = self.let(f"{rest} // {width}", (size,), "int32")
        self.keep(rest)

    def gathered(self):
        "A vector of indices, which steers a load and masks it."
        size, dtype = self.pick(256, 512, 1024), self.pick("float16", "float32", "int8")
        index = self.block_at((size,), self.pick("int32", "int64"), exactly(0))
        offsets = Index(f"({index}[None, :] + {STORED})", 0, 2 * STORED)
        self.reach(name := self.array(dtype, False), offsets.high)
        mask = self.pick("", f", mask=({index} < {self.number(5)})[None, :], other=1")
        self.keep(self.let(f"tl.load({name} + {offsets}{mask})", (1, size), dtype))

    def row_in_blocks(self):
        "Passes over a row of any number of blocks. A pass may store, perhaps over what its next iteration loads."
        size, _ = self.pick(128, 512, 1024), self.plain_kernel(self.pick(1, 2))
        blocks, dtype = self.pick(1, 1, 2, 4, 5, 9), self.pick("float16", "float32", "int32")
        length, total = self.argument(blocks * size - self.pick(0, 16, 16, 48, 3)), self.total((size,))
        source, out = self.array(dtype, self.chance(0.3)), self.array(dtype, True)
        loop, scale = self.pick((f"0, {length}, {size}", 1), (f"({length} + {size - 1}) // {size}", size))
        for name in source, out:
            self.reach(name, (blocks + 1) * size)
        for _ in range(self.pick(1, 2, 3)):
            with self.block(f"for {(index := self.fresh('i'))} in range({loop}):", blocks):
                mask = f"mask={(at := f'{index} * {scale} + {steps(size)}')} < {length}"
                row = self.let(f"tl.load({source} + {at}, {mask}, other={self.pick(0, 2)})", (size,), dtype)
                self.emit(f"{total} += {self.pick(row, row, f'tl.max({row}, 0)')}")
                if self.chance(0.4):
                    self.emit(f"tl.store({out} + {self.pick(0, 0, 16, size)} + {at}, -{row}, {mask})")
        self.keep(total)
