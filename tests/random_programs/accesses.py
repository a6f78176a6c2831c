"""Loads and stores: through tiles of pointers, block pointers and descriptors."""

from dataclasses import replace

import kernelnb.language as tl

from .indices import MOST, Indices
from .program import STORED
from .writer import NUMBERS, Index, Tile, along, exactly


class Accesses(Indices):
    "Addresses and masks."

    def start(self, size):
        "Where a tile starts along one axis."
        if not self.large and self.trick(0.04):
            return self.by_overflow(self.pick(0, 16))
        if self.chance(0.35):
            return self.number(self.vary(0, 0, 0, 16, 1, 4))
        return self.pick(self.scope.indices[-1], *self.scope.indices) * exactly(self.vary(size, size, size, 1, 4))

    def positions(self, size, distinct):
        steps = Index(f"tl.arange(0, {size})", 0, size - 1)
        plain, form = (
            self.start(size) + steps,
            self.vary("affine", *["affine"] * 11, "mod", "half", "loaded", "xor", "back", "wide"),
        )
        if not distinct and self.trick(0.2):
            return self.pick(self.hashed, self.hashed, self.hashed, self.grouped, self.clamped)(plain)
        if form == "mod" and not distinct:
            period = self.number(self.pick(size, 16, 48, 5))
            return Index(f"({plain} % {period})", 0, min(plain.high, period.high - 1))
        if form == "half" and not distinct:
            return Index(f"({plain} // 2)", 0, plain.high // 2)
        if form == "loaded" and not distinct:
            self.reach(table := self.array("int32", False), plain.high)
            return Index(f"({self.let(f'tl.load({table} + {plain})', (size,), 'int32')} & 15)", 0, 15)
        if form == "xor":
            return self.start(size) + replace(steps, text=f"({steps} ^ {size // 2})")
        if form == "back":
            return Index(f"({plain.high} - {plain})", 0, plain.high)
        return replace(plain, text=f"{plain}.to(tl.int64)") if form == "wide" else plain

    def grouped(self, plain):
        "Runs of equal positions, whose length is known only at run time."
        group = self.argument(self.pick(16, 48, 4, 3))
        return Index(f"({plain} // {group})", 0, plain.high // group.high)

    def clamped(self, plain):
        last = self.number(self.pick(plain.high // 2, 15, MOST))
        text = self.pick(f"tl.minimum({plain}, {last})", f"tl.where({plain} < {last}, {plain}, 0)")
        return Index(text, 0, min(plain.high, last.high))

    def strides(self, shape, dtype, aligned=False):
        "Strides under which the elements of a tile do not overlap. If `aligned`, rows start at multiples of 16 bytes."
        unit = 128 // max(getattr(tl, dtype).bits, 8)
        order = list(range(len(shape)))[:: 1 if not aligned and self.chance(0.3) else -1]
        strides, step = {}, 1 if aligned else 1 + self.odd(0.12)
        for axis in order:
            strides[axis] = exactly(1) if aligned and step == 1 else self.number(step)
            step = step * shape[axis] + self.vary(self.pick(0, 16, unit), 0, 16, 8, 4, 1)
            step += -step % unit if aligned else 0
        return [strides[axis] for axis in range(len(shape))]

    def address(self, shape, dtype, distinct=False):
        "The offsets of an access, its strides, and terms that a mask might be made of."
        offsets, bounds, strides = self.start(16), [], self.strides(shape, dtype)
        for axis, (size, stride) in enumerate(zip(shape, strides)):
            at = self.positions(size, distinct)
            at = replace(at, text=along(at.text, axis, len(shape)))
            offsets += at * stride
            limit = self.number(self.vary(at.high // 16 * 16 or size, at.high, at.high // 2 + 1, at.high + 1))
            if self.chance(0.15):
                limit += self.scope.indices[-1] * self.number(self.pick(16, -16, 1))
            bounds.append(
                self.vary(
                    f"{at} < {limit}",
                    *[f"{at} < {limit}"] * 5,
                    f"{limit} > {at}",
                    f"{at} <= {limit}",
                    f"{at} >= {limit}",
                )
            )
            if self.trick(0.2):
                bounds[-1] = self.extreme_bound(at)
        return offsets, strides, bounds

    def mask(self, shape, bounds):
        terms = [bound for bound in bounds if self.chance(0.45)]
        terms += [self.condition()] if self.odd(0.1) else []
        terms += [self.value(shape, "int1", 1)] if self.odd(0.05) else []
        joined = (" | " if self.odd(0.1) else " & ").join(f"({term})" for term in terms)
        return f", mask={joined}" if terms else ""

    def load_from(self, pointer, shape, bounds):
        mask = self.mask(shape, bounds)
        return f"tl.load({pointer}{mask}{self.vary(self.pick('', ', other=0.0'), ', other=3.0') if mask else ''})"

    def tiled(self, name, shape, moves=0):
        "A block pointer or a descriptor; with the latter, also where in it a tile starts."
        array = self.arrays[self.arrays[name].same_as or name]
        described = len(shape) == 2 and min(shape) >= 16 and not array.misaligned and self.chance(0.6)
        starts = [self.start(size) for size in shape]
        if described:  # a row must start on a multiple of 16 bytes
            starts[-1] = self.pick(exactly(0), *self.scope.indices[-2:]) * exactly(16)
        sizes = [max(1, at.high + size * (moves + 1) - self.pick(0, 0, 3, 16)) for at, size in zip(starts, shape)]
        strides = self.strides(sizes, array.dtype, aligned=described or self.polished)
        self.reach(name, sum((size - 1) * stride.high for size, stride in zip(sizes, strides)))
        sizes, strides, starts = (", ".join(map(str, items)) for items in (map(self.number, sizes), strides, starts))
        head, handle = f"{name}, [{sizes}], [{strides}]", self.fresh("d")
        if described:
            self.emit(f"{handle} = tl.make_tensor_descriptor({head}, {list(shape)})")
            return handle, starts
        self.emit(f"{handle} = tl.make_block_ptr({head}, [{starts}], {list(shape)}, {list(range(len(shape)))[::-1]})")
        return handle, None

    def picks_rows(self, name, shape):
        "Whether to reach a tile by a descriptor's `gather` or `scatter`."
        possible = (
            len(shape) == 2 and min(shape) >= 16 and not self.arrays[self.arrays[name].same_as or name].misaligned
        )
        return possible and self.chance(0.1 if self.chip.has("tcgen05") else 0.03)

    def row_descriptor(self, name, shape, moves=0):
        "A descriptor whose block is one row, and a first column. Rows and columns may fall outside its matrix."
        first = self.pick(exactly(0), *self.scope.indices[-2:]) * exactly(16)
        sizes = self.pick(shape[0], 2 * shape[0], 13), first.high + shape[1] * (moves + 1) - self.pick(0, 0, 0, 8)
        pitch, _ = self.strides(sizes, self.arrays[name].dtype, aligned=True)
        self.reach(name, (sizes[0] - 1) * pitch.high + sizes[1] - 1)
        fields = f"[{self.number(sizes[0])}, {self.number(sizes[1])}], [{pitch}, 1], [1, {shape[1]}]"
        self.emit(f"{(handle := self.fresh('d'))} = tl.make_tensor_descriptor({name}, {fields})")
        return handle, first

    def distinct_rows(self, count):
        return f"(tl.arange(0, {count}) ^ {self.pick(0, 1, 5, count - 1)})"

    def any_rows(self, count, moved=None):
        "Indices that may repeat, and are often read from a table."
        moved = moved or exactly(0)
        if self.chance(0.4):
            return f"{self.distinct_rows(count)} // {self.pick(1, 2)} + {moved} - {self.pick(0, 2)}"
        self.reach(table := self.array("int32", False), (moved.high + 1) * count - 1)
        return f"tl.load({table} + {moved} * {count} + tl.arange(0, {count})) * {self.pick(1, 3)} + {self.pick(7, 21)}"

    def load(self, shape, dtype, holding=None):
        name = self.array(dtype, not holding and self.rough(0.1 if self.tuned else 0.25), holding)
        if self.picks_rows(name, shape):
            handle, first = self.row_descriptor(name, shape)
            return self.let(f"{handle}.gather({self.any_rows(shape[0])}, {first})", shape, dtype, STORED)
        if len(shape) in (1, 2) and self.chance(0.15):
            handle, at = self.tiled(name, shape)
            checked = f"boundary_check={tuple(range(len(shape)))}, padding_option='zero'"
            return self.let(f"{handle}.load([{at}])" if at else f"tl.load({handle}, {checked})", shape, dtype, STORED)
        offsets, _, bounds = self.address(shape, dtype)
        self.reach(name, offsets.high)
        return self.let(self.load_from(f"{name} + {offsets}", shape, bounds), shape, dtype, STORED)

    def stream(self, iterations, index, shape, dtype, holding=None):
        "Prepare, before a loop, a load that moves on with each iteration. Returns it, and the statement that moves it."
        name, axis = self.array(dtype, not holding and self.odd(0.2), holding), self.pick(*range(len(shape)))
        if self.picks_rows(name, shape):
            handle, first = self.row_descriptor(name, shape, iterations * axis)
            if not axis:
                return Tile(f"{handle}.gather({self.any_rows(shape[0], index)}, {first})", shape, dtype, STORED), None
            rows = self.let(self.any_rows(shape[0]), shape[:1], "int32")
            return Tile(f"{handle}.gather({rows}, {first} + {index} * {shape[1]})", shape, dtype, STORED), None
        if len(shape) <= 2 and self.chance(0.25):
            handle, at = self.tiled(name, shape, iterations)
            if at:
                moved = [
                    f"{start} + {index} * {shape[axis]}" if i == axis else start
                    for i, start in enumerate(at.split(", "))
                ]
                return Tile(f"{handle}.load([{', '.join(moved)}])", shape, dtype, STORED), None
            text = f"tl.load({handle}, boundary_check={tuple(range(len(shape)))}, padding_option='zero')"
            steps = [size * (at == axis) for at, size in enumerate(shape)]
            return Tile(text, shape, dtype, STORED), f"{handle} = tl.advance({handle}, {steps})"
        (offsets, strides, bounds), pointer = self.address(shape, dtype), self.fresh("p")
        step, left = (
            exactly(shape[axis]) * strides[axis],
            self.number(max(index.high, 1) * shape[axis] + self.vary(self.pick(0, 16), 3)),
        )
        left = self.extreme() if not self.large and self.trick(0.1) else left
        bounds[axis] = f"{along(f'tl.arange(0, {shape[axis]})', axis, len(shape))} < {left} - {index} * {shape[axis]}"
        self.reach(name, offsets.high + max(iterations - 1, 0) * step.high)
        carried, used = self.pick(
            *[(f"{name} + {offsets}", pointer)] * 2, (name, f"{pointer} + {offsets}"), (offsets, f"{name} + {pointer}")
        )
        self.emit(f"{pointer} = {carried}")
        return Tile(self.load_from(used, shape, bounds), shape, dtype, STORED), f"{pointer} += {step}"

    def store(self):
        recent = self.scope.tiles[-2:]
        shape, dtype = self.pick(*recent).shape if recent else self.shape(), self.pick(*NUMBERS)
        written = [array.dtype for array in self.arrays.values() if array.writable and array.dtype in NUMBERS]
        dtype = self.pick(*written) if written and self.chance(0.7) else dtype
        name, value = self.array(dtype, True), self.fitted(self.value(shape, dtype, 1), STORED)
        if self.picks_rows(name, shape):
            (handle, first), rows = self.row_descriptor(name, shape), self.distinct_rows(shape[0])
            return self.emit(f"{handle}.scatter({value}, {rows} * {self.pick(1, 2)} - {self.pick(0, 0, 3)}, {first})")
        if len(shape) in (1, 2) and self.chance(0.15):
            handle, at = self.tiled(name, shape)
            checked = f"boundary_check={tuple(range(len(shape)))}"
            return self.emit(f"{handle}.store([{at}], {value})" if at else f"tl.store({handle}, {value}, {checked})")
        atomic = dtype in ("int32", "uint32", "int64") and self.chance(0.3)
        distinct = not atomic or self.chance(0.5)
        offsets, _, bounds = self.address(shape, dtype, distinct)
        self.reach(name, offsets.high)
        call = f"atomic_{self.pick('add', 'add', 'max', 'min', 'xor', 'or')}" if atomic else "store"
        mask = self.mask(shape, bounds)
        if atomic and distinct and not mask:
            return self.scope.tiles.append(self.let(f"tl.{call}({name} + {offsets}, {value})", shape, dtype))
        self.emit(f"tl.{call}({name} + {offsets}, {value}{mask})")
