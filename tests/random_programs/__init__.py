"""A generator of random, well-typed tile kernels whose results are defined to the last bit.

Three things make every correct compiler agree on them exactly. Floats hold only whole numbers, and each value carries a
bound that keeps it within its type's precision, so neither the order of a sum nor a fused multiply-add can matter.
Each program of the grid writes only its own slab of an array. And the elements of one store have distinct addresses.

The generator knows the value of every scalar argument, so it also knows how far each access reaches. Arrays end there,
and a load that a pass runs ahead without its guard is out of bounds.

The target changes only the odds, towards what its passes look for; every program is valid on every chip.
"""

from kernelnb.base.targets import find_target

from .dot_loops import DotLoops
from .program import Line, Program, contents, parse_program

__all__ = ["contents", "generate", "parse_program"]


def launch_options(writer):
    options = dict(num_warps=writer.warps, num_stages=1 if writer.rough(0.25) else writer.pick(3, 2, 4))
    if writer.chip.vendor == "amd":
        if not writer.has_dots and writer.chance(0.8 if writer.shuffles else 0.25):
            options["shared_limit"] = writer.pick(128, 256, 512, 1024, 2048)
        if writer.has_dots and writer.chance(0.2):
            options |= dict(matrix_instr_nonkdim=writer.pick(0, 16, 32), kpack=writer.pick(1, 2))
    elif writer.chip.has("bulk_copy") and writer.rough(0.2):
        options["bulk_copies"] = False
    return options


def generate(random, target):
    "A program made from the choices of `random`, Hypothesis's or Python's."
    writer = DotLoops(random, find_target(target))
    if writer.tuned:
        writer.tuned_kernel()
    elif writer.shuffles:
        writer.shuffle()
    else:
        writer.assign()
    for _ in range(
        writer.rough(0.3) if writer.tuned else writer.pick(1, 2, 2) if writer.scope.tiles else writer.pick(0, 1)
    ):
        writer.statement()
    if writer.rough(0.06):
        with writer.block(f"if {writer.condition()}:"):
            writer.emit("return")
    for tile in writer.scope.tiles:
        writer.keep(tile)
    arrays, start = writer.arrays, [Line(1, "pid = tl.program_id(0)")]
    for name, array in arrays.items():
        if array.writable and not array.by_rows and writer.programs > 1:
            owner = arrays[array.same_as or name]
            owner.size += -owner.size % 16
            start.append(Line(1, f"{name} += pid * {owner.size}", essential=True))
    return Program(
        (*start, *writer.lines), arrays, writer.scalars, writer.programs, launch_options(writer), writer.chance(0.1)
    )
