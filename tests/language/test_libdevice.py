"""The maths library against mpmath, NumPy and exact rational arithmetic."""

import contextlib
import functools
import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest

import kernelnb.language as tl
from kernelnb.base.errors import CompilationError
from kernelnb.interpreter import programs
from kernelnb.ir import ops
from kernelnb.kernels.accuracy import BOUNDS, evaluate, ulps
from kernelnb.language.extra import libdevice

FLOATS = np.float32, np.float64
COMPILED = [pytest.param(name, marks=pytest.mark.slow) for name in ("sm_90", "gfx942")]
places = pytest.mark.parametrize(
    "place", ["interpreter", *COMPILED, pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def function_named(name):
    return getattr(tl, name[3:]) if name.startswith("tl.") else getattr(libdevice, name)


def sample(domain, dtype, count, rng):
    """Half spread evenly over the middle of the domain, and half evenly over its exponents."""
    low, high = (np.clip(end, np.finfo(dtype).min, np.finfo(dtype).max) for end in domain)
    pool = rng.integers(256, size=4096 * count, dtype=np.uint8).view(dtype)
    pool = pool[(low < pool) & (pool < high)][: count // 2]
    even = [rng.uniform(max(low, -width), min(high, width), count // 8) for width in (2, 10, 110, 750)]
    return rng.permutation(np.resize(np.concatenate([pool, *even]).astype(dtype), count))


def erfcinv(c):
    if c > 1:
        return -erfcinv(2 - c)
    return mp.erfinv(1 - c) if c > 0.01 else mp.findroot(lambda y: mp.log(mp.erfc(y) / c), mp.sqrt(-mp.log(c)))


def erfcx(x):
    return mp.inf if x < -30 else (1 - 0.5 / x**2) / (x * mp.sqrt(mp.pi)) if x > 1e5 else mp.exp(x * x) * mp.erfc(x)


ALL, POSITIVE, UNIT, MODEST = (-math.inf, math.inf), (0, math.inf), (-1, 1), (-1100, 1100)
NORMAL = (2.0**-126, math.inf)
# For each function: its meaning, and the domain of each argument.
MEANINGS = {
    **{name: (getattr(mp, name), ALL) for name in "sin cos tan atan asinh tanh erf sinpi cospi".split()},
    **{name: (getattr(mp, name), MODEST) for name in "exp expm1 sinh cosh erfc".split()},
    **{name: (getattr(mp, name), UNIT) for name in "asin acos atanh erfinv".split()},
    **{name: (getattr(mp, name), POSITIVE) for name in "log log10 sqrt".split()},
    **{f"j{n}": (functools.partial(mp.besselj, n), (-1e15, 1e15)) for n in (0, 1)},
    **{f"y{n}": (functools.partial(mp.bessely, n), (1e-30, 1e15)) for n in (0, 1)},
    **{f"cyl_bessel_i{n}": (functools.partial(mp.besseli, n), MODEST) for n in (0, 1)},
    "jn": (lambda n, x: mp.besselj(int(n), x), (0, 40), (-200, 200)),
    "yn": (lambda n, x: mp.bessely(int(n), x), (0, 40), (1e-3, 200)),
    "exp2": (lambda x: 2**x, (-126, 1100)),
    "exp10": (lambda x: 10**x, MODEST),
    "log2": (lambda x: mp.log(x, 2), POSITIVE),
    "log1p": (mp.log1p, (-1, math.inf)),
    "acosh": (mp.acosh, (1, math.inf)),
    "pow": (mp.power, POSITIVE, (-300, 300)),
    "atan2": (mp.atan2, ALL, ALL),
    "rsqrt": (lambda x: x**-0.5, NORMAL),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), ALL),
    "rcbrt": (lambda x: mp.sign(x) / mp.cbrt(abs(x)), ALL),
    **{name: (lambda *x: mp.norm(x), *[ALL] * n) for n, name in enumerate(["hypot", "norm3d", "norm4d"], 2)},
    **{name: (lambda *x: 1 / mp.norm(x), *[ALL] * n) for n, name in enumerate(["rhypot", "rnorm3d", "rnorm4d"], 2)},
    "erfcx": (erfcx, ALL),
    "erfcinv": (erfcinv, (0, 2)),
    "normcdf": (mp.ncdf, MODEST),
    "normcdfinv": (lambda p: -mp.sqrt(2) * erfcinv(2 * p), (0, 1)),
    "tgamma": (mp.gamma, (-200, 200)),
    "lgamma": (lambda x: mp.loggamma(x).real, (-1e4, math.inf)),
    "expf": (mp.exp, MODEST),
    "tl.exp": (mp.exp, (-10, 10)),
    "tl.sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), (-10, 1100)),
}


@functools.cache
def problem(name, dtype, count):
    meaning, *domains = MEANINGS[name]
    rng = np.random.default_rng(0)
    arrays = [sample(domain, dtype, count, rng) for domain in domains]
    if name in ("jn", "yn"):
        arrays[0] = arrays[0].astype(np.int32)
    with mp.workprec(100):
        values = [mp.mpf(meaning(*map(mp.mpf, row))) for row in zip(*(array.tolist() for array in arrays))]
        return arrays, np.array([mp.nstr(value, 25) for value in values]).astype(np.longdouble)


def check_bound(name, dtype, count, run=operator.call):
    arrays, expected = problem(name, dtype, count)
    bound, actual = BOUNDS[name], evaluate(function_named(name), *arrays, run=run)
    floor = np.where(arrays[0] > 0, 0, bound.floor) if name == "lgamma" else bound.floor
    errors = ulps(actual, expected, floor)
    at = errors.argmax()
    assert actual.dtype == dtype
    assert errors[at] <= bound[dtype is np.float64], f"{errors[at]:.2f} ulps at {[array[at] for array in arrays]}"
    return errors[at]


def test_every_bound_is_tested():
    assert set(BOUNDS) == set(MEANINGS)


@pytest.mark.slow
@pytest.mark.parametrize("dtype, steps", [(np.float64, 0), (np.float32, 0), (np.float32, 2), (np.float32, -2)])
@pytest.mark.parametrize("name", MEANINGS)
def test_error_bound(name, dtype, steps, monkeypatch):
    """The interpreter's approximations are better than the IR promises, so we also make each of them two ulps off."""
    exact = programs.function_of

    def function_of(op):
        rough = op.kind in (ops.EXP2, ops.LOG2, ops.RSQRT, ops.DIV, ops.SQRT) and not op.attrs.get("precise")
        if not rough or op.result.type.element is not tl.float32:
            return exact(op)

        def perturbed(*operands):
            true = {ops.EXP2: np.exp2, ops.LOG2: np.log2, ops.DIV: np.divide, ops.SQRT: np.sqrt}.get(op.kind)
            value, true = exact(op)(*operands), (true or (lambda x: x**-0.5))(*(x.astype(float) for x in operands))
            moved = (true + steps * 0.75 * np.spacing(value)).astype(np.float32)  # rounding adds the last half ulp
            return np.where(np.isfinite(moved) & (value != 0), moved, value)

        return perturbed

    if steps:
        monkeypatch.setattr(programs, "function_of", function_of)
    check_bound(name, dtype, 512)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["sm_90", "gfx942"], indirect=True)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", "exp expf log1p pow sin atan2 cbrt erf erfcinv tanh lgamma jn".split())
def test_error_bound_in_simulators(name, dtype, run):
    check_bound(name, dtype, 128, run)


@pytest.mark.gpu
@pytest.mark.parametrize("place", ["gpu"], indirect=True)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", MEANINGS)
def test_error_bound_on_the_gpu(name, dtype, run):
    check_bound(name, dtype, 128, run)


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 2.5, 3, 2**24 + 2, info.max, np.inf, np.nan]
    return np.array([sign * size for size in map(float, sizes) for sign in (1, -1)], dtype)


def grid(values, arity):
    return list(np.array(list(itertools.product(values, repeat=arity)), values.dtype).T)


def assert_same(actual, expected, arrays, close=False):
    """Equal, with the same sign of zero; or, if `close`, near where both are ordinary numbers."""
    expected = np.asarray(expected).astype(actual.dtype)
    right = (actual == expected) & (np.signbit(actual) == np.signbit(expected)) | np.isnan(actual) & np.isnan(expected)
    if close:
        right |= (ulps(actual, expected) < 16) & (expected != 0) & np.isfinite(expected)
    assert right.all(), [(*(x[at] for x in arrays), actual[at], expected[at]) for at in np.flatnonzero(~right)[:5]]


IN_NUMPY = {
    **{name: getattr(np, name) for name in "sin cos tan exp expm1 log log2 log10 log1p sinh cosh tanh cbrt".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh tan2".split()},
    **dict(pow=np.power, hypot=np.hypot, erf=np.vectorize(math.erf), erfc=np.vectorize(math.erfc)),
    **dict(expf=np.exp),
    **dict(exp2=np.exp2, exp10=lambda x: 10**x, rcbrt=lambda x: 1 / np.cbrt(x), rhypot=lambda x, y: 1 / np.hypot(x, y)),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", IN_NUMPY)
@places
def test_special_values_match_c(name, dtype, run):
    arrays = grid(specials(dtype), len(MEANINGS[name]) - 1)
    expected = IN_NUMPY[name](*(array.astype(np.longdouble) for array in arrays))
    assert_same(evaluate(function_named(name), *arrays, run=run), expected, arrays, close=True)


inf, nan = math.inf, math.nan
AT_EDGES = {
    "sinpi": [(0.0, 0.0), (-0.0, -0.0), (1, 0.0), (-1, -0.0), (0.5, 1), (1e30, 0.0), (inf, nan)],
    "cospi": [(0.5, 0.0), (-1.5, 0.0), (1, -1), (1e30, 1), (-inf, nan)],
    "erfinv": [(-0.0, -0.0), (1, inf), (-1, -inf), (1.5, nan), (-inf, nan)],
    "erfcinv": [(0, inf), (1, 0.0), (2, -inf), (-1, nan), (3, nan)],
    "normcdfinv": [(0, -inf), (0.5, 0.0), (1, inf), (-1, nan), (2, nan)],
    "normcdf": [(-inf, 0.0), (0, 0.5), (inf, 1), (-1e30, 0.0), (1e30, 1)],
    "erfcx": [(-inf, inf), (-1e30, inf), (inf, 0.0)],
    "tgamma": [(0.0, inf), (-0.0, -inf), (-1, nan), (-inf, nan), (inf, inf), (1e30, inf), (5, 24), (-2000.5, -0.0)],
    "lgamma": [(0.0, inf), (-0.0, inf), (-3, inf), (1, 0.0), (2, 0.0), (inf, inf), (-inf, inf)],
    "j0": [(0, 1), (inf, 0.0), (-inf, 0.0)],
    "j1": [(0.0, 0.0), (-0.0, -0.0), (inf, 0.0)],
    "y0": [(0, -inf), (-1, nan), (inf, 0.0), (-inf, nan)],
    "y1": [(0, -inf), (-1, nan), (inf, 0.0)],
    "cyl_bessel_i0": [(0, 1), (-inf, inf)],
    "cyl_bessel_i1": [(-0.0, -0.0), (-inf, -inf)],
    "rsqrt": [(0.0, inf), (-0.0, -inf), (inf, 0.0), (-1, nan)],
    "rsqrt_rn": [(0.0, inf), (4, 0.5), (-1, nan)],
    "logb": [(0, -inf), (-inf, inf), (0.3, -2), (2.0**-140, -140)],
    "tl.exp": [(-inf, 0.0), (0, 1), (inf, inf)],
    "tl.sigmoid": [(-inf, 0.0), (0, 0.5), (inf, 1)],
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", AT_EDGES)
def test_other_special_values(name, dtype):
    x, expected = np.array([*AT_EDGES[name], (nan, nan)], dtype).T
    assert_same(evaluate(function_named(name), x), expected, [x])


def c_remainder(x, y):
    with contextlib.suppress(ValueError):
        return math.remainder(x, y)
    return nan


EXACT = {
    **{name: (getattr(np, name), 1) for name in "floor ceil trunc rint abs isnan isinf signbit".split()},
    **{name: (getattr(np, name), 2) for name in "nextafter copysign fmod".split()},
    "remainder": (np.vectorize(c_remainder), 2),
    "fdim": (lambda x, y: np.where(x <= y, 0, x - y), 2),
    "round": (lambda x: np.trunc(x.astype(np.longdouble) + np.copysign(0.5, x)), 1),
    "finitef": (np.isfinite, 1),
    "ilogb": (lambda x: np.select([np.isinf(x), np.isnan(x) | (x == 0)], [2**31 - 1, -(2**31)], np.frexp(x)[1] - 1), 1),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", EXACT)
@places
def test_exact_functions(name, dtype, run):
    (meaning, arity), rng = EXACT[name], np.random.default_rng(0)
    arrays = [np.concatenate([edges, sample(ALL, dtype, 256, rng)]) for edges in grid(specials(dtype), arity)]
    assert_same(evaluate(function_named(name), *arrays, run=run), meaning(*arrays), arrays)


@pytest.mark.parametrize("dtype", FLOATS)
def test_ldexp(dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate([sample(ALL, dtype, 1024, rng), np.tile(specials(dtype), 8)])
    n = (rng.integers(-2, 3, len(x)) * rng.integers(np.finfo(dtype).maxexp, size=len(x))).astype(np.int32)
    n[:2] = 2**31 - 1, -(2**31)
    assert_same(evaluate(libdevice.ldexp, x, n), np.ldexp(x, n), [x, n])


def rounded(nearest, excess, mode):
    """The neighbour of `nearest` that `mode` asks for, where `excess` has the sign of the true value less `nearest`."""
    toward = dict(rn=nearest, ru=inf, rd=-inf, rz=np.copysign(0, nearest))[mode]
    wrong = excess > 0 and toward > nearest or excess < 0 and toward < nearest
    return np.nextafter(nearest, type(nearest)(toward)) if wrong else nearest


ARITHMETIC = {  # the true value less r, up to a positive factor
    "add": lambda r, x, y: x + y - r,
    "sub": lambda r, x, y: x - y - r,
    "mul": lambda r, x, y: x * y - r,
    "div": lambda r, x, y: x / y - r,
    "fma": lambda r, x, y, z: x * y + z - r,
    "rcp": lambda r, x: 1 / x - r,
    "sqrt": lambda r, x: x - r * r,
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.parametrize("place", ["interpreter", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_directed_arithmetic(name, dtype, run):
    arity, rng = ARITHMETIC[name].__code__.co_argcount - 1, np.random.default_rng(0)
    edges = grid(specials(dtype)[:: 3 if arity == 3 else 1], arity)
    arrays = [np.concatenate([edge, sample(ALL, dtype, 1024, rng)]) for edge in edges]
    if name == "fma":
        arrays[2][-256:] = -(arrays[0] * arrays[1])[-256:]
    nearest, excesses = evaluate(function_named(f"{name}_rn"), *arrays), []
    for r, *operands in zip(nearest.tolist(), *(array.tolist() for array in arrays)):
        if not np.isfinite(operands).all() or math.isnan(r) or name in ("div", "rcp") and operands[-1] == 0:
            excesses.append(0)
        else:
            excesses.append(-r if math.isinf(r) else ARITHMETIC[name](*map(Fraction, (r, *operands))))
    for mode in "rz", "ru", "rd":
        expected = np.array([rounded(r, excess, mode) for r, excess in zip(nearest, excesses)])
        np.testing.assert_array_equal(evaluate(function_named(f"{name}_{mode}"), *arrays, run=run), expected)


def test_an_exact_zero_is_negative_only_when_rounding_down():
    one = np.ones(1, np.float32)
    signs = [np.signbit(evaluate(function_named(f"sub_{mode}"), one, one))[0] for mode in ("rn", "rz", "ru", "rd")]
    assert signs == [False, False, False, True]


TYPES = dict(float=np.float32, double=np.float64, int=np.int32, uint=np.uint32, ll=np.int64, ull=np.uint64)


@pytest.mark.parametrize(
    "pair", [pair for pair in itertools.product(TYPES, TYPES) if f"{pair[0]}2{pair[1]}_rn" in dir(libdevice)]
)
def test_directed_conversions(pair):
    (source, to), rng = (TYPES[name] for name in pair), np.random.default_rng(0)
    if source in FLOATS:
        x = np.concatenate([sample(ALL, source, 128, rng), specials(source)[:-4]])
    else:
        low, high = np.iinfo(source).min, np.iinfo(source).max
        x = np.concatenate([rng.integers(low, high, 128, source), np.array([low, 0, 1, high - 1, high], source)])
    for mode, whole in dict(rn=round, rz=math.trunc, ru=math.ceil, rd=math.floor).items():
        if to in FLOATS:
            expected = [rounded(r, (v > float(r)) - (v < float(r)), mode) for v, r in zip(x.tolist(), x.astype(to))]
        else:
            expected = [min(max(whole(value), np.iinfo(to).min), np.iinfo(to).max) for value in x.tolist()]
        actual = evaluate(function_named(f"{pair[0]}2{pair[1]}_{mode}"), x)
        np.testing.assert_array_equal(actual, np.array(expected, to), strict=True)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
@places
def test_integer_functions(dtype, run):
    info, bits = np.iinfo(dtype), np.iinfo(dtype).bits
    arrays = np.random.default_rng(0).integers(info.min, info.max, (3, 64), dtype)
    arrays[:, :3] = [0, info.min, info.max]

    def low_24(x):
        return x % 2**24 - (x & 2**23) * 2 * (info.min < 0)

    def byte_perm(x, y, s):
        source = (x % 2**32 + (y % 2**32 << 32)).to_bytes(8, "little")
        return int.from_bytes([source[s >> shift & 7] for shift in (0, 4, 8, 12)], "little")

    meanings = dict(
        clz=lambda x: bits - (x % 2**bits).bit_length(),
        popc=lambda x: (x % 2**bits).bit_count(),
        ffs=lambda x: (x & -x).bit_length(),
        brev=lambda x: int(f"{x % 2**bits:0{bits}b}"[::-1], 2),
        mulhi=lambda x, y: x * y >> bits,
        hadd=lambda x, y: x + y >> 1,
        rhadd=lambda x, y: x + y + 1 >> 1,
        sad=lambda x, y, z: abs(x - y) + z,
        **(dict(mul24=lambda x, y: low_24(x) * low_24(y), byte_perm=byte_perm) if bits == 32 else {}),
    )
    for name, meaning in meanings.items():
        used = arrays[: meaning.__code__.co_argcount]
        actual = evaluate(function_named(name), *used, run=run).tolist()
        assert [x % 2**bits for x in actual] == [meaning(*row) % 2**bits for row in used.T.tolist()], name


def test_bits_of_floats():
    x = np.array([1.5, -0.1, 1e300])
    low, high = x.view(np.int32).reshape(-1, 2).T
    assert (evaluate(libdevice.double2loint, x) == low).all() and (evaluate(libdevice.double2hiint, x) == high).all()
    assert (evaluate(libdevice.hiloint2double, high, low) == x).all()
    assert (evaluate(libdevice.float_as_uint, x.astype(np.float32)) == x.astype(np.float32).view(np.uint32)).all()
    assert (evaluate(libdevice.int_as_float, high) == high.view(np.float32)).all()
    assert np.allclose(evaluate(libdevice.rcp64h, x), 1 / x, rtol=2**-20, atol=0)
    assert evaluate(libdevice.llround, np.array([2.5, -2.5, 2.0**60])).tolist() == [3, -3, 2**60]
    assert evaluate(libdevice.llrint, np.array([2.5, -3.5, 2.0**60])).tolist() == [2, -4, 2**60]


@pytest.mark.parametrize("name", "sin cos tan exp exp10 log log2 log10 tanh pow divide".split())
def test_fast_functions(name):
    arrays = [np.linspace(0.01, 1.5, 256, dtype=np.float32)] * (2 if name in ("pow", "divide") else 1)
    expected = IN_NUMPY.get(name, np.divide)(*(array.astype(float) for array in arrays))
    np.testing.assert_allclose(evaluate(function_named(f"fast_{name}f"), *arrays), expected, rtol=4e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_rounded_once(dtype):
    x = np.linspace(0.1, 4, 64).astype(dtype)
    for function in tl.log, libdevice.tanh, libdevice.lgamma:
        expected = evaluate(function, x.astype(np.float32)).astype(dtype)
        np.testing.assert_array_equal(evaluate(function, x), expected, strict=True)


def test_numbers_take_the_type_of_the_tiles():
    x = np.array([2.0, 3.0])
    assert np.allclose(evaluate(lambda x: libdevice.pow(x, 0.1), x), x**0.1, rtol=1e-15, atol=0)
    assert np.allclose(evaluate(lambda x: libdevice.pow(0.1, x), x), 0.1**x, rtol=1e-15, atol=0)
    assert evaluate(lambda x: libdevice.pow(x, 3), -x).tolist() == [-8, -27]
    assert evaluate(libdevice.pow, np.float32([-1]), np.int32([2**24 + 1])) == -1


def test_wrong_arguments_are_explained():
    for call, advice in [
        (lambda x: tl.exp("x"), "needs numbers"),
        (libdevice.clz, "needs integers"),
        (lambda x: tl.rand(x, 0), "seed of a random number must be an integer"),
        (lambda x: tl.sort(x, 1), "names an axis"),
        (lambda x: tl.topk(x, 0), "from 1 to"),
        (lambda x: libdevice.hypot(x), "takes 2 arguments"),
    ]:
        with pytest.raises(CompilationError, match=advice):
            evaluate(call, np.ones(4, np.float32))


def test_every_name_of_triton_is_here():
    theirs = pytest.importorskip("triton.language.extra.libdevice")
    assert not {name for name in vars(theirs) if not name.startswith("_")} - set(dir(libdevice))
