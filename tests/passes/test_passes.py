"""Every kernel of the gallery is valid IR, and right in the interpreter, before and after each pass."""

import numpy as np
import pytest

from kernelnb.kernels.gallery import CASES
from tests.random_programs.differential import TARGETS, stages


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_right_after_each_pass(name, target):
    check(name, target, 0)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("matmul", "attention"))])
def test_right_after_each_pass_with_other_tiles(name, target):
    check(name, target, -1)


def check(name, target, which):
    problem = CASES[name].small()
    config, blanks = problem.configs[which], {key: problem.arguments[key].copy() for key in problem.reference()}
    config = config | dict(num_stages=problem.compile(target, config).metadata.num_stages)  # as many as fit
    for step, run in stages(problem.kernel, problem.arguments, config, target):
        for key, blank in blanks.items():
            np.copyto(problem.arguments[key], blank)
        try:
            run(problem.grid(config))
            problem.check()
        except Exception as error:
            error.add_note(f"after {step}")
            raise
