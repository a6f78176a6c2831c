"""The front end's processor time on large inputs: `pytest benchmarks/test_front_end_speed.py`."""

import time
import timeit

import pytest

from tests.language.test_sources import ARGUMENTS, LIMITS, CompilationError, build_kernel, kernel_of


@pytest.mark.parametrize("name", LIMITS)
def test_limits_are_refused_quickly(tmp_path, name):
    kernel, start = kernel_of(tmp_path, *LIMITS[name]), time.process_time()
    with pytest.raises(CompilationError, match="over the limit"):
        build_kernel(kernel, ARGUMENTS)
    assert time.process_time() - start < 2


@pytest.mark.parametrize("line", ["v{k} = i + {k}", "if n == {k}:\n    return", "for k in range(n):\n    i += k"])
def test_time_grows_linearly(tmp_path, line):
    def seconds(count):
        kernel = kernel_of(tmp_path, "\n".join(line.format(k=k) for k in range(count)))
        return min(timeit.repeat(lambda: build_kernel(kernel, ARGUMENTS), timer=time.process_time, repeat=3, number=1))

    assert seconds(1000) < 30 * seconds(100)
