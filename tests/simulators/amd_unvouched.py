"""The instruction forms that we emit for AMD and that Triton's output has not vouched for in the simulator.

    python -m tests.simulators.amd_unvouched

Ours are those in the gallery, compiled for each kind of chip, and those that the tests of dots run. Triton's are those
that `test_triton_in_amd_simulator.py` runs. The random LLVM programs are a weaker witness, and are listed apart.
"""

from pathlib import Path
from unittest import mock

import pytest

from kernelnb.base.targets import TARGETS
from kernelnb.kernels.gallery import CASES
from kernelnb.simulator.amdgcn import machine as amdgcn_machine
from kernelnb.simulator.amdgcn.assembly import parse_listing
from tests.support.places import DISTINCT_AMD


def forms_run_by(name, *options):
    forms, run = set(), amdgcn_machine.run

    def recorded(text, launch):
        forms.update((counts := run(text, launch)).forms)
        return counts

    with mock.patch.object(amdgcn_machine, "run", recorded):
        assert pytest.main([str(Path(__file__).parents[1] / name), "-q", "-m", "not gpu", *options]) == 0
    return forms


if __name__ == "__main__":
    ours = forms_run_by("amd/test_amd_dots.py", "-k", "not swizzled and not triton")
    for target in map(TARGETS.get, DISTINCT_AMD):
        for case in CASES.values():
            ours |= {instruction.form for instruction in parse_listing(case.small().compile(target).assembly).code}
    left = ours - forms_run_by("simulators/test_triton_in_amd_simulator.py")
    random = forms_run_by("simulators/test_llvm_in_amd_simulator.py")
    print(f"We emit {len(ours)} forms, and Triton's output has run all but {len(left)}.")
    for label, forms in (("Run by the random programs", left & random), ("By neither", left - random)):
        print(f"\n{label} ({len(forms)}):", ", ".join(f"`{form}`" for form in sorted(forms)))
