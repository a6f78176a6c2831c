"""python chain.py triton|kernelnb: a decode step's worth of small dependent kernels, replayed as a CUDA graph."""

import importlib
import sys

import torch

triton = importlib.import_module(sys.argv[1])
tl = importlib.import_module(sys.argv[1] + ".language")
cuda = importlib.import_module(sys.argv[1] + ".language.extra.cuda")
WIDTH, LAYERS = 2048, 32


@triton.jit
def normalise(x, out, N: tl.constexpr, PDL: tl.constexpr):
    if PDL:
        cuda.gdc_launch_dependents()
        cuda.gdc_wait()
    row = tl.load(x + tl.arange(0, N))
    tl.store(out + tl.arange(0, N), row * tl.rsqrt(tl.sum(row * row) / N + 1e-6))


@triton.jit
def project(x, weights, out, N: tl.constexpr, ROWS: tl.constexpr, PDL: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    if PDL:
        cuda.gdc_launch_dependents()
    w = tl.load(weights + rows[:, None] * N + tl.arange(0, N))
    if PDL:
        cuda.gdc_wait()
    tl.store(out + rows, tl.sum(w * tl.load(x + tl.arange(0, N)), 1))


weights = torch.randn(LAYERS, WIDTH, WIDTH, device="cuda").bfloat16()
x, y = torch.randn(WIDTH, device="cuda"), torch.empty(WIDTH, device="cuda")
for name, options in ("plain", dict(PDL=False)), ("with PDL written by hand", dict(PDL=True, launch_pdl=True)):

    def step(options=options):
        for layer in weights:
            normalise[(1,)](x, y, WIDTH, **options)
            project[(WIDTH // 4,)](y, layer, x, WIDTH, 4, **options)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    times = []
    for _ in range(20):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(), graph.replay(), end.record(), end.synchronize()
        times.append(start.elapsed_time(end) * 1000)
    print(f"{sys.argv[1]}, {name}: {min(times):.0f} us for {2 * LAYERS} kernels")
