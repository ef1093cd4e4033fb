"""JAX's operations on single numbers as C expressions, with XLA's answers where C has none."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxvdbe.engine.cuda.code import Code, Unprintable, c_type, literal

PRELUDE = """\
#define INLINE __device__ __forceinline__
template <class T, class S> INLINE T bits_as(S x) { T y; memcpy(&y, &x, sizeof y); return y; }
template <class T> INLINE T most(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T least(T a, T b) { return a < b || a != a ? a : b; }
// From the bits of a float to its place among all floats, with -0 before 0 and NaN at the ends.
template <class T> INLINE T rank(T x) { return x < 0 ? x ^ (~0ull >> (65 - 8 * sizeof x)) : x; }
#if __CUDA_ARCH__ >= 800
INLINE float most(float a, float b) { asm("max.NaN.f32 %0,%0,%1;" : "+f"(a) : "f"(b)); return a; }
INLINE float least(float a, float b) { asm("min.NaN.f32 %0,%0,%1;" : "+f"(a) : "f"(b)); return a; }
#endif
"""

# In the forms, T is the result's type, and S and U are the signed and unsigned types of its width.
# W is an unsigned type that is no narrower than an int, in which integers wrap round.
_ANY = {
    "clamp": "least(most({1}, {0}), {2})",
    "eq": "{0} == {1}",
    "ge": "{0} >= {1}",
    "gt": "{0} > {1}",
    "le": "{0} <= {1}",
    "le_to": "{0} <= {1}",
    "lt": "{0} < {1}",
    "lt_to": "{0} < {1}",
    "max": "most({0}, {1})",
    "min": "least({0}, {1})",
    "ne": "{0} != {1}",
}
_BITWISE = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}"}
_LIBRARY = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "ceil", "cos", "cosh", "erf"),
    *("erfc", "exp", "exp2", "expm1", "floor", "lgamma", "log", "log1p", "log2", "sin", "sinh"),
    *("sqrt", "tan", "tanh"),
)
_FLOAT = {
    **{name: name + "({0})" for name in _LIBRARY},
    "abs": "fabs({0})",
    "add": "{0} + {1}",
    "add_any": "{0} + {1}",
    "atan2": "atan2({0}, {1})",
    "div": "{0} / {1}",
    "erf_inv": "erfinv({0})",
    "le_to": "rank(bits_as<{S}>({0})) <= rank(bits_as<{S}>({1}))",
    "lt_to": "rank(bits_as<{S}>({0})) < rank(bits_as<{S}>({1}))",
    "is_finite": "{0} - {0} == 0",
    "logistic": "1 / (1 + exp(-{0}))",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "nextafter": "nextafter({0}, {1})",
    "one_minus_square": "(1 + {0}) * (1 - {0})",
    "pow": "pow({0}, ({T}){1})",
    "rem": "fmod({0}, {1})",
    "rsqrt": "1 / sqrt({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "square": "{0} * {0}",
    "sub": "{0} - {1}",
}
_UNSIGNED = {
    **_BITWISE,
    "abs": "{0}",
    "add": "({W}){0} + ({W}){1}",
    "div": "{1} == 0 ? ({T})-1 : {0} / {1}",
    "mul": "({W}){0} * ({W}){1}",
    "neg": "0 - ({W}){0}",
    "not": "~{0}",
    "rem": "{1} == 0 ? {0} : {0} % {1}",
    "shift_left": "({U}){1} < {bits} ? ({W}){0} << {1} : 0",
    "shift_right_arithmetic": "({S}){0} >> (({U}){1} < {bits} ? {1} : {bits} - 1)",
    "shift_right_logical": "({U}){1} < {bits} ? ({U}){0} >> {1} : 0",
    "sign": "{0} > 0",
    "square": "({W}){0} * ({W}){0}",
    "sub": "({W}){0} - ({W}){1}",
}
_SIGNED = _UNSIGNED | {
    "abs": "{0} < 0 ? 0 - ({W}){0} : {0}",
    "div": "{1} == 0 ? ({T})-1 : {1} == -1 ? ({T})(0 - ({W}){0}) : {0} / {1}",
    "rem": "{1} == 0 ? {0} : {1} == -1 ? 0 : {0} % {1}",
    "sign": "({0} > 0) - ({0} < 0)",
}
_FORMS = {
    "b": _ANY | _BITWISE | {"not": "!{0}"},
    "f": _ANY | _FLOAT,
    "i": _ANY | _SIGNED,
    "u": _ANY | _UNSIGNED,
}


def has_form(name: str, dtype: Any) -> bool:
    """Whether `apply` knows the primitive for a first operand of this type."""
    return name in _FORMS.get(getattr(dtype, "kind", ""), ())


def apply(code: Code, name: str, dtype: Any, *operands: str, result: Any = None) -> str:
    """A primitive of operands of one type. The result has that type too, unless one is given."""
    dtype = np.dtype(dtype)
    bits = 8 * dtype.itemsize
    types = {"S": f"int{bits}", "U": f"uint{bits}", "W": f"uint{max(bits, 32)}", "T": dtype}
    names = {letter: c_type(one) for letter, one in types.items()}
    text = _FORMS[dtype.kind][name].format(*operands, bits=bits, **names)
    return code.let(dtype if result is None else result, text)


def convert(code: Code, x: str, old: Any, new: Any) -> str:
    """A float that does not fit an integer type becomes its nearest end, and NaN becomes 0."""
    text = f"({c_type(new)}){x}"
    if old.kind == "f" and new.kind in "iu":
        for sign, end in ("<=", np.iinfo(new).min), (">=", np.iinfo(new).max):
            text = f"{x} {sign} {literal(float(end), old)} ? {literal(end, new)} : {text}"
        text = f"{x} != {x} ? 0 : {text}"
    return code.let(new, text)


Operands = Sequence[str]


def _convert(code: Code, xs: Operands, old: Any, new: Any, *, new_dtype: Any) -> str:
    return convert(code, xs[0], old, new)


def _bitcast(code: Code, xs: Operands, old: Any, new: Any, *, new_dtype: Any) -> str:
    if old.itemsize != new.itemsize:
        raise Unprintable("a bitcast to another width")
    return code.let(new, f"bits_as<{c_type(new)}>({xs[0]})")


def _select(code: Code, xs: Operands, old: Any, new: Any) -> str:
    which, *cases = xs
    choices = [f"{which} <= {k} ? {case} : " for k, case in enumerate(cases[:-1])]
    return code.let(new, "".join(choices) + cases[-1])


def _round(code: Code, xs: Operands, old: Any, new: Any, *, rounding_method: Any) -> str:
    return code.let(new, f"{'rint' if rounding_method else 'round'}({xs[0]})")


def _integer_pow(code: Code, xs: Operands, old: Any, new: Any, *, y: int) -> str:
    """By repeated squaring."""
    result, power = literal(1, new), xs[0]
    for bit in reversed(f"{abs(y):b}"):
        result = apply(code, "mul", new, result, power) if bit == "1" else result
        power = apply(code, "mul", new, power, power)
    return apply(code, "div", new, literal(1, new), result) if y < 0 else result


WITH_PARAMETERS: dict[str, Callable[..., str]] = {
    "bitcast_convert_type": _bitcast,
    "convert_element_type": _convert,
    "integer_pow": _integer_pow,
    "round": _round,
    "select_n": _select,
}
"""Each takes the operands, the type of the first of them, and the type of the result."""
