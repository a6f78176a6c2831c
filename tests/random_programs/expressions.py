"""Arithmetic, changes of shape, reductions and dots."""

import math
import re
from dataclasses import replace

from .accesses import Accesses
from .indices import LEAST, MOST
from .program import EXACT, STORED
from .writer import LARGEST, NUMBERS, TOTAL, along

FORMATS = {"e2m1": ("uint8", "bytes"), "e4m3": ("float8e4nv", None), "e5m2": ("float8e5", None)}


class Expressions(Accesses):
    "Values of a given shape and type, one op to a line."

    def fitted(self, tile, bound):
        "`tile`, made no larger than `bound` if it holds floats."
        if tile.dtype not in EXACT or tile.bound <= bound:
            return tile
        bound = min(bound, STORED)
        return self.let(f"({tile}.to(tl.int32) % {bound + 1}).to(tl.{tile.dtype})", tile.shape, tile.dtype, bound)

    def cast(self, tile, dtype):
        if tile.dtype == dtype:
            return tile
        if dtype == "int1":
            return self.let(f"{tile} > 1", tile.shape, dtype)
        if dtype in EXACT and tile.dtype not in EXACT:
            return self.let(f"({tile}.to(tl.int32) % 5).to(tl.float32).to(tl.{dtype})", tile.shape, dtype, 4)
        tile = self.fitted(tile, EXACT.get(dtype, 2**24))
        step = ".to(tl.int32)" if tile.dtype in EXACT and dtype not in (*EXACT, "int32", "int64") else ""
        return self.let(f"{tile}{step}.to(tl.{dtype})", tile.shape, dtype, tile.bound)

    def condition(self):
        if self.chance(0.25):
            return self.value((), "int1", 2)
        index = self.pick(*self.scope.indices[-2:])
        return self.pick(
            f"{index} % 2 == 0", f"{index} < {self.number(2)}", f"{index} != {self.number(1)}", f"{index} > 0"
        )

    def leaf(self, shape, dtype):
        if streams := [stream for stream in self.scope.streams if stream.shape == shape and self.chance(0.8)]:
            return self.cast(self.let((stream := self.pick(*streams)).text, shape, stream.dtype, STORED), dtype)
        if (known := [tile for tile in self.scope.tiles if tile.shape == shape]) and self.chance(0.6):
            return self.cast(self.pick(*known), dtype)
        if self.trick(0.15):
            return self.cast(self.overflowing(shape), dtype)
        if self.chance(0.7):
            return self.cast(self.load(shape, "int8" if dtype == "int1" else dtype), dtype)
        if self.chance(0.5):
            steps = [along(f"tl.arange(0, {size})", axis, len(shape)) for axis, size in enumerate(shape)]
            return self.cast(self.let(" + ".join([self.pick(*self.scope.indices).text, *steps]), shape, "int32"), dtype)
        return self.let(
            f"tl.full({list(shape)}, {self.pick(0, 1) if dtype == 'int1' else self.pick(0, 1, 2, 5)}, tl.{dtype})",
            shape,
            dtype,
            5,
        )

    def overflowing(self, shape):
        "Integers from the whole range of int32, and then perhaps an op whose result shows whether they wrapped."
        steps = [along(f"tl.arange(0, {size})", axis, len(shape)) for axis, size in enumerate(shape)]
        key = f"({' + '.join([self.pick(*self.scope.indices).text, *steps])})"
        wide = self.hash(key) if self.chance(0.6) else f"({key} {self.pick('+', '-', '*')} {self.extreme()})"
        divisor = self.argument(self.pick(3, 7, 48, -5, 2**30 + 1, MOST, LEAST))
        forms = "{}", "{} >> 20", "tl.abs({})", "tl.where({} < 0, 3, 1)", "tl.maximum({}, 2)"
        return self.let(self.pick(*forms, f"{{}} // {divisor}", f"{{}} % {divisor}").format(wide), shape, "int32")

    def value(self, shape, dtype, depth):
        if depth <= 0 or self.chance(0.15):
            return self.leaf(shape, dtype)
        makers = [self.compare] * 3 if dtype == "int1" else [self.binary] * 4 + [self.unary, self.reduce, self.reduce]
        makers += [self.select, self.convert, *[self.divide] * 2 * (dtype == "float32")]
        makers += [self.broadcast, self.rearrange] if shape else []
        makers += [self.scan] if shape and dtype != "int1" else []
        makers += [self.dot] * 5 if self.can_dot(shape, dtype) else []
        return self.pick(*makers)(shape, dtype, depth - 1)

    def smaller(self, shape, dtype, depth):
        "A value that broadcasts to `shape`, and often needs to."
        if not shape or self.chance(0.5):
            return self.value(shape, dtype, depth)
        if len(shape) == 1 or self.chance(0.3):
            return self.value((), dtype, depth)
        axis = self.pick(*range(len(shape)))
        line = self.value((shape[axis],), dtype, depth)
        return replace(
            line,
            text=along(line.text, axis, len(shape)),
            shape=tuple(size if at == axis else 1 for at, size in enumerate(shape)),
        )

    def broadcast(self, shape, dtype, depth):
        small = self.smaller(shape, dtype, depth)
        form = self.pick("{}", "~{}") if dtype == "int1" else self.pick("{}", "-{}", "tl.maximum({}, 1)", "tl.abs({})")
        stretched = form.format(f"tl.broadcast_to({small}, {list(shape)})")
        return self.let(f"({stretched}).to(tl.{dtype})", shape, dtype, max(small.bound, 1))

    def convert(self, shape, dtype, depth):
        return self.cast(self.value(shape, self.pick(*NUMBERS, "int1"), depth), dtype)

    def compare(self, shape, dtype, depth):
        kind = self.pick(*NUMBERS, "int1", "int1", "int1")
        symbol = self.pick("&", "|", "^") if kind == "int1" else self.pick("<", "<=", ">", ">=", "==", "!=")
        return self.let(f"{self.value(shape, kind, depth)} {symbol} {self.smaller(shape, kind, depth)}", shape, dtype)

    def select(self, shape, dtype, depth):
        condition, yes, no = (
            self.smaller(shape, "int1", depth),
            self.value(shape, dtype, depth),
            self.smaller(shape, dtype, 0),
        )
        return self.let(f"tl.where({condition}, {yes}, {no})", shape, dtype, max(yes.bound, no.bound))

    def divide(self, shape, dtype, depth):
        return self.divided(self.value(shape, dtype, depth))

    def divided(self, tile):
        "A division whose quotient is a whole number, and so must be exact."
        if self.trick(0.8):
            tile, odd = self.fitted(tile, 2**16), self.pick(41, 47, 55, 61)
            varying = f"(({self.smaller(tile.shape, 'int32', 0)} & 6) + {odd})"
            divisor = self.pick(f"{odd}.0", *(f"{whole}.to(tl.float32)" for whole in (self.argument(odd), varying)))
            return self.let(f"{tile} * {divisor} / {divisor}", tile.shape, tile.dtype, tile.bound)
        tile, power = self.fitted(tile, TOTAL), self.smaller(tile.shape, "int32", 0)
        divisor = self.pick("2.0", *[f"(1 << ({power} & 1)).to(tl.float32)"] * 2)
        return self.let(f"{tile} * 2 / {divisor}", tile.shape, tile.dtype, 2 * tile.bound)

    def unary(self, shape, dtype, depth):
        forms = ["-{}", "tl.abs({})", "{} + 0", "{} * 1", "0 - {}"]
        forms += (
            []
            if dtype in EXACT
            else ["~{}", "{} // 4", "{} % 8", "{} // 3", "{} * 8 + 3", "{} >> 2", "{} << 3", "{} & 6"]
        )
        if dtype in ("int32", "int64") and self.trick(0.4):
            forms = [f"{{}} {symbol} {self.argument(self.pick(1, 3, 7, 48, -5, MOST))}" for symbol in ("//", "%")]
        value = self.value(shape, dtype, depth)
        return self.let(f"({self.pick(*forms).format(value)}).to(tl.{dtype})", shape, dtype, value.bound)

    def binary(self, shape, dtype, depth):
        pair = [self.value(shape, dtype, depth), self.smaller(shape, dtype, depth)][:: self.pick(1, -1)]
        forms = ["{} + {}", "{} + {}", "{} - {}", "{} * {}", "tl.minimum({}, {})", "tl.maximum({}, {})"]
        forms += (
            []
            if dtype in EXACT
            else [
                "{} ^ {}",
                "{} & {}",
                "{} | {}",
                "{} // (({} & 7) + 1)",
                "{} % (({} & 7) + 1)",
                "{} >> ({} & 7)",
                "{} << ({} & 7)",
            ]
        )
        form, limit = self.pick(*forms), EXACT.get(dtype, 0)
        left, right = (self.fitted(tile, math.isqrt(limit) if "*" in form else limit // 2) for tile in pair)
        bound = left.bound * right.bound if "*" in form else left.bound + right.bound
        return self.let(f"({form.format(left, right)}).to(tl.{dtype})", shape, dtype, bound if limit else 0)

    def reduce(self, shape, dtype, depth):
        size, axis = self.pick(*self.sizes), self.pick(*range(len(shape) + 1))
        if len(shape) > 2 or size * math.prod(shape) > LARGEST:
            return self.binary(shape, dtype, depth)
        whole = (*shape[:axis], size, *shape[axis:])
        name = self.pick("sum", "sum", "max", "min", *["argmax", "argmin", "xor_sum"] * (dtype == "int32"))
        tile = self.value(whole, self.pick("float32", "int32") if "arg" in name else dtype, depth)
        tile = self.fitted(tile, EXACT.get(dtype, 0) // size) if name == "sum" else tile
        return self.let(
            f"tl.{name}({tile}, {axis}).to(tl.{dtype})", shape, dtype, tile.bound * (size if name == "sum" else 1)
        )

    def scan(self, shape, dtype, depth):
        axis = self.pick(*range(len(shape)))
        tile = self.fitted(self.value(shape, dtype, depth), EXACT.get(dtype, 0) // shape[axis])
        return self.let(
            f"tl.cumsum({tile}, {axis}, reverse={self.chance(0.3)}).to(tl.{dtype})",
            shape,
            dtype,
            tile.bound * shape[axis],
        )

    def rearrange(self, shape, dtype, depth):
        count, axis = math.prod(shape), self.pick(*range(len(shape)))
        form = self.pick("reshape", "permute", "permute", "split", "join", "gather")
        if form == "permute" and len(shape) > 1:
            order = self.pick((1, 0)) if len(shape) == 2 else self.pick((2, 0, 1), (0, 2, 1), (1, 0, 2))
            tile = self.value(tuple(shape[order.index(at)] for at in range(len(shape))), dtype, depth)
            return self.let(f"tl.permute({tile}, {order})", shape, dtype, tile.bound)
        if form == "split" and 2 * count <= LARGEST and len(shape) < 3:
            tile = self.value((*shape, 2), dtype, depth)
            return self.let(f"tl.split({tile})[{self.pick(0, 1)}]", shape, dtype, tile.bound)
        if form == "join" and shape[-1] > 1:
            left, right = (self.value((*shape[:-1], shape[-1] // 2), dtype, depth) for _ in range(2))
            return self.let(
                f"tl.reshape(tl.join({left}, {right}), {list(shape)})", shape, dtype, max(left.bound, right.bound)
            )
        if form == "gather":
            tile, index = self.value(shape, dtype, depth), self.value(shape, "int32", 0)
            return self.let(f"tl.gather({tile}, {index} & {shape[axis] - 1}, {axis})", shape, dtype, tile.bound)
        rows = min(self.pick(*self.sizes), count)
        tile = self.value(self.pick((count,), shape[::-1], (rows, count // rows)), dtype, depth)
        return self.let(f"tl.reshape({tile}, {list(shape)})", shape, dtype, tile.bound)

    def can_dot(self, shape, dtype):
        return self.has_dots and len(shape) in (2, 3) and min(shape[-2:]) >= 16 and dtype in ("float32", "int32")

    def operand_type(self, dtype):
        return (
            "int8" if dtype == "int32" else self.pick(*["float16"] * 4, "bfloat16", "bfloat16", "float32", "float8e4nv")
        )

    def factor(self, shape, dtype, depth):
        "An operand of a dot: loaded, perhaps transposed, or computed."
        if depth > 0 and self.chance(0.4):
            return self.fitted(self.cast(self.value(shape, self.pick("float32", "float16", "int32"), depth), dtype), 16)
        if len(shape) == 2 and self.chance(0.25):
            return self.let(f"tl.trans({self.load(shape[::-1], dtype)})", shape, dtype, STORED)
        return self.load(shape, dtype)

    def product(self, a, b, accumulator=None):
        precision = self.pick("", ", input_precision='ieee'") if a.dtype == "float32" else ""
        out = ", out_dtype=tl.int32" if a.dtype == "int8" else ""
        return (
            f"tl.dot({a}, {b}{f', {accumulator}' if accumulator else ''}{precision}{out})",
            a.bound * b.bound * a.shape[-1],
        )

    def scaled_loads(self, rows, columns):
        "The formats of a `dot_scaled`, and the shape, type and contents of each of its operands."
        inner, formats, loads = self.pick(32, 64, 64, 128), [self.pick(*FORMATS) for _ in range(2)], []
        for side, (size, format) in enumerate(zip((rows, columns), formats)):
            shape = (size, inner // 2 if format == "e2m1" else inner)[:: 1 - 2 * side]
            loads += [(shape, *FORMATS[format]), ((size, inner // 32), "uint8", "scales")]
        return formats, loads

    def scaled_product(self, formats, tiles, accumulator=None):
        "Scales of 2 and 4 turn the halves of a 4-bit float into whole numbers. A masked scale is zero, and is mended."
        operands = []
        for format, tile, scale in zip(formats, tiles[::2], tiles[1::2]):
            whole = format != "e2m1" and not operands and self.chance(0.15)
            masked = re.search(
                r"mask|boundary", next(line.text for line in self.lines if line.text.startswith(f"{scale} ="))
            )
            mended = f"(({scale} & 1) + 128).to(tl.uint8)" if masked or self.chance(0.2) else scale
            operands.append(f"{tile}, {None if whole else mended}, {format!r}")
        operands += [str(accumulator)] if accumulator else []
        return f"tl.dot_scaled({', '.join(operands)})", (4 * STORED) ** 2 * 32 * tiles[1].shape[1]

    def scaled_dot(self, rows, columns):
        formats, loads = self.scaled_loads(rows, columns)
        text, bound = self.scaled_product(formats, [self.load(*load) for load in loads])
        return self.let(text, (rows, columns), "float32", bound)

    def dot(self, shape, dtype, depth):
        if dtype == "float32" and len(shape) == 2 and self.chance(0.3):
            return self.scaled_dot(*shape)
        kind = self.operand_type(dtype)
        inner = max(self.pick(*self.sizes), 32 if "8" in kind else 16)
        a, b = self.factor((*shape[:-1], inner), kind, depth), self.factor((*shape[:-2], inner, shape[-1]), kind, 0)
        start = self.fitted(self.value(shape, dtype, 0), TOTAL) if self.chance(0.3) else None
        text, bound = self.product(a, b, start)
        return self.let(text, shape, dtype, bound + (start.bound if start else 0))
