"""Kernels of SGLang, torchao, unsloth, FlagGems and Liger-Kernel, through their own host code, for `benchmarks.record`.

Each job is a function of n, which is a number of tokens or stands for one. Only integer tables need their values, since
`benchmarks.replay` fills the other arrays.
"""

import functools
import importlib
import os
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch

BF16, F16, F32, FP8, I8, I32 = (
    torch.bfloat16,
    torch.float16,
    torch.float32,
    torch.float8_e4m3fn,
    torch.int8,
    torch.int32,
)


def data(*shape, dtype=BF16):
    return torch.empty(shape, dtype=dtype)


def singles(*shape):
    return data(*shape, dtype=F32)


def labels(count, *shape, dtype=torch.int64):
    return torch.randint(count, shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def starts(count, length):
    return torch.arange(count + 1, dtype=I32) * length


def shuffled(count):
    return torch.randperm(count, dtype=I32, generator=torch.Generator().manual_seed(0))


def find(package, path):
    module, _, name = path.partition(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(f"{package}.{module}"))


def context():
    "What autograd gives to a function's `forward` and `backward`."
    kept = MagicMock(needs_input_grad=[True] * 9)
    kept.save_for_backward = lambda *tensors: setattr(kept, "saved_tensors", tensors)
    return kept


def both_ways(function, *arguments):
    results = function.forward(kept := context(), *arguments)
    function.backward(kept, *map(torch.empty_like, results if isinstance(results, tuple) else [results]))


def sized(calls):
    sizes = dict(large=8192, small=1024)
    return {f"{name}-{size}": functools.partial(call, n) for name, call in calls.items() for size, n in sizes.items()}


def gems(path):
    "FlagGems' launch cache and tuner need a GPU and a database, so Triton's own take their place."
    if "flag_gems.utils.libentry" not in sys.modules:
        os.environ["GEMS_VENDOR"] = "nvidia"
        entry = sys.modules["flag_gems.utils.libentry"] = MagicMock(libentry=lambda: lambda kernel: kernel)
        entry.libtuner = lambda configs, key, **_: importlib.import_module("triton").autotune(configs, key)
    return find("flag_gems", path)


sglang, ao = functools.partial(find, "sglang.kernels.ops"), functools.partial(find, "torchao")
unsloth, liger = functools.partial(find, "unsloth.kernels"), functools.partial(find, "liger_kernel.ops")


def decode(n, heads, kv_heads):
    batch, length, splits = n // 256, 2048, 8
    q, cache = data(batch, heads, 128), [data(batch * length, kv_heads, 128) for _ in "kv"]
    partial = singles(batch, heads, splits, 128), singles(batch, heads, splits)
    tables = starts(batch, length), shuffled(batch * length), *partial, torch.full([batch], splits, dtype=I32)
    attend = sglang("attention.decode_attention:decode_attention_fwd")
    attend(q, *cache, torch.empty_like(q), *tables, splits, 0.09, 1.0, 1.0, enable_lean=False)


def extend(n):
    batch, new, old = n // 1024, 512, 1024
    q, k, v, o = (data(batch * new, heads, 128) for heads in (32, 8, 8, 32))
    cache, tables = [data(batch * old, 8, 128) for _ in "kv"], (starts(batch, new), starts(batch, old))
    attend = sglang("attention.extend_attention:extend_attention_fwd")
    attend(q, k, v, o, *cache, *tables, shuffled(batch * old), None, True, None, new, 1.0, 1.0)


def lora(n):
    count, whole = n // 256, functools.partial(torch.full, dtype=I32)
    batch = SimpleNamespace(bs=count, max_len=256, seg_lens=whole([count], 256), seg_indptr=starts(count, 256))
    vars(batch).update(weight_indices=labels(8, count, dtype=I32), lora_ranks=whole([8], 64))
    vars(batch).update(permutation=None, scalings=singles(8))
    sglang("lora.dense.sgemm_lora_a:sgemm_lora_a_fwd")(data(n, 4096), data(8, 64, 4096), batch)
    sglang("lora.dense.sgemm_lora_b:sgemm_lora_b_fwd")(data(n, 64), data(8, 4096, 64), batch, data(n, 4096))


def expert_gather(n):
    routes = labels(64, n, 4, dtype=I32), singles(n, 4), shuffled(4 * n).view(n, 4)
    sglang("moe.ep_moe_kernels:ep_gather")(data(4 * n, 2048), *routes, data(n, 2048))


def block_int8(n):
    operands = data(n // 8, 4096, dtype=I8), data(4096, 4096, dtype=I8), singles(n // 8, 32), singles(32, 32)
    sglang("gemm.int8_kernel:w8a8_block_int8_matmul")(*operands, [128, 128], BF16)


def block_fp8(n):
    operands = data(n // 4, 4096, dtype=FP8), data(4096, 4096, dtype=FP8).T, singles(32, n // 4).T, singles(32, 32).T
    ao("prototype.blockwise_fp8_training.kernels:triton_fp8_gemm_1x128_128x128")(*operands, out_dtype=BF16)


def nf4(n):
    count = n * 4096
    scales = data(count // 64, dtype=torch.uint8), singles(256), singles(count // 64 // 256), singles(1), singles(16)
    return data(count // 2, 1, dtype=torch.uint8), *scales


def attention(n):
    q, k, v = (data(n // 1024, 16, 1024, 64, dtype=F16) for _ in "qkv")
    o, sums = gems("ops.attention:scaled_dot_product_attention_forward")(q, k, v, is_causal=True)
    gems("ops.attention:scaled_dot_product_attention_backward")(torch.empty_like(o), q, k, v, o, sums, is_causal=True)


def layer_norm(n):
    x, weight, bias = data(n, 3072), data(3072), data(3072)
    _, mean, scale = gems("ops.layernorm:layer_norm")(x, [3072], weight, bias)
    gems("ops.layernorm:layer_norm_backward")(data(n, 3072), x, [3072], mean, scale, weight, bias, [True] * 3)


def sinkhorn(n):
    options = dict(tmax=20, pre_eps=0.0, sinkhorn_eps=1e-6, post_mult=2.0)
    liger("mhc:mhc_split_sinkhorn_fwd")(singles(4 * n, 24), singles(24), *(singles(1) for _ in "abc"), **options)


def rotary(n):
    return data(1, 28, n, 128), data(1, 4, n, 128), data(3, 1, n, 128), data(3, 1, n, 128), [16, 24, 24]


BLOCKWISE, ROWWISE = "prototype.blockwise_fp8_training.kernels:", "prototype.moe_training.kernels.float8_rowwise:"
CALLS = {
    "sglang-decode-gqa": lambda n: decode(n, 32, 8),
    "sglang-decode-mha": lambda n: decode(n, 8, 8),
    "sglang-extend": extend,
    "sglang-merge": lambda n: sglang("attention.merge_state:merge_state_triton")(
        data(n // 2, 32, 128), singles(n // 2, 32), data(n // 2, 32, 128), singles(n // 2, 32)
    ),
    "sglang-block-int8": block_int8,
    "sglang-lora": lora,
    "sglang-token-int8": lambda n: sglang("quantization.int8_kernel:per_token_quant_int8")(data(n, 7168)),
    "sglang-group-int8": lambda n: sglang("quantization.int8_kernel:per_token_group_quant_int8")(data(n, 2048), 128),
    "sglang-awq": lambda n: sglang("quantization.awq_triton:awq_dequantize_triton")(
        data(n, 512, dtype=I32), data(n // 128, 4096, dtype=F16), labels(1 << 30, n // 128, 512, dtype=I32)
    ),
    "sglang-router": lambda n: sglang("moe.router:fused_moe_router_cudacore")(data(n // 4, 4096), data(8, 4096), 2, 30),
    "sglang-topk": lambda n: sglang("moe.gate_topk:gate_topk")(singles(2 * n, 256), 8),
    "sglang-expert-sum": lambda n: sglang("moe.fused_moe_triton_kernels:moe_sum_reduce_triton")(
        data(n // 2, 8, 2048), data(n // 2, 2048), 2.5
    ),
    "sglang-expert-gather": expert_gather,
    "sglang-bitmask": lambda n: sglang("grammar.bitmask_ops:apply_token_bitmask_inplace_triton")(
        singles(n // 32, 151936), labels(1 << 31, n // 32, 4748, dtype=I32)
    ),
    "sglang-softmax": lambda n: sglang("sampling.softmax_triton:temperature_softmax")(
        singles(n // 64, 151936), singles(n // 64, 1)
    ),
    "sglang-dual-norm": lambda n: sglang("layernorm.fused_rmsnorm:fused_dual_residual_rmsnorm")(
        data(n, 6144), data(n, 6144), data(6144), data(6144), 1e-6
    ),
    "sglang-rope": lambda n: sglang("diffusion.rope.rotary_triton:apply_rotary_embedding")(
        data(1, n, 24, 128), singles(n, 64), singles(n, 64)
    ),
    "torchao-block-fp8": block_fp8,
    "torchao-int8": lambda n: ao("prototype.quantized_training.int8_mm:scaled_int8_mm_cuda")(
        data(n // 2, 4096, dtype=I8), data(4096, 4096, dtype=I8).T, data(n // 2, 1), data(1, 4096)
    ),
    "torchao-columns": lambda n: ao(BLOCKWISE + "triton_fp8_blockwise_act_quant_transposed_lhs")(data(n, 4096)),
    "torchao-weights": lambda n: ao(BLOCKWISE + "triton_fp8_blockwise_weight_quant_rhs")(data(n, 4096)),
    "torchao-experts": lambda n: ao(ROWWISE + "triton_fp8_rowwise_3d_transpose_rhs")(data(n // 1024, 2048, 2048).mT),
    "unsloth-geglu": lambda n: unsloth("geglu:geglu_exact_backward_kernel")(*(data(n, 4096) for _ in "abc")),
    "unsloth-loss": lambda n: both_ways(
        unsloth("cross_entropy_loss:Fast_CrossEntropyLoss"), data(n // 8, 50257), labels(50257, n // 8)
    ),
    "unsloth-long-loss": lambda n: unsloth("cross_entropy_loss:Fast_CrossEntropyLoss.forward")(
        context(), data(n // 16, 256000), labels(256000, n // 16), 30.0
    ),
    "unsloth-layer-norm": lambda n: both_ways(
        unsloth("layernorm:Fast_Layernorm"), data(n, 1280), data(1280), data(1280), 1e-6
    ),
    "unsloth-rope": lambda n: unsloth("rope_embedding:Fast_RoPE_Embedding.forward")(
        context(), data(1, n, 32, 128), data(n, 128), data(n, 128)
    ),
    "unsloth-nf4": lambda n: unsloth("nf4:_launch")(
        unsloth("nf4:_nf4_dequant_kernel"), *nf4(n), 64, 256, data(n, 4096), False
    ),
    "unsloth-fp8-gemv": lambda n: unsloth("fp8:fp8_rowwise_gemv")(
        data(1, 4096), data(2 * n, 4096, dtype=FP8), singles(2 * n, 1)
    ),
    "gems-attention": attention,
    "gems-bmm": lambda n: gems("ops.bmm:bmm")(data(n // 256, 512, 1024), data(n // 256, 1024, 512)),
    "gems-mv": lambda n: gems("ops.mv:mv")(data(n, 8192), data(8192)),
    "gems-conv": lambda n: gems("ops.conv2d:Conv2d.forward")(
        context(), data(n // 512, 64, 56, 56, dtype=F16), data(64, 64, 3, 3, dtype=F16), data(64, dtype=F16), 1, 1, 1, 1
    ),
    "gems-pool": lambda n: gems("ops.max_pool2d_with_indices:max_pool2d_with_indices")(
        data(n // 512, 64, 112, 112), 3, 2, 1
    ),
    "gems-resize": lambda n: gems("ops.upsample_bicubic2d_aa:_upsample_bicubic2d_aa")(
        singles(n // 1024, 3, 512, 512), (1024, 1024)
    ),
    "gems-layer-norm": layer_norm,
    "gems-batch-norm": lambda n: gems("ops.batch_norm:batch_norm")(
        data(n // 128, 256, 28, 28), *(data(256) for _ in "wbmv"), True
    ),
    "gems-softmax-columns": lambda n: gems("ops.softmax:softmax")(data(n // 256, 512, 2048), 1),
    "gems-softmax-backward": lambda n: gems("ops.softmax:softmax_backward")(
        data(4 * n, 1001), data(4 * n, 1001), 1, BF16
    ),
    "gems-sum-columns": lambda n: gems("ops.sum:sum_dim")(singles(n, 4096), [0]),
    "gems-argmax": lambda n: gems("ops.argmax:argmax")(data(n // 4, 32000), 1),
    "gems-variance": lambda n: gems("ops.var_mean:var_mean")(singles(n, 4096), [1]),
    "gems-cumsum": lambda n: gems("ops.cumsum:cumsum")(singles(n, 4096), 1),
    "gems-cummax": lambda n: gems("ops.cummax:cummax")(singles(n, 1024), 1),
    "gems-topk": lambda n: gems("ops.topk:topk")(singles(n // 64, 8192), 16),
    "gems-transpose": lambda n: gems("ops.t_copy:_launch_t_copy_kernel")(data(n, 4096), data(4096, n)),
    "gems-select": lambda n: gems("ops.index_select:index_select")(data(n, 4096), 1, labels(4096, 2048)),
    "liger-poly-norm": lambda n: both_ways(
        liger("poly_norm:LigerPolyNormFunction"), data(n, 4096), data(3), data(1), 1e-6, False
    ),
    "liger-mrope": lambda n: liger("qwen2vl_mrope:qwen2vl_mrope_forward")(*rotary(n)),
    "liger-short-softmax": lambda n: both_ways(liger("softmax:LigerSoftmaxFunction"), data(8 * n, 200)),
    "liger-gate": lambda n: both_ways(liger("swiglu:LigerFusedGateUpSiLUMulFunction"), data(n, 2 * 5632)),
    "liger-embedding": lambda n: both_ways(
        liger("experimental.embedding:LigerEmbeddingFunction"), singles(8000, 2048), labels(8000, n)
    ),
    "liger-log-softmax": lambda n: liger("grpo_loss:fused_selective_log_softmax")(
        data(1, n // 16 + 1, 151936), labels(151936, 1, n // 16)
    ),
    "liger-sinkhorn": sinkhorn,
}
JOBS = sized(CALLS)
