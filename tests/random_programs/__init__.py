"""A generator of random, well-typed tile kernels whose results are defined to the last bit.

Three things make every correct compiler agree on them exactly. Floats hold only whole numbers, and each value carries a
bound that keeps it within its type's precision, so neither the order of a sum nor a fused multiply-add can matter.
Each program of the grid writes only its own slab of an array. And the elements of one store have distinct addresses.

The generator knows the value of every scalar argument, so it also knows how far each access reaches. Arrays end there,
and a load that a pass runs ahead without its guard is out of bounds.

Half of the programs also hold things that are legal but that a pass might assume away: see `indices` and `effects`.

The target changes the odds, towards what its passes look for. Only inline assembly ties a program to a vendor.
"""

from dataclasses import replace

from kernelnb.base.targets import find_target

from .beyond_triton import BeyondTriton
from .effects import read_register
from .idioms import Idioms
from .program import Array, Line, Program, contents, parse_program

__all__ = ["contents", "generate", "parse_program"]


def launch_options(writer):
    options = dict(num_warps=writer.warps, num_stages=1 if writer.rough(0.25) else writer.pick(3, 2, 4))
    if writer.chance(0.5):
        options["exact_options"] = True
    if writer.chip.vendor == "amd":
        if not writer.has_dots and writer.chance(0.8 if writer.shuffles else 0.25):
            options["shared_limit"] = writer.pick(128, 256, 512, 1024, 2048)
        if writer.has_dots and writer.chance(0.2):
            options |= dict(matrix_instr_nonkdim=writer.pick(0, 16, 32), kpack=writer.pick(1, 2))
    elif writer.chip.has("bulk_copy") and writer.rough(0.2):
        options["bulk_copies"] = False
    if writer.chip.has("wgmma") and writer.rough(0.15 if writer.tuned else 0.6):
        options["warp_specialize"] = False
    if writer.tuned and writer.chip.has("tcgen05") and writer.chance(0.4):
        options["num_ctas"] = 2
    return options | writer.options


def whole_kernel(writer):
    "The lines that give each block its `pid` and its slabs, round those written so far; and the size of the grid."
    slabs = []
    for name, array in writer.arrays.items():
        if array.writable and not array.by_rows and not name.startswith("all") and writer.programs > 1:
            owner = writer.arrays[array.same_as or name]
            owner.size += -owner.size % 16
            slabs.append(f"{name} += pid * {owner.size}")
    lines, pid = [*(Line(1, text, essential=True) for text in slabs), *writer.lines], "tl.program_id(0)"
    if writer.shares_work:
        writer.arrays["all_int32_zeros"] = Array("int32", True)
        pid = writer.take_number("all_int32_zeros")
    elif writer.chip.vendor == "nvidia" and writer.trick(0.1):
        pid = read_register("ctaid")
    first = Line(1, f"pid = {pid}", essential=True)
    if not writer.shares_work or any(line.text == "return" for line in lines) or writer.chance(0.4):
        return (first, *lines), writer.programs
    lines += [Line(1, text.replace("+=", "-="), essential=True) for text in slabs]
    if writer.chance(0.5):
        head, lines, grid = [Line(1, f"for _ in range({writer.number(writer.programs)}):")], [first, *lines], 1
    else:
        head, lines, grid = [first, Line(1, f"while pid < {writer.programs}:")], [*lines, first], writer.pick(1, 2)
    return (*head, *(replace(line, depth=line.depth + 1) for line in lines)), grid


def write_statements(writer):
    if writer.chance(0.2):
        writer.look_up()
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
    if writer.tricky and writer.chance(0.3 if writer.tuned else 0.6):
        writer.pick(*writer.tricks())()
    if writer.rough(0.06):
        with writer.block(f"if {writer.condition()}:"):
            writer.emit("return")
    for tile in writer.scope.tiles:
        writer.keep(tile)
    if not writer.tuned and writer.chance(0.3):
        writer.unusual()
    if writer.chance(0.1 if writer.tuned else 0.2):
        writer.idiom()


def generate(random, target, whole_idioms=True):
    "A program made from the choices of `random`, Hypothesis's or Python's."
    if random.randint(0, 7) == 7:
        return BeyondTriton(random).program()
    writer = Idioms(random, find_target(target))
    if not (whole_idioms and writer.whole_idiom()):
        write_statements(writer)
    lines, grid = whole_kernel(writer)
    return Program(lines, writer.arrays, writer.scalars, writer.programs, grid, launch_options(writer))
