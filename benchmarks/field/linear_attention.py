"""flash-linear-attention's operators, forward and backward, at the sizes of real models."""

import functools
import importlib
import os

import torch
import torch.nn.functional as F

PACKAGES = ["fla"]
DEVICE, SMALL = os.environ.get("FIELD_DEVICE", "cuda"), os.environ.get("FIELD_DEVICE") == "cpu"
B, T, H, D = (1, 64, 1, 32) if SMALL else (4, 4096, 16, 128)


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=DEVICE).to(dtype)


INPUTS = dict(
    any=lambda d: normal(B, T, H, d),
    unit=lambda d: F.normalize(normal(B, T, H, d).float(), dim=-1).bfloat16(),
    decay=lambda d: F.logsigmoid(normal(B, T, H, dtype=torch.float32) + 2),
    decays=lambda d: F.logsigmoid(normal(B, T, H, d, dtype=torch.float32) + 3),
    share=lambda d: normal(B, T, H).sigmoid(),
)


def both_ways(function, inputs, **options):
    inputs = {name: x.requires_grad_() if x.is_floating_point() else x for name, x in inputs.items()}
    weights = []

    def call():
        out = function(**inputs, **options)
        out = out[0] if isinstance(out, tuple) else out
        if not weights:
            weights.append(torch.randn_like(out))
        return out, torch.autograd.grad(out, [x for x in inputs.values() if x.requires_grad], weights)

    return call


def find(path):
    # fla refuses Triton 3.6 on Hopper for one kernel, which it reports as miscompiled. It is timed all the same.
    importlib.import_module("fla.ops.common.chunk_o").TRITON_ABOVE_3_7_1 = True
    module, _, name = f"fla.{path}".rpartition(".")
    return getattr(importlib.import_module(module), name)


def operator(path, size=D, ragged=False, **kinds):
    inputs, options = {name: INPUTS[kind](size) for name, kind in kinds.items()}, {}
    if ragged:
        inputs = {name: x.flatten(0, 1)[None] for name, x in inputs.items()}
        options["cu_seqlens"] = torch.tensor([0, B * T // 7, B * T // 3 + 5, B * T // 2 + 1, B * T], device=DEVICE)
    yield both_ways(find(path), inputs, **options)


def module(path, shapes, **options):
    yield both_ways(find(path), {name: normal(*shape) for name, shape in shapes.items()}, **options)


job = functools.partial
DELTA = dict(q="unit", k="unit", v="any", beta="share")
JOBS = {
    "fla-kda": job(operator, "ops.chunk_kda", **DELTA, g="decays"),
    "fla-gated-delta": job(operator, "ops.chunk_gated_delta_rule", **DELTA, g="decay"),
    "fla-gated-delta-ragged": job(operator, "ops.chunk_gated_delta_rule", ragged=True, **DELTA, g="decay"),
    "fla-gla": job(operator, "ops.chunk_gla", q="any", k="any", v="any", g="decays"),
    "fla-attention": job(operator, "ops.parallel_attn", q="any", k="any", v="any"),
    "fla-simple-gla": job(operator, "ops.chunk_simple_gla", q="any", k="any", v="any", g="decay"),
    "fla-convolution": job(
        module, "modules.causal_conv1d.ops.causal_conv1d", dict(x=(B, T, H * D), weight=(H * D, 4)), activation="silu"
    ),
    "fla-layer-norm": job(
        module, "modules.norm.layernorm.layer_norm", dict(x=(B * T, 2560), weight=(2560,), bias=(2560,))
    ),
}
