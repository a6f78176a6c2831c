"""Atomics whose results are used, assembly, addresses that repeat, and offsets beyond 32 bits."""

from .numpy_tl import ADD_TO_MEMORY
from .program import FAR, STORED, Array
from .statements import Statements
from .writer import Index, along

REGISTERS = "ctaid", "nctaid", "ntid"


def read_register(name):
    return f'tl.inline_asm_elementwise("mov.u32 $0, %{name}.x;", "=r", [], dtype=tl.int32, is_pure=True, pack=1)'


class Effects(Statements):
    "Statements whose meaning a pass must not take for granted."

    def tricks(self):
        made = [self.draw, self.look_up, self.in_place, self.narrow_atomic]
        made += [self.assembly] * 2 * (self.chip.vendor == "nvidia") + [self.far_access] * 3 * self.large
        return made + [self.too_few_pointers] * self.chance(0.15)

    def take_number(self, counter):
        return f"tl.atomic_add({counter}, 1, sem={self.pick('relaxed', 'relaxed', 'acq_rel', 'acquire')!r})"

    def draw(self):
        "A number from the program's own counter, for later loops and addresses to depend on."
        drawn = self.let(self.take_number(self.array("int32", True, "zeros")), (), "int32")
        self.scope.indices.append(Index(f"({drawn} & 3)", 0, 3))

    def look_up(self):
        "A number from a table, as the start of a sequence is. The compiler knows nothing of its range."
        index = self.scope.indices[-1]
        self.reach(table := self.array("int32", False, "small"), index.high)
        self.scope.indices.append(Index(self.let(f"tl.load({table} + {index})", (), "int32").text, 0, 3))

    def in_place(self):
        "Update a window that names addresses more than once. Every copy of an element stores the same value."
        shape, name = (self.pick(4, 32, 64), self.pick(16, 32)), self.array(self.pick("int32", "int16"), True)
        offsets = self.start(16)
        for axis, stride in enumerate(self.pick((0, 1), (1, 0), (1, 1), (shape[1] // 2, 1), (4, 2))):
            offsets += Index(along(f"tl.arange(0, {shape[axis]})", axis, 2), 0, shape[axis] - 1) * self.number(stride)
        self.reach(name, offsets.high)
        self.emit(f"{(pointer := self.fresh('p'))} = {name} + {offsets}")
        self.emit(f"tl.store({pointer}, tl.load({pointer}) * 3 + 1)")

    def narrow_atomic(self):
        "All programs update one array of 16-bit numbers, to its last element, which is half of a word."
        dtype, size = self.pick("float16", "bfloat16"), self.pick(16, 32, 128)
        count = size - self.pick(1, 3, 9)
        self.arrays[name := f"all_{dtype}_{self.fresh('odd')}"] = Array(dtype, True, count, self.chance(0.3))
        value = self.fitted(self.value((size,), dtype, 1), 3)
        operation = self.pick(
            "max", "min", *["add"] * (self.scope.iterations * self.programs <= 40)
        )  # the sums stay exact
        at = f"tl.arange(0, {size})" + self.pick("", " // 2 * 2")
        self.emit(f"tl.atomic_{operation}({name} + {at}, {value}, mask={at} < {self.number(count)})")

    def assembly(self):
        "Read a register that describes the launch, or add to memory once for each element."
        if self.chance(0.5):
            register = self.pick(*REGISTERS[self.shares_work :])  # which block does a drawn tile is not defined
            return self.keep(self.let(read_register(register), (), "int32"))
        size = self.pick(1, 8, 32, 256)
        self.arrays[name := f"{self.fresh('out')}_int32"] = Array("int32", True, size)
        operands = f"[{name} + tl.arange(0, {size}), {self.value((size,), 'int32', 0)}]"
        self.emit(f'tl.inline_asm_elementwise("{ADD_TO_MEMORY}", "=r,l,r", {operands}, tl.int32, False, 1)')

    def far_access(self):
        "Reach past 2 GiB with sums and products of 32-bit numbers, which the language makes exact."
        size, writes = self.pick(16, 64, 256), self.chance(0.3)
        name = f"{'w' if writes else 'r'}_int8_far"
        self.arrays.setdefault(name, Array("int8", writes, large=True))
        near, index = self.start(size) + Index(f"tl.arange(0, {size})", 0, size - 1), self.scope.indices[-1]
        half = self.argument(FAR // 2)
        far = self.pick(
            f"{self.argument(65536)} * {FAR // 65536}", f"{half} + {half}", f"({index} + 2) * {half} - {index} * {half}"
        )
        self.reach(name, near.high)
        self.emit(f"{(at := self.fresh('at'))} = {far} + {near}")
        mask = self.pick("", f", mask={at} < {self.number(FAR + near.high // 2 + 1)}")
        if writes:
            return self.emit(f"tl.store({name} + {at}, {self.value((size,), 'int8', 0)}{mask})")
        self.keep(self.let(f"tl.load({name} + {at}{mask})", (size,), "int8", STORED))

    def too_few_pointers(self):
        "A store that must be refused: its mask has the shape of its values, but its pointers are one row."
        if self.depth > 1:  # it might never be reached
            return self.draw()
        self.reach(name := self.array("int32", True), 15)
        value = self.value((4, 16), "int32", 0)
        self.emit(f"tl.store({name} + tl.arange(0, 16)[None, :], {value}, mask={value} != 2)")
