"""Take each barrier and wait out of pipelined AMD code in turn. The simulator must object, or there is a reason."""

import collections
import re

import pytest

from kernelnb.base.errors import ExecutionError
from kernelnb.simulator.amdgcn import waits as amd_waits
from kernelnb.simulator.amdgcn.assembly import parse_instruction
from kernelnb.simulator.amdgcn.wave import footprint
from tests.support.triton_harness import launcher, our_assembly, triton_case
from tests.support.yardstick_cases import attention, load_kernels, matmul

SYNCHRONISES = re.compile(r"\s*s_(barrier|waitcnt |wait_\w+cnt)")
CASES = {
    "matmul": lambda stages: matmul(64, 64, 192, BM=64, BN=64, BK=32, num_stages=stages),
    "attention": lambda stages: attention(1, 128, 64, False, BM=128, BN=32, num_warps=4, num_stages=stages),
}


def finished_by_each_wait(assembly):
    "For the index of each instruction, those that it saw finish in a run of the unchanged code."
    finished, retire = collections.defaultdict(set), amd_waits.retire

    def watched(wave, name, allowed):
        before = list(wave.queues[name])
        retire(wave, name, allowed)
        finished[wave.pc] |= {access.pc for access in before[: len(before) - len(wave.queues[name])]}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(amd_waits, "retire", watched)
        assembly.run()
    return finished


def is_repeated(after, accesses):
    "Whether straight code leads to a full wait for shared memory, past no barrier and nothing that `accesses` load."
    loaded = [footprint(parse_instruction(text)[1][0]) for text in accesses if not re.match("ds_(write|store)", text)]
    for line in after:
        if re.search(r"lgkmcnt\(0\)|s_wait_dscnt 0x0$", line):
            return True
        touched = [footprint(operand) for operand in parse_instruction(line)[1]]
        if re.match("s_(barrier|c?branch)", line) or any(one & other for one in touched for other in loaded):
            return False
    return False


def why_redundant(code, index, finished):
    "A reason why `code[index]` is not needed, from the text around it and the accesses that it waits for."
    names, after = [code[at].split()[0] for at in finished], code[index + 1 :]
    if "barrier" in code[index]:
        return None
    if not names:
        return "it has nothing to wait for"
    if all(name.startswith("ds_") for name in names) and is_repeated(after, [code[at] for at in finished]):
        return "another wait follows before anything depends on it"
    if all(re.match(r"ds_(read|load|bpermute|swizzle)", name) for name in names):
        if next(line for line in after if not SYNCHRONISES.match(line) or "barrier" in line).startswith("s_barrier"):
            return "a barrier orders the reads that were issued before it"
        if re.match(r"ds_load_\w+_d16", after[0]):
            return "the two halves of a register are loaded in order"
    return None


def mutate(assembly, case):
    "How many removals were caught, and how many had each reason not to be."
    lines, finished, outcomes = assembly.text.split("\n"), finished_by_each_wait(assembly), collections.Counter()
    numbers = [number for number, line in enumerate(lines) if re.match(r"\t[a-z]\w*_\w+", line)]
    code = [lines[number].strip() for number in numbers]
    for index, number in enumerate(numbers):
        if SYNCHRONISES.match(code[index]):
            case.out[...] = 0
            try:
                assembly.run(text="\n".join(lines[:number] + lines[number + 1 :]))
            except ExecutionError as error:
                assert re.search("race|before its wait|deadlock|signals the barrier", str(error))
                outcomes["caught"] += 1
                continue
            case.check()
            reason = why_redundant(code, index, finished[index])
            assert reason, f"nothing missed `{code[index]}` in:\n" + "\n".join(code[max(index - 8, 0) : index + 8])
            outcomes[reason] += 1
    return outcomes


SUBJECTS = [("triton", "gfx942", 2), ("kernelnb", "gfx942", 2), ("kernelnb", "gfx950", 3), ("kernelnb", "gfx1201", 2)]


@pytest.mark.slow
@pytest.mark.parametrize("compiler, chip, stages", SUBJECTS)
@pytest.mark.parametrize("name", CASES)
def test_each_removal_is_caught_or_redundant(name, compiler, chip, stages):
    case, kernels = CASES[name](stages), load_kernels(compiler)
    assembly = triton_case(kernels, case, chip) if compiler == "triton" else our_assembly(launcher(kernels, case), chip)
    outcomes = mutate(assembly, case)
    print(compiler, name, chip, dict(outcomes))
    assert outcomes["caught"] > outcomes.total() / 2
