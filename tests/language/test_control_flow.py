"""Scalar kernels are also Python programs, so Python itself says what they must compute."""

import linecache
import random

import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl

VARIABLES = ["a", "b", "c"]


def expression(rng, names):
    x, y = rng.choice(names), rng.choice([*names, "1", "2", "7"])
    forms = [f"({x} + {y}) & 63", f"({x} * 3 - {y}) & 63", f"{x} ^ {y}", f"min({x}, {y})", y, f"({x} or {y})"]
    return rng.choice([*forms, f"({x} if {condition(rng, names)} else {y})"])


def condition(rng, names):
    x, y, z = (rng.choice(names) for _ in range(3))
    forms = [f"{x} < {y}", f"{x} & 1", f"not {x} & 2", f"{x} < {y} <= {z}", f"{x} > 9 and {y} != {z}"]
    return rng.choice([*forms, f"{x} > 30 or {y} < 4", "FLAG", f"FLAG and {x} > {y}"])


def block(rng, names, depth):
    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(
            ["assign", "swap", "return", "if", "if", "else", "for", "static", "while"][: 9 if depth else 3]
        )
        x, y = rng.sample(VARIABLES, 2)
        if kind == "assign":
            lines.append(f"{x} = {expression(rng, names)}")
        elif kind == "swap":
            lines.append(f"{x}, {y} = {y}, {expression(rng, names)}")
        elif kind == "return":
            leave = f"return {expression(rng, names)}, {rng.choice([x, '5'])}"
            lines += [leave] if depth < 3 and rng.random() < 0.4 else [f"if {condition(rng, names)}:", f"    {leave}"]
        elif kind in ("if", "else"):
            lines += [f"if {condition(rng, names)}:", *block(rng, names, depth - 1)]
            lines += ["else:", *block(rng, names, depth - 1)] if kind == "else" else []
        elif kind == "while":
            count = f"count{depth}"
            lines += [f"{count} = 0", f"while {count} < {x} & 3:", f"    {count} += 1", *block(rng, names, depth - 1)]
        else:
            ranges = [f"range({x} & 3)", f"range({x} & 7, 1, -2)", f"range(1, 4, ({x} & 2) - 1)"]
            lines.append(f"for {rng.choice('ij')} in {rng.choice(ranges) if kind == 'for' else '(1, 4)'}:")
            lines += block(rng, names, depth - 1)
    return ["    " + line for line in lines]


def random_function(seed):
    rng = random.Random(seed)
    body = block(rng, [*VARIABLES, "i", "j"], 3)
    lines = ["def program(a, b, c, FLAG):", "    i, j = 0, 1", *body, "    return a + 64 * b, c + 64 * i + 4096 * j"]
    text, name, space = "".join(line + "\n" for line in lines), f"<program {seed}>", {}
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), space)
    return space["program"]


@kernelnb.jit
def apply(inputs, outputs, FUNCTION: tl.constexpr, FLAG: tl.constexpr):
    row = tl.program_id(0)
    first, second = FUNCTION(*[tl.load(inputs + 3 * row + at) for at in range(3)], FLAG)
    tl.store(outputs + 2 * row, first)
    tl.store(outputs + 2 * row + 1, second)


def check_against_python(seed):
    function, flag = random_function(seed), seed % 2 == 0
    inputs, outputs = np.random.default_rng(seed).integers(0, 64, (8, 3), np.int32), np.zeros((8, 2), np.int32)
    apply[(8,)](inputs, outputs, kernelnb.jit(function), flag)
    expected = [list(function(*row, flag)) for row in inputs.tolist()]
    assert outputs.tolist() == expected, "".join(linecache.getlines(f"<program {seed}>"))


@pytest.mark.parametrize("seed", range(60))
def test_random_control_flow(seed):
    check_against_python(seed)


@pytest.mark.slow
def test_much_random_control_flow():
    for seed in range(60, 1000):
        check_against_python(seed)
