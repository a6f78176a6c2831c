"""A second set from the libraries of `further.py`, chosen without a look at what kernelnb makes of it.

About half of the kernels have a `tl.dot` in a loop. As there, each job is a function of n, which stands for the tokens.
"""

from types import SimpleNamespace

import torch
from further import (
    BF16,
    F16,
    FP8,
    I8,
    I32,
    ao,
    both_ways,
    data,
    gems,
    labels,
    liger,
    sglang,
    shuffled,
    singles,
    sized,
    starts,
    unsloth,
)

U8 = torch.uint8


def same(count, value):
    return torch.full([count], value, dtype=I32)


def prefill(n):
    batch = n // 1024
    q, k, v, o = (data(n, heads, 128) for heads in (16, 4, 4, 16))
    sglang("attention.prefill_attention:context_attention_fwd")(
        q, k, v, o, starts(batch, 1024), same(batch, 1024), 1024
    )


def block_sparse(n):
    q, k, v, o = (data(1, 12, n, 128) for _ in "qkvo")
    blocks, chosen = n // 128, n // 512
    table = labels(n // 64, 1, 12, blocks, chosen)
    attend = sglang("diffusion.attention.sparse_linear_attn_triton:_attn_fwd")[blocks, 12]
    attend(q, k, v, 0.09, chosen, table, singles(1, 12, n), o, n, blocks, 128, 128, 64)


def sparse_latent(n):
    tokens = n // 32
    operands = data(tokens, 16, 576), data(16384, 576), labels(16384, tokens, 512, dtype=I32)
    sglang("attention.dsa.triton_sparse_mla_prefill:sparse_mla_prefill")(*operands, 0.04, topk_length=same(tokens, 512))


def verify(n):
    batch, new, old = n // 256, 4, 2048
    q, k, v, o = (data(batch * new, heads, 128) for heads in (16, 2, 2, 16))
    cache, tables = [data(batch * old, 2, 128) for _ in "kv"], (starts(batch, new), starts(batch, old))
    attend = sglang("attention.verify_splitkv:VerifySplitKV")(batch, 16, 2, 128, 128, new)
    attend(q, k, v, *cache, *tables, shuffled(batch * old), 0.09, o)


def chunked_lora(n):
    count = n // 64
    batch = SimpleNamespace(bs=count, num_segments=count, max_len=64, seg_indptr=starts(count, 64), scalings=singles(8))
    vars(batch).update(weight_indices=labels(8, count, dtype=I32), lora_ranks=same(8, 32))
    vars(batch).update(permutation=shuffled(n), use_cuda_graph=False)
    shrink = sglang("lora.dense.chunked_sgmv_shrink:chunked_sgmv_lora_shrink_forward")
    shrink(data(n, 4096), data(8, 96, 4096), batch, 3)
    slices = torch.tensor([0, 4096, 5120, 6144], dtype=I32)
    expand = sglang("lora.dense.chunked_sgmv_expand:chunked_sgmv_lora_expand_forward")
    expand(data(n, 96), data(8, 6144, 32), batch, slices, 4096, data(n, 6144))


def gptq(n):
    operands = data(n // 64, 4096, dtype=F16), data(8192, 512, dtype=I32), data(8192, 32, dtype=F16)
    sglang("quantization.gptq_triton:gptq_w4a16_skinny_gemm")(*operands, 128)


def split_k(n):
    "The host code passes an option for AMD, which Triton refuses on NVIDIA."
    multiply = sglang("gemm.bf16_splitk_gemm:_dense_partial")[n // 64, 1, 4]
    multiply(data(16, 7168), data(n, 7168), singles(4, 16, n), 16, n, 7168, 16, 64, 128, 4, ".cg", num_stages=2)


def channel_fp8(n):
    operands = data(n // 4, 4096, dtype=FP8), data(4096, 4096, dtype=FP8).T, singles(n // 4, 1), singles(4096, 1)
    sglang("gemm.fp8_kernel:triton_scaled_mm")(*operands, BF16, data(4096))


def expert_gate(n):
    sglang("moe.moe_fused_gate:moe_route_warp").covered = lambda *_: False  # it would take a CUDA kernel
    sglang("moe.moe_fused_gate:moe_fused_gate")(singles(2 * n, 256), singles(256), 8, num_expert_group=8, topk_group=4)


def hqq(n):
    "The kernel reads past its last row of scales, and tells the compiler that the tokens fill whole tiles."
    scales = [data(33, 4096, dtype=F16)[:32] for _ in "sz"]
    operands = data(max(n // 16, 128), 4096, dtype=F16), data(2048, 4096, dtype=U8), *scales
    ao("prototype.hqq.mixed_mm:triton_mixed_mm")(*operands, 128)


def large_heads(n):
    length = n // 4
    q, k, v = (data(1, heads, length, 512) for heads in (8, 2, 2))
    window = torch.zeros(1, length, dtype=I32), torch.arange(length, dtype=I32)[None]
    o, sums = unsloth("large_head_attention:_fwd_impl")(q, k, v, *window, 0.04)
    unsloth("large_head_attention:_bwd_impl")(torch.empty_like(o), q, k, v, o, sums, *window, 0.04)


def grouped(n):
    x, weights, y, order = data(n // 4, 2048), data(16, 1536, 2048), data(n, 1536), shuffled(n)
    shared = dict(m_sizes=same(16, n // 16), gather_indices=order, topk=4, permute_x=True, num_warps=8, num_stages=3)
    shared |= dict(BLOCK_SIZE_M=128, BLOCK_SIZE_N=128, BLOCK_SIZE_K=64)
    unsloth("moe.grouped_gemm.interface:_grouped_gemm_forward_impl")(x, weights, **shared)
    unsloth("moe.grouped_gemm.interface:_grouped_gemm_dX_impl")(y, weights, **shared)
    unsloth("moe.grouped_gemm.interface:_launch_grouped_gemm_dW")(x, y, **shared)


def int4(n):
    state = unsloth("int4_packed:Int4QuantState")(data(2 * n, 32), None, None, (2 * n, 4096), 4, 128, BF16)
    unsloth("int4_packed:int4_matmul")(data(1, 4096), data(2 * n, 512, dtype=I32), state)


def norm_rope(n):
    operands = data(1, n, 32, 128), data(1, n, 8, 128), data(128), data(128), data(n, 128), data(n, 128)
    both_ways(unsloth("qk_norm_rope:Fast_QK_Norm_RoPE"), *operands, data(1, dtype=I32), 1e-6, 1e-6, False)


def latent_decode(n):
    batch, length = n // 128, 1024
    pages = batch * length // 64
    operands = data(batch, 1, 128, 576), shuffled(pages).view(batch, -1), data(pages, 64, 1, 576)
    gems("fused.flash_mla:flash_mla")(*operands, length, 64, batch, 1, same(batch, length), 128, 1, 576, 512, True)


def sink_attention(n):
    tokens = n // 16
    operands = data(1, tokens, 16, 512), data(1, 4096, 512), singles(16), labels(4096, 1, tokens, 256, dtype=I32)
    gems("fused.sparse_attention:sparse_attn_triton")(*operands, 0.04)


def group_norm(n):
    "Unless a group's size is a power of two, these kernels write over the next group."
    x, weight, sizes = data(n // 256, 256, 32, 32), data(256), (n // 256, 256, 1024, 32)
    _, mean, scale = gems("ops.groupnorm:group_norm")(x, weight, data(256), *sizes)
    gems("ops.groupnorm:group_norm_backward")(torch.empty_like(x), x, mean, scale, weight, *sizes, [True] * 3)


def smoothed_loss(n):
    operands = data(n // 4, 32000).requires_grad_(), labels(32000, n // 4)
    both_ways(gems("fused.cross_entropy_loss:CrossEntropyLoss"), *operands, None, 0, -100, 0.1)


def dropout(n):
    drop = gems("ops.dropout:dropout")
    drop.__globals__["philox_backend_seed_offset"] = lambda _: (1234, 4096)  # it would ask the GPU's generator
    drop(data(n, 4096), 0.1)


def write_cache(n):
    operands = data(n, 8, 128), data(n, 8, 128), *(data(n // 8, 16, 8, 128) for _ in "kv"), shuffled(2 * n)[:n].long()
    gems("fused.reshape_and_cache_flash:reshape_and_cache_flash")(*operands, "auto", singles(1), singles(1))


def mix_streams(n):
    x, weights = data(n, 8192), data(8192, 24)
    mix, scale = liger("mhc:mhc_mm_norm_fwd")(x, weights, 1e-6)
    liger("mhc:mhc_mm_norm_bwd")(x, weights, mix, scale, torch.empty_like(mix))


CALLS = {
    "sglang-prefill": prefill,
    "sglang-block-sparse": block_sparse,
    "sglang-sparse-latent": sparse_latent,
    "sglang-verify": verify,
    "sglang-chunked-lora": chunked_lora,
    "sglang-gptq": gptq,
    "sglang-split-k": split_k,
    "sglang-channel-fp8": channel_fp8,
    "sglang-gate-fp8": lambda n: sglang("activation.silu_mul_fp8_group_quant:silu_mul_fp8_group_quant")(
        data(n, 4096), False
    ),
    "sglang-group-norm": lambda n: sglang("diffusion.norm.group_norm_silu_triton:_launch_one_pass")(
        data(n // 1024, 512, 64, 64), data(512), data(512), 32, 1e-6
    ),
    "sglang-modulate": lambda n: sglang("diffusion.modulate.scale_shift_triton:fuse_scale_shift_kernel")(
        data(2, n // 2, 3072), data(2, 1, 3072), data(2, 1, 3072)
    ),
    "sglang-depthwise": lambda n: sglang("diffusion.conv.depthwise_conv1d_triton:conv1d_depthwise_fma")(
        singles(1, 512, 4 * n), singles(512, 1, 12), stride=2
    ),
    "sglang-paged-dequantise": lambda n: sglang("attention.dsa.dequant_k_cache:dequantize_k_cache_paged_dsa")(
        data(8 * n, 1, 656, dtype=FP8), shuffled(8 * n)[: 4 * n].clone()
    ),
    "sglang-expert-gate": expert_gate,
    "torchao-hqq": hqq,
    "torchao-fp8-gemm": lambda n: ao("kernel.blockwise_quantization:blockwise_fp8_gemm")(
        data(n // 8, 4096, dtype=FP8), singles(n // 8, 32), data(4096, 4096, dtype=FP8), singles(32, 32)
    ),
    "torchao-jagged": lambda n: ao(
        "prototype.moe_training.kernels.jagged_float8_scales:triton_fp8_per_group_colwise_scales"
    )(data(2 * n, 2048), starts(16, n // 8)[1:].clone()),
    "torchao-qkv": lambda n: ao("prototype.attention.quantization.triton_qkv_quantization:triton_fp8_sdpa_quantize")(
        *(data(1, 24, n, 128) for _ in "qkv")
    ),
    "unsloth-large-heads": large_heads,
    "unsloth-grouped": grouped,
    "unsloth-int4": int4,
    "unsloth-norm-rope": norm_rope,
    "gems-addmm": lambda n: gems("ops.addmm:addmm")(data(3072), data(n // 2, 1024), data(3072, 1024).T),
    "gems-single-mm": lambda n: gems("ops.mm:mm")(singles(n // 4, 2048), singles(2048, 2048)),
    "gems-conv3d": lambda n: gems("ops.conv3d:conv3d")(
        data(n // 1024, 32, 16, 32, 32, dtype=F16), data(64, 32, 3, 3, 3, dtype=F16), data(64, dtype=F16), 1, 1
    ),
    "gems-latent-decode": latent_decode,
    "gems-sink-attention": sink_attention,
    "gems-group-norm": group_norm,
    "gems-smoothed-loss": smoothed_loss,
    "gems-dropout": dropout,
    "gems-average-pool": lambda n: gems("ops.avg_pool2d:avg_pool2d")(data(n // 256, 128, 56, 56), 2),
    "gems-scan-columns": lambda n: gems("ops.cumsum:cumsum")(singles(n // 512, 1024, 256), 1),
    "gems-write-cache": write_cache,
    "gems-weight-norm": lambda n: gems("ops.weightnorm:weight_norm_interface")(singles(n, 2304), singles(n, 1)),
    "liger-mix-streams": mix_streams,
    "liger-ternary": lambda n: liger("experimental.mm_int8int2:matmul")(
        data(n // 8, 4096, dtype=I8), data(1024, 4096, dtype=U8)
    ),
    "liger-modulated-norm": lambda n: both_ways(
        liger("modulated_rms_norm:LigerModulatedRMSNormFunction"),
        *(data(8, n // 8, 3072), data(3072), data(8, 3072), data(8, 3072), 1e-6),
    ),
}
JOBS = sized(CALLS)
