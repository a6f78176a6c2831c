"""IR text that a release saved must open for ever, and every attribute that the compiler reads must be declared."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import kernelnb
from kernelnb.base.targets import TARGETS
from kernelnb.ir import machine_ops, ops
from kernelnb.ir.decisions import ON_ANY_OP
from kernelnb.ir.options import KERNEL_ATTRIBUTES
from kernelnb.ir.parser import parse
from kernelnb.runtime.compiling import backend

RELEASED = Path(__file__).parent / "released"
OPEN = """import sys
from kernelnb.ir.parser import parse
from kernelnb.ir.verifier import verify
verify(kernel := parse(open(sys.argv[1]).read()))
assert str(parse(str(kernel))) == str(kernel)"""


@pytest.mark.parametrize("path", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_released_text_opens_in_a_fresh_process(path):
    done = subprocess.run([sys.executable, "-c", OPEN, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_old_marks_of_who_runs_an_op_are_migrated():
    kernel = parse((RELEASED / "product-sm_100.ttgir").read_text())
    assert {op.by for op in kernel.find(machine_ops.ARRIVE)} == {"first_thread", "each_warp"}
    assert {op.by for op in kernel.find(machine_ops.WAIT_BARRIER)} == {"first_warp", "all"}
    rings = kernel.find(machine_ops.INIT_BARRIERS)
    assert [op.attrs["count"] for op in rings if op.attrs.get("counts_warps")] == [4]


def test_every_attribute_in_the_source_is_declared():
    for target in TARGETS.values():
        backend(target)
    declared = {*ON_ANY_OP, *KERNEL_ATTRIBUTES, *(name for kind in ops.KINDS.values() for name in kind.attributes)}
    used = re.compile(r'\.attrs(?:\[|\.get\(|\.pop\(|\.setdefault\()"(\w+)"|"(\w+)" (?:not )?in [\w.]+\.attrs\b(?!\[)')
    sources = Path(kernelnb.__file__).parent.rglob("*.py")
    names = {found[1] or found[2] for path in sources for found in used.finditer(path.read_text("utf-8"))}
    assert len(names) > 50
    assert names - declared == set()
