"""Rows that start at odd addresses and have odd lengths: streamed, rewritten in place, and multiplied."""

from .norms import Norms
from .program import STORED
from .writer import Index, exactly, steps


class OddRows(Norms):
    "Tiles large enough to be moved in aligned pieces. Each array ends with the last element that may be touched."

    def skewed_tile(self, name, shape, first):
        "The pointers and the mask of a tile whose rows start `first` elements in, and are seldom aligned."
        rank, columns = len(shape), first + steps(shape[-1], len(shape) - 1, len(shape))
        length = self.pick(columns.high + 1, columns.high, columns.high - 10, columns.high // 2 + 2)
        terms = [f"{columns} < {self.number(length)}"] * (length <= columns.high or self.chance(0.5))
        terms += [f"{columns} >= {self.number(self.pick(1, 3, 13))}"] * self.chance(0.15)
        terms += [f"pid != {self.argument(2)}"] * self.chance(0.1)
        start = self.number(self.pick(0, 0, 1, 2, 3, 7, 13))
        if rank == 2:
            rows, count = steps(shape[0], 0, 2), shape[0] - self.pick(0, 0, 1)
            terms += [f"{rows} < {self.number(count)}"] * (count < shape[0])
            if self.chance(0.25):
                rows, count = Index(f"({rows} ^ 1)", 0, shape[0] - 1), shape[0]
            pitch = self.number(columns.high + 1 + self.pick(1, 1, 3, 5, 2, -(columns.high + 1) % 16))
            start += Index(rows.text, 0, count - 1) * pitch
        elif not self.arrays[name].writable:
            start += self.scope.indices[0] * self.number(self.pick(1, 3, 1001))
        self.reach(name, start.high + length - 1)
        return f"{name} + {start} + {columns}", f", mask={' & '.join(f'({term})' for term in terms)}" * bool(terms)

    def odd_load(self, name, shape, first):
        pointers, mask = self.skewed_tile(name, shape, first)
        other = self.pick("", ", other=0", ", other=3") if mask else ""
        return self.let(f"tl.load({pointers}{mask}{other})", shape, self.arrays[name].dtype, STORED)

    def odd_rows(self):
        "Loads, perhaps of what was just stored, and stores that are as large or larger."
        count = 32 * self.warps * self.pick(8, 8, 16, 32)
        shape = self.pick((count,), (count,), (2, count // 2), (4, count // 4), (count // 64, 64), (count // 16, 16))
        kinds = "float16", "float16", "bfloat16", "int16", "int8", "int8", "float32"
        source, target = self.array(self.pick(*kinds), False), self.array(self.pick(*kinds), True)
        total = self.total(shape)
        with self.counting(self.number(self.pick(1, 1, 2, 3))) as index:
            first = index * exactly(shape[-1])
            if self.chance(0.3):
                value = self.let(f"tl.zeros({list(shape)}, tl.int32) + {steps(shape[-1])} % 7", shape, "int32")
            else:
                value = self.odd_load(self.pick(source, source, target), shape, first)
            self.emit(f"{total} += {value}.to(tl.float32)")
            if self.chance(0.7):
                pointers, mask = self.skewed_tile(target, shape, first)
                self.emit(f"tl.store({pointers}, -{value}.to(tl.float32){mask})")
            if self.chance(0.2):
                self.emit(f"{total} += {self.odd_load(target, shape, first)}.to(tl.float32)")
        self.keep(self.reduced("sum", total, len(shape) - 1) if self.chance(0.3) else total)

    def odd_product(self):
        "A loop of dots whose operands have odd strides, and lie either way round."
        rows, columns, depth = self.pick(16, 64, 64, 128), self.pick(32, 64), self.pick(32, 64)
        kind, self.options = self.pick("float16", "bfloat16", "int8"), dict(num_warps=self.pick(2, 4, 4))
        summed = "int32" if kind == "int8" else "float32"
        total = self.let(f"tl.zeros([{rows}, {columns}], tl.{summed})", (rows, columns), summed)
        with self.counting(self.argument(self.pick(1, 2, 3, 5))) as index:
            operands = []
            for shape in (rows, depth), (depth, columns):
                turned = self.chance(0.4)
                tile = self.odd_load(self.array(kind, False), shape[:: 1 - 2 * turned], index * exactly(depth))
                operands.append(f"{tile}{'.T' * turned}")
            self.emit(f"{total} = tl.dot({', '.join(operands)}, {total}, out_dtype=tl.{summed})")
        self.keep(total)
