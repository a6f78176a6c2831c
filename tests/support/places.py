"""The places in which a test runs. `TEST_PLACES=sm_80,gfx950 pytest ...` overrides every test's own choice."""

import os

import pytest


def places(quick, slow):
    """Parameters for the `place` fixture: these, with their marks, and the GPU."""
    chosen = [(name, ()) for name in quick] + [(name, pytest.mark.slow) for name in slow] + [("gpu", pytest.mark.gpu)]
    if names := os.environ.get("TEST_PLACES"):
        chosen = [(name, pytest.mark.gpu if name == "gpu" else ()) for name in names.split(",")]
    return [pytest.param(name, marks=marks) for name, marks in chosen]
