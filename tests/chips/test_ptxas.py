"""The fault of ptxas 12.9 and 13.0 with `add.s16x2`, and that our code keeps clear of it."""

import re
import subprocess

import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl
from kernelnb.base.targets import TARGETS
from kernelnb.nvidia.toolchain import find_ptxas, to_cubin

LOW_HALF = """.version 8.8
.target {}
.address_size 64
.visible .entry k(.param .u64 p) {{
.reg .b32 r<5>; .reg .b64 d; .reg .b16 h<2>;
ld.param.u64 d, [p]; mov.u32 r0, %tid.x; mad.wide.u32 d, r0, 4, d; ld.global.b32 r1, [d];
mov.b32 r2, {}; add.s16x2 r3, r1, r2; mov.b32 {{h0, h1}}, r3; rem.u16 h0, h0, 1000; cvt.u32.u16 r4, h0;
st.global.b32 [d], r4; ret; }}"""


@pytest.mark.parametrize("chip", ["sm_90", "sm_100"])
def test_which_assemblers_drop_the_constant(chip):
    target = TARGETS[chip]
    said = subprocess.run([find_ptxas(target), "--version"], capture_output=True, text=True).stdout
    release = tuple(map(int, re.search(r"release (\d+)\.(\d+)", said).groups()))
    one, two = (
        to_cubin(LOW_HALF.format(target.processor, 0x10001 * n), target, ("-suppress-debug-info",)).binary
        for n in (1, 2)
    )
    assert (one == two) == (release < (13, 1))


@kernelnb.jit
def halves(x, out):
    at = tl.arange(0, 2048)
    tl.store(out + at, tl.maximum(tl.load(x + at) * 9 + 1, 3) % 1000)


@pytest.mark.parametrize("chip", ["sm_90", "sm_100"])
def test_we_add_no_packed_integers(chip):
    compiled = halves.compile(np.int16, np.int16, target=chip)
    assert compiled.grep(r"\.s16\b") and not compiled.grep("[su]16x2")
