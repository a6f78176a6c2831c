"""Each workload: fresh random inputs, a launch, the configurations to try, a reference and the library's own call."""

import math
from dataclasses import dataclass
from typing import Callable

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

BF16 = torch.bfloat16


@dataclass
class Workload:
    launch: Callable  # (kernels module, config) -> None; writes `out`
    configs: list[dict]
    out: torch.Tensor
    expected: torch.Tensor
    library: Callable
    work: float  # FLOP or bytes
    unit: str
    tolerance: float = 1e-2


def rand(*shape, dtype=BF16):
    return torch.randn(*shape, device="cuda").to(dtype)


def cdiv(a, b):
    return -(-a // b)


def warps(*counts, **fixed):
    return [dict(num_warps=w, **fixed) for w in counts]


def tiles(*rows):
    return [dict(BM=m, BN=n, BK=k, num_warps=w, num_stages=s) for m, n, k, w, s in rows]


BIG_TILES = tiles((128, 256, 64, 8, 3), (128, 256, 64, 8, 4), (128, 128, 64, 4, 3))


def add(n):
    x, y, out = (rand(n, dtype=torch.float32) for _ in range(3))

    def launch(k, c):
        return k.add[(cdiv(n, c["BLOCK"]),)](x, y, out, n, **c)

    return Workload(launch, warps(4, 8, BLOCK=1024), out, x + y, lambda: x + y, 12 * n, "GB/s", 1e-6)


def softmax(rows, cols):
    x, out = rand(rows, cols), rand(rows, cols)

    def launch(k, c):
        return k.softmax[(rows,)](x, out, cols, **c)

    configs = warps(4, 8, BLOCK=1 << (cols - 1).bit_length())
    return Workload(launch, configs, out, x.float().softmax(1), lambda: x.softmax(1), 4 * rows * cols, "GB/s")


def rmsnorm(rows, cols):
    x, w, out = rand(rows, cols), rand(cols), rand(rows, cols)

    def launch(k, c):
        return k.rmsnorm[(rows,)](x, w, out, cols, 1e-6, **c)

    expected = F.rms_norm(x.float(), (cols,), w.float(), 1e-6)
    configs = warps(4, 8, BLOCK=1 << (cols - 1).bit_length())
    return Workload(launch, configs, out, expected, lambda: F.rms_norm(x, (cols,), w, 1e-6), 4 * rows * cols, "GB/s")


def cross_entropy(rows, vocab):
    x, out = rand(rows, vocab), rand(rows, dtype=torch.float32)
    labels = torch.randint(vocab, (rows,), device="cuda")

    def launch(k, c):
        return k.cross_entropy[(rows,)](x, labels, out, vocab, **c)

    expected = F.cross_entropy(x.float(), labels, reduction="none")

    def library():
        return F.cross_entropy(x, labels, reduction="none")

    return Workload(launch, warps(4, 8, BLOCK=4096), out, expected, library, 2 * rows * vocab, "GB/s", 1e-5)


def transpose(n):
    x, out = rand(n, n), rand(n, n)

    def launch(k, c):
        return k.transpose[(n // c["BLOCK"],) * 2](x, out, n, n, **c)

    configs = warps(4, BLOCK=64) + warps(8, BLOCK=128)
    return Workload(launch, configs, out, x.T, lambda: x.T.contiguous(), 4 * n * n, "GB/s", 1e-9)


def cumsum(rows, cols):
    x, out = (rand(rows, cols, dtype=torch.float32) for _ in range(2))

    def launch(k, c):
        return k.cumsum[(rows,)](x, out, **c)

    return Workload(
        launch, warps(4, 8, BLOCK=cols), out, x.double().cumsum(1), lambda: x.cumsum(1), 8 * rows * cols, "GB/s", 1e-5
    )


def matmul(M, N, K, configs=BIG_TILES):
    a, b, out = rand(M, K), rand(K, N), rand(M, N)

    def launch(k, c):
        return k.matmul[(cdiv(M, c["BM"]) * cdiv(N, c["BN"]),)](a, b, out, M, N, K, N, 1, **c)

    return Workload(launch, configs, out, a.float() @ b.float(), lambda: a @ b, 2 * M * N * K, "TFLOP/s")


def matmul_fp8(n):
    a, b, out = rand(n, n, dtype=torch.float8_e4m3fn), rand(n, n, dtype=torch.float8_e4m3fn).T, rand(n, n)
    one = torch.ones((), device="cuda")

    def launch(k, c):
        return k.matmul[(cdiv(n, c["BM"]) * cdiv(n, c["BN"]),)](a, b, out, n, n, n, 1, n, **c)

    def library():
        return torch._scaled_mm(a, b, one, one, out_dtype=BF16, use_fast_accum=True)

    configs = tiles((128, 256, 128, 8, 3), (128, 256, 128, 8, 4), (128, 128, 128, 4, 3))
    return Workload(launch, configs, out, a.float() @ b.float(), library, 2 * n**3, "TFLOP/s")


def matmul_descriptors(n):
    a, b, out = rand(n, n), rand(n, n), rand(n, n)

    def launch(k, c):
        return k.matmul_descriptors[(cdiv(n, c["BM"]) * cdiv(n, c["BN"]),)](a, b, out, n, n, n, **c)

    return Workload(launch, BIG_TILES, out, a.float() @ b.float(), lambda: a @ b, 2 * n**3, "TFLOP/s")


def matmul_int4(M, N, K):
    a, scales, out = rand(M, K), rand(K // 128, N), rand(M, N)
    packed = torch.randint(-(2**31), 2**31, (K // 8, N), device="cuda").int()
    nibbles = (packed[:, None, :] >> (4 * torch.arange(8, device="cuda", dtype=torch.int32))[None, :, None]) & 15
    b = (nibbles.reshape(K, N) - 8).to(BF16) * scales.repeat_interleave(128, 0)

    def launch(k, c):
        return k.matmul_int4[(N // c["BN"], cdiv(M, c["BM"]))](a, packed, scales, out, M, N, K, **c)

    configs = tiles((16, 64, 128, 4, 4), (16, 32, 128, 4, 4), (16, 128, 64, 4, 4))
    return Workload(launch, configs, out, a.float() @ b.float(), lambda: a @ b, K * N / 2, "GB/s")


def attention(heads, L, D, causal):
    q, k_, v, out = (rand(1, heads, L, D) for _ in range(4))

    def launch(k, c):
        return k.attention[(L // c["BM"], heads)](q, k_, v, out, L, D**-0.5, D, causal, **c)

    configs = [
        dict(BM=m, BN=n, num_warps=w, num_stages=s)
        for m, n, w, s in [(128, 128, 8, 3), (128, 64, 8, 3), (64, 64, 4, 3)]
    ]

    def library():
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q, k_, v, is_causal=causal)

    expected = F.scaled_dot_product_attention(q.float(), k_.float(), v.float(), is_causal=causal)
    return Workload(launch, configs, out, expected, library, 4 * heads * L * L * D / (1 + causal), "TFLOP/s")


def paged_decode(seqs, pages, PAGE=64, D=128):
    q, out, k_, v = rand(seqs, 16, D), rand(seqs, 16, D), rand(seqs * pages, PAGE, D), rand(seqs * pages, PAGE, D)
    table = torch.randperm(seqs * pages, device="cuda").int()
    dense_k, dense_v = (t[table].reshape(seqs, 1, -1, D) for t in (k_, v))

    def launch(k, c):
        return k.paged_decode[(seqs,)](q, k_, v, table, out, pages, 1 / math.sqrt(D), D, PAGE, **c)

    def library():
        return F.scaled_dot_product_attention(q[:, None], dense_k, dense_v)

    expected = F.scaled_dot_product_attention(q[:, None].float(), dense_k.float(), dense_v.float())[:, 0]
    return Workload(
        launch, warps(4, num_stages=3) + warps(4, num_stages=5), out, expected, library, 4 * k_.numel(), "GB/s"
    )


WORKLOADS = {
    "add 2^27 f32": lambda: add(2**27),
    "softmax 32768x4096": lambda: softmax(32768, 4096),
    "softmax 65536x1001": lambda: softmax(65536, 1001),
    "rmsnorm 32768x5120": lambda: rmsnorm(32768, 5120),
    "cross-entropy 4096x50257": lambda: cross_entropy(4096, 50257),
    "transpose 16384": lambda: transpose(16384),
    "cumsum 16384x4096": lambda: cumsum(16384, 4096),
    "matmul 4096": lambda: matmul(4096, 4096, 4096),
    "matmul 8192": lambda: matmul(8192, 8192, 8192),
    "matmul 8192x8192x512": lambda: matmul(8192, 8192, 512),
    "matmul 3000x5000x3000": lambda: matmul(3000, 5000, 3000),
    "matmul descriptors 8192": lambda: matmul_descriptors(8192),
    "matmul fp8 8192": lambda: matmul_fp8(8192),
    "matmul int4 16x14336x8192": lambda: matmul_int4(16, 14336, 8192),
    "attention 64x4096x128": lambda: attention(64, 4096, 128, False),
    "attention causal 64x4096x128": lambda: attention(64, 4096, 128, True),
    "paged decode 264x4096": lambda: paged_decode(264, 64),
}
