"""Integers at the edge of their range: hashes that wrap, and numbers as large as their type allows."""

from .writer import Index, Writer

MOST, LEAST = 2**31 - 1, -(2**31)
MULTIPLIERS = 1103515245, 1640531527, 16777619, 2**30 + 1


def wrapped(number):
    return (number - LEAST) % 2**32 + LEAST


class Indices(Writer):
    "Expressions that overflow on the way to a small result."

    def extreme(self):
        return self.argument(self.pick(MOST, LEAST, MOST - 15, LEAST + 16, 2**30, -(2**30) - 1))

    def by_overflow(self, value):
        "`value`, as what is left of a sum or a product that wraps. In large storage it would not wrap."
        first, second = self.pick((65536, 65536), (2**30, 4), (46341, 92682), (MOST, MOST), (MOST, MOST - 15))
        symbol, whole = ("+", first + second) if first == MOST and self.chance(0.7) else ("*", first * second)
        rest = self.number(wrapped(value - whole))
        return Index(f"({self.argument(first)} {symbol} {self.number(second)} + {rest})", value, value)

    def hash(self, key):
        "A hash of the int32 `key`, which is sometimes still `key` plus a scalar."
        multiplier, seed = self.number(self.pick(*MULTIPLIERS)), self.argument(self.pick(2, 3, 7, 16))
        if self.chance(0.5):
            return f"({seed} * {multiplier} + {self.number(12345)} + {key})"
        return f"(({key} + {seed}) * {multiplier})"

    def hashed(self, key):
        "A small index made from a hash."
        hash, size = self.hash(key), self.number(self.pick(5, 48, 61, 500))
        return self.pick(
            *[Index(f"({hash} % {size} + {size})", 1, 2 * size.high - 1)] * 3,
            Index(f"(tl.abs({hash} | 1) % {size})", 0, size.high - 1),
            Index(f"({hash}.to(tl.uint32) % {size.high}).to(tl.int32)", 0, size.high - 1),
            Index(f"(({hash} >> 27) + 16)", 0, 31),
            Index(f"({hash} // {2**27} + 16)", 0, 31),
            Index(f"tl.where({hash} < 0, {key}, {key} + 16)", key.low, key.high + 16),
        )

    def extreme_bound(self, at):
        "A term of a mask whose limit stands for none at all, or whose sum wraps part of the way along."
        most, least = (self.number(self.pick(*pair)) for pair in ((MOST, 2**63 - 1), (LEAST, -(2**63))))
        bounds = [f"{at} <= {most}", f"{most} >= {at}", f"{at} < {most}", f"{at} >= {least}", f"{at} > {least}"]
        if not self.large:
            near = self.argument(MOST - self.pick(at.high // 2, 15, 0))
            bounds += [f"{at} + {near} > 0", f"{at} + {near} < {self.number(16)}", f"{at} - {self.extreme()} >= 0"]
        return self.pick(*bounds)
