"""vLLM's serving kernels at the sizes of real models.

The rest of vLLM is stood in for, so that it need not be installed.
"""

import enum
import functools
import importlib
import importlib.abc
import importlib.machinery
import math
import os
import sys
from types import ModuleType
from unittest.mock import MagicMock

import torch

PACKAGES = ["vllm", "tile_compiler"]
DEVICE, SMALL = os.environ.get("FIELD_DEVICE", "cuda"), os.environ.get("FIELD_DEVICE") == "cpu"
REAL = (
    "triton_unified_attention",
    "triton_attention_helpers",
    "triton_prefill_attention",
    "triton_decode_attention",
    "fp8_utils",
    "triton_scaled_mm",
    "awq_triton",
    "fused_moe.fused_moe",
    "batch_invariant",
)


class Hopper:
    def __getattr__(self, name):
        answers = dict(is_cuda=True, is_cuda_alike=True, has_device_capability=True, fp8_dtype=torch.float8_e4m3fn)
        return lambda *args, **kwargs: answers.get(name, False)


class Settings:
    def __getattr__(self, name):
        return False


class StandIn(ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("triton", "tl", "tldevice"):
            return getattr(importlib.import_module("tile_compiler"), name)
        known = dict(
            current_platform=Hopper(),
            envs=Settings(),
            RCP_LN2=1 / math.log(2),
            HAS_TRITON=True,
            get_max_shared_memory_bytes=lambda *_: 232448,
            use_tensor_descriptor=lambda *_: False,
            KVQuantMode=QUANT_MODES,
        )
        return known.get(name, False if name.isupper() else MagicMock(name=name))


QUANT_MODES = enum.IntEnum(
    "KVQuantMode", "NONE FP8_PER_TENSOR INT8_PER_TOKEN_HEAD FP8_PER_TOKEN_HEAD INT4_PER_TOKEN_HEAD", start=0
)


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] == "vllm" and not name.endswith(REAL):
            spec = importlib.machinery.ModuleSpec(name, self, is_package=True)
            spec.submodule_search_locations += [os.path.join(sys.path[0], *name.split("."))]
            return spec

    def create_module(self, spec):
        return StandIn(spec.name)

    def exec_module(self, module):
        pass


def vllm(name):
    sys.meta_path.insert(0, StandIns())
    return importlib.import_module("vllm." + name)


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=DEVICE).to(dtype)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def starts(lengths):
    return integers([sum(lengths[:i]) for i in range(len(lengths) + 1)])


def unified_attention(queries, contexts, heads=32, kv_heads=8, size=128, page=16):
    module, pages = vllm("v1.attention.ops.triton_unified_attention"), -(-max(contexts) // page)
    q, count = normal(sum(queries), heads, size), len(contexts) * pages
    k, v, out = normal(count, page, kv_heads, size), normal(count, page, kv_heads, size), torch.zeros_like(q)
    table = torch.randperm(count, device=DEVICE).int().view(-1, pages)
    args = (
        q,
        k,
        v,
        out,
        starts(queries),
        max(queries),
        integers(contexts),
        max(contexts),
        size**-0.5,
        True,
        (-1, -1),
        table,
        0,
        None,
        None,
        None,
    )
    yield lambda: (module.unified_attention(*args), out)


def prefill_attention(lengths, size, causal, heads=16):
    module = vllm("v1.attention.ops.triton_prefill_attention")
    q, k, v, out = (normal(sum(lengths), heads, size) for _ in range(4))
    args = q, k, v, out, starts(lengths), integers(lengths), max(lengths), causal
    yield lambda: (module.context_attention_fwd(*args), out)


def latent_decode(batch, length, heads=16, splits=4, page=16):
    kernel = vllm("v1.attention.ops.triton_decode_attention")._fwd_grouped_kernel_stage1
    q, cache = normal(batch, heads, 576), normal(batch * length // page, page, 1, 576)
    table = torch.randperm(len(cache), device=DEVICE).int().view(batch, -1)
    out, one = torch.zeros(batch, heads, splits, 513, device=DEVICE), torch.ones((), device=DEVICE)
    args = (
        q,
        cache,
        cache[..., :512],
        576**-0.5,
        table,
        integers([length] * batch),
        out,
        table.stride(0),
        *q.stride()[:2],
        *cache.stride()[:3] * 2,
        *out.stride()[:3],
        one,
        one,
        heads,
        heads,
    )
    options = dict(
        BLOCK_DMODEL=512,
        BLOCK_DPE=64,
        BLOCK_DV=512,
        BLOCK_N=32,
        BLOCK_H=16,
        NUM_KV_SPLITS=splits,
        PAGE_SIZE=page,
        logit_cap=0.0,
        Lk=576,
        Lv=512,
        IS_MLA=True,
        num_warps=4,
        num_stages=2,
    )
    yield lambda: (kernel[(heads // 16, batch, splits)](*args, **options), out)


def block_fp8(m, n, k, tile_m, warps):
    kernel = vllm("model_executor.layers.quantization.utils.fp8_utils")._w8a8_triton_block_scaled_mm
    a, b, c = normal(m, k, dtype=torch.float8_e4m3fn), normal(n, k, dtype=torch.float8_e4m3fn), normal(m, n)
    a_scale, b_scale = normal(m, k // 128, dtype=torch.float32), normal(n // 128, k // 128, dtype=torch.float32)
    args = (
        a,
        b,
        c,
        a_scale,
        b_scale,
        m,
        n,
        k,
        128,
        128,
        k,
        1,
        1,
        k,
        n,
        1,
        k // 128,
        1,
        1,
        k // 128,
        tile_m,
        128,
        128,
        32,
    )
    yield lambda: (kernel[(-(-m // tile_m) * n // 128,)](*args, False, False, False, num_warps=warps, num_stages=3), c)


def int8_matmul(m, n, k):
    module = vllm("model_executor.layers.quantization.compressed_tensors.triton_scaled_mm")
    a, b = (torch.randint(-64, 64, (rows, k), dtype=torch.int8, device=DEVICE) for rows in (m, n))
    scales = [normal(rows, 1, dtype=torch.float32) / 100 for rows in (m, n)]
    yield lambda: module.triton_scaled_mm(a, b.T, *scales, torch.bfloat16, use_td=False)


def awq_matmul(m, n, k):
    module = vllm("model_executor.layers.quantization.awq_triton")
    weights, zeros = (
        torch.randint(0, 2**31, (rows, n // 8), dtype=torch.int32, device=DEVICE) for rows in (k, k // 128)
    )
    x, scales = normal(m, k, dtype=torch.float16), normal(k // 128, n, dtype=torch.float16) / 100
    yield lambda: module.awq_gemm_triton(x, weights, scales, zeros, 8)


def experts(tokens, count, top, n, k, tile, warps, stages, fp8=False):
    module, (tile_m, tile_n, tile_k) = vllm("model_executor.layers.fused_moe.fused_moe"), tile
    dtype, chosen = (
        torch.float8_e4m3fn if fp8 else torch.bfloat16,
        torch.rand(tokens, count).topk(top).indices.flatten(),
    )
    groups = [(chosen == expert).nonzero().flatten().tolist() for expert in range(count)]
    groups = [group + [tokens * top] * (-len(group) % tile_m) for group in groups]
    order = integers([token for group in groups for token in group])
    owners = integers([expert for expert, group in enumerate(groups) for _ in range(len(group) // tile_m)])
    a, b, c = normal(tokens, k, dtype=dtype), normal(count, n, k, dtype=dtype), normal(tokens * top, n)
    scales = (
        [normal(*shape, k // 128, dtype=torch.float32) for shape in ((tokens,), (count, n // 128))]
        if fp8
        else [None] * 2
    )
    scale_strides = (k // 128, 1, n * k // 128**2, 1, k // 128) if fp8 else (0,) * 5
    args = (
        a,
        b,
        None,
        c,
        None,
        *scales,
        None,
        order,
        owners,
        integers([len(order)]),
        None,
        n,
        k,
        len(order),
        tokens * top,
        k,
        1,
        n * k,
        1,
        k,
        n,
        1,
        *scale_strides,
        0,
        0,
        128 * fp8,
        128 * fp8,
        False,
        tile_m,
        tile_n,
        tile_k,
        16,
        1,
        False,
        top,
        module.tl.bfloat16,
        fp8,
        False,
        False,
        False,
        False,
        False,
        False,
    )
    yield lambda: (
        module.fused_moe_kernel[(len(owners) * -(-n // tile_n),)](*args, num_warps=warps, num_stages=stages),
        c,
    )


def size(large, small):
    return small if SMALL else large


job = functools.partial
JOBS = {
    "vllm-unified-prefill": job(
        unified_attention, *size([[1500, 700, 2048, 33], [1500, 2700, 2048, 4000]], [[5], [20]])
    ),
    "vllm-unified-decode": job(unified_attention, *size([[1] * 64, [1000 + 37 * i for i in range(64)]], [[1], [20]])),
    "vllm-varlen-causal-128": job(prefill_attention, size([3000, 511, 4096, 1777], [40]), 128, True),
    "vllm-varlen-vision-80": job(prefill_attention, size([2304, 1024, 3136, 1600], [40]), 80, False),
    "vllm-mla-decode": job(latent_decode, *size([64, 4096], [1, 64])),
    "vllm-block-fp8-prefill": job(block_fp8, *size([4096, 7168, 7168], [64, 128, 256]), 64, 4),
    "vllm-block-fp8-decode": job(block_fp8, *size([32, 24576, 7168], [8, 128, 256]), 16, 4),
    "vllm-int8-prefill": job(int8_matmul, *size([4096, 6144, 4096], [64, 128, 256])),
    "vllm-int8-decode": job(int8_matmul, *size([16, 28672, 4096], [8, 128, 256])),
    "vllm-awq-decode": job(awq_matmul, *size([16, 14336, 4096], [8, 32, 256])),
    "vllm-moe-prefill": job(experts, *size([4096, 128, 8, 1536, 2048], [8, 4, 2, 256, 128]), (128, 256, 64), 8, 4),
    "vllm-moe-decode": job(experts, *size([32, 128, 8, 1536, 2048], [8, 4, 2, 256, 128]), (16, 64, 128), 4, 4),
    "vllm-moe-fp8-prefill": job(
        experts, *size([4096, 64, 8, 512, 7168], [8, 4, 2, 256, 128]), (64, 128, 128), 4, 3, True
    ),
}
