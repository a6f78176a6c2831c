"""Our gfx942 and gfx950 code beside Triton's, in figures that need no GPU: `python -m tests.amd.amd_beside_triton`.

Registers, spills and LDS bytes come from the assembly. The main loop's figures come from the simulator: two runs that
differ in their number of iterations are subtracted, and the difference is given for one wave and one iteration.
Nothing is timed.
"""

import sys
from dataclasses import replace

import numpy as np
from ml_dtypes import float8_e4m3fn, float8_e4m3fnuz

import kernelnb
from kernelnb.amd.toolchain import registers_and_spills
from tests.support.triton_harness import triton_case
from tests.support.yardstick_cases import attention, load_kernels, matmul

CHIPS = ("gfx942", "gfx950")
FIGURES = ("VGPRs", "spills", "LDS bytes", "instructions", "LDS reads", "bank conflicts")


def product(M, N, BK=64, warps=4, fp8=False, transposed=False):
    def runs(chip):
        dtype = (float8_e4m3fnuz if chip == "gfx942" else float8_e4m3fn) if fp8 else np.float16
        config = dict(BM=M, BN=N, BK=BK, num_warps=warps, num_stages=2)
        return [
            (weight, matmul(M, N, BK * iterations, dtype, transposed, **config))
            for weight, iterations in ((-1, 2), (1, 4))
        ]

    return runs


def attending(D, causal=False):
    def first_rows(length, programs):
        case, rows = attention(1, length, D, causal, BM=128, BN=64, num_warps=4, num_stages=2), 128 * programs
        return replace(case, grid=(programs, 1), out=case.out[:, :rows], expected=case.expected[:, :rows])

    if causal:  # the second program does what the first does, and two iterations of the main loop
        return lambda chip: [(-2, first_rows(256, 1)), (1, first_rows(256, 2))]
    return lambda chip: [(-1, first_rows(128, 1)), (1, first_rows(256, 1))]


# For a chip: runs, with the weights under which they add up to two iterations of the main loop.
ROWS = {
    "matmul 128x128x64": product(128, 128),
    "matmul 128x256x64, 8 waves": product(128, 256, warps=8),
    "matmul 128x128x64, B transposed": product(128, 128, transposed=True),
    "matmul fp8 128x128x128": product(128, 128, 128, fp8=True, transposed=True),
    "matmul fp8 128x256x128, 8 waves": product(128, 256, 128, warps=8, fp8=True, transposed=True),
    "attention 128x64, head 128": attending(128),
    "attention 128x64, head 64": attending(64),
    "attention causal 128x64, head 128": attending(128, causal=True),
}


def simulated(compiler, case, chip):
    "The assembly, its bytes of LDS, and what the simulator counted."
    if compiler == "triton":
        assembly = triton_case(load_kernels("triton"), case, chip)
        result = assembly.text, assembly.shared, assembly.run()
    else:
        with kernelnb.simulate(chip):
            compiled = getattr(load_kernels("kernelnb"), case.kernel)[case.grid](*case.arguments, **case.options)
        result = compiled.assembly, compiled.metadata.shared, compiled.counts
    case.check()
    return result


def figures(compiler, name, chip):
    per_iteration = np.zeros(3)
    for weight, case in ROWS[name](chip):
        text, shared, counts = simulated(compiler, case, chip)
        reads = sum(count for form, count in counts.forms.items() if form.startswith("ds_read"))
        counted = np.array([counts.total.instructions, reads, counts.total.bank_conflicts])
        per_iteration += weight * counted / (2 * case.options["num_warps"])
    return dict(zip(FIGURES, [*registers_and_spills(text), shared, *per_iteration.round().astype(int).tolist()]))


if __name__ == "__main__":
    print("| Ours / Triton's | Chip |", " | ".join(FIGURES), "|\n" + "|---" * (2 + len(FIGURES)) + "|")
    for name in (name for name in ROWS if all(word in name for word in sys.argv[1:])):
        for chip in CHIPS:
            ours, theirs = (figures(compiler, name, chip) for compiler in ("kernelnb", "triton"))
            print(
                f"| {name} | {chip} |", " | ".join(f"{ours[key]} / {theirs[key]}" for key in FIGURES), "|", flush=True
            )
