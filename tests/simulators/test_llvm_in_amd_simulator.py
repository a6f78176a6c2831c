"""Random LLVM programs, compiled for each AMD chip, must give in the simulator exactly what NumPy gives.

The yardstick uses few of the instructions that LLVM can select. Chains of operations on every type bring out the rest:
byte and half selects, packed forms, fused shifts, long division, and the scalar unit's version of each.
"""

import operator
import random

import llvmlite.binding as llvm
import numpy as np
import pytest
from ml_dtypes import bfloat16

from kernelnb.base.memory import region_of
from kernelnb.simulator.amdgcn.floats import larger, smaller
from kernelnb.simulator.run import run_assembly
from tests.support.places import DISTINCT_AMD

CHIPS = DISTINCT_AMD
INTEGERS = {f"i{bits}": np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)}
FLOATS = {"half": np.dtype("f2"), "bfloat": np.dtype(bfloat16), "float": np.dtype("f4"), "double": np.dtype("f8")}
TYPES, THREADS = INTEGERS | FLOATS, 64


def unsigned(a):
    return a.view(f"u{a.itemsize}")


def on_unsigned(function):
    return lambda *values: function(*map(unsigned, values))


def exactly(function, view=lambda a: a):
    "`function` of Python integers and their width, for each element."

    def compute(*values):
        bits = 8 * values[0].itemsize
        return np.array([function(bits, *row) % 2**bits for row in zip(*(view(v).tolist() for v in values))], np.uint64)

    return compute


def widened(function):
    return lambda *values: function(*(value.astype(np.float64) for value in values))


INTEGER_OPS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")}
INTEGER_OPS |= {"and": operator.and_, "or": operator.or_, "@smin": np.minimum, "@smax": np.maximum}
INTEGER_OPS |= {"@umin": on_unsigned(np.minimum), "@umax": on_unsigned(np.maximum)}
INTEGER_OPS["@uadd.sat"] = exactly(lambda n, a, b: min(a + b, 2**n - 1), unsigned)
INTEGER_OPS["@ssub.sat"] = exactly(lambda n, a, b: max(min(a - b, 2 ** (n - 1) - 1), -(2 ** (n - 1))))
SHIFTS = {"shl": operator.lshift, "ashr": operator.rshift, "lshr": on_unsigned(operator.rshift)}
DIVISIONS = {"udiv": on_unsigned(operator.floordiv), "urem": on_unsigned(operator.mod), "srem": np.fmod}
DIVISIONS["sdiv"] = lambda a, b: (a - np.fmod(a, b)) // b
BIT_OPS = {"@ctpop": on_unsigned(np.bitwise_count), "@abs": np.abs}
BIT_OPS["@ctlz"] = exactly(lambda n, a: n - a.bit_length(), unsigned)
BIT_OPS["@cttz"] = exactly(lambda n, a: (a & -a).bit_length() - 1 if a else n, unsigned)
BIT_OPS["@bitreverse"] = exactly(lambda n, a: int(f"{a:0{n}b}"[::-1], 2), unsigned)
FLOAT_OPS = {"fadd": operator.add, "fsub": operator.sub, "fmul": operator.mul, "fdiv": operator.truediv}
FLOAT_OPS |= {"@minnum": widened(smaller), "@maxnum": widened(larger)}
FLOAT_OPS["@maximum"] = widened(lambda a, b: np.where((a == a) & (b == b), larger(a, b), np.nan))
FLOAT_FUNCTIONS = {"fneg": np.negative, "@fabs": np.abs, "@sqrt": np.sqrt, "@floor": np.floor, "@ceil": np.ceil}
FLOAT_FUNCTIONS |= {"@trunc": np.trunc, "@roundeven": np.rint}
INTEGER_TESTS = {"eq": operator.eq, "ne": operator.ne, "slt": operator.lt, "sge": operator.ge}
INTEGER_TESTS |= {"ult": on_unsigned(operator.lt), "ugt": on_unsigned(operator.gt)}
FLOAT_TESTS = {"olt": operator.lt, "oge": operator.ge, "oeq": operator.eq, "une": operator.ne}
FLOAT_TESTS |= {"ule": lambda a, b: ~(a > b), "uno": lambda a, b: (a != a) | (b != b)}


class Program:
    "A kernel under construction. A value is its type, its LLVM name and what it holds in each thread."

    def __init__(self, seed, width, uniform):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.width, self.uniform, self.count = width, uniform, width * (1 if uniform else THREADS)
        self.lines, self.inputs, self.outputs = [], [], []

    def spell(self, type):
        return type if self.width == 1 else f"<{self.width} x {type}>"

    def emit(self, type, text, array):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return type, f"%v{len(self.lines) - 1}", array if type == "i1" else array.astype(TYPES[type])

    def slot(self, base, arrays, array):
        "The address of this thread's part of a new array; each array has 32 bytes for every thread."
        name, thread = f"%p{len(self.lines)}", "0" if self.uniform else "%thread"
        size, start = array.itemsize * self.width, 32 * THREADS * len(arrays)
        self.lines.append(f"{name} = getelementptr [{size} x i8], ptr addrspace(1) {base}, i32 {thread}, i32 {start}")
        arrays.append(array)
        return f"ptr addrspace(1) {name}"

    def load(self, type):
        if type in INTEGERS:
            array = np.frombuffer(self.numbers.bytes(self.count * TYPES[type].itemsize), TYPES[type])
            array = array >> self.numbers.choice([0, 0, 3, 8 * array.itemsize - 3], self.count)
        else:
            array = self.numbers.standard_normal(self.count) * 4.0 ** self.numbers.integers(-8, 6, self.count)
            edges = self.numbers.choice([0.0, -0.0, 1.0, 2.5, np.inf, -np.inf, np.nan], self.count)
            array = np.where(self.numbers.random(self.count) < 0.1, edges, array)
        array = array.astype(TYPES[type])
        return self.emit(type, f"load {self.spell(type)}, {self.slot('%in', self.inputs, array)}", array)

    def store(self, value):
        type, name, array = value
        self.lines.append(f"store {self.spell(type)} {name}, {self.slot('%out', self.outputs, array)}")

    def constant(self, type, number):
        array = np.array([number] * self.count).astype(TYPES[type])
        text = str(float(array[0]) if type in FLOATS else array[0])
        return type, text if self.width == 1 else f"splat ({type} {text})", array

    def apply(self, table, *values, name=None):
        name, type = name or self.random.choice(list(table)), values[0][0]
        text = f"{name} {self.spell(type)} {', '.join(value[1] for value in values)}"
        if name.startswith("@"):
            arguments = [f"{self.spell(type)} {value[1]}" for value in values]
            arguments += ["i1 false"] * (name in ("@abs", "@ctlz", "@cttz"))
            text = f"call {self.spell(type)} @llvm.{name[1:]}({', '.join(arguments)})"
        return self.emit(type, text, table[name](*(value[2] for value in values)))

    def select(self, type, depth):
        compared = self.random.choice([type, self.random.choice(list(TYPES))])
        a, b, yes, no = (self.value(each, depth) for each in (compared, compared, type, type))
        word, tests = ("fcmp", FLOAT_TESTS) if compared in FLOATS else ("icmp", INTEGER_TESTS)
        test = self.random.choice(list(tests))
        _, name, chosen = self.emit(
            "i1", f"{word} {test} {self.spell(compared)} {a[1]}, {b[1]}", tests[test](a[2], b[2])
        )
        text = f"select {self.spell('i1')} {name}, {self.spell(type)} {yes[1]}, {self.spell(type)} {no[1]}"
        return self.emit(type, text, np.where(chosen, yes[2], no[2]))

    def convert(self, type, depth):
        # A bfloat goes by way of a float, and two roundings would not be NumPy's one.
        origins = [t for t in TYPES if t != type and ("bfloat" not in (t, type) or "float" in (t, type))]
        value, signed = self.value(origin := self.random.choice(origins), depth), self.random.random() < 0.5
        wider = TYPES[type].itemsize > TYPES[origin].itemsize
        if origin in FLOATS and type in INTEGERS:
            value = self.apply(FLOAT_OPS, value, self.constant(origin, -120 * signed), name="@maxnum")
            value = self.apply(FLOAT_OPS, value, self.constant(origin, 120 if type == "i8" else 30000), name="@minnum")
            word, array = "fptosi" if signed else "fptoui", value[2]
        elif origin in FLOATS:
            word, array = "fpext" if wider else "fptrunc", value[2]
        else:
            word = ("uitofp", "sitofp")[signed] if type in FLOATS else ("zext", "sext")[signed] if wider else "trunc"
            array = value[2] if signed else unsigned(value[2])
        return self.emit(type, f"{word} {self.spell(origin)} {value[1]} to {self.spell(type)}", array)

    def shuffle(self, type, depth):
        a, b = self.value(type, depth), self.value(type, depth)
        picks = self.random.choices(range(2 * self.width), k=self.width)
        mask = f"{self.spell('i32')} <{', '.join(f'i32 {pick}' for pick in picks)}>"
        array = np.hstack([value[2].reshape(-1, self.width) for value in (a, b)])[:, picks].ravel()
        return self.emit(type, f"shufflevector {self.spell(type)} {a[1]}, {self.spell(type)} {b[1]}, {mask}", array)

    def arithmetic(self, type, depth):
        a, kind = self.value(type, depth), self.random.random()
        numbers = [0.5, -2.0, 1.0, 3.25] if type in FLOATS else [1, 3, 8, 16, -5, 100, 255, 0xFF00, 0xFFFFFF]
        b = self.constant(type, self.random.choice(numbers)) if self.random.random() < 0.3 else self.value(type, depth)
        if kind < 0.6:
            return self.apply(FLOAT_OPS if type in FLOATS else INTEGER_OPS, a, b)
        if type in FLOATS or kind < 0.68:
            return self.apply(FLOAT_FUNCTIONS if type in FLOATS else BIT_OPS, a)
        if kind < 0.92:
            limit = self.constant(type, 8 * TYPES[type].itemsize - 1)
            return self.apply(SHIFTS, a, self.apply(INTEGER_OPS, b, limit, name="and"))
        even = self.apply(INTEGER_OPS, b, self.constant(type, -2), name="and")  # so neither -1 nor, next, 0
        return self.apply(DIVISIONS, a, self.apply(INTEGER_OPS, even, self.constant(type, 2), name="or"))

    def value(self, type, depth):
        if depth == 0 or self.random.random() < 0.15:
            return self.load(type)
        makers = [self.arithmetic] * 7 + [self.convert] * 3 + [self.select] + [self.shuffle] * (self.width > 1)
        return self.random.choice(makers)(type, depth - 1)

    def text(self):
        return "\n".join([
            "define amdgpu_kernel void @kernel(ptr addrspace(1) noalias %in, ptr addrspace(1) noalias %out) {",
            "%thread = call i32 @llvm.amdgcn.workitem.id.x()",
            *self.lines,
            "ret void\n}",
        ])  # fmt: skip


def assembly_of(text, chip):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("amdgcn-amd-amdhsa").create_target_machine(chip, opt=3, codemodel="default")
    module = llvm.parse_assembly(
        f'target triple = "amdgcn-amd-amdhsa"\ntarget datalayout = "{machine.target_data}"\n{text}'
    )
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)


def check(program, chip):
    inputs, outputs = (np.zeros((len(arrays), 32 * THREADS), np.uint8) for arrays in (program.inputs, program.outputs))
    for row, array in zip(inputs, program.inputs):
        row[: array.nbytes] = array.view(np.uint8)
    arguments = [np.uint64(array.ctypes.data) for array in (inputs, outputs)]
    regions = [region_of("inputs", inputs), region_of("outputs", outputs)]
    counts = run_assembly(assembly_of(program.text(), chip), chip, (1,), THREADS, 0, arguments, regions)
    for row, expected in zip(outputs, program.outputs):
        actual = row[: expected.nbytes].view(expected.dtype)
        if expected.dtype == bfloat16:
            actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        np.testing.assert_array_equal(actual, expected)
    return counts


def random_program(seed, types=TYPES, depth=3):
    program = Program(seed, width=(1, 2, 4, 1)[seed % 4], uniform=seed % 4 == 3)
    with np.errstate(all="ignore"):
        for type in types:
            program.store(program.value(type, depth))
    return program


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))])
def test_random_program(seed, chip):
    check(random_program(seed), chip)
