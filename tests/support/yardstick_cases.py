"""The yardstick's kernels at sizes that a simulator can run, with NumPy references. They suit any compiler."""

import functools
import importlib
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e4m3fnuz

YARDSTICK = Path(__file__).resolve().parents[2] / "benchmarks" / "yardstick" / "kernels.py"


@functools.cache
def load_kernels(compiler, path=YARDSTICK):
    "The kernels in `path`, with `import triton` giving the package named `compiler`."
    module = types.ModuleType(f"{path.stem}_{compiler}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    names = {
        "triton": pytest.importorskip(compiler),
        "triton.language": importlib.import_module(f"{compiler}.language"),
    }

    def redirected(name, globals=None, locals=None, fromlist=(), level=0):
        if name in names:
            return names[name if fromlist else "triton"]
        return __import__(name, globals, locals, fromlist, level)

    module.__builtins__ = {**vars(sys.modules["builtins"]), "__import__": redirected}
    exec(compile(path.read_text(), str(path), "exec"), vars(module))
    return module


@dataclass
class Case:
    kernel: str
    grid: tuple[int, ...]
    arguments: tuple
    options: dict  # constants and launch options
    out: np.ndarray
    expected: np.ndarray
    tolerance: float = 1e-2  # as a share of the largest expected value

    def check(self):
        expected = self.expected.astype(np.float64)
        np.testing.assert_allclose(self.out.astype(np.float64), expected, 0, self.tolerance * np.abs(expected).max())


def aligned(array):
    "A copy that starts on a 256-byte boundary, as device arrays do."
    raw = np.zeros(array.nbytes + 256, np.uint8)
    copy = raw[-raw.ctypes.data % 256 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def rand(seed, *shape, dtype=bfloat16):
    return aligned(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


def blank(*shape, dtype=bfloat16):
    return aligned(np.full(shape, 77, dtype))


def wide(array):
    return array.astype(np.float64)


def cdiv(a, b):
    return -(-a // b)


def softmax_of(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def add(n):
    x, y, out = rand(0, n, dtype=np.float32), rand(1, n, dtype=np.float32), blank(n, dtype=np.float32)
    return Case("add", (cdiv(n, 1024),), (x, y, out, n), dict(BLOCK=1024), out, x + y, 0)


def softmax(rows, cols):
    x, out = rand(0, rows, cols), blank(rows, cols)
    return Case("softmax", (rows,), (x, out, cols), dict(BLOCK=1024), out, softmax_of(wide(x)))


def rmsnorm(rows, cols):
    x, w, out = rand(0, rows, cols), rand(1, cols), blank(rows, cols)
    expected = wide(x) / np.sqrt((wide(x) ** 2).mean(1, keepdims=True) + 1e-6) * wide(w)
    return Case("rmsnorm", (rows,), (x, w, out, cols, 1e-6), dict(BLOCK=2048, num_warps=8), out, expected)


def cross_entropy(rows, vocab):
    x, out = rand(0, rows, vocab), blank(rows, dtype=np.float32)
    labels = aligned(np.random.default_rng(1).integers(vocab, size=rows))
    expected = -np.log(softmax_of(wide(x))[np.arange(rows), labels])
    return Case("cross_entropy", (rows,), (x, labels, out, vocab), dict(BLOCK=1024), out, expected, 1e-5)


def transpose(rows, cols):
    x, out = rand(0, rows, cols), blank(cols, rows)
    return Case("transpose", (rows // 64, cols // 64), (x, out, rows, cols), dict(BLOCK=64), out, x.T, 0)


def cumsum(rows, cols):
    x, out = rand(0, rows, cols, dtype=np.float32), blank(rows, cols, dtype=np.float32)
    return Case("cumsum", (rows,), (x, out), dict(BLOCK=cols), out, wide(x).cumsum(1), 1e-5)


def tiles(BM=128, BN=128, BK=64, num_warps=4, num_stages=3):
    return dict(BM=BM, BN=BN, BK=BK, num_warps=num_warps, num_stages=num_stages)


def matmul(M, N, K, dtype=bfloat16, transposed=False, **config):
    a, out, options = rand(0, M, K, dtype=dtype), blank(M, N), tiles(**config)
    b, strides = (rand(1, N, K, dtype=dtype).T, (1, K)) if transposed else (rand(1, K, N, dtype=dtype), (N, 1))
    grid = (cdiv(M, options["BM"]) * cdiv(N, options["BN"]),)
    return Case("matmul", grid, (a, b, out, M, N, K, *strides), options, out, wide(a) @ wide(b))


def matmul_descriptors(M, N, K, **config):
    a, b, out, options = rand(0, M, K), rand(1, K, N), blank(M, N), tiles(**config)
    grid = (cdiv(M, options["BM"]) * cdiv(N, options["BN"]),)
    return Case("matmul_descriptors", grid, (a, b, out, M, N, K), options, out, wide(a) @ wide(b))


def matmul_int4(M, N, K, **config):
    a, scales, out = rand(0, M, K), rand(1, K // 128, N), blank(M, N)
    packed = aligned(np.random.default_rng(2).integers(-(2**31), 2**31, (K // 8, N), np.int32))
    nibbles = (packed[:, None, :] >> 4 * np.arange(8)[None, :, None]) & 15
    b = ((nibbles.reshape(K, N) - 8) * wide(scales).repeat(128, 0)).astype(bfloat16)
    arguments, options = (a, packed, scales, out, M, N, K), tiles(16, 64, 128, **config)
    return Case("matmul_int4", (N // 64, cdiv(M, 16)), arguments, options, out, wide(a) @ wide(b))


def attention(heads, L, D, causal, BM=128, BN=64, num_warps=8, num_stages=3):
    (q, k, v), out = (rand(seed, heads, L, D) for seed in range(3)), blank(heads, L, D)
    scores = wide(q) @ wide(k).swapaxes(1, 2) * D**-0.5
    expected = softmax_of(np.where(np.tri(L, dtype=bool) | (not causal), scores, -np.inf)) @ wide(v)
    options = dict(D=D, CAUSAL=causal, BM=BM, BN=BN, num_warps=num_warps, num_stages=num_stages)
    return Case("attention", (L // BM, heads), (q, k, v, out, L, D**-0.5), options, out, expected)


def paged_decode(seqs, pages, PAGE=64, D=128, num_stages=3):
    q, out = rand(0, seqs, 16, D), blank(seqs, 16, D)
    k, v = rand(1, seqs * pages, PAGE, D), rand(2, seqs * pages, PAGE, D)
    table = aligned(np.random.default_rng(3).permutation(seqs * pages).astype(np.int32))
    dense_k, dense_v = (wide(t[table]).reshape(seqs, -1, D) for t in (k, v))
    expected = softmax_of(wide(q) @ dense_k.swapaxes(1, 2) * D**-0.5) @ dense_v
    options = dict(D=D, PAGE=PAGE, num_stages=num_stages)
    return Case("paged_decode", (seqs,), (q, k, v, table, out, pages, D**-0.5), options, out, expected)


def stages(target):
    "Three stages where there is room for them."
    return 3 if target.shared_bytes > 160 * 1024 else 2


def fp8_matmul(target):
    if not (target.has("fp8") or target.has("fp8_fnuz")):
        pytest.skip(f"{target} has no fp8 matrix instructions")
    dtype = float8_e4m3fn if target.has("fp8") else float8_e4m3fnuz
    return matmul(128, 128, 512, dtype, transposed=True, BK=128, num_stages=stages(target))


# Each makes fresh arrays for a `Target`.
CASES: dict[str, Callable[..., Case]] = {
    "add": lambda t: add(2064),
    "softmax": lambda t: softmax(2, 1024),
    "softmax_ragged": lambda t: softmax(3, 1001),
    "rmsnorm": lambda t: rmsnorm(2, 1280),
    "cross_entropy": lambda t: cross_entropy(2, 2257),
    "transpose": lambda t: transpose(64, 128),
    "cumsum": lambda t: cumsum(2, 2048),
    "matmul": lambda t: matmul(128, 256, 320, num_stages=stages(t)),
    "matmul_wide": lambda t: matmul(128, 256, 256, BN=256, num_warps=8, num_stages=stages(t)),
    "matmul_ragged": lambda t: matmul(100, 72, 104, BM=64, BN=64, BK=32, num_stages=stages(t)),
    "matmul_descriptors": lambda t: matmul_descriptors(136, 128, 328, num_stages=stages(t)),
    "matmul_fp8": fp8_matmul,
    "matmul_int4": lambda t: matmul_int4(16, 64, 512, num_stages=stages(t)),
    "attention": lambda t: attention(1, 256, 128, False, num_stages=stages(t)),
    "attention_causal": lambda t: attention(1, 256, 64, True, BM=64, num_warps=4, num_stages=stages(t)),
    "paged_decode": lambda t: paged_decode(2, 4, num_stages=stages(t)),
}
