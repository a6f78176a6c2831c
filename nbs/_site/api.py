"""The API pages: each public name under the spelling that a user types, with its signature and its docstring.

The objects are inspected, since many are made by factories or imported on first use, which no reader of source sees.
A docstring is Markdown, with examples in doctest's form.
"""

import enum
import importlib
import inspect
import re

import kernelnb
import kernelnb.language as tl
from kernelnb.language.maths import floats
from kernelnb.runtime.launching import CompiledKernel

TESTING = "assert_close Benchmark do_bench do_bench_cudagraph Mark perf_report".split()
KERNEL = "compile estimate warmup pipeline".split()
COMPILED = "explain view layout diff grep plot_pipeline plot_memory assembly binary n_regs n_spills".split()


def members(prefix, owner, names=None):
    "The public names of a module or a class, by their full spelling."
    names = [name for name in names or dir(owner) if not name.startswith("_") and hasattr(owner, name)]
    found = {f"{prefix}.{name}": getattr(owner, name) for name in sorted(names, key=str.lower)}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def functions(prefix, path):
    "The functions and classes that a module exports."
    module = importlib.import_module(f"kernelnb.{path}")
    return {name: value for name, value in members(prefix, module, module.__all__).items() if callable(value)}


def contents():
    "For each page, its title, its summary and its names."
    extras = functions("tl.extra.cuda", "language.extra.cuda") | functions("tl.target_info", "language.target_info")
    library = {name for name, _ in inspect.getmembers(tl.extra.libdevice, inspect.isfunction)} - set(floats.__all__)
    return {
        "language": ("The `tl` API", "Every name of `kernelnb.language`.", members("tl", tl)),
        "kernelnb": (
            "The `kernelnb` API",
            "Making, launching, tuning and examining kernels.",
            members("kernelnb", kernelnb) | members("kernelnb.testing", kernelnb.testing, TESTING),
        ),
        "kernels": (
            "Kernels and compiled kernels",
            "The methods of a `@jit` function, and of what its launch or its `compile` returns.",
            members("kernel", kernelnb.JITFunction, KERNEL) | members("compiled", CompiledKernel, COMPILED),
        ),
        "extras": (
            "`libdevice` and the vendors' extras",
            "The maths library, and what only one vendor has.",
            extras | members("libdevice", tl.extra.libdevice, library),
        ),
    }


def parameters(value):
    "The parameters that a caller gives, without their annotations. None for what is not called, or has no signature."
    if not callable(value) or (inspect.isclass(value) and issubclass(value, (enum.Enum, Exception))):
        return None
    try:
        listed = inspect.signature(value).parameters.values()
    except ValueError:
        return None
    return [each.replace(annotation=each.empty) for each in listed if each.name != "self"]


def documentation(name, value):
    if isinstance(value, tl.dtype):
        return f"The type `{value}`" + (f", of {value.bits} bits." if value.bits > 1 else ".")
    if value is tuple or value is slice:
        return f"Python's own `{value.__name__}`."
    return f"The constant `{value!r}`." if isinstance(value, (int, float)) else inspect.getdoc(value) or ""


def entry(name, value):
    listed = parameters(value)
    signature = "" if listed is None else f"```{{.python .signature}}\n{name}{inspect.Signature(listed)}\n```\n\n"
    text = re.sub(r"(?m)^>>> .*(\n.+)*", lambda example: f"```python\n{example[0]}\n```", documentation(name, value))
    return f"## `{name}` {{#{name}}}\n\n{signature}{text}\n"


HEAD = '---\ntitle: "{}"\ndescription: "{}"\noutput-file: {}.html\nfrom: markdown-smart\n---\n\n'
SETUP = """from kernelnb.kernels.streaming import add as kernel
compiled = kernel.compile(np.float32, np.float32, np.float32, 1024, BLOCK=1024, target="sm_90")"""
NOTES = {
    "kernels": f"The examples start from a vector addition:\n\n```python\n{SETUP}\n```",
    "language": "The examples are lines of a kernel, after `import kernelnb.language as tl`. A function whose first "
    "parameter is a tile is usually a method too, as in `x.sum()`. The same maths functions are in `tl.math`. "
    "[The language](../reference/language.ipynb) has the rules for types and control flow.",
    "extras": "`libdevice` is `kernelnb.language.extra.libdevice`. Each of its functions means what its namesake "
    "does in CUDA's maths library, on every chip. [Its chapter](../language/extra/02_libdevice.ipynb) says how.",
}


def pages():
    "The text of each page, by its path."
    return {
        f"api/{order}_{page}.qmd": HEAD.format(title, summary, page)
        + "\n".join([NOTES.get(page, ""), "", *(entry(name, value) for name, value in names.items())])
        for order, (page, (title, summary, names)) in enumerate(contents().items())
    }
