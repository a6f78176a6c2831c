"""Every kernel of the gallery is right when its emitted code is simulated, in each configuration."""

import pytest

from kernelnb.kernels.gallery import CASES


@pytest.mark.slow
@pytest.mark.parametrize("place", ["sm_90", "gfx942"], indirect=True)
@pytest.mark.parametrize("name", CASES)
def test_simulated(name, place):
    for config in CASES[name].small().configs:
        problem = CASES[name].small()
        problem.launch(config)
        problem.check()
