"""The many ways in which people write a plain matmul loop, and some that only look like one."""

import contextlib

from .products import Products
from .program import STORED
from .writer import Index, exactly, steps


class MatmulLoops(Products):
    "Each is a whole kernel."

    def plain_kernel(self, programs, **options):
        self.programs, self.polished, self.shares_work, self.tricky = programs, True, False, False
        self.scope.indices[0] = pid = Index("pid", 0, programs - 1)
        self.options |= dict(num_warps=4, num_stages=self.pick(2, 3, 4), exact_options=self.chance(0.1)) | options
        return pid

    def sliding(self, kind, across, along, pitch, is_row, reach):
        "Pointers to a tile at the start of the summed axis, and the stride along it. `reach` is its last index."
        offsets = across * pitch + along if is_row else along * pitch + across
        stride = exactly(1) if is_row else pitch
        self.reach(name := self.array(kind, False), offsets.high + (reach - along.high) * stride.high)
        self.emit(f"{(pointers := self.fresh('p'))} = {name} + {offsets}")
        return pointers, stride

    def shallow_product(self):
        "Tiles of little depth, which may follow on, overlap or leave gaps; and a loop that counts up or down."
        rows, columns, warps = self.pick((64, 64, 4), (128, 64, 4), (32, 64, 2), (16, 32, 4), (128, 64, 8))
        kind, dtype = self.pick(*[("float16", "float32")] * 3, ("int8", "int32"), ("float32", "float32"))
        depth, pid = self.pick(32, 32, 32 if kind == "int8" else 16), self.plain_kernel(2, num_warps=warps)
        pace, trips = depth * self.pick(*[2] * 8, 1, 4) // 2, self.pick(1, 2, 3, 5, 8, 9)
        length = self.number(pace * trips - self.pick(0, 0, 16, 8) * (masked := pace == depth and self.chance(0.6)))
        last = length.high - 1 if masked else pace * (trips - 1) + depth - 1
        pitch, turned = self.argument(last + 1 + -(last + 1) % 16), self.chance(0.5)
        lanes = [steps(depth, axis, 2) for axis in (1, 0)]
        a = self.sliding(kind, pid * exactly(rows) + steps(rows, 0, 2), lanes[0], pitch, True, last)
        b = self.sliding(
            kind, steps(columns, 1, 2), lanes[1], pitch if turned else self.argument(columns), turned, last
        )
        total, i = self.let(f"tl.zeros({[rows, columns]}, tl.{dtype})", (rows, columns), dtype), self.fresh("i")
        loop, start = self.pick(
            (f"({length} + {pace - 1}) // {pace}", f"{i} * {pace}"),
            (f"0, {length}, {pace}", i),
            (f"{length}, 0, -{pace}", f"({length} - {i})"),
        )
        bumped = self.chance(0.5)
        with self.block(f"for {i} in range({loop}):", trips):
            places = [pointers if bumped else f"{pointers} + {start} * {stride}" for pointers, stride in (a, b)]
            masks = [f", mask={each} < {length} - {start}, other=0" * masked for each in lanes]
            self.emit(f"{total} += tl.dot(tl.load({places[0]}{masks[0]}), tl.load({places[1]}{masks[1]}))")
            for pointers, stride in (a, b) if bumped else ():
                self.emit(f"{pointers} += {pace} * {stride}")
        total.bound = trips * depth * STORED**2
        self.epilogue(total)

    def routed_product(self):
        "As in a mixture of experts: a table says which weights a program takes, and how deep they are."
        pid, (columns, depth) = self.plain_kernel(self.pick(2, 4, 4, 6, 3)), (self.pick(64, 128), 64)
        self.reach(table := self.array("int32", False, "small"), self.programs)
        expert = Index(self.let(f"tl.load({table} + pid // {self.pick(1, 2, 2)})", (), "int32").text, 0, 3)
        trips = self.pick(*[self.argument(self.pick(1, 3, 5))] * 2, expert + exactly(1))
        pitch, total = self.argument(trips.high * depth + self.pick(8, 8, 0)), self.total((64, columns))
        with contextlib.ExitStack() as around:
            if self.chance(0.4):
                self.emit(f"{(rounds := self.fresh('j'))} = 0")
                around.enter_context(self.block(f"while {rounds} * {rounds} <= {expert}:", 2))
                self.emit(f"{rounds} += 1")
            if self.chance(0.5):
                around.enter_context(self.block(f"if {expert} != {self.pick(0, 1, 2)}:"))
            with self.counting(trips) as i:
                along = i * exactly(depth) + steps(depth, 1, 2)
                a = self.matrix("float16", pid * exactly(64) + steps(64, 0, 2), along, pitch)
                b = self.matrix("float16", expert * exactly(columns) + steps(columns, 0, 2), along, pitch)
                self.emit(f"{total} = tl.dot({a}, {b}.T, {total})")
        total.bound = 2 * trips.high * depth * STORED**2
        self.epilogue(total)

    def block_scaled_product(self):
        "Each partial product has a scale for each row and one for all. Powers of two cancel, however extreme."
        self.plain_kernel(2)
        total, power = self.total((64, self.pick(32, 64))), self.pick(0, 0, 40, 70, -70)
        with self.counting(self.argument(self.pick(1, 2, 3))) as i:
            a, b = self.block_at((64, 32), "float16", i), self.block_at((32, total.shape[1]), "float16", i)
            rows, whole = self.block_at((64,), "float32", i), self.block_at((), "float32", i)
            scales = [f"({rows} * {2.0**power})[:, None]", f"({whole} * {2.0**-power})"][:: self.pick(1, -1)]
            self.emit(f"{total} += tl.dot({a}, {b}) * {scales[0]} * {scales[1]}")
        total.bound = 3 * 32 * STORED**4
        self.keep(total)
