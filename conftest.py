"""NVIDIA makes no assembler for macOS, so there a test or a notebook that needs a cubin is skipped."""

import sys

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except (Exception, pytest.fail.Exception) as error:
        if sys.platform == "darwin" and "needs the `nvidia` extra" in str(error):
            pytest.skip("needs ptxas")
        raise
