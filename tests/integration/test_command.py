"""The `kernelnb` command, redirection, and the benchmark's rivals."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kernelnb.cli.bench import CASES
from kernelnb.cli.rivals import LIBRARY, to_torch, under_triton
from kernelnb.kernels.problems import relative_error

ROOT = Path(__file__).parents[2]
UNLIKE = "matmul_fp8", "matmul_fused"  # torch multiplies fp8 only on a GPU, and is spared the epilogue
KERNELS = """
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=[])
@triton.jit
def soften(x, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(x + i, libdevice.tanh(tl.load(x + i, i < n)), i < n)
"""
SCRIPT = """
import sys, numpy as np, triton
from beside import soften
compiled = soften[(1,)](x := np.ones(4, np.float32), 4)
print(f"{x[0]:.4f}", triton.__version__, compiled.target, sys.argv[1:], "triton" in sys.modules)
"""


@pytest.fixture
def command(tmp_path):
    (tmp_path / "beside.py").write_text(KERNELS)
    (tmp_path / "script.py").write_text(SCRIPT)

    def command(*arguments, status=0):
        environment = os.environ | dict(PYTHONPATH=os.pathsep.join([str(ROOT), *filter(None, sys.path)]))
        line = [sys.executable, "-m", "kernelnb", *arguments]
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return command


def test_run(command):
    """Triton is taken over if it is installed, and otherwise imitated."""
    real = bool(importlib.util.find_spec("triton"))
    version = importlib.import_module("triton").__version__ if real else "3.7.1"
    for program in (["script.py"], ["-m", "script"]):
        assert command("run", "--simulate", "sm_80", *program, "-x") == f"0.7616 {version} sm_80 ['-x'] {real}\n"


def test_compile(command, tmp_path):
    assert "soften for gfx942" in command("compile", "script.py", "--target", "gfx942", "-o", "out")
    command("compile", "beside.py", "-s", "*fp32:16, i32, 256", "--num-warps", "2", "-o", "out")
    assert ".reqntid 64" in (tmp_path / "out/soften.ptx").read_text()
    assert all((tmp_path / f"out/soften.{kind}").read_bytes().startswith(b"\x7fELF") for kind in ("cubin", "hsaco"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments, words",
    [
        (["compile", "beside.py"], "--signature"),
        (["compile", "beside.py", "-s", "*fp32"], "x, n, BLOCK"),
        (["compile", "beside.py", "-s", "*fp32, i32, 0"], "tl.arange(0, BLOCK)"),
        (["run", "-m", "absent"], "no module"),
        (["run", "absent"], "no such command"),
        (["run", "--redirect", "absent", "script.py"], "no package"),
        (["bench", "--only", "nothing"], "matmul"),
    ],
)
def test_mistakes_get_one_message(command, arguments, words):
    assert words in (output := command(*arguments, status=1)) and "Traceback" not in output


@pytest.mark.slow
def test_demo(command):
    output = command("demo")
    assert all(words in output for words in ("cubin", "hsaco", "wgmma", "v_mfma", "agrees with NumPy"))


@pytest.mark.slow
def test_torch_keeps_its_own_triton(command, tmp_path):
    pytest.importorskip("torch"), pytest.importorskip("triton")
    (tmp_path / "train.py").write_text(
        "import sys, triton, torch, torch._dynamo\n"
        "torch.optim.Adam([torch.ones(1, requires_grad=True)]).step()\n"
        "print(triton.jit.__module__, sys.modules['triton'].jit.__module__)"
    )
    (tmp_path / "main.py").write_text("import train")
    assert "kernelnb.runtime.jit triton.runtime.jit" in command("run", "--redirect", "train", "main.py")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_rivals_do_the_same_work(name):
    torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
    problem = CASES[name].small()
    arguments = {k: to_torch(v, "cpu") if isinstance(v, np.ndarray) else v for k, v in problem.arguments.items()}
    assert all(arguments[k].data_ptr() != v.ctypes.data for k, v in problem.arguments.items() if hasattr(v, "ctypes"))

    twin, given = under_triton(problem.kernel), arguments | problem.configs[0]
    constants = {p.name: given.get(p.name, p.default) for p in twin.params if p.is_constexpr}
    mangle = sys.modules["triton.runtime.jit"].mangle_type
    types = {name: "constexpr" if name in constants else mangle(given[name]) for name in twin.arg_names}
    source = triton.compiler.ASTSource(twin, types, constants)
    backend = triton.compiler.make_backend(target := triton.backends.compiler.GPUTarget("cuda", 90, 32))
    options, context = backend.parse_options({}), triton._C.libtriton.ir.context()
    triton._C.libtriton.ir.load_dialects(context), backend.load_dialects(context)
    module = source.make_ir(
        target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    assert f"@{twin.__name__}" in str(module)

    if (library := LIBRARY.get(twin.__name__)) and name not in UNLIKE:
        if name == "layernorm_backward":  # and on the host it wants one type throughout
            arguments = {k: v.float() if torch.is_tensor(v) else v for k, v in arguments.items()}
        result = library(torch, **arguments)()
        first = result[0] if isinstance(result, tuple) else result
        assert relative_error(first.float().numpy(), next(iter(problem.reference().values()))) < 2e-2
