"""Triton's output is right on AMD's hardware, so it must be right in the AMD simulator."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz

from kernelnb.base.targets import find_target
from tests.support.places import DISTINCT_AMD
from tests.support.triton_harness import triton_assembly, triton_case
from tests.support.yardstick_cases import CASES, aligned, blank, load_kernels, matmul, rand, wide

CHIPS = DISTINCT_AMD


@pytest.mark.slow
@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize("name", CASES)
def test_yardstick(name, target):
    case = CASES[name](find_target(target))
    triton_case(load_kernels("triton"), case, target).run()
    case.check()


def kernels():
    return load_kernels("triton", Path(__file__).with_name("amd_probe_kernels.py"))


def simulate(name, target, *arguments, **options):
    "Run one block of a probe; returns the names of the instruction forms that ran, as one string."
    return " ".join(triton_assembly(getattr(kernels(), name), target, (1,), arguments, options).run().forms)


def small_integers(seed, *shape, dtype):
    return aligned(np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype))


DOTS = [  # chip, element, M, N, options, and an instruction that must be among those run
    ("gfx90a", np.float32, 32, 32, {}, "32x32x2f32"),
    ("gfx90a", np.float32, 16, 16, {}, "16x16x4f32"),
    ("gfx90a", np.float64, 16, 16, {}, "16x16x4f64"),
    ("gfx90a", np.float16, 32, 32, {}, "32x32x8f16"),
    ("gfx90a", np.float16, 16, 16, {}, "16x16x16f16"),
    ("gfx90a", bfloat16, 4, 64, {}, "4x4x4bf16_1k"),
    ("gfx90a", np.int8, 16, 16, {}, "16x16x16i8"),
    ("gfx90a", np.int8, 32, 32, {}, "32x32x8i8"),
    ("gfx90a", np.float16, 4, 64, {}, "4x4x4f16"),
    ("gfx942", np.float16, 32, 32, {}, "32x32x8_f16"),
    ("gfx942", np.float16, 16, 16, {}, "16x16x16_f16"),
    ("gfx942", np.float32, 32, 32, {}, "32x32x2_f32"),
    ("gfx942", np.float32, 16, 16, {"PRECISION": "tf32"}, "16x16x8_xf32"),
    ("gfx942", np.int8, 32, 32, {}, "32x32x16_i8"),
    ("gfx942", float8_e4m3fnuz, 16, 16, {}, "16x16x32_fp8_fp8"),
    ("gfx942", float8_e5m2fnuz, 16, 16, {}, "16x16x32_bf8_bf8"),
    ("gfx942", np.float32, 16, 16, {}, "16x16x4_f32"),
    ("gfx942", np.float32, 32, 32, {"PRECISION": "tf32"}, "32x32x4_xf32"),
    ("gfx942", np.float64, 32, 32, {}, "16x16x4_f64"),
    ("gfx942", np.int8, 64, 64, {"matrix_instr_nonkdim": 16, "kpack": 2}, "16x16x32_i8"),
    ("gfx942", np.float16, 4, 64, {}, "4x4x4_16b_f16"),
    ("gfx942", bfloat16, 64, 4, {}, "4x4x4_16b_bf16"),
    ("gfx942", float8_e5m2fnuz, 32, 32, {}, "bf8_bf8"),
    ("gfx950", np.float16, 32, 32, {}, "32x32x16_f16"),
    ("gfx950", np.float16, 16, 16, {}, "16x16x32_f16"),
    ("gfx950", float8_e4m3fn, 16, 16, {}, "16x16x128_f8f6f4"),
    ("gfx950", float8_e5m2, 32, 32, {}, "32x32x64_f8f6f4"),
    ("gfx950", np.int8, 32, 32, {}, "ds_read_b64_tr_b8"),
    ("gfx950", np.int8, 16, 16, {}, "16x16x64_i8"),
    ("gfx950", float8_e5m2, 16, 16, {}, "16x16x128_f8f6f4"),
    ("gfx1100", np.int8, 32, 32, {}, "iu8"),
    ("gfx1100", np.float16, 32, 32, {}, "16x16x16_f16"),
    ("gfx1201", np.int8, 32, 32, {}, "iu8"),
    ("gfx1201", float8_e5m2, 32, 32, {}, "bf8_bf8"),
]


@pytest.mark.slow
@pytest.mark.parametrize("target, dtype, M, N, options, instruction", DOTS)
def test_dot(target, dtype, M, N, options, instruction):
    a, b = small_integers(0, M, 128, dtype=dtype), small_integers(1, 128, N, dtype=dtype)
    out = blank(M, N, dtype={np.int8: np.int32, np.float64: np.float64}.get(dtype, np.float32))
    assert instruction in simulate("dot", target, a, b, out, M=M, N=N, K=128, **{"PRECISION": "ieee"} | options)
    np.testing.assert_array_equal(out, wide(a) @ wide(b))


def scaled_operand(seed, rows, format):
    "The bytes and the scales of a matrix whose rows have 256 values, and the values that they stand for."
    dtype = {"e2m1": float4_e2m1fn, "e4m3": float8_e4m3fn, "e5m2": float8_e5m2, "bf16": bfloat16}[format]
    values = small_integers(seed, rows, 256, dtype=dtype)
    scales = aligned(np.random.default_rng(seed).integers(125, 130, (rows, 8), np.uint8))
    data = values if format == "bf16" else values.view(np.uint8)
    data = data[:, ::2] | data[:, 1::2] << 4 if format == "e2m1" else data
    return data, scales, wide(values) * 2.0 ** (scales.repeat(32, 1) - 127.0)


@pytest.mark.slow
@pytest.mark.parametrize("size", [16, 32])
@pytest.mark.parametrize(
    "left, right",
    [("e4m3", "e5m2"), ("e2m1", "e4m3"), ("e2m1", "e2m1"), ("e4m3", "e2m1"), ("e2m1", "bf16"), ("e4m3", "bf16")],
)
def test_scaled_dot(left, right, size):
    (a, a_scales, a_values), (b, b_scales, b_values) = scaled_operand(0, 64, left), scaled_operand(1, 64, right)
    out, options = blank(64, 64, dtype=np.float32), dict(LEFT=left, RIGHT=right, matrix_instr_nonkdim=size)
    forms = simulate("scaled_dot", "gfx950", aligned(a), a_scales, aligned(b.T), b_scales, out, **options)
    assert ("v_cvt_scalef32" if right == "bf16" else "v_mfma_scale") in forms
    np.testing.assert_array_equal(out, a_values @ (wide(b) if right == "bf16" else b_values).T)


@pytest.mark.slow
@pytest.mark.parametrize("buffers", "01")
@pytest.mark.parametrize("name", ["matmul", "attention_causal"])
def test_loads_straight_to_shared_memory(name, buffers, monkeypatch):
    monkeypatch.setenv("TRITON_HIP_USE_ASYNC_COPY", "1")
    monkeypatch.setenv("AMDGCN_USE_BUFFER_OPS", buffers)
    case = CASES[name](find_target("gfx950"))
    assert any("lds" in form for form in triton_case(load_kernels("triton"), case, "gfx950").run().forms)
    case.check()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1201"])
def test_spills(target):
    case = matmul(128, 128, 64, BK=32, num_warps=2, num_stages=1)
    case.options["waves_per_eu"] = 16 if target == "gfx1201" else 4
    assembly = triton_case(load_kernels("triton"), case, target)
    assert "Spill" in assembly.text
    assembly.run()
    case.check()


@pytest.mark.slow
@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float16, np.float32, np.float64])
def test_atomics(dtype, target, monkeypatch):
    x, out = small_integers(0, 256, dtype=dtype), aligned(np.zeros((4, 8), dtype))
    simulate("atomics", target, x, out)
    columns = x.reshape(-1, 8)
    np.testing.assert_array_equal(out[0], columns.sum(0))
    if dtype != np.float16:
        monkeypatch.setenv("AMDGCN_USE_BUFFER_OPS", "0")  # Triton cannot compile an exchange on a buffer
        simulate("exchange", target, x, out[3], aligned(np.zeros(1, np.int32)))
        np.testing.assert_array_equal(out[1:], [columns.max(0), columns.min(0), x[:8]])


@pytest.mark.slow
@pytest.mark.parametrize("target", CHIPS)
def test_histogram_and_sort(target):
    x, out = aligned(np.random.default_rng(0).integers(0, 32, 512, np.int32)), blank(544, dtype=np.int32)
    simulate("histogram_and_sort", target, x, out)
    np.testing.assert_array_equal(out, [*np.sort(x), *np.bincount(x)])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_device_library(dtype, target):
    x = aligned(np.geomspace(1e-30, 1e30, 256).astype(dtype))
    out = blank(5, 256, dtype=dtype)
    # Fusing would break the extended-precision sums with which the library reduces large angles.
    simulate("functions", target, x, out, enable_fp_fusion=False)
    expected = [
        function(wide(x)) for function in (np.sin, np.cos, np.log, np.sqrt, lambda x: np.exp(-np.minimum(x, 3)))
    ]
    np.testing.assert_allclose(out, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.slow
@pytest.mark.parametrize("wider", [np.float16, bfloat16, np.float32])
@pytest.mark.parametrize(
    "target, dtype",
    [("gfx942", float8_e4m3fnuz), ("gfx950", float8_e4m3fn), ("gfx950", float8_e5m2), ("gfx1201", float8_e4m3fn)],
)
def test_conversions(target, dtype, wider):
    small, large = aligned(np.resize(np.arange(256, dtype=np.uint8), 2048).view(dtype)), rand(0, 2048, dtype=wider)
    small[~np.isfinite(wide(small))] = 0  # Triton takes these for numbers on the way to bfloat16
    widened, narrowed = blank(2048, dtype=wider), blank(2048, dtype=dtype)
    simulate("convert", target, small, widened)
    simulate("convert", target, large, narrowed)
    np.testing.assert_array_equal(wide(widened), wide(small))
    np.testing.assert_array_equal(wide(narrowed), wide(large.astype(np.float32).astype(dtype)))
