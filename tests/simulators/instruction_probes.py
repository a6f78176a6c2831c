"""Single PTX instructions on awkward operands, for comparing the simulator with a GPU bit by bit.

In a probe, `=type` is a result and `$type` an operand. `$count` is a small number, `$!type` a safe divisor, and
`$~type` holds small whole numbers, on which a tensor core is exact.
"""

import itertools
import re

import ml_dtypes
import numpy as np

from kernelnb.simulator.ptx.decoder import bits_of

THREADS = 512
FORMATS = dict(f16=np.float16, bf16=ml_dtypes.bfloat16, f32=np.float32, tf32=np.float32, f64=np.float64)
FORMATS |= dict(e4m3=ml_dtypes.float8_e4m3fn, e5m2=ml_dtypes.float8_e5m2)
PLACEHOLDER = re.compile(r"([=$])([~!]?)(\w+)")


def expand(*templates):
    "Each template with every choice for each `<a|b>`. `T` repeats the last choice."
    for template in templates:
        pieces = re.split(r"<([^>]*)>", template)
        for choices in itertools.product(*(piece.split("|") for piece in pieces[1::2])):
            text = "".join(itertools.chain(*zip(pieces[::2], [*choices, ""])))
            yield re.sub(r"\bT\b", choices[-1], text) if choices else text


def registers(kind, type, count):
    return "{" + ", ".join([kind + type] * count) + "}"


def mma(shape, result, operand, counts):
    d, a, b = (registers("$~", type, n) for type, n in zip((result.replace("f16", "f16x2"), operand, operand), counts))
    return (
        f"mma.sync.aligned.{shape}.row.col.{result}.{operand.removesuffix('x2')}.{operand.removesuffix('x2')}.{result}"
        + (f" {d.replace('$~', '=')}, {a}, {b}, {d}")
    )


INTEGERS, ROUNDINGS = "s16|u16|s32|u32|s64|u64", "rn|rz|rm|rp"
GROUPS = {
    "integers": [
        f"<add|sub|min|max|mul.lo|mul.hi>.<{INTEGERS}> =T, $T, $T",
        f"<div|rem>.<{INTEGERS}> =T, $T, $!T",
        f"mad.<lo|hi>.<{INTEGERS}> =T, $T, $T, $T",
        "<neg|abs>.<s16|s32|s64> =T, $T",
        "mul.wide.<s16|u16> =u32, $T, $T",
        "mul.wide.<s32|u32> =u64, $T, $T",
        "mad.wide.<s32|u32> =u64, $T, $T, $u64",
        "<add|min|max>.<s16x2|u16x2> =u32, $u32, $u32",
        "add.cc.<u32|u64> =T, $T, $T; addc.T =T, $T, $T",
        "sub.cc.<u32|u64> =T, $T, $T; subc.T =T, $T, $T",
        "mad.lo.cc.u32 =u32, $u32, $u32, $u32; madc.hi.u32 =u32, $u32, $u32, $u32",
        f"setp.<eq|ne|lt|le|gt|ge>.<{INTEGERS}> =pred, $T, $T",
        "setp.<eq|ne>.<b16|b32|b64> =pred, $T, $T",
        "setp.lt.<and|or|xor>.s32 =pred|=pred, $s32, $s32, !$pred",
    ],
    "bits": [
        "<and|or|xor>.<pred|b16|b32|b64> =T, $T, $T",
        "not.<pred|b16|b32|b64> =T, $T",
        "shl.<b16|b32|b64> =T, $T, $count",
        f"shr.<{INTEGERS}> =T, $T, $count",
        "bfe.<u32|s32|u64|s64> =T, $T, $count, $count",
        "bfi.<b32|b64> =T, $T, $T, $count, $count",
        "prmt.b32 =u32, $u32, $u32, $u32",
        "lop3.b32 =u32, $u32, $u32, $u32, <0xEA|0x96|0x1B>",
        "shf.<l|r>.<wrap|clamp>.b32 =u32, $u32, $u32, $count",
        "szext.<wrap|clamp>.<s32|u32> =T, $T, $count",
        "bmsk.<wrap|clamp>.b32 =u32, $count, $count",
        "<popc|clz>.<b32|b64> =u32, $T",
        "brev.<b32|b64> =T, $T",
        "bfind<|.shiftamt>.<u32|s32|u64|s64> =u32, $T",
        "selp.<b16|b32|b64|f32|f64> =T, $T, $T, $pred",
        "mov.b32 {=u16, =u16}, $u32",
        "mov.b64 =u64, {$u32, $u32}",
    ],
    "floats": [
        f"<add|sub|mul|div>.<{ROUNDINGS}>.<f32|f64> =T, $T, $T",
        f"fma.<{ROUNDINGS}>.<f32|f64> =T, $T, $T, $T",
        f"<sqrt|rcp>.<{ROUNDINGS}>.<f32|f64> =T, $T",
        "<add|sub|mul>.rn.<f16|f16x2|bf16|bf16x2> =T, $T, $T",
        "fma.rn.<f16|f16x2|bf16|bf16x2> =T, $T, $T, $T",
        "<add|mul>.rn.<ftz|sat>.f32 =f32, $f32, $f32",
        "<min|max><|.NaN>.<f16|f16x2|bf16|bf16x2|f32> =T, $T, $T",
        "<min|max>.f64 =f64, $f64, $f64",
        "<neg|abs>.<f16|f16x2|bf16|bf16x2|f32|f64> =T, $T",
        "copysign.<f32|f64> =T, $T, $T",
        "setp.<eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan>.<f16|bf16|f32|f64> =pred, $T, $T",
        "setp.<lt|neu>.<f16x2|bf16x2> =pred|=pred, $T, $T",
        "testp.<finite|infinite|notanumber|subnormal>.f32 =pred, $f32",
    ],
    "conversions": [
        *(f"cvt.{to}.<{INTEGERS}> ={to}, $T" for to in INTEGERS.split("|")),
        "cvt.<s16|s32|s64>.s8 =T, $u16",
        *(f"cvt.<{ROUNDINGS}>.{to}.<s16|s32|u32|s64|u64> ={to}, $T" for to in ("f16", "bf16", "f32", "f64")),
        *(f"cvt.<rni|rzi>.{to}.<f16|bf16|f32|f64> ={to}, $T" for to in INTEGERS.split("|")),
        "cvt.<rni|rzi|rmi|rpi>.<f16|f32|f64>.T =T, $T",
        *(f"cvt.<{ROUNDINGS}>.{to}.<f32|f64> ={to}, $T" for to in ("f16", "bf16")),
        f"cvt.<{ROUNDINGS}>.f32.f64 =f32, $f64",
        *(f"cvt.{to}.<f16|bf16> ={to}, $T" for to in ("f32", "f64")),
        "cvt.f64.f32 =f64, $f32",
        "cvt.rn.f16.bf16 =f16, $bf16",
        "cvt.rn.bf16.f16 =bf16, $f16",
        "cvt.<rn|rz><|.relu|.satfinite>.<f16x2|bf16x2>.f32 =T, $f32, $f32",
        "cvt.<rna|rn|rz>.tf32.f32 =tf32, $f32",
        "cvt.rn.satfinite.<e4m3x2|e5m2x2>.f32 =T, $f32, $f32",
        "cvt.rn.satfinite.<e4m3x2|e5m2x2>.f16x2 =T, $f16x2",
        "cvt.rn.f16x2.<e4m3x2|e5m2x2> =f16x2, $T",
    ],
    "inline assembly": [
        *(f"dp4a.{left}.<s32|u32> =u32, $u32, $u32, $u32" for left in ("s32", "u32")),
        *(f"dp2a.<lo|hi>.{left}.<s32|u32> =u32, $u32, $u32, $u32" for left in ("s32", "u32")),
        "mul24.<lo|hi>.<s32|u32> =T, $T, $T",
        "mad24.<lo|hi>.<s32|u32> =T, $T, $T, $T",
        "mad24.hi.sat.s32 =s32, $s32, $s32, $s32",
        f"sad.<{INTEGERS}> =T, $T, $T, $T",
        "fns.b32 =u32, $u32, <0|9|31>, $~s32",
        "cvt.pack.sat.<u16|s16>.s32 =u32, $s32, $s32",
        "cvt.pack.sat.<u2|s2|u4|s4|u8|s8>.s32.b32 =u32, $s32, $s32, $u32",
        *(f"set.<lt|ne>.{to}.<s16|u32|s64|f32|f64> ={to}, $T, $T" for to in ("u32", "f32", "f16")),
        "set.<lt|geu>.<f16x2|bf16x2>.T =T, $T, $T",
        "set.le.<and|or|xor>.u32.<s32|f32|f16x2> =u32, $T, $T, !$pred",
        "set.eq.ftz.s32.f32 =s32, $f32, $f32",
        *(f"slct.<b16|u32|f64>.{sign} =T, $T, $T, ${sign}" for sign in ("s32", "f32")),
        "slct.ftz.b32.f32 =u32, $u32, $u32, $f32",
        "match.any.sync.b32 =u32, $~u32, -1",
        "match.any.sync.b64 =u32, $~u64, -1",
        "match.all.sync.b32 =u32|=pred, <$~u32|7>, -1",
    ],
    "approximations": [
        "<ex2|lg2|rcp|sqrt|rsqrt>.approx<|.ftz>.f32 =f32, $f32",
        "tanh.approx.f32 =f32, $f32",
        "<sin|cos>.approx.f32 =f32, $~f32",
        "div.full.f32 =f32, $f32, $f32",
    ],
    "warps": [
        "shfl.sync.<down|bfly|idx>.b32 =u32|=pred, $u32, $count, <31|0x101F|0x181F>, -1",
        "shfl.sync.up.b32 =u32|=pred, $u32, $count, <0|0x1000>, -1",
        "vote.sync.<all|any|uni>.pred =pred, $pred, -1",
        "vote.sync.ballot.b32 =u32, $pred, -1",
        "redux.sync.<add|min|max>.<s32|u32> =T, $T, -1",
        "redux.sync.<and|or|xor>.b32 =u32, $u32, -1",
        "movmatrix.sync.aligned.m8n8.trans.b16 =u32, $u32",
        *(mma(f"m16n8k{8 * n}", "f32", type, (4, 2 * n, n)) for type in ("f16x2", "bf16x2") for n in (1, 2)),
        mma("m16n8k16", "f16", "f16x2", (2, 4, 2)),
        *(mma(f"m16n8k{4 * n}", "f32", "tf32", (4, 2 * n, n)) for n in (1, 2)),
        *(mma(f"m16n8k{16 * n}", "s32", type, (4, 2 * n, n)) for type in ("s8", "u8") for n in (1, 2)),
        *(mma("m16n8k32", "f32", type, (4, 4, 2)) for type in ("e4m3", "e5m2")),
        mma("m8n8k4", "f64", "f64", (2, 1, 1)),
        *(mma(f"m16n8k{4 * n}", "f64", "f64", (4, 2 * n, n)) for n in (1, 2, 4)),
    ],
}
PROBES = {group: list(expand(*templates)) for group, templates in GROUPS.items()}
FORMS = {part.split()[0] for probes in PROBES.values() for probe in probes for part in probe.split(";")}


def width(type):
    "The bits of the register that holds `type`. Bytes come four to a register."
    bits = 32 if type == "count" else bits_of(type)
    return 32 if bits == 8 else bits


def operand(random, type, mark):
    "A value for each thread, in the low bits of 64."
    bits, format = max(width(type), 8), FORMATS.get(type.removesuffix("x2"))
    if mark == "~":
        dtype = np.dtype(format or type.replace("s", "int").replace("u", "uint"))
        values = random.integers(0 if type[0] == "u" else -3, 4, THREADS * bits // 8 // dtype.itemsize).astype(dtype)
    elif type in ("count", "pred"):
        values = random.integers(0, 70 if type == "count" else 2, THREADS).astype(f"u{bits // 8}")
    elif format:
        info, count = ml_dtypes.finfo(format), THREADS * bits // 8 // np.dtype(format).itemsize
        edges = np.float64(
            [0, 1, 0.5, 2.5, 1.5, np.inf, np.nan, info.max, info.smallest_normal, info.smallest_subnormal]
        )
        kinds = [
            random.choice([*edges, *-edges], count),
            random.standard_normal(count) * 10.0 ** random.integers(-3, 11, count),
        ]
        kinds += [random.standard_normal(count), np.frombuffer(random.bytes(count * info.bits // 8), format)]
        values = np.choose(random.integers(0, 4, count), [kind.astype(np.float64) for kind in kinds]).astype(format)
    else:
        noise = np.frombuffer(random.bytes(THREADS * bits // 8), f"i{bits // 8}")
        edges = random.choice(
            np.array([0, 1, -1, np.iinfo(noise.dtype).min, np.iinfo(noise.dtype).max], noise.dtype), THREADS
        )
        values = np.where(random.random(THREADS) < 0.25, edges, noise >> random.integers(0, bits, THREADS, noise.dtype))
        values = np.where((values == 0) | (values == -1), 3, values) if mark == "!" else values
    return values.view(f"u{bits // 8}").astype(np.uint64)


def kernel_of(probes):
    "A kernel that runs `probes`; its table of operands and results, a row for each; and what each row is."
    random, lines, table, rows = np.random.default_rng(0), [], [], []
    for probe in probes:
        before, after = [], []

        def place(found, probe=probe, before=before, after=after):
            (kind, mark, type), name = found.groups(), f"v{len(rows)}"
            bits, at = width(type), f"[at + {8 * THREADS * len(rows)}]"
            before.append(f".reg .{'pred' if bits == 1 else f'b{bits}'} {name};")
            if kind == "$":
                before.append(
                    f"ld.global.b32 t, {at}; setp.ne.b32 {name}, t, 0;"
                    if bits == 1
                    else f"ld.global.b{bits} {name}, {at};"
                )
            else:
                after.append(
                    f"selp.b32 t, 1, 0, {name}; st.global.b32 {at}, t;"
                    if bits == 1
                    else f"st.global.b{bits} {at}, {name};"
                )
            table.append(operand(random, type, mark) if kind == "$" else np.zeros(THREADS, np.uint64))
            rows.append((probe, kind, type))
            return name

        statement = PLACEHOLDER.sub(place, probe)
        lines += [*before, f"{statement};", *after]
    head = """.version 8.6\n.target sm_90a\n.address_size 64\n.visible .entry probes(.param .u64 table)\n{
        .reg .b64 at; .reg .b32 t, u; ld.param.u64 at, [table];
        mov.u32 t, %tid.x; mov.u32 u, %ctaid.x; mad.lo.u32 t, u, 32, t; mad.wide.u32 at, t, 8, at;"""
    return "\n".join([head, *lines, "ret;\n}\n"]), np.array(table), rows


def disagreements(rows, ours, theirs):
    "A line for each result that differs. NaNs are all alike, and an approximation may be off by the manual's bounds."
    for (probe, kind, type), a, b in zip(rows, ours, theirs):
        same = a == b
        if format := FORMATS.get(type.removesuffix("x2")):
            x, y = (row.astype(f"u{width(type) // 8}").view(format).astype(np.float64) for row in (a, b))
            equal = (x == y) & ((np.signbit(x) == np.signbit(y)) | (".rm." in probe)) | (x != x) & (y != y)
            if "approx" in probe or "full" in probe:
                absolute = 2e-6 if re.match("sin|cos|lg2", probe) else 2.0**-147
                equal |= np.isclose(x, y, 2**-10 if "tanh" in probe else 2**-21, absolute)
            same = equal.reshape(THREADS, -1).all(axis=1)
        if kind == "=" and not same.all():
            thread = np.argmin(same)
            given = [hex(row[thread]) for row, (other, kind, _) in zip(ours, rows) if (other, kind) == (probe, "$")]
            yield f"{probe}: {given} gives {a[thread]:#x} here, {b[thread]:#x} on the GPU ({(~same).sum()} differ)"
