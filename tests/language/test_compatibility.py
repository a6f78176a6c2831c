"""The compatibility page, and the signatures of the language, against the installed Triton."""

import importlib
import inspect
import json
from pathlib import Path

import pytest

import kernelnb.language as tl

triton = pytest.importorskip("triton", minversion="3.6")
pytestmark = pytest.mark.skipif(not triton.__version__.startswith("3.6."), reason="the page describes Triton 3.6")


def listed_names():
    cells = json.loads((Path(__file__).parents[2] / "nbs/reference/compatibility.ipynb").read_text("utf-8"))["cells"]
    (source,) = [text for cell in cells if "TRITON = {" in (text := "".join(cell["source"]))]
    exec(source, space := {})
    return space["TRITON"]


@pytest.mark.parametrize("path, names", listed_names().items(), ids=list(listed_names()))
def test_the_page_lists_every_public_name(path, names):
    module = importlib.import_module(f"triton.{path}".rstrip("."))
    own = [name for name, value in vars(module).items() if callable(value) and inspect.getmodule(value) is module]
    assert set(names.split()) == {name for name in [*getattr(module, "__all__", ()), *own] if not name.startswith("_")}


def parameters(function):
    found = inspect.signature(getattr(function, "fn", function)).parameters.values()
    return [(p.name, p.default is p.empty) for p in found if not p.name.startswith("_")]


def test_functions_take_tritons_parameters():
    theirs = {name: getattr(triton.language, name) for name in triton.language.__all__}
    functions = [name for name, value in theirs.items() if callable(value) and not isinstance(value, type)]
    for name in [*functions, "range", "static_range", "condition"]:
        wanted, ours = parameters(theirs[name]), parameters(getattr(tl, name))
        assert [name for name, _ in ours[: len(wanted)]] == [name for name, _ in wanted], name
        assert {name for name, required in ours if required} <= {name for name, required in wanted if required}, name


def test_tensors_have_tritons_methods():
    missing = {
        name for name in dir(triton.language.tensor) if not name.startswith("_") and not hasattr(tl.tensor, name)
    }
    assert missing == {"advance"}  # a method of block pointers, which are not tensors here
