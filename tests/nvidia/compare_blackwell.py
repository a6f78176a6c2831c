"""Set the resources of our sm_100 code beside Triton's, for the same source. Needs Triton, and no GPU.

    python -m tests.nvidia.compare_blackwell

Both compilers' PTX goes through the same assembler. The main loop is the shortest loop with a matrix instruction, and
its length is in machine instructions, read with the disassembler that Triton ships. Where loads have a warp of
their own, that warp's loop is added. These are counts, not times.
"""

import collections
import re
import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np

from kernelnb.base.targets import find_target
from kernelnb.cli.rivals import under_triton
from kernelnb.kernels.gallery import CASES
from kernelnb.kernels.problems import Problem
from kernelnb.nvidia.toolchain import to_cubin
from tests.support.simulator_cases import KERNELS, expert, scaled
from tests.support.triton_harness import launcher, our_assembly, triton_assembly, triton_case
from tests.support.yardstick_cases import (
    attention,
    float8_e4m3fn,
    load_kernels,
    matmul,
    matmul_descriptors,
    matmul_int4,
    paged_decode,
)

CHIP, LIMIT = find_target("sm_100"), 1.10
WIDE = dict(BN=256, num_warps=8)
ROWS = {
    "matmul 128x256x64": lambda: matmul(256, 512, 512, **WIDE),
    "matmul 128x128x64": lambda: matmul(256, 512, 512),
    "matmul descriptors": lambda: matmul_descriptors(256, 512, 512, **WIDE),
    "matmul fp8": lambda: matmul(256, 512, 512, float8_e4m3fn, transposed=True, BK=128, **WIDE),
    "matmul int4": lambda: matmul_int4(16, 128, 512, num_stages=4),
    "attention 128x128": lambda: attention(1, 256, 128, False, BN=128, num_stages=2),
    "attention 128x64": lambda: attention(1, 256, 128, False),
    "attention causal": lambda: attention(1, 256, 128, True),
    "paged decode": lambda: paged_decode(2, 16),
    "mxfp8": lambda: scaled("e4m3", "e4m3", 32, 128, False, CHIP, None),
    "mxfp4": lambda: scaled("e2m1", "e2m1", 32, 128, False, CHIP, None),
    "nvfp4": lambda: scaled("e2m1", "e2m1", 16, 128, False, CHIP, None),
    "mxfp8, aligned scales": lambda: with_constant_depth(scaled("e4m3", "e4m3", 32, 128, False, CHIP, None)),
    "nvfp4, aligned scales": lambda: with_constant_depth(scaled("e2m1", "e2m1", 16, 128, False, CHIP, None)),
    "mxfp8, tiled scales": lambda: scaled("e4m3", "e4m3", 32, 256, True, CHIP, None),
    "nvfp4, tiled scales": lambda: scaled("e2m1", "e2m1", 16, 256, True, CHIP, None),
    "gather and scatter": lambda: expert(128, 64, num_stages=3),
    "attention backward": CASES["attention_backward"].small,
    "matmul persistent": CASES["matmul_persistent"].small,
    "matmul grouped": CASES["matmul_grouped"].small,
}
COLUMNS = "registers", "spills", "shared bytes", "tensor columns", "main loop"


def with_constant_depth(case):
    return replace(case, kernel="scaled_aligned", options=case.options | dict(num_stages=3))


def disassemble(binary):
    "The predicate, the name and the last operand of each machine instruction, by address."
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary)
        file.flush()
        text = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-sass", file.name], text=True)
    found = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(@\S+ )?([\w.]+)([^;]*);", text)
    return {int(at, 16): (guard, name, operands) for at, guard, name, operands in found}


def loops_of(code):
    "The instructions of each loop, shortest first. A loop is a cycle of the control-flow graph."
    successors, predecessors = {}, collections.defaultdict(list)
    for pc, (guard, name, operands) in code.items():
        jumps = name.startswith("BRA")
        successors[pc] = [int(operands.split()[-1], 16)] if jumps else []
        successors[pc] += [pc + 16] * bool(guard or "," in operands or not (jumps or name == "EXIT"))
    for pc, targets in successors.items():
        for target in targets:
            predecessors[target].append(pc)

    def reach(start, edges):
        seen, waiting = set(), list(edges[start])
        while waiting:
            if (pc := waiting.pop()) not in seen:
                seen.add(pc)
                waiting += edges.get(pc, ())
        return seen

    heads = {target for pc, targets in successors.items() for target in targets if target <= pc}
    cycles = {frozenset(reach(head, successors) & reach(head, predecessors)) for head in heads}
    return sorted(([code[pc][1] for pc in cycle] for cycle in cycles), key=len)


def figures(assembly):
    cubin = to_cubin(assembly.text, CHIP)
    loops = loops_of(disassemble(cubin.binary))
    multiplying = [loop for loop in loops if any("MMA" in name for name in loop)]
    fetching = [loop for loop in loops if loop not in multiplying and any("UTMALDG" in name for name in loop)]
    length = sum(map(len, multiplying[:1] + fetching[:1]))
    columns = re.search(r"tcgen05\.alloc[^;]*, (\d+);", assembly.text)
    return cubin.registers, cubin.spills, assembly.shared, int(columns[1]) if columns else 0, length


def compare_problem(problem, config):
    arguments = [problem.arguments[formal.name] for formal in problem.kernel.params if not formal.is_constexpr]
    fixed = {formal.name for formal in problem.kernel.params if formal.is_constexpr}
    constants = {name: value for name, value in problem.arguments.items() if name in fixed}
    theirs = triton_assembly(under_triton(problem.kernel), CHIP, (1,), arguments, constants | config)
    return figures(our_assembly(lambda: problem.launch(config), CHIP.name)), figures(theirs)


def compare(name):
    if isinstance(case := ROWS[name](), Problem):
        return compare_problem(case, case.configs[-1])
    ours, theirs = (
        load_kernels(who, *[KERNELS] * case.kernel.startswith(("scaled", "expert"))) for who in ("kernelnb", "triton")
    )
    return figures(our_assembly(launcher(ours, case), CHIP.name)), figures(triton_case(theirs, case, CHIP))


def main():
    print("| kernel |", " | ".join(COLUMNS), "|\n|" + "---|" * (1 + len(COLUMNS)))
    over = 0
    for name in sys.argv[1:] or ROWS:
        ours, theirs = np.array(compare(name))
        cells = [f"**{a}** / {b}" if a > LIMIT * b else f"{a} / {b}" for a, b in zip(ours, theirs)]
        over += (ours > LIMIT * theirs).sum()
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    sys.exit(f"{over} figures are over {LIMIT} of Triton's" if over else None)


if __name__ == "__main__":
    main()
