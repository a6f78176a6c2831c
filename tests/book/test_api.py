"""Each public name says what it means and names its parameters, and its example gives what it shows."""

import doctest
import inspect
import linecache
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import kernelnb
import kernelnb.language as tl

API = runpy.run_path(str(Path(__file__).resolve().parents[2] / "nbs" / "_site" / "api.py"))
PAGES = {page: names for page, (_, _, names) in API["contents"]().items()}
LANGUAGE = {name: value for name, value in PAGES["language"].items() if callable(value) and value not in (tuple, slice)}
TYPES = "tl.const", "tl.dtype", "tl.pointer_type", "tl.str_to_ty", "tl.tensor", "tl.tensor_descriptor"


@pytest.mark.parametrize("name", LANGUAGE)
def test_the_docstring_names_each_parameter(name):
    text = inspect.getdoc(LANGUAGE[name]).partition(">>>")[0]
    named = set(re.findall(r"\w+", " ".join(re.findall("`([^`]*)`", text))))
    assert name in TYPES or {each.name for each in API["parameters"](LANGUAGE[name]) or ()} <= named


def kernel_of(lines, parameters):
    source = f"def example({', '.join(parameters)}):\n" + "".join(f"    {line}" for line in lines)
    linecache.cache["<example>"] = len(source), None, source.splitlines(True), "<example>"
    exec(compile(source, "<example>", "exec"), names := dict(tl=tl))
    return kernelnb.jit(names["example"])


def assert_same(found, shown):
    if isinstance(shown, tuple):
        for pair in zip(found, shown, strict=True):
            assert_same(*pair)
    else:
        assert np.shape(found) == np.shape(shown)
        assert (np.asarray(found).dtype.kind == "f") == (np.asarray(shown).dtype.kind == "f")
        np.testing.assert_allclose(found, shown, rtol=0, atol=5e-5)


@pytest.mark.parametrize("name", [name for name in LANGUAGE if name != "tl.const"])
def test_an_example_of_the_language(name, capsys):
    """Its lines make up a kernel. A comment says what a pointer points at, or which chip it needs."""
    text = inspect.getdoc(LANGUAGE[name])
    arrays = {pointer: np.int32(eval(items)) for pointer, items in re.findall(r"# (\w+) points at (.*)", text)}
    *before, last = doctest.DocTestParser().get_examples(text)
    assert name in text or name == "tl.tensor"
    lines = [*(example.source for example in before), f"shown = {last.source}"]
    if chip := re.search(r"# on (\w+)", text):
        out = np.zeros(len(eval(last.want)), np.int32)
        with kernelnb.simulate(chip[1]):
            kernel_of([*lines, f"tl.store(out + tl.arange(0, {out.size}), shown)\n"], ["out"])[(1,)](out)
        return assert_same(out, eval(last.want))
    (found,) = kernelnb.trace(kernel_of(lines, arrays), (1,), **arrays, debug=True)["shown"]
    if found is None:
        assert capsys.readouterr().out == last.want.replace(" idx ()", "")  # only a chip prints the index
    else:
        assert_same(found, eval(last.want, dict(nan=np.nan)))


RUNTIME = PAGES["kernelnb"] | PAGES["kernels"]
EXAMPLES = {name: value for name, value in RUNTIME.items() if ">>>" in (inspect.getdoc(value) or "")}


def test_every_name_of_the_runtime_has_a_docstring():
    assert [name for name, value in RUNTIME.items() if not inspect.getdoc(value)] == []


@pytest.mark.parametrize("name", [name for name, value in EXAMPLES.items() if value not in LANGUAGE.values()])
def test_an_example_of_the_runtime(name):
    names = dict(np=np, kernelnb=kernelnb, tl=tl)
    if name in PAGES["kernels"]:
        exec(API["SETUP"], names)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(EXAMPLES[name]), names, name, None, None)
    with kernelnb.simulate(None):
        assert not doctest.DocTestRunner().run(example).failed
