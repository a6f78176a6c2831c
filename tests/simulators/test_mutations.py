"""Take the synchronisation out of pipelined code, one instruction at a time.

A mutant must be reported, or else give the right answer with no race. The race detector's verdict holds for every
schedule, so a mutant that it passes has lost only an instruction that was redundant for these sizes. That
instruction stays out while the later ones are tried, so two that cover for each other cannot both pass.
"""

import re

import pytest

from kernelnb.base.errors import ExecutionError
from kernelnb.base.targets import find_target
from tests.support.simulator_cases import KERNELS, paired, scaled
from tests.support.triton_harness import launcher, our_assembly, triton_case
from tests.support.yardstick_cases import attention, load_kernels, matmul, matmul_int4

KINDS = r"""bar(?:rier)?\.(?:sync|arrive|warp|cluster) | fence\.proxy | mbarrier\.(?:arrive|try_wait)
    | cp\.async(?:\.bulk)?\.(?:wait|commit) | wgmma\.(?:fence|commit|wait) | tcgen05\.(?:wait::ld|wait::st|commit)
    | cp\.async\.mbarrier"""
SYNCHRONISATION = re.compile(rf"(?<![\w.])(?:@!?%?\w+\s+)?(?P<kind>{KINDS})[^\s;]*\s*(?P<first>[%\w]*)[^;]*;", re.X)


def one_block_of_attention():
    case = attention(1, 256, 64, False, BM=64, BN=64, num_warps=4, num_stages=2)
    case.grid, case.out, case.expected = (1, 1), case.out[:, :64], case.expected[:, :64]
    return case


MAKERS = {
    "cluster": lambda: matmul(512, 64, 200, BN=64, num_warps=8),
    "matmul": lambda: matmul(128, 64, 320, BN=64),
    "int4": lambda: matmul_int4(13, 64, 640),
    "attention": one_block_of_attention,
    "scaled": lambda: scaled("e4m3", "e4m3", 32, 128, True, find_target("sm_100"), None),
    "two-CTA": lambda: paired(256, 32, True, find_target("sm_100"), None),
    "multicast": lambda: paired(128, 32, True, find_target("sm_100"), None),
}
SUBJECTS = [("kernelnb", name, chip, {}) for name in ("matmul", "attention") for chip in ("sm_80", "sm_90", "sm_100")]
SUBJECTS += [("kernelnb", "matmul", "sm_90", {"bulk_copies": False}), ("kernelnb", "cluster", "sm_90", {})]
SUBJECTS += [("kernelnb", name, "sm_100", {}) for name in ("two-CTA", "multicast")]
LANES_READ = [("int4", "sm_90"), ("int4", "sm_120")]  # where lanes read a buffer themselves, and then one frees it
SUBJECTS += [("kernelnb", name, chip, {}) for name, chip in LANES_READ]
SUBJECTS += [("triton", name, "sm_100", {}) for name in ("matmul", "attention", "scaled")]


def blanked(text, site):
    "`text` without the instruction at `site`, and of the same length. A wait that is taken out succeeds at once."
    stand_in = f"mov.pred {site['first']}, 1;" if "try_wait" in site["kind"] else ""
    return text[: site.start()] + stand_in.ljust(len(site[0])) + text[site.end() :]


@pytest.mark.slow
@pytest.mark.parametrize(("compiler", "name", "chip", "options"), SUBJECTS, ids=str)
def test_each_removal_is_caught_or_redundant(compiler, name, chip, options):
    case = MAKERS[name]()
    kernels = load_kernels(compiler, KERNELS) if case.kernel in ("scaled", "paired") else load_kernels(compiler)
    case.options |= options
    assembly = triton_case(kernels, case, chip) if compiler == "triton" else our_assembly(launcher(kernels, case), chip)
    forms = assembly.run().forms
    case.check()
    assert name not in ("cluster", "two-CTA", "multicast") or any("multicast" in form for form in forms)
    text, caught, redundant = assembly.text, [], []
    for site in SYNCHRONISATION.finditer(assembly.text):
        case.out[...] = 77
        try:
            assembly.run(text=blanked(text, site))
        except ExecutionError as error:
            assert "does not know" not in error.message
            caught.append(site["kind"])
        else:
            case.check()
            text = blanked(text, site)
            redundant.append(site["kind"])
    print(f"{compiler} {name} {chip} {options}: {len(caught)} caught, {len(redundant)} redundant")
    # A detector that was blind to one kind of instruction would let all of that kind go.
    # A proxy fence is needed only where the async proxy reads an ordinary store, or overwrites what lanes have read.
    stores = any(re.match(r"cp\.async\.bulk\.tensor\.\dd\.global", form) for form in forms)
    excused = set() if stores else {"fence.proxy"}
    if (name, chip) in LANES_READ:
        assert {"bar.warp", "fence.proxy"} <= set(caught)
    else:  # only the tensor cores read these buffers, and every lane has waited for them
        excused.add("bar.warp")
    if "cp.async.mbarrier" in assembly.text:  # that arrival guards a producer's copies, and it waits only as it exits
        assert "cp.async.mbarrier" in caught and "cp.async.mbarrier" not in redundant
        assert redundant.count("cp.async.commit") == redundant.count("cp.async.wait") == 1
        excused |= {"cp.async.commit", "cp.async.wait"}
    assert caught and set(redundant) - set(caught) <= excused
