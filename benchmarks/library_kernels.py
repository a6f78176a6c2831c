"""One kernel from each library, called through the library's own code and checked against torch.

    python -m benchmarks.library_kernels vllm                # under kernelnb.enable(strict=True)
    python -m benchmarks.library_kernels vllm --redirect

It uses the GPU if there is one, and otherwise Hopper's simulator. The library must be installed. `triton_kernels`
is OpenAI's, of which vLLM has a copy in `vllm/third_party`. With no GPU, vLLM needs CUDA_VISIBLE_DEVICES set to
nothing, and unsloth needs UNSLOTH_ALLOW_CPU=1.
"""

import sys

import torch

import kernelnb


def halves_of_attention():
    """Two partial results with their log-sum-exps, and the whole."""
    outputs, sums = torch.randn(2, 3, 4, 64), torch.randn(2, 3, 4)
    return outputs, sums, (outputs * sums.softmax(0)[..., None]).sum(0)


def vllm():
    from vllm.v1.attention.ops.triton_merge_attn_states import merge_attn_states

    (first, second), sums, want = halves_of_attention()
    merge_attn_states(got := torch.empty_like(want), first, sums[0].T.contiguous(), second, sums[1].T.contiguous())
    return got, want


def sglang():
    from sglang.kernels.ops.attention.merge_state import merge_state_triton

    (first, second), sums, want = halves_of_attention()
    return merge_state_triton(first, sums[0], second, sums[1])[0], want


def torchao():
    """This one is a `triton_op`, launched through `wrap_triton`."""
    from torchao.prototype.blockwise_fp8_training.kernels import triton_fp8_blockwise_act_quant_lhs

    x = torch.randn(32, 256)
    scales = triton_fp8_blockwise_act_quant_lhs(x, 128)[1]
    return scales, x.reshape(32, 2, 128).abs().amax(-1) / 448


def unsloth():
    from unsloth.kernels.swiglu import _fg_kernel  # its wrapper selects a GPU

    gate, up = torch.randn(2, 300)
    _fg_kernel[(2,)](gate, up, got := torch.empty(300), 300, BLOCK_SIZE=256, LONG_INDEXING=0)
    return got, torch.nn.functional.silu(gate) * up


def triton_kernels():
    """Its top-k passes a wrapper with only a pointer and a type. `specialize` builds the kernel again from a string."""
    from triton_kernels import specialize, topk

    topk._topk_forward = specialize.specialize(topk._topk_forward, topk, {}, {})
    x = torch.randn(40, 32)
    return topk.topk(x, 4, apply_softmax=False)[0].sort().values, x.topk(4).values.sort().values


if __name__ == "__main__":
    kernelnb.redirect(sys.argv[1]) if "--redirect" in sys.argv else kernelnb.enable(strict=True)
    torch.set_default_device("cuda" if kernelnb.has_gpu() else "cpu")
    with kernelnb.simulate("sm_90"):
        torch.testing.assert_close(*globals()[sys.argv[1]]())
    print(*sys.argv[1:], "is right")
