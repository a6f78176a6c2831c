"""The simulator's matrix instructions against the tables of AMD's matrix instruction calculator."""

import csv
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from kernelnb.simulator.amdgcn.matrix import matrix_family
from kernelnb.simulator.amdgcn.wave import lone_wave, perform

TABLES = Path(__file__).with_name("matrix_tables")
CHIPS = {"cdna3": "gfx942", "rdna3": "gfx1100", "rdna4": "gfx1201"}
TYPES = {"f32": np.float32, "xf32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i8": np.int8}
TYPES |= {"i32": np.int32, "fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz}


def rows(name):
    return list(csv.DictReader((TABLES / name).read_text().splitlines()))


INDEX = {f"{row['arch']}-{row['instruction']}": row for row in rows("index.csv")}


def multiply(entry, modifiers=""):
    "Run an instruction on random matrices, placed and read back as its table says. Returns A, B, C and D."
    name, table, wave = entry["instruction"], rows(entry["file"]), lone_wave(CHIPS[entry["arch"]])
    blocks, m, n, k = (int(entry[key]) for key in ("blocks", "m", "n", "k"))
    result, *inputs = re.findall(r"_(x?f32|b?f16|i32|i8|fp8|bf8)", name)
    random, operands = np.random.default_rng(0), []

    def places(matrix, first, dtype):
        fields = ("lane", "reg", "bit_lo", "block", "row", "col")
        lane, register, bit, *index = np.array([[int(r[f]) for f in fields] for r in table if r["matrix"] == matrix]).T
        operands.append(f"v[{first}:{first + register.max()}]")
        return (lane, (32 * (first + register) + bit) // (8 * np.dtype(dtype).itemsize)), tuple(index)

    output, output_index = places("D", 0, TYPES[result])
    matrices = []
    for matrix, first, type, shape in (
        ("A", 64, inputs[0], (m, k)),
        ("B", 96, inputs[-1], (k, n)),
        ("D", 128, result, (m, n)),
    ):
        matrices.append(random.integers(-7, 8, (blocks, *shape)))
        where, index = places(matrix, first, TYPES[type])
        wave.rows.view(TYPES[type])[where] = matrices[-1][index]
    perform(wave, f"{name} {', '.join(operands)} {modifiers}", matrix_family)
    d = np.full((blocks, m, n), np.nan)
    d[output_index] = wave.rows.view(TYPES[result])[output]
    return *matrices, d


@pytest.mark.parametrize("name", INDEX)
def test_layout(name):
    a, b, c, d = multiply(INDEX[name])
    np.testing.assert_array_equal(d, a @ b + c)


@pytest.mark.parametrize("name", [name for name, entry in INDEX.items() if entry["blocks"] != "1"])
def test_a_block_of_a_is_broadcast(name):
    blocks = np.arange(int(INDEX[name]["blocks"]))
    for group in range(1, len(blocks).bit_length()):
        a, b, c, d = multiply(INDEX[name], f"cbsz:{group} abid:1")
        np.testing.assert_array_equal(d, a[(blocks >> group << group) + 1] @ b + c)


@pytest.mark.parametrize("pattern, blocks", list(enumerate("0123 0101 2323 1230 0000 1111 2222 3333".split())))
def test_the_lanes_of_b_are_rearranged(pattern, blocks):
    a, b, c, d = multiply(INDEX["cdna3-v_mfma_f32_16x16x4_4b_f16"], f"blgp:{pattern}")
    np.testing.assert_array_equal(d, a @ b[list(map(int, blocks))] + c)
