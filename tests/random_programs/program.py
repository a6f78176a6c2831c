"""A generated program, the contents of its arrays, and its text form."""

import ast
import re
from dataclasses import dataclass, replace

import numpy as np

import kernelnb.language as tl

EXACT = {"float32": 2**24, "float64": 2**24, "float16": 2**11, "bfloat16": 2**8, "float8e4nv": 2**4, "float8e5": 2**3}
STORED = 7  # the bound on floats in arrays


@dataclass(frozen=True)
class Line:
    depth: int
    text: str
    simpler: str | None = None  # what a shrinker may put in its place
    essential: bool = False  # without it, programs would race


@dataclass
class Array:
    dtype: str
    writable: bool
    size: int = 1  # for each program, if it is writable
    misaligned: bool = False
    same_as: str | None = None  # another name for that array
    by_rows: bool = False  # the accesses themselves keep the programs apart, so the pointer is not moved


@dataclass(frozen=True)
class Program:
    lines: tuple[Line, ...]
    arrays: dict[str, Array]
    scalars: dict[str, int]
    programs: int
    options: dict[str, int]
    large: bool = False  # compile as if the arrays needed 64-bit offsets

    @property
    def source(self):
        body = [f"{'    ' * line.depth}{line.text}" for line in self.lines]
        return "\n".join([f"def kernel({', '.join([*self.arrays, *self.scalars])}):", *body, ""])

    def without_unused_arguments(self):
        used = set(re.findall(r"\w+", " ".join(line.text for line in self.lines if not line.essential)))
        used |= {array.same_as for name, array in self.arrays.items() if name in used}
        arrays, scalars = (
            {name: item for name, item in items.items() if name in used} for items in (self.arrays, self.scalars)
        )
        lines = tuple(line for line in self.lines if not line.essential or line.text.split()[0] in used)
        return replace(self, lines=lines, arrays=arrays, scalars=scalars)

    def __repr__(self):
        "The form that `parse_program` reads."
        sizes = {name: array.size for name, array in self.arrays.items()}
        misaligned = [name for name, array in self.arrays.items() if array.misaligned]
        launch = dict(programs=self.programs, **self.options, large=self.large, sizes=sizes, misaligned=misaligned)
        return f"{self.source}# {launch}"


def parse_program(text):
    "The inverse of `repr`. An argument's name says what it is: `r_int8` is read, `w_int8` written, and `n_3` is -3."
    header, *body, comment = text.strip().splitlines()
    options, arrays = ast.literal_eval(comment[2:]), {}
    for name, size in options.pop("sizes").items():
        same_as = name.removesuffix("_too") if name.endswith("_too") else None
        arrays[name] = Array(name.split("_")[1], name[0] != "r", size, name in options["misaligned"], same_as)
    scalars = {name: int(name[1:].replace("_", "-")) for name in re.findall(r"\bn_?\d+", header)}
    lines = tuple(Line((len(line) - len(line.lstrip())) // 4, line.strip()) for line in body)
    programs, large, _ = options.pop("programs"), options.pop("large", False), options.pop("misaligned")
    return Program(lines, arrays, scalars, programs, options, large)


def contents(name, array, size):
    "What an array holds at the start: small whole numbers, unless its name says `scales` or `bytes`."
    usual = 0 if array.dtype[0] == "u" else -STORED, STORED
    low, high = {"scales": (128, 129), "bytes": (0, 255)}.get(name.rpartition("_")[2], usual)
    values = np.random.default_rng(list(name.encode())).integers(
        low, high + 1, size, np.int8 if high < 128 else np.uint8
    )
    return (values.astype(np.float32) if array.dtype in EXACT else values).astype(getattr(tl, array.dtype).numpy)
