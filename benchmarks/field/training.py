"""Liger-Kernel's operators beyond those of `benchmarks.liger`, forward and backward, as jobs for `run.py`."""

import functools
import importlib

import torch

PACKAGES = ["liger_kernel"]


def normal(*shape, dtype=torch.bfloat16, scale=1.0):
    return (torch.randn(shape, device="cuda") * scale).to(dtype).requires_grad_()


def fixed(*shape, dtype=torch.bfloat16):
    return normal(*shape, dtype=dtype).detach()


def labels(count, *shape):
    return torch.randint(count, shape, device="cuda")


def experts(tokens, hidden=2048, inner=768, count=32, top=4):
    weights, chosen = torch.rand(tokens, count, device="cuda").topk(top)
    up, down = normal(count, 2 * inner, hidden, scale=0.02), normal(count, hidden, inner, scale=0.02)
    return normal(tokens, hidden), up, down, chosen.int(), weights.bfloat16()


def rotary(n):
    return normal(1, 28, n, 128), normal(1, 4, n, 128), fixed(3, 1, n, 128), fixed(3, 1, n, 128), [16, 24, 24]


def chances(n):
    return fixed(n // 4, 32000, dtype=torch.float32).softmax(1)


F32 = torch.float32
ARGUMENTS = {  # by module and function, for n tokens
    "attn_res.AttnRes": lambda n: (normal(8, 1, n // 2, 2048), normal(2048, scale=0.02), normal(2048), 1e-6),
    "dyt.DyT": lambda n: (normal(n, 4096), normal(1), normal(4096), normal(4096)),
    "fused_add_rms_norm.FusedAddRMSNorm": lambda n: (normal(n, 3584), normal(n, 3584), normal(3584), 1e-6),
    "fused_ce_tvd.FusedCETVD": lambda n: (normal(n // 4, 32000), fixed(n // 4, 32000), labels(32000, n // 4)),
    "fused_moe.FusedMoE": experts,
    "fused_neighborhood_attention.FusedNeighborhoodAttention": lambda n: [normal(n // 512, 8, 512, 64) for _ in "qkv"],
    "group_norm.GroupNorm": lambda n: (normal(n // 256, 256, 2048), normal(256), normal(256), 256, 32, 1e-5),
    "mhc.MHCPre": lambda n: (normal(1, n, 4, 2048), normal(1, n, 4, dtype=F32)),
    "mhc.MHCPostRes": lambda n: (
        *(normal(1, n, 4, 2048), normal(1, n, 2048)),
        *(normal(1, n, 4, dtype=F32), normal(1, n, 4, 4, dtype=F32)),
    ),
    "mlp.MLP": lambda n: (
        normal(1, n // 2, 2048),
        *(normal(*s, scale=0.02) for s in [(5632, 2048)] * 2 + [(2048, 5632)]),
    ),
    "poly_norm.PolyNorm": lambda n: (normal(n, 4096), normal(3), normal(), 1e-6, False),
    "qwen2vl_mrope.Qwen2VLMRope": rotary,
    "relu_squared.ReLUSquared": lambda n: (normal(n, 8192),),
    "softmax.Softmax": lambda n: (normal(8 * n, 200),),
    "sparsemax.Sparsemax": lambda n: (normal(n, 1024, dtype=F32), -1),
    "swiglu.FusedGateUpSiLUMul": lambda n: (normal(n, 2 * 5632),),
    "tvd.TVDLoss": lambda n: (chances(n).requires_grad_(), chances(n)),
    "experimental.embedding.Embedding": lambda n: (normal(32000, 2048, dtype=F32), labels(32000, n)),
}


def operator(path, tokens):
    module, _, name = path.rpartition(".")
    function = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), f"Liger{name}Function").apply
    arguments = ARGUMENTS[path](tokens)
    leaves = [each for each in arguments if isinstance(each, torch.Tensor) and each.requires_grad]

    def call():
        results = function(*(each.clone() if isinstance(each, torch.Tensor) else each for each in arguments))
        results = [each for each in (results if isinstance(results, tuple) else [results]) if each is not None]
        results = [each for each in results if each.requires_grad]
        kept = [each.detach().clone() for each in results]
        return kept, torch.autograd.grad(results, leaves, [each.cos() for each in kept], allow_unused=True)

    yield call


JOBS = {
    f"liger-{path.rpartition('.')[2]}-{size}": functools.partial(operator, path, tokens)
    for path in ARGUMENTS
    for size, tokens in (("large", 8192), ("small", 1024))
}
