"""Time Liger-Kernel's own kernels on a GPU, under Triton and under kernelnb: `python -m benchmarks.liger [FILE]`.

Each compiler gets a fresh process. Every op runs forward and backward on bfloat16 data, and torch's profiler gives the
median device time of each kernel that Liger launches.
"""

import collections
import importlib
import json
import statistics
import subprocess
import sys

import kernelnb

ROWS, HIDDEN, WIDE, VOCABULARY = 8192, 4096, 11008, 32000


def operations(torch):
    def liger(module, name):
        return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), f"Liger{name}Function").apply

    def normal(*shape):
        return torch.randn(shape, dtype=torch.bfloat16).requires_grad_()

    x, w, a, b = normal(ROWS, HIDDEN), normal(HIDDEN), normal(ROWS, WIDE), normal(ROWS, WIDE)
    q, k, angle = normal(4, 32, 2048, 128), normal(4, 8, 2048, 128), normal(1, 2048, 128).detach()
    logits, labels = normal(ROWS // 2, VOCABULARY), torch.randint(VOCABULARY, (ROWS // 2,))
    teacher, head = logits.detach().roll(1, 0).log_softmax(1), normal(VOCABULARY, HIDDEN)
    return {
        "RMSNorm": lambda: liger("rms_norm", "RMSNorm")(x, w, 1e-6),
        "LayerNorm": lambda: liger("layer_norm", "LayerNorm")(x, w, w, 1e-5),
        "RoPE": lambda: liger("rope", "Rope")(q * 1, k * 1, angle.cos(), angle.sin())[0],
        "SwiGLU": lambda: liger("swiglu", "SiLUMul")(a * 1, b * 1),
        "GeGLU": lambda: liger("geglu", "GELUMul")(a * 1, b * 1),
        "cross-entropy": lambda: liger("cross_entropy", "CrossEntropy")(logits * 1, labels, None)[0],
        "fused cross-entropy": lambda: liger("fused_linear_cross_entropy", "FusedLinearCrossEntropy")(
            x[: ROWS // 2], head / 64, labels
        )[0],
        "KL divergence": lambda: liger("kl_div", "KLDivLoss")(logits.log_softmax(1), teacher.exp()),
        "JSD": lambda: liger("jsd", "JSD")(logits.log_softmax(1), teacher),
    }


def measure(compiler):
    import torch

    if compiler == "kernelnb":
        kernelnb.enable(strict=True)
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    results = {}
    for name, forward in operations(torch).items():
        (out := forward()).backward(torch.ones_like(out))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(15):
                (out := forward()).backward(torch.ones_like(out))
            torch.cuda.synchronize()
        times = collections.defaultdict(list)
        ours = {entry.kernel for entry in kernelnb.report()}
        for event in profile.events():
            if compiler == "triton" or event.name in ours:
                times[f"{name}: {event.name}"].append(event.device_time)
        results.update({key: statistics.median(each) for key, each in times.items()})
    return results


def main():
    def child(compiler):
        run = subprocess.run(
            [sys.executable, "-m", "benchmarks.liger", "--", compiler], stdout=subprocess.PIPE, text=True, check=True
        )
        return json.loads(run.stdout.splitlines()[-1])

    theirs, ours = child("triton"), child("kernelnb")
    rows = {name: dict(triton=theirs[name], kernelnb=time) for name, time in ours.items()}
    for name, row in rows.items():
        print(f"{name:64} {row['triton']:8.1f} us {row['kernelnb']:8.1f} us  {row['triton'] / row['kernelnb']:.2f}")
    for path in sys.argv[1:]:
        with open(path, "w") as file:
            json.dump(rows, file, indent=1)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[2]))) if sys.argv[1:2] == ["--"] else main()
