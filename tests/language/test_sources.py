"""Awkward sources, edited dependencies, mistakes and limits."""

import importlib.util
import sys
import types

import numpy as np
import pytest

from kernelnb import CompilationError
from kernelnb.base.types import float32, int32, pointer_to
from kernelnb.ir.core import Parameter
from kernelnb.language.frontend.arguments import RunTime
from kernelnb.language.frontend.entry import build_kernel

HEADER = "import types\nimport kernelnb.language as tl\nfrom kernelnb import constexpr_function, jit\n"
ARGUMENTS = [RunTime(pointer_to(float32), Parameter("x")), RunTime(int32, Parameter("n"))]


def load(folder, source):
    path = folder / f"user_{len(list(folder.iterdir()))}.py"
    path.write_bytes(source if isinstance(source, bytes) else (HEADER + source).encode())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def kernel_of(folder, body, before=""):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return load(folder, f"{before}\n@jit\ndef kernel(x, n):\n    i = tl.arange(0, 8)\n{lines}").kernel


def result_of(kernel):
    out = np.zeros(1, np.int32)
    kernel[(1,)](out)
    return out[0]


PLAIN = HEADER + "@jit\ndef kernel(out):\n    if True:\n        größe = 7\n    tl.store(out, größe)\n"
NESTED = '''
class Holder:
    def make(self, value):
        @jit(
            debug=False,
        )
        def kernel(
            out,  # a comment with def in it
        ):
            """A docstring
that reaches the margin."""
# and a comment that does
            tl.store(out, value + \\
  4)
        return kernel
kernel = Holder().make(3)
'''
SOURCES = {
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "tabs": PLAIN.replace("    ", "\t").encode(),
    "bom": PLAIN.encode("utf-8-sig"),
    "latin-1": ("# coding: latin-1\n" + PLAIN).encode("latin-1"),
    "form feed": PLAIN.replace("@jit", "\f\n@jit").replace("= 7", "= 7  # \f \u2028").encode(),
    "no last newline": PLAIN.rstrip().encode(),
    "accented name": (PLAIN.replace("def kernel", "def noyau_é") + "kernel = noyau_é").encode(),
    "one line": "@jit\ndef kernel(out): a = 7; tl.store(out, a)\n",
    "nested": NESTED,
    "redefined": "@jit\ndef kernel(out): tl.store(out, 1)\n@jit\ndef kernel(out): tl.store(out, 7)\n",
    "postponed annotations": (
        "from __future__ import annotations\n" + HEADER + "@jit\ndef kernel(out, N: tl.constexpr = 8):\n"
        "    tl.store(out, tl.max(tl.arange(0, N)))\n"
    ).encode(),
}


@pytest.mark.parametrize("name", SOURCES)
def test_awkward_source(tmp_path, name):
    assert result_of(load(tmp_path, SOURCES[name]).kernel) == 7


def test_file_edited_after_import(tmp_path):
    module = load(tmp_path, PLAIN.encode())
    (tmp_path / "user_0.py").write_text("# gone\n")
    assert result_of(module.kernel) == 7


EDITS = {
    "number": ("G = 1", "G", "G = 2"),
    "constexpr": ("G = tl.constexpr(1)", "G", "G.value = 2"),
    "list": ("G = [[1]]", "G[0][0]", "G[0][0] = 2"),
    "dictionary": ("G = {'a': 1}", "G.get('a')", "G['a'] = 2"),
    "namespace": ("G = types.SimpleNamespace(a=1)", "G.a", "G.a = 2"),
    "namespace in a list": ("G = [types.SimpleNamespace(a=1)]", "G[0].a", "G[0].a = 2"),
    "module": ("G = types.ModuleType('settings'); G.a = 1", "G.a", "G.a = 2"),
    "class": ("class G: a = 1", "G.a", "G.a = 2"),
    "class of an instance": ("class C: a = 1\nG = C()", "G.a", "C.a = 2"),
    "slots": ("class C: __slots__ = ('a',)\nG = [C()]; G[0].a = 1", "G[0].a", "G[0].a = 2"),
    "helper's global": ("G = 1\n@jit\ndef f(): return G", "f()", "G = 2"),
    "helper": ("@jit\ndef f(): return 1\n@jit\ndef g(): return 2", "f()", "f = g"),
    "python helper": ("G = 1\ndef g(): return G\n@constexpr_function\ndef f(): return g()", "f()", "G = 2"),
    "lambda": ("G = 1\nf = constexpr_function(lambda: G)", "f()", "G = 2"),
    "inherited slots": (
        "class B: __slots__ = ('a',)\nclass C(B): __slots__ = ()\nG = C(); G.a = 1\n"
        "f = constexpr_function(lambda g: g.a)",
        "f(G)",
        "G.a = 2",
    ),
    "named tuple's class": (
        "import typing\nclass T(typing.NamedTuple):\n    n: int\n    a = property(lambda t: 1)\nG = T(0)",
        "G.a",
        "T.a = 2",
    ),
    "property of a record of tensors": (
        "import typing\nK = 1\nclass T(typing.NamedTuple):\n    n: int\n    a = property(lambda t: K)",
        "T(tl.program_id(0)).a",
        "K = 2",
    ),
    "aggregate's method": (
        "K = 1\n@tl.core.aggregate\nclass A:\n    n: tl.tensor\n    @jit\n    def f(self): return K\n"
        "@jit\ndef g(self): return 2",
        "A(tl.program_id(0)).f()",
        "A.f = g",
    ),
    "getattr": ("G = types.ModuleType('settings'); G.a = 1", "getattr(G, 'a')", "G.a = 2"),
    "hasattr": ("G = types.SimpleNamespace()", "1 + hasattr(G, 'a')", "G.a = 0"),
    "enum's property": (
        "import enum\nK = 1\nclass E(enum.IntEnum):\n    A = 0\n    a = property(lambda e: K)",
        "E.A.a",
        "K = 2",
    ),
    "truth": ("G = set()", "2 if G else 1", "G.add(0)"),
    "membership": ("G = {}", "1 + ('a' in G)", "G['a'] = 0"),
    "iteration": ("G = {1: 0}", "sum([k for k in G])", "G.clear(); G[2] = 0"),
    "keywords": ("G = dict(y=1)\n@jit\ndef f(y): return y", "f(**G)", "G['y'] = 2"),
    "array": ("import numpy\nG = numpy.ones((2, 2), int)", "int(G[0][0])", "G[0, 0] = 2"),
    "helper's default": ("G = tl.constexpr(1)\n@jit\ndef f(a=G): return a", "f()", "G.value = 2"),
    "helper's attribute": ("@jit\ndef f(): pass\nf.a = 1", "f.a", "f.a = 2"),
    "helper's code": ("def g(): return 1\nf = constexpr_function(g)", "f()", "g.__code__ = (lambda: 2).__code__"),
    "import in a helper": (
        "import this_is_watched as G\nG.a = 1\n@constexpr_function\ndef f():\n    import this_is_watched\n"
        "    return this_is_watched.a",
        "f()",
        "G.a = 2",
    ),
    "environment": (
        "import os\n@constexpr_function\ndef f(): return int(os.environ['WATCHED'])",
        "f()",
        "os.environ['WATCHED'] = '2'",
    ),
    "shadowed builtin": ("@jit\ndef f(a): return 2", "abs(1)", "abs = f"),
}


@pytest.mark.parametrize("name", EDITS)
def test_no_edit_is_hidden_by_a_cache(tmp_path, name, monkeypatch):
    monkeypatch.setenv("WATCHED", "1")
    monkeypatch.setitem(sys.modules, "this_is_watched", types.ModuleType("this_is_watched"))
    before, use, edit = EDITS[name]
    module = load(tmp_path, f"{before}\n@jit\ndef kernel(out):\n    tl.store(out, {use})\n")
    assert result_of(module.kernel) == 1
    (compiled,) = module.kernel.variants.values()
    assert compiled.guard.holds()  # so the next launch would not run the front end
    exec(edit, vars(module))
    assert not compiled.guard.unchanged() and result_of(module.kernel) == 2


# The last line of each is the one at fault.
MISTAKES = {
    "y = j + 1": "`j` is not defined",
    "y = tl.lod(x)": "did you mean `load`",
    "y = i.too(tl.int8)": "did you mean `to`",
    "y = tl.arange(0, n)": "tl.constexpr",
    "y = tl.zeros((8, 0), tl.float32)": "at least 1",
    "y = tl.zeros((8,), float)": "such as `tl.float32`",
    "y = i + tl.arange(0, 4)": r"cannot broadcast \[8\] and \[4\]",
    "y = tl.load(n)": "needs a pointer",
    "y = tl.load(x + 0.5)": "only by an integer",
    "y = x * 2": "pointers",
    "y = tl.load(x, masks=True)": "masks",
    "y = tl.load(x + i) // 2": "tl.floor",
    "y = tl.sum(i, 1)": "invalid axis",
    "y = tl.sqrt(i)": "needs floats",
    "y = tl.dot(i, i)": "two matrices",
    "y = i[i]": "tl.gather",
    "y = i[[0]]": "tl.gather",
    "y = i[8]": "index 8 is out of range",
    "y = i[0, 0]": "too many indices",
    "y = i[5:2]": "cannot be empty",
    "y = i[n : n + 2]": "known at compile time",
    "y = i[0.5]": "indexed by integers",
    "i[:2] = i": "cannot broadcast",
    "y = 1 // 0": "ZeroDivisionError",
    "y = float(n)": r"\.to\(tl.float32\)",
    "y = plain(i)": "decorate it with `@jit`",
    "y = helper(i, i)": "wrong arguments for `helper`",
    "y = lambda: 0": "cannot contain",
    "a, b = i": "cannot unpack",
    "a, b = 1, 2, 3": "3 values into 2",
    "x[i] = 0": "tl.store",
    "tl.store(x, i)": "at one pointer",
    "tl.store(x + i, None)": "not None",
    "tl.static_assert(8 > 9, 'too small')": "too small",
    "if i > 0: pass": "tl.where",
    "for k in range(0.5): pass": "scalar integers",
    "for k in range(0, n, 0): pass": "must not be zero",
    "for k in tl.static_range(n): pass": "compile time",
    "while True: continue": "never ends",
    "while True: pass": "never ends",
    "import math": "cannot contain `import`",
    "if n > 0:\n    y = 1\nz = y": "only one arm",
    "for k in range(n):\n    y = 1\nz = y": "only inside the loop",
    "for k in range(n):\n    i = i * 0.5": r"int32\[8\] before the loop on line \d+, but fp32\[8\]",
    "y = i\nif n > 0:\n    y = x\nz = y": "in one arm",
    "y = sometimes(n)": "the result",
    "tl.advance(tl.make_block_ptr(x, [n], [1], [0], [8], [0]), [8])": "assign it",
}
HELPERS = "def plain(a): return a\n@jit\ndef helper(a): return a\n@jit\ndef sometimes(a):\n    if a > 0: return a\n"


@pytest.mark.parametrize("body", MISTAKES)
def test_a_mistake_is_explained_at_its_line(tmp_path, body):
    with pytest.raises(CompilationError, match=MISTAKES[body]) as caught:
        build_kernel(kernel_of(tmp_path, body, HELPERS), ARGUMENTS)
    assert caught.value.location.text.strip() == body.split("\n")[-1].strip()


@pytest.mark.parametrize("body", ["p = x + n", "p = y if n > 0 else x", "p = y\n    for _ in range(n): p = x"])
def test_no_store_through_a_const_pointer(tmp_path, body):
    source = f"@jit\ndef kernel(y, x: tl.const, n):\n    {body}\n    tl.store(y, tl.load(p))\n"
    build_kernel(load(tmp_path, source).kernel, [ARGUMENTS[0], *ARGUMENTS])
    with pytest.raises(CompilationError, match=r"(?s)constant pointer.*tl.store\(p"):
        build_kernel(load(tmp_path, source + "    tl.store(p, 0)\n").kernel, [ARGUMENTS[0], *ARGUMENTS])


def test_an_error_in_a_helper_shows_the_calls(tmp_path):
    kernel = kernel_of(tmp_path, "y = inner(i)", "@jit\ndef inner(a):\n    return tl.exp(a[30])")
    with pytest.raises(CompilationError, match=r"(?s)y = inner\(i\).*return tl.exp"):
        build_kernel(kernel, ARGUMENTS)


LIMITS = {
    "tile": ("y = tl.zeros((2048, 1024), tl.int8)", ""),
    "broadcast": ("y = tl.arange(0, 65536)\nz = y[:, None] + y[None, :]", ""),
    "unrolling": ("for k in tl.static_range(10**30):\n    i += k", ""),
    "nested unrolling": ("for j in tl.static_range(4000):\n  for k in tl.static_range(4000):\n    i += k", ""),
    "comprehension": ("y = [k for k in range(10**9)]", ""),
    "nesting": ("if n == 0: pass" + "\nelif n == 1: pass" * 150, ""),
    "recursion": ("y = f(n)", "@jit\ndef f(a):\n    if a > 0:\n        return f(a - 1)\n    return a"),
    "call tree": ("y = f(40)", "@jit\ndef f(N):\n    return 1 if N == 0 else f(N - 1) + f(N - 1)"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits_are_refused(tmp_path, name):
    kernel = kernel_of(tmp_path, *LIMITS[name])
    with pytest.raises(CompilationError, match="over the limit"):
        build_kernel(kernel, ARGUMENTS)
