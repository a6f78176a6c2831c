"""Small kernels that each show one way in which a compiler can fall behind Triton.

A job with a suffix is a control for the one before it.
"""

import functools
import os

import torch

PACKAGES = ["cliff_kernels"]
DEVICE, SMALL = os.environ.get("FIELD_DEVICE", "cuda"), os.environ.get("FIELD_DEVICE") == "cpu"
F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32


def size(large, small):
    return small if SMALL else large


def normal(*shape, dtype=F32):
    return torch.randn(shape, device=DEVICE).to(dtype)


def zeros(*shape, dtype=F32):
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


def launcher(name, grid, inputs, outputs, *rest, **options):
    import cliff_kernels

    def call():
        getattr(cliff_kernels, name)[grid](*inputs, *outputs, *rest, **options)
        return outputs

    return call


def wave(dtype, block, cosine):
    n = size(2**26 // dtype.itemsize, 2 * block)
    yield launcher("wave", (n // block,), [normal(n, dtype=dtype)], [zeros(n, dtype=dtype)], block, cosine)


def flagged_product():
    n = size(2**23, 2048)
    yield launcher(
        "flagged_product", (n // 1024,), [(normal(n) > 0).to(torch.int8), normal(n), normal(n)], [zeros(n)], 1024
    )


def tiny_tiles(**options):
    n = size(3584, 128)
    yield launcher(
        "tiny_tiles",
        ((n // 32) ** 2,),
        [normal(n, n, dtype=F16) for _ in "ab"],
        [zeros(n, n, dtype=F16)],
        n,
        32,
        **options,
    )


def exact_dots(depth, width, scaled, **options):
    n = size(2**17 // depth, 2)
    inputs = [
        normal(n * 64, depth),
        normal(n * 64, depth),
        normal(n * depth, width),
        normal(n * 64, width),
        normal(n * 64),
    ]
    yield launcher("exact_dots", (n,), inputs, [zeros(n * 64, width)], depth, width, scaled, **options)


def rows_to_bytes():
    n = size(4096, 2)
    outputs = [zeros(n * 64, 64, dtype=torch.int8), zeros(n * 64, dtype=F16)]
    yield launcher("rows_to_bytes", (n,), [normal(n * 64, 64, dtype=F16)], outputs, 64, num_warps=1)


def one_long_loop():
    n, programs = size((4096, 128), (256, 1))
    inputs, rounds = [normal(n, n, dtype=F16) for _ in "ab"], n * n // (128 * 256) // programs
    yield launcher("one_long_loop", (programs,), inputs, [zeros(n, n, dtype=F16)], n, rounds, num_warps=8)


def lone_warp(**options):
    n = size(4096, 2) * 64
    inputs = [normal(n, 128, dtype=BF16) / 8, normal(n, 16) / 4]
    yield launcher("lone_warp", (n // 64,), inputs, [zeros(n, 16)], n, 16, 128, num_warps=1, **options)


def nibble_columns():
    width, depth = size((28672, 4096), (64, 256))
    words, offsets = (
        torch.randint(2**31, (n, width // 8), dtype=torch.int32, device=DEVICE) for n in (depth, depth // 128)
    )
    inputs = [normal(16, depth, dtype=F16), words, offsets, normal(depth // 128, width, dtype=F16) / 100]
    yield launcher("nibble_columns", (width // 32, 8), inputs, [zeros(8, 16, width, dtype=F16)], 16, width, depth, 128)


def row_walk():
    (programs, count), width = size((132, 29), (2, 2)), 5120
    n = programs * count
    inputs = [*(normal(n, width, dtype=BF16) for _ in "xyg"), normal(width, dtype=BF16), normal(n)]
    outputs = [zeros(n, width, dtype=BF16), zeros(n, width, dtype=BF16), zeros(programs, width)]
    yield launcher("row_walk", (programs,), inputs, outputs, width, count, 8192, num_warps=8)


def wide_argmax(**options):
    rows, width = size(2112, 8), 16384
    inputs, outputs = [normal(rows * width + 3, dtype=F16)], [zeros(rows, dtype=F16), zeros(rows, dtype=torch.int32)]
    yield launcher("wide_argmax", (rows // 8,), inputs, outputs, rows, width, 3, 8, width, num_warps=8, **options)


def odd_product(dtype, turned):
    (n, depth), is_int = size((4096, 2001), (128, 131)), dtype is torch.int8
    left, right = ((normal(n, depth) * (16 if is_int else 1)).to(dtype) for _ in "ab")
    right, tile = right.T if turned else right.T.contiguous(), (128, 128) if is_int else (256, 64)
    outputs, grid = [zeros(n, n, dtype=torch.int32 if is_int else dtype)], (n // 128, -(-n // tile[0]))
    yield launcher("odd_product", grid, [left, right], outputs, n, n, depth, *right.stride(), *tile, num_warps=8)


def odd_gradient():
    rows, width = size((1024, 50257), (2, 5001))
    inputs, outputs = [normal(rows, width, dtype=BF16)], [zeros(rows, width, dtype=BF16)]
    yield launcher("odd_gradient", (rows,), inputs, outputs, width, 4096, num_warps=8)


def odd_copy(source, target):
    rows, width = size((1024, 50257), (2, 3001))
    inputs, outputs = [(normal(rows, width) * 16).to(source)], [zeros(rows, width, dtype=target)]
    yield launcher("odd_copy", (-(-width // 2048), rows), inputs, outputs, width, 2048)


def stencil():
    n = size(2**25, 4096)
    yield launcher("stencil", (n // 2048,), [normal(n + 3, dtype=BF16)], [zeros(n, dtype=BF16)], 2048)


job = functools.partial
JOBS = {
    "cliff-sine": job(wave, F32, 1024, False),
    "cliff-cosine": job(wave, F16, 8192, True),
    "cliff-flagged": flagged_product,
    "cliff-tiny-tiles": tiny_tiles,
    "cliff-tiny-tiles-2-stages": job(tiny_tiles, num_stages=2),
    "cliff-scaled-exact-dots": job(exact_dots, 128, 64, True, num_stages=1),
    "cliff-exact-dots": job(exact_dots, 128, 32, False),
    "cliff-rows-to-bytes": rows_to_bytes,
    "cliff-one-long-loop": one_long_loop,
    "cliff-lone-warp": lone_warp,
    "cliff-nibble-columns": nibble_columns,
    "cliff-row-walk": row_walk,
    "cliff-wide-argmax": wide_argmax,
    "cliff-wide-argmax-255-registers": job(wide_argmax, maxnreg=255),
    "cliff-odd-product": job(odd_product, BF16, True),
    "cliff-odd-product-one-operand": job(odd_product, BF16, False),
    "cliff-odd-product-int8": job(odd_product, torch.int8, True),
    "cliff-odd-gradient": odd_gradient,
    "cliff-odd-copy": job(odd_copy, BF16, BF16),
    "cliff-odd-copy-from-int8": job(odd_copy, torch.int8, BF16),
    "cliff-stencil": stencil,
}
